import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import NearestCentroid

from histofeat.datasets import Roster, load_cohort, make_cohort
from histofeat.datasets._synthetic._morphology import sample_patient
from histofeat.evaluation import evaluate, validate
from histofeat.preprocessing import TileSampler

MRI_CSV = """patient,label,path,mri_t1c,MRI FLAIR,mri_tumour_mask,age,mri_date
A,x,tile0.png,v0.nii,v1.nii,mask.nii,40,2020/01/02
A,x,tile1.png,,,,40,2020/01/02
B,y,,v2.nii,v3.nii,mask.nii,50,2020/01/03
C,x,tile2.png,,NA,,60,
D,y,tile3.png,,,,,2020/01/04
D,y,,v4.nii,v5.nii,,70,2020/01/04
"""


@pytest.fixture
def load_table(tmp_path, files):
    import SimpleITK as sitk

    for number in range(6):
        voxels = np.random.default_rng(number).integers(1, 99, (4, 5, 6), np.int16)
        sitk.WriteImage(sitk.GetImageFromArray(voxels), str(tmp_path / f"v{number}.nii"))
    sitk.WriteImage(sitk.GetImageFromArray(voxels // 50), str(tmp_path / "mask.nii"))

    def load_table(text=MRI_CSV, **options):
        (tmp_path / "cohort.csv").write_text(text)
        return load_cohort(tmp_path / "cohort.csv", **options)

    return load_table


def test_each_patient_has_slides_mri_and_clinical_columns(load_table):
    patients = load_table(mpp=0.5).by_patient(clinical=True)
    X = patients.X
    assert X.columns.tolist() == ["slides", "mri", "age", "mri_date"]
    assert (patients.groups.tolist(), patients.y.tolist()) == (list("ABCD"), list("xyxy"))
    assert [bag and len(bag) for bag in X["slides"]] == [2, None, 1, 1]
    assert X["mri"].isna().tolist() == [False, False, True, False]
    assert X["age"].tolist() == [40, 50, 60, 70]
    assert repr(X["mri"][1]) == "MRICase(patient B: t1c, flair, tumor_mask)"
    assert X["mri"][3].load().tumor_mask is None
    assert load_table().by_patient().X.columns.tolist() == ["slides", "mri"]
    assert patients.by_patient(["age"]).X.equals(X.iloc[:, :3])


def test_mri_only_table_with_custom_headings(load_table):
    text = "patient,label,Post,mri_adc,mri_tumor_mask,mri_tumor_on\nA,x,v0.nii,v1.nii,mask.nii,ADC"
    cohort = load_table(text, columns={"mri_t1c": "Post"})
    assert cohort.by_patient().X.columns.tolist() == ["mri"]
    assert cohort.X[0].sequences == ("t1c", "adc")
    assert cohort.X[0].load().tumor.on == "adc"


def test_mri_paths_are_relative_to_the_clinical_table(load_table, tmp_path):
    (clinical := tmp_path / "more/clinical.csv").parent.mkdir()
    clinical.write_text("patient,label,mri_t1c\nA,x,../v0.nii\nB,y,..\\v1.nii\n")
    X = load_table("patient,path\nA,tile0.png", clinical=clinical).by_patient().X
    assert [case.path for case in X["mri"]] == [str(tmp_path / f"v{index}.nii") for index in (0, 1)]
    assert X["slides"].isna().tolist() == [False, True]


def test_mri_can_be_ignored_without_the_radiology_extra(load_table, tmp_path):
    cohort = load_table(mri=False)
    assert cohort.groups.tolist() == list("AACD")
    assert cohort.excluded["patient"].tolist() == ["B"]
    script = (
        "import sys; sys.modules['SimpleITK'] = None; from histofeat.datasets import load_cohort\n"
        "print(load_cohort(sys.argv[1], mri=False)); load_cohort(sys.argv[1])"
    )
    command = [sys.executable, "-c", script, tmp_path / "cohort.csv"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "4 rows" in process.stdout
    assert "[radiology]" in process.stderr


@pytest.mark.parametrize(
    ("old", "new", "match"),
    [
        ("tile1.png,,", "tile1.png,v5.nii,", "patient A has two values of mri_t1c"),
        ("v2.nii,v3.nii", ",", "patient B has an MRI mask, and no sequence"),
        ("v2.nii,v3.nii,mask.nii", ",,", "line 4: no path"),
        ("v3.nii", "v9.nii", r"do not exist: .*v9\.nii \(line 4\)"),
        ("v3.nii", "copy.nii", r"patient 'A' \(.*v0\.nii\) and 'B' \(.*copy\.nii\)"),
        ("D,y,,", "D,x,,", "patient D has an MRI, and more than one label"),
        ("mri_tumour_mask", "mri_seg", "call it 'mri_tumor_mask'"),
        ("MRI FLAIR", "MRI T1c", "two 'mri_t1c' columns"),
    ],
)
def test_invalid_mri_table_error_names_the_cause(load_table, tmp_path, old, new, match):
    shutil.copy(tmp_path / "v0.nii", tmp_path / "copy.nii")
    with pytest.raises((ValueError, FileNotFoundError), match=match):
        load_table(MRI_CSV.replace(old, new))


def test_check_lists_unreadable_cases_and_their_patients_keep_their_slides(load_table, tmp_path):
    (tmp_path / "v1.nii").write_bytes(b"cut")
    (tmp_path / "v3.nii").unlink()
    cohort = load_table(missing="keep")
    problems = cohort.check()
    assert problems["patient"].tolist() == ["A", "B"]
    assert problems["problem"].str.match(r"flair \(.*(damaged|No such file)").all()
    patients = cohort.without(problems).by_patient()
    assert patients.groups.tolist() == list("ACD")
    assert patients.X["mri"].isna().tolist() == [True, True, False]


def test_evaluate_rejects_one_mri_under_two_patients(load_table):
    from histofeat.radiology import MRICase

    patients = load_table().by_patient()
    assert len(evaluate(DummyClassifier(), patients.X, patients.y).predictions) == 4
    X = patients.X.assign(mri=[patients.X["mri"][0], None, None, patients.X["mri"][0]])
    with pytest.raises(ValueError, match=r"One MRI volume has the patient 'A' .* and 'D'"):
        evaluate(DummyClassifier(), X, patients.y, groups=patients.groups)
    equal_cases = [MRICase({"t1c": np.ones((2, 2, 2))}, spacing=1) for _ in range(2)]
    with pytest.raises(ValueError, match="One MRI volume"):
        evaluate(DummyClassifier(), equal_cases, [0, 1], groups=[0, 1])


def test_validate_recognizes_a_renamed_training_mri(load_table, tmp_path):
    for name, order in (("series", "ab"), ("renamed", "ba")):
        (tmp_path / name).mkdir()
        for number, file in enumerate(order):
            shutil.copy(tmp_path / f"v{number}.nii", tmp_path / name / file)
    training = load_table(MRI_CSV.replace("v4.nii", "series")).by_patient()
    model, roster = DummyClassifier().fit(training.X, training.y), Roster.of(training)
    external = "patient,label,mri_t2\nE,x,v4.nii\nF,y,{}"
    assert len(validate(model, load_table(external.format("mask.nii")).by_patient(), roster).y) == 2
    for training_name in ("v3.nii", "renamed"):
        with pytest.raises(ValueError, match=f"trained on these images: .*{training_name}"):
            validate(model, load_table(external.format(training_name)).by_patient(), roster)


def test_roster_recognizes_an_mri_in_another_format(load_table, tmp_path):
    import SimpleITK as sitk

    sitk.WriteImage(sitk.ReadImage(tmp_path / "v0.nii"), tmp_path / "converted.nrrd")
    roster = Roster.of(load_table())
    external = load_table("patient,label,mri_t2\nE,x,converted.nrrd")
    assert roster.overlap(external) == ([], [str(tmp_path / "converted.nrrd")])


@pytest.mark.slow
def test_complementary_mri_shows_the_class_for_half_of_the_patients(tmp_path):
    cohort = make_cohort(tmp_path, n_patients=8, side=200, mpp=2, mri="complementary")
    assert cohort.check(TileSampler(16)).empty
    assert len(set(cohort.tiles(16, labels="patient", n_tiles=1).groups)) == 8
    patients = cohort.by_patient()
    volumes = [case.load() for case in patients.X["mri"]]
    assert all(volume.sequences == ("t1", "t1c", "t2", "flair") for volume in volumes)
    assert all(volume.brain_mask[volume.tumor_mask].all() for volume in volumes)
    enhancement = pd.Series(
        [
            (volume["t1c"] / (volume["t1"] + 1))[volume.tumor_labels == 1].mean()
            for volume in volumes
        ]
    )
    assert enhancement[[2, 6]].max() < 1.3 < enhancement[[0, 1, 4, 5]].min()
    assert enhancement[[0, 1, 4, 5]].max() < 2.2 < enhancement[[3, 7]].min()


def test_uninformative_tissue_is_the_same_for_every_class():
    def sample_tumors(is_informative):
        return [
            sample_patient(index % 2, 2, np.random.default_rng(index // 2), is_informative)[0]
            for index in range(40)
        ]

    assert sample_tumors(False)[::2] == sample_tumors(False)[1::2]
    X, y = np.log(sample_tumors(True)), [0, 1] * 20
    assert NearestCentroid().fit(X, y).score(X, y) == 1
