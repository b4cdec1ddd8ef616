import shutil

import numpy as np
import pytest
import shapely
from sklearn.compose import ColumnTransformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from histofeat.bags import BagPooling, PerTile
from histofeat.datasets import load_cohort, read_truth
from histofeat.evaluation import evaluate
from histofeat.features import ColorStats
from histofeat.preprocessing import TileSampler

IMAGES_CSV = "path,patient,block\n" + "".join(
    f"tile{index}.png,0{index // 2},{'AB'[index % 2]}\n" for index in range(8)
)
CLINICAL_CSV = (
    "Patient;Label;Site;age;stage\n03;y;b;70,5;II\n02;x;b;NA;I\n01;y;a;50;II\n00;x;a;40;I\n"
)


@pytest.fixture
def load_tables(files, tmp_path):
    def load_tables(images=IMAGES_CSV, clinical=CLINICAL_CSV, **options):
        (tmp_path / "images.csv").write_text(images)
        (tmp_path / "clinical.csv").write_text(clinical)
        return load_cohort(tmp_path / "images.csv", clinical=tmp_path / "clinical.csv", **options)

    return load_tables


def test_clinical_table_is_joined_by_patient(load_tables):
    cohort = load_tables()
    assert (cohort.y.tolist(), cohort.sites.tolist()) == (list("xxyyxxyy"), list("aaaabbbb"))
    assert cohort.table["block"].tolist() == list("AB" * 4)
    with pytest.warns(UserWarning, match=r"vary within a patient: \['block'\]"):
        patients = cohort.by_patient(clinical=True)
    assert patients.X.columns.tolist() == ["slides", "age", "stage"]
    np.testing.assert_array_equal(patients.X["age"], [40, 50, np.nan, 70.5])
    assert patients.X["slides"][1] == list(cohort.X[2:4])
    assert patients.sites.tolist() == list("aabb")
    with pytest.raises(ValueError, match=r"one block per patient.*00 \(A, B\)"):
        cohort.by_patient(clinical=["block"])


def test_slides_and_clinical_columns_in_one_model(load_tables):
    patients = load_tables(clinical=CLINICAL_CSV.replace("NA", "45")).by_patient(clinical=["age"])
    images = make_pipeline(PerTile(ColorStats()), BagPooling("mean"))
    joined = ColumnTransformer([("images", images, "slides"), ("clinical", "passthrough", ["age"])])
    assert joined.fit(patients.X).get_feature_names_out()[[0, -1]].tolist() == [
        "images__red_mean_mean",
        "clinical__age",
    ]
    result = evaluate(make_pipeline(joined, GaussianNB()), patients, cv="site")
    assert result.folds.tolist() == [0, 0, 1, 1]
    assert result.per_site["patients"].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("table", "clinical", "message"),
    [
        (
            IMAGES_CSV,
            CLINICAL_CSV.replace("\n03", "\n9"),
            "no row for patient 03.*without images: 9",
        ),
        (IMAGES_CSV, CLINICAL_CSV + "01;x;a;50;II\n", "differing rows for patient 01"),
        (
            IMAGES_CSV,
            CLINICAL_CSV.replace("02;x", "02;").replace("00;x", "00;NA"),
            r"no label for patient 00 .*, 02",
        ),
        (IMAGES_CSV, CLINICAL_CSV.replace("01;y;a", "01;y;"), "no site for patient 01"),
        (
            IMAGES_CSV.replace("block", "stage"),
            CLINICAL_CSV,
            "disagree on the 'stage' of patient 00, 01",
        ),
    ],
)
def test_join_errors_list_the_patients(load_tables, table, clinical, message):
    with pytest.raises(ValueError, match=message):
        load_tables(table, clinical)


def test_patient_without_images_is_reported(load_tables):
    with pytest.warns(UserWarning, match="have no image: 09"):
        load_tables(clinical=CLINICAL_CSV + "09;x;a;1;I\n")


def test_unlabeled_cohort_has_no_y(load_tables):
    assert load_tables(clinical="patient\n00\n01\n02\n03\n", labeled=False).by_patient().y is None


def test_check_lists_every_problem_and_results_record_them(
    synthetic, write_slide, make_image, tmp_path
):
    shutil.copy(synthetic.X[0].path, tmp_path / "cut.tif")
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:9000])
    write_slide(make_image(0, 600, 600), "unscaled.tif", mpp=1000)
    write_slide(np.full((600, 600, 3), 243, np.uint8), "glass.tif")
    invalid_names = ["missing.tif", "cut.tif", "unscaled.tif", "glass.tif"]
    paths = [*invalid_names, *(slide.path for slide in synthetic.X[:6])]
    (tmp_path / "slides.csv").write_text(
        "path,patient,label\n"
        + "".join(f"{path},p{index},{index % 2}\n" for index, path in enumerate(paths))
    )
    cohort, sampler = (
        load_cohort(tmp_path / "slides.csv", missing="keep"),
        TileSampler(128, mpp=1, n_tiles=3),
    )
    problems = cohort.check(sampler, n_jobs=2)
    assert problems["path"].tolist() == [str(tmp_path / name) for name in invalid_names]
    for problem, expected_prefix in zip(
        problems["problem"],
        ["No such", "the file is trunc", "the scale is unknown", "no tissue"],
        strict=True,
    ):
        assert problem.startswith(expected_prefix)
    assert len(cohort.check()) == 2

    model = make_pipeline(sampler, PerTile(ColorStats()), BagPooling("mean"), GaussianNB())
    result = evaluate(model, cohort.without(problems).by_patient())
    assert result.excluded["patient"].tolist() == ["p0", "p1", "p2", "p3"]
    assert "6 held-out patients" in repr(result)
    assert "4 exclusions" in repr(result)


def test_annotated_slides_become_labeled_tiles(synthetic):
    tiles = synthetic.subset([3, 0]).tiles(100, min_share=0.9)
    assert list(dict.fromkeys(tiles.groups)) == synthetic.groups[[3, 0]].tolist()
    truth = read_truth(synthetic.X[0].path)
    for tile, label in zip(
        tiles.X[tiles.groups == synthetic.groups[0]],
        tiles.y[tiles.groups == synthetic.groups[0]],
        strict=True,
    ):
        box = shapely.box(*tile.position, *np.add(tile.position, 100))
        tumor_fraction = (box & truth.tumor).area / (box & truth.tissue).area
        assert tumor_fraction == pytest.approx(float(label == "tumor"), abs=0.15)
    excluded_count = tiles.excluded["problem"].str.split().str[0].astype(int).sum()
    assert len(tiles) + excluded_count == len(synthetic.subset([3, 0]).tiles(100, labels="patient"))


def test_custom_headings_join_tables_and_keep_labels_out_of_x(load_tables):
    clinical = CLINICAL_CSV.replace("Patient", "Case ID")
    cohort = load_tables(clinical=clinical, columns={"patient": "case id", "label": "stage"})
    assert cohort.y.tolist()[::2] == ["I", "II", "I", "II"]
    with pytest.warns(UserWarning, match="block"):
        assert cohort.by_patient(clinical=True).X.columns.tolist() == ["slides", "age"]
