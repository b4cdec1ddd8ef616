import shutil

import numpy as np
import openpyxl
import pytest
from PIL import Image

from histofeat.datasets import load_cohort
from histofeat.exceptions import AmbiguousPatientError, CohortError, HistofeatWarning

VALID_CSV = (
    "path,patient,label,mpp\ntile0.png,007,tumor,0.5\ntile1.png,8,stroma,\ntile2.png,NA,none,0.25\n"
)


@pytest.fixture
def load_table(files):
    def load_table(text, encoding="utf-8", **options):
        table = files[0].with_name("cohort.csv")
        table.write_bytes(text.encode(encoding))
        return load_cohort(table, **options)

    return load_table


@pytest.fixture
def class_directory(files, tmp_path):
    names = ["tumor/case01_a.png", "tumor/deeper/case02_a.PNG", "stroma/case01_b.png"]
    for name, file in zip(names, files, strict=False):
        (tmp_path / "case99" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "case99" / name)
    return tmp_path / "case99"


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        "\ufeff" + VALID_CSV,
        VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", "\r"),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", ";").replace("0.5", "0,5"),
        VALID_CSV.replace(",", " , "),
        VALID_CSV.replace("tile", ".\\tile"),
        VALID_CSV.replace("path,patient", '"Path", PATIENT '),
        VALID_CSV.replace("\n", ",,\n,,,\n\n"),
        "Our study, 2026\n\n" + VALID_CSV,
    ],
)
def test_csv_dialects_give_the_same_cohort(load_table, files, reads, text):
    cohort = load_table(text)
    assert [tile.path for tile in cohort.X] == [str(file) for file in files[:3]]
    assert [tile.mpp for tile in cohort.X] == [0.5, None, 0.25]
    assert cohort.groups.tolist() == ["007", "8", "NA"]
    assert cohort.y.tolist() == ["tumor", "stroma", "none"]
    assert reads == []


def test_default_mpp_applies_only_to_rows_without_one(load_table):
    assert [tile.mpp for tile in load_table(VALID_CSV, mpp=2).X] == [0.5, 2, 0.25]


def test_integer_labels_are_converted(load_table):
    assert load_table("path,patient,label\ntile0.png,1,0\ntile1.png,2,10\n").y.tolist() == [0, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'label' or 'path'"),
        ("path,patient,label\n", "holds no images"),
        (VALID_CSV.replace("patient", "case"), "no 'patient' column"),
        ("My study\n\nFile,Case,Grade\na.png,1,x\n", r"line 3 has \['File', 'Case', 'Grade'"),
        (VALID_CSV.replace("mpp", "Label"), "two 'label' columns"),
        (VALID_CSV.replace(",8,", ",,"), "line 3: no patient"),
        (VALID_CSV.replace("0.25", "20x"), "line 4: mpp.*'20x'"),
        (VALID_CSV.replace("0.5", "0,5"), "line 2: there are more cells"),
        (VALID_CSV.replace("stroma", '"stroma'), "line 3.*quotation"),
        (VALID_CSV.replace("stroma", "Tumor"), r"'tumor' \(line 2\) and 'Tumor' \(line 3\)"),
        (VALID_CSV.replace(",8,", ",na,"), r"'na' \(line 3\) and 'NA'"),
        (VALID_CSV.replace("tile1", "./tile0"), r"'007' \(line 2.* and '8' \(line 3"),
        (
            VALID_CSV.replace("tumor", "").replace("stroma", "NA"),
            r"no label for patient 007 \(line 2\), 8",
        ),
        (VALID_CSV.replace("tumor", '"tumor').replace("none", '"none'), "line 2.*quotation"),
        (VALID_CSV.replace("stroma", "#REF!"), "no label for patient 8"),
        (VALID_CSV.replace(",8,", ",#N/A,"), "line 3: no patient"),
        (VALID_CSV + "tile0.png,007,stroma,\n", "one image has the label 'tumor'"),
        (VALID_CSV + "tile3.png,NA,tumor,\n", "patient 'NA' has several labels"),
        (VALID_CSV.replace("mpp", "cells").replace("0.5", '"1,200"'), "line 2: the comma"),
        (
            VALID_CSV.replace("tile", "missing"),
            r"missing0\.png \(line 2\).*missing2\.png \(line 4\)",
        ),
    ],
)
def test_invalid_table_error_names_the_cause(load_table, text, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load_table(text)


def test_non_utf8_encoding_is_rejected(load_table):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        load_table(VALID_CSV.replace("tumor", "tumör"), "cp1252")


@pytest.mark.parametrize("pattern", [r"case(\d+)", r"(case)(?P<patient>\d+)", r"\d+"])
def test_class_directories_give_labels_and_patients(class_directory, images, pattern):
    for name in (".DS_Store", "tumor/Thumbs.db", "tumor/._case01_a.png", "README.txt"):
        (class_directory / name).touch()
    cohort = load_cohort(class_directory, patient=pattern, mpp=0.5)
    assert cohort.y.tolist() == ["stroma", "tumor", "tumor"]
    assert cohort.groups.tolist() == ["01", "01", "02"]
    assert cohort.X[0].mpp == 0.5
    np.testing.assert_array_equal(cohort.X[0], images[2])


def test_non_image_in_a_class_directory_warns(class_directory):
    (class_directory / "tumor/case03.heic").touch()
    with pytest.warns(UserWarning, match=r"tumor/case03\.heic"):
        load_cohort(class_directory, patient=r"\d+")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (None, "give patient="),
        ("(", "not a regular"),
        (r"(\d+)_a", r"no patient in stroma/case01_b"),
    ],
)
def test_directories_need_a_pattern_that_matches_every_image(class_directory, pattern, message):
    with pytest.raises(ValueError, match=message):
        load_cohort(class_directory, patient=pattern)


def test_by_patient_groups_images_in_order_of_appearance(load_table):
    cohort = load_table("path,patient,label\ntile0.png,b,x\ntile1.png,a,y\ntile2.png,b,x\n")
    patients = cohort.by_patient()
    assert list(patients.X) == [[cohort.X[0], cohort.X[2]], [cohort.X[1]]]
    assert (patients.groups.tolist(), patients.y.tolist()) == (["b", "a"], ["x", "y"])
    with pytest.raises(ValueError, match=r"b \(x, y\)"):
        load_table("path,patient,label\ntile0.png,b,x\ntile1.png,b,y\n").by_patient()


def test_copy_of_an_image_under_another_patient_is_rejected(load_table, files):
    shutil.copy(files[0], files[1])
    with pytest.raises(ValueError, match=r"one image has the patient '007'.*tile1\.png"):
        load_table(VALID_CSV)
    for file in files[:2]:
        Image.new("RGB", (8, 8), "white").save(file)
    assert len(load_table(VALID_CSV)) == 3


def test_workbook_with_a_title_and_custom_headings(files):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("data")
    for row in [
        ["Our study"],
        [],
        ["File", "Case", "Grade", "Label", "Age"],
        ["tile0.png", 7, 2, "x", 61.5],
        ["tile1.png", "NA", 3],
    ]:
        sheet.append(row)
    sheet["B4"].number_format = "000"
    workbook.save(files[0].with_name("cohort.xlsx"))
    columns = {"path": "file", "patient": "Case", "label": "Grade"}
    cohort = load_cohort(files[0].with_name("cohort.xlsx"), columns=columns)
    assert (cohort.groups.tolist(), cohort.y.tolist()) == (["007", "NA"], [2, 3])
    np.testing.assert_array_equal(cohort.table["Age"], [61.5, np.nan])
    assert cohort.table["Label (other)"][0] == "x"


def test_default_mpp_does_not_override_slide_metadata(data, load_table, files):
    shutil.copy(data / "slides/CMU-1-Small-Region.svs", files[0].with_name("a.svs"))
    shutil.copy(data / "slides/CropBreastSlide.tiff", files[0].with_name("b.tiff"))
    cohort = load_table("path,patient,label\na.svs,1,x\nb.tiff,2,y\n", mpp=0.25)
    assert [row.mpp for row in cohort.X] == [0.499, 0.25]


def test_pattern_that_matches_tile_names_is_rejected(data):
    with pytest.raises(AmbiguousPatientError, match="tiles each have a patient id"):
        load_cohort(data / "kather2016", patient=r"HE-(.+)")


def test_pattern_that_matches_class_names_warns(data):
    with pytest.warns(HistofeatWarning, match="one patient per class"):
        load_cohort(data / "kather2016", patient=r"(\d+)")


def test_repeated_path_warns(load_table):
    with pytest.warns(HistofeatWarning, match=r"more than once: .*tile0\.png"):
        load_table(VALID_CSV + "tile0.png,007,tumor,0.5")


def test_errors_name_the_parameter_that_resolves_them(load_table, class_directory):
    with pytest.raises(CohortError) as error:
        load_table(VALID_CSV.replace("patient", "case"))
    assert error.value.parameter == "columns"
    with pytest.raises(CohortError) as error:
        load_cohort(class_directory)
    assert error.value.parameter == "patient"
