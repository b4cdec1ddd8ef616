import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import openpyxl
import pandas as pd
import pytest

import histofeat
from histofeat.cli import main
from histofeat.cli._main import format_error
from histofeat.datasets import get_training_record, load_cohort, make_cohort
from histofeat.evaluation import evaluate
from histofeat.exceptions import CohortError, ParameterError, UnknownScaleError
from histofeat.io import Slide, Tile, read_annotations
from histofeat.recipes import tissue_texture

PATIENT_IDS = ["007", "70", "NA", "=1+1", "@a", "Zoë", "-2+3", "1e5"]
RECIPE_SOURCE = """
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from histofeat.bags import BagPooling, PerTile
from histofeat.classifiers import BalancedLDA, CalibratedLDA
from histofeat.features import ColorStats, Extractor, FeatureSet

class Red(Extractor):
    def feature_names(self):
        return ["red"]

    def extract(self, image):
        return [image.channel("red").mean()]

def make_custom_model():
    return make_pipeline(Red(), BalancedLDA())

def make_flagging_model():
    return make_pipeline(FeatureSet([("color", ColorStats())]), CalibratedLDA())

def make_pooled_search():
    model = make_pipeline(PerTile(ColorStats()), BagPooling("mean"), SVC(kernel="linear"))
    return GridSearchCV(model, {"svc__C": [1, 9]}, cv=2)

def make_mri_model():
    from histofeat.radiology import Radiomics
    return make_pipeline(Radiomics(), BalancedLDA())

def make_invalid_search():
    return GridSearchCV(make_custom_model(), {"balancedlda__shrinkage": [7]}, cv=2)

def raise_key_error():
    return {}["absent"]
"""


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """Yield a function that runs a command in a temporary directory, and returns its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_recipes.py").write_text(RECIPE_SOURCE)

    def run_cli(command, *arguments, status=0):
        actual_status = main([*command.split(), *map(str, arguments)])
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output

    yield run_cli
    sys.modules.pop("my_recipes", None)


@pytest.fixture
def table(make_image, tmp_path):
    """Write 24 tiles of eight patients, whose second class is darker, and their tables."""
    rows = []
    for index in range(24):
        label = ["pale", "+dark"][index // 3 % 2]
        image = make_image(index) // (1 + (label == "+dark"))
        cv2.imwrite(str(tmp_path / f"{index}.png"), image[..., ::-1])
        rows.append((f"{index}.png", PATIENT_IDS[index // 3], label, 0.5, "AB"[index // 12]))
    table = pd.DataFrame(rows, columns=["path", "patient", "label", "mpp", "site"])
    for name, subset in {"cohort": table, "training": table[:12], "external": table[12:]}.items():
        subset.to_csv(tmp_path / f"{name}.csv", index=False)
    return table


def read_csv(path):
    return pd.read_csv(path, dtype={"patient": str}, keep_default_na=False)


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text("utf-8"))


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "histofeat", "evaluate", "--help"]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "--skip-unreadable" in process.stdout
    assert not [name for name in ("numpy", "pandas", "sklearn") if name in process.stderr]
    assert not [name for name in histofeat.recipes.__all__ if name not in process.stdout]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:n_quantiles")  # a dozen tiles are few for the recipe
def test_evaluate_matches_the_library_and_escapes_formulas(run_cli, table):
    output = run_cli("evaluate cohort.csv --out out --cv site --jobs 1")
    expected = evaluate(tissue_texture(), load_cohort("cohort.csv"), cv="site")
    assert f"balanced_accuracy    {expected.balanced_accuracy:.3f}" in output.out
    metrics, predictions = read_metrics("out"), read_csv("out/predictions.csv")
    assert (metrics["n_patients"], metrics["n_folds"]) == (8, 2)
    expected_accuracy = {**expected.intervals.loc["accuracy"], "chance": 0.5}
    assert metrics["metrics"]["accuracy"] == pytest.approx(expected_accuracy)
    np.testing.assert_allclose(predictions[["p_+dark", "p_pale"]], expected.scores)
    assert [Path(path).name for path in predictions["path"]] == table["path"].tolist()

    escaped_ids = ["007", "70", "NA", "'=1+1", "'@a", "Zoë", "'-2+3", "1e5"]
    assert predictions["patient"].unique().tolist() == escaped_ids
    assert set(predictions["label"]) == {"pale", "'+dark"}
    cells = openpyxl.load_workbook("out/predictions.xlsx").active["A"][1::3]
    assert [(cell.value, cell.data_type) for cell in cells] == [(id_, "s") for id_ in PATIENT_IDS]
    expected_names = {"metrics.json", "predictions.csv", "predictions.xlsx", "report.html"}
    assert {path.name for path in Path("out").iterdir()} == expected_names


def test_unusable_files_are_listed_and_skipped_on_request(run_cli, table):
    Path("1.png").unlink()
    Path("20.png").write_bytes(b"not an image")
    lines = run_cli("evaluate cohort.csv --out out", status=1).err.splitlines()
    assert "1.png (patient 007)" in lines[-3]
    assert "20.png (patient -2+3)" in lines[-2]
    assert lines[-1].startswith("Error: 2 of 24 files cannot be used.")
    assert "--skip-unreadable" in lines[-1]
    assert not Path("out").exists()

    run_cli("evaluate cohort.csv --out out --cv 2 --skip-unreadable")
    assert [row["patient"] for row in read_metrics("out")["excluded"]] == ["007", "-2+3"]
    assert "<td>20.png</td>" in Path("out/report.html").read_text("utf-8")
    run_cli("extract cohort.csv --out f.csv --skip-unreadable")
    assert (len(read_csv("f.csv")), len(read_csv("f.csv.excluded.csv"))) == (22, 2)
    table[3:12].to_csv("valid.csv", index=False)
    run_cli("extract valid.csv --out f.csv")
    assert not Path("f.csv.excluded.csv").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate", "Missing argument 'COHORT'"),
        ("evaluate cohort.csv --out o --jobs x", "Invalid value for '--jobs'"),
        ("evaluate cohort.csv --out o --jobs 0", "--jobs must be"),
        ("evaluate absent.csv --out o", "absent.csv: No such file"),
        ("evaluate . --out o", "is --patient"),
        ("evaluate cohort.csv --out o --recipe typo", "tissue_texture"),
        ("evaluate cohort.csv --out o --recipe absent:model", "No module named 'absent'"),
        ("evaluate cohort.csv --out o --recipe my_recipes:raise_key_error", "KeyError: 'absent'"),
        ("evaluate cohort.csv --out o --recipe builtins:list", "must return an estimator"),
        ("evaluate cohort.csv --out o --recipe tissue_texture --set k=1", "--set k:"),
        ("evaluate cohort.csv --out o --recipe slide_classifier --n-tiles 3", "--set n_tiles"),
        ("evaluate cohort.csv --out o --recipe my_recipes:make_mri_model", "needs MRI"),
        ("evaluate cohort.csv --out o --column label", "NAME=VALUE"),
        ("evaluate cohort.csv --out o --cv often", "--cv must be"),
        ("evaluate cohort.csv --out 0.png", "which is a file"),
        ("extract cohort.csv --out o/f.txt", "must end in .csv"),
        ("extract cohort.csv --out cohort.csv", "is the input cohort"),
        ("predict 0.png cohort.csv --out o/p.csv", "Cannot load 0.png"),
        ("inspect cohort.csv", "cohort.csv"),
        ("inspect 0.png --out 0.png", "is the input slide"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(command, message, run_cli, table):
    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in Path().glob("[!_]*")}

    before = read_files()
    status = 2 if message.startswith(("Invalid", "Missing")) else 1
    (line,) = run_cli(command, status=status).err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert read_files() == before


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (CohortError("Text.", parameter="patient"), "Text. The option is --patient."),
        (UnknownScaleError("Text.", parameter="mpp"), "Text. Here, use --mpp."),
        (ParameterError("Text.", parameter="mpp"), "Text."),
        (ValueError("Pass trusted= or mpp=..."), "Pass trusted= or mpp=..."),
    ],
)
def test_option_hint_depends_on_error_type_and_parameter_only(error, expected):
    assert format_error(error) == expected


def test_unknown_scale_in_the_file_check_suggests_mpp(run_cli, table):
    table.drop(columns="mpp").to_csv("unscaled.csv", index=False)
    errors = run_cli("fit unscaled.csv --out m --tile-size 16 --tile-mpp 1", status=1).err
    assert errors.endswith("use --mpp.\n")


@pytest.mark.filterwarnings("ignore:n_quantiles")
def test_report_states_the_fold_count_that_was_run(run_cli, table):
    run_cli("evaluate training.csv --out out --cv 50")
    assert "each of 4 folds" in Path("out/report.html").read_text("utf-8")
    assert read_metrics("out")["n_folds"] == 4


def test_training_option_does_not_replace_the_saved_roster(run_cli, table):
    run_cli("fit training.csv --out m")
    record = get_training_record(histofeat.load("m"))
    assert (record.tile_size, record.tile_mpp) == (48, 0.5)
    errors = run_cli("validate m training.csv --training external.csv --out v", status=1).err
    assert "was trained on these patients" in errors


def test_similar_ids_require_distinct_patients(run_cli, table):
    table.replace({"patient": {"70": "7"}})[:12].to_csv("similar.csv", index=False)
    assert "--distinct-patients" in run_cli("fit similar.csv --out m", status=1).err
    run_cli("fit similar.csv --out m --distinct-patients")
    table.replace({"patient": {"1e5": "07"}})[12:].to_csv("variant.csv", index=False)
    assert "--distinct-patients" in run_cli("validate m variant.csv --out v", status=1).err
    run_cli("validate m variant.csv --out v --distinct-patients")
    assert read_metrics("v")["n_patients"] == 4


def test_slide_after_many_tiles_is_detected(run_cli, table, make_image, write_slide):
    table.loc[23, "path"] = str(write_slide(make_image(23, 512, 512)))
    table.to_csv("mixed.csv", index=False)
    errors = run_cli("extract mixed.csv --out f.csv", status=1).err
    assert "whole slides (1) and tile images (23)" in errors
    errors = run_cli("extract mixed.csv --out f.csv --recipe tissue_texture", status=1).err
    assert "--tile-size" in errors
    run_cli("extract mixed.csv --out f.csv --tile-size 32 --n-tiles 1")
    assert read_csv("f.csv")["patient"].nunique() == 8


def test_failed_search_prints_no_traceback(run_cli, table):
    output = run_cli("fit cohort.csv --out m --recipe my_recipes:make_invalid_search", status=1).err
    assert "'shrinkage' parameter" in output.splitlines()[-1]
    assert "Traceback" not in output
    assert ".py" not in output


def test_write_error_preserves_existing_results(run_cli, table, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    run_cli("evaluate training.csv --out out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr("histofeat.cli._outputs.write_workbook", raise_disk_full)
    assert "No space left" in run_cli("evaluate external.csv --out out", status=1).err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    ("recipe", "row_count"),
    [("tissue_texture", 12), ("my_recipes.py:make_pooled_search", 4)],
    ids=str,
)
def test_predict_and_validate_agree(recipe, row_count, run_cli, table):
    run_cli("fit training.csv --out m.histofeat --recipe", recipe)
    table[12:].drop(columns="label").to_csv("unlabeled.csv", index=False)
    run_cli("predict m.histofeat unlabeled.csv --out p.csv")
    run_cli("validate m.histofeat external.csv --out v")
    predicted, validated = read_csv("p.csv"), read_csv("v/predictions.csv")
    assert len(predicted) == row_count
    pd.testing.assert_frame_equal(predicted, validated[predicted.columns])
    assert read_metrics("v")["metrics"]["accuracy"]["estimate"] == 1
    assert "<h1>External validation" in Path("v/report.html").read_text("utf-8")
    assert "these images: " in run_cli("validate m.histofeat training.csv --out v", status=1).err


def test_predict_takes_one_image_or_a_flat_directory(run_cli, table):
    run_cli("fit training.csv --out m")
    Path("inbox").mkdir()
    for index, path in enumerate(table["path"][12:]):
        shutil.copy(path, f"inbox/case {index:02}.a.png")
    expected = list(table["label"][12:])
    output = run_cli("predict m inbox --mpp 0.5 --out all.csv")
    assert "each file as a separate patient" in output.err
    assert read_csv("all.csv")["prediction"].str.strip("'").tolist() == expected
    run_cli("predict m --mpp 0.5 --out one.csv", "inbox/case 01.a.png")
    pd.testing.assert_series_equal(
        read_csv("one.csv").iloc[0], read_csv("all.csv").iloc[1], check_names=False
    )
    assert "one image, without a label" in run_cli("fit --out m", table["path"][0], status=1).err
    assert "No such file" in run_cli("predict m none.svs --out one.csv", status=1).err


def test_custom_class_requires_trust(run_cli, table):
    run_cli("fit training.csv --out m --recipe my_recipes:make_custom_model")
    assert "is --trust" in run_cli("predict m external.csv --out p.csv", status=1).err
    run_cli("predict m external.csv --out p.csv --trust my_recipes.Red")
    assert read_csv("p.csv")["prediction"].str.strip("'").tolist() == list(table["label"][12:])


def test_finer_tiles_are_rescaled_to_the_training_scale(run_cli, table):
    run_cli("fit training.csv --out m")
    table[12:].assign(mpp=0.25).to_csv("fine.csv", index=False)
    run_cli("predict m fine.csv --out p.csv")
    tiles = [Tile(path, 0.25).at(0.5) for path in table["path"][12:]]
    expected = histofeat.load("m").predict_proba(tiles)
    np.testing.assert_allclose(read_csv("p.csv")[["p_+dark", "p_pale"]], expected)


def test_cache_option_applies_to_a_loaded_model(run_cli, table, reads):
    run_cli("fit training.csv --out m --recipe my_recipes:make_pooled_search")
    run_cli("predict m external.csv --out p.csv --cache cache")
    histofeat.features.clear_cache()
    reads.clear()
    run_cli("predict m external.csv --out p.csv --cache cache")
    assert len(reads) == 12  # only the file check reads them


def test_extract_to_parquet(run_cli, table):
    pytest.importorskip("pyarrow")
    run_cli("extract cohort.csv --out f.parquet --per patient")
    actual, tiles = pd.read_parquet("f.parquet"), tissue_texture()[0].transform(table["path"])
    assert actual["patient"].tolist() == PATIENT_IDS
    np.testing.assert_allclose(actual["color__red_mean_mean"], tiles[:, 0].reshape(8, 3).mean(1))


def test_extract_writes_the_position_of_each_tile(run_cli, synthetic):
    cohort = Path(synthetic.X[0].path).with_name("cohort.csv")
    run_cli("extract --out f.csv --tile-size 64 --tile-mpp 1 --n-tiles 2", cohort)
    row = read_csv("f.csv").iloc[-1]
    tile = Slide(row["path"]).read((row["x"], row["y"]), (64, 64), mpp=1)
    assert row["color__red_mean"] == pytest.approx(tile[..., 0].mean())
    assert row["patient"] == synthetic.groups[-1]
    assert "--tile-size" in run_cli("fit --out m --recipe tissue_texture", cohort, status=1).err


@pytest.mark.slow
def test_model_fitted_on_annotations_maps_and_predicts(run_cli, synthetic):
    slide = Path(synthetic.X[0].path)
    synthetic.table[1:].drop(columns="label").to_csv("annotated.csv", index=False)
    run_cli("fit annotated.csv --out m --tile-size 96 --tile-mpp 1 --tile-labels annotations")
    assert "96 px at 1 µm/px" in run_cli("map m --out map", slide).err
    actual, expected = (
        read_annotations("map/map.geojson")["tumor"],
        synthetic.X[0].annotations["tumor"],
    )
    assert (actual & expected).area > 0.7 * actual.area
    assert cv2.imread("map/map.png") is not None

    shutil.copy(slide, "new.tif")
    Path("external.csv").write_text("path,patient\nnew.tif,1\n")
    run_cli("predict m external.csv --out p.csv")
    assert read_csv("p.csv")["prediction"].tolist() == read_csv("map/map.csv")["label"].tolist()


@pytest.mark.slow
def test_fusion_of_slides_and_mri_handles_missing_modalities(run_cli):
    make_cohort(".", n_patients=10, side=300, mpp=2, mri=True)
    table = pd.read_csv("cohort.csv")
    table.loc[0, ["path", "annotations"]] = table.loc[1, table.filter(like="mri_").columns] = None
    table.to_csv("incomplete.csv", index=False)
    table[2:].to_csv("training.csv", index=False)
    params = {"n_tiles": 2, "size": 32, "mpp": 2}
    params = {f"slides__tiles__{name}": value for name, value in params.items()}
    params |= {"mri__prepare": "passthrough", "mri__search__param_grid": {}, "mri__search__cv": 2}
    params |= {"slides__features__transformer__features__nuclei": "drop"}
    options = "--recipe glioma_confidence_fusion --set slides=classical "
    options += " ".join(f"--set {name}={value}" for name, value in params.items())
    model = histofeat.recipes.glioma_confidence_fusion("classical").set_params(**params)
    training, cohort = (
        load_cohort(name).by_patient() for name in ("training.csv", "incomplete.csv")
    )

    assert "without mri: 1." in run_cli(f"evaluate incomplete.csv --out out --cv 3 {options}").err
    html = Path("out/report.html").read_text("utf-8")
    assert "1 of the patients was predicted without slides" in html
    assert "<code>t1c_" in html
    assert " of 3 folds" in html  # by the selector of the branch for slides

    run_cli(f"fit training.csv --out m {options}")
    run_cli("predict m incomplete.csv --out p.csv")
    expected = model.fit(training.X, training.y).predict_proba(cohort.X)
    np.testing.assert_allclose(read_csv("p.csv").filter(like="p_"), expected)
    assert read_csv("p.csv")["missing"].tolist() == ["slides", "mri"] + [""] * 8
    run_cli("predict m --out one.csv", table["path"][1])
    np.testing.assert_allclose(read_csv("one.csv").filter(like="p_"), expected[1:2])

    run_cli("extract incomplete.csv --out f.csv --per patient --recipe my_recipes:make_mri_model")
    assert read_csv("f.csv.excluded.csv")["problem"].tolist() == ["has no MRI"]
    volumes = [27 * case.load().tumor_mask.sum() for case in cohort.X["mri"].dropna()]
    np.testing.assert_allclose(read_csv("f.csv")["t1c_shape_voxel_volume"], volumes)


def test_inspect_prints_the_geometry_and_draws_the_slide(run_cli, write_slide):
    image = np.full((1024, 2048, 3), 243, np.uint8)
    noise = np.random.default_rng(0).integers(-20, 20, (512, 1024, 1))
    image[:512, :1024] = np.add(noise, (225, 160, 200))
    output, errors = run_cli("inspect", write_slide(image, mpp=0.25))
    assert "Warning" not in errors  # although fewer than 50 tiles fit
    assert "slide.tif: 2048 × 1024 px, 0.25 µm/px\nLevels: 1/1, 1/2, 1/4" in output
    assert "256 px at 0.5 µm/px: 2 available" in output
    assert cv2.imread("slide_tissue.png") is not None


def test_cluster_output_equals_local_output(run_cli, table):
    distributed = pytest.importorskip("distributed")
    params = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, processes=False, **params
    ) as cluster:
        run_cli("extract cohort.csv --out remote.csv --scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    histofeat.features.clear_cache()
    run_cli("extract cohort.csv --out local.csv")
    assert Path("remote.csv").read_bytes() == Path("local.csv").read_bytes()


@pytest.mark.slow
def test_demo_writes_a_report_and_a_map(run_cli):
    assert "24 predictions for 24 held-out patients" in run_cli("demo --out demo").out
    html = Path("demo/report.html").read_text("utf-8")
    assert "These slides are synthetic" in html
    assert "Map of a slide" in html
    flagged = {"out of distribution"} if read_csv("demo/map.csv")["shifted"].any() else set()
    assert set(read_annotations("demo/map.geojson")) == {"normal", "tumor"} | flagged


def test_predict_matches_the_training_scale_or_rejects_the_tiles(run_cli, table):
    table.drop(columns="mpp").to_csv("unscaled.csv", index=False)
    run_cli("fit cohort.csv --out model --tile-mpp 1 --jobs 1")
    run_cli("predict model cohort.csv --out expected.csv --tile-mpp 1")
    assert "Rescaling 24 tiles to 1 µm/px" in run_cli("predict model cohort.csv --out out.csv").err
    assert read_csv("out.csv").equals(read_csv("expected.csv"))
    assert "use --mpp" in run_cli("predict model unscaled.csv --out out.csv", status=1).err
    assert "fit again" in run_cli("predict model unscaled.csv --mpp 2 --out out.csv", status=1).err


def test_commands_show_flags_and_apply_the_label_map(run_cli, table):
    run_cli("fit training.csv --out model --recipe my_recipes:make_flagging_model --jobs 1")
    cv2.imwrite("12.png", np.full((48, 56, 3), (0, 255, 0), np.uint8))
    table[12:].replace({"pale": "light, pink"}).to_csv("external.csv", index=False)
    assert "--label-map" in run_cli("validate model external.csv --out out", status=1).err
    output = run_cli("validate model external.csv --out out --label-map", "light, pink=pale")
    metrics, predictions = read_metrics("out"), read_csv("out/predictions.csv")
    assert metrics["label_map"] == {"+dark": ["+dark"], "light, pink": ["pale"]}
    assert "<th>light, pink</th><td>pale</td>" in Path("out/report.html").read_text("utf-8")
    assert predictions.loc[0, ["out_of_distribution", "shifted"]].tolist() == [True, "color"]
    line = f"Out of distribution: {metrics['out_of_distribution']['count']} of 12 predictions"
    assert line in output.out
    assert line in run_cli("predict model external.csv --out out.csv").out
    assert read_csv("out.csv")["out_of_distribution"].equals(predictions["out_of_distribution"])
