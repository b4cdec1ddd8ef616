import subprocess
import sys

import numpy as np
import pytest
from shapely import box
from sklearn.base import clone

import histofeat
from histofeat import recipes
from histofeat.cli import main
from histofeat.datasets import make_cohort
from histofeat.datasets._synthetic import _make
from histofeat.evaluation import evaluate, map_slide
from histofeat.io import Slide

pytestmark = pytest.mark.slow

SMALL_PARAMS = {"size": 32, "mpp": 1.5, "weights": None, "batch_size": 16, "precision": "full"}
TINY_PARAMS = SMALL_PARAMS | {"model": "test_resnet", "learning_rate": 3e-3}
GRADES = ["small_cell", "glandular", "solid"]
REDUCED_RECIPES = {
    "glioma_outlier_branch": (
        TINY_PARAMS | {"n_tiles": 16, "epochs": 8},
        {"outliers__extractor__size": 16, "outliers__extractor__epochs": 1},
    ),
    "glioma_dropout_branch": (
        TINY_PARAMS | {"n_tiles": 9, "size": 64, "model": "resnet18", "weights": "pretrained"},
        {},
    ),
    "glioma_active_branch": (
        TINY_PARAMS | {"n_tiles": 24, "n_rounds": 1, "epochs": 10, "augment": True},
        {"vote__tile_estimator__start": 0.3, "vote__tile_estimator__step": 0.2},
    ),
    "glioma_grading": (
        SMALL_PARAMS | {"n_tiles": 1, "grades": GRADES, "epochs": 10, "augment": True},
        {"tiles__min_tissue": 0.7},
    ),
    "msi_two_stage": (
        TINY_PARAMS
        | {"n_tiles": 12, "size": 64, "mpp": 1, "encoder": "test_resnet", "augment": True}
        | {"epochs": 8, "batch_size": 8, "learning_rate": 2e-3, "schedule": "cosine", "period": 8},
        {
            "tumor__segmenter__epochs": 1,
            "tumor__segmenter__learning_rate": 3e-4,
            "vote__tile_estimator__size": 32,
        },
    ),
}
# Nested steps that process one image at a time. The enclosing step's parameters apply to them.
PER_IMAGE_STEPS = {"tissue", "augment", "nuclei"}
# A network trained for one epoch may detect no tumor.
ignore_no_tumor_warning = pytest.mark.filterwarnings("ignore:No tile is over")


def make_reduced_recipe(name, **overrides):
    arguments, step_params = REDUCED_RECIPES[name]
    return getattr(recipes, name)(**arguments | overrides).set_params(**step_params)


@pytest.fixture(scope="module")
def get_cohort(tmp_path_factory):
    """Return a function from a recipe name to a synthetic cohort with easily separated classes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_make, "_select_informative_modalities", lambda *_: (True, None))
        directory = tmp_path_factory.mktemp("distinct")
        cohort = make_cohort(directory, n_patients=72, n_classes=4, side=400, mpp=1.5).by_patient()
    return lambda name: cohort.subset(np.isin(cohort.y, GRADES[: 3 if "grading" in name else 2]))


@pytest.mark.parametrize("name", REDUCED_RECIPES)
def test_recipe_classifies_held_out_patients(name, get_cohort):
    cohort = get_cohort(name)
    result = evaluate(make_reduced_recipe(name), cohort, cv=[np.split(np.arange(len(cohort)), 2)])
    assert result.auc.mean() >= 0.85
    assert result.accuracy >= 1 / len(result.classes) + 0.2


@ignore_no_tumor_warning
@pytest.mark.parametrize("name", REDUCED_RECIPES)
def test_saves_loads_and_maps(name, get_cohort, tmp_path):
    cohort = get_cohort(name).subset(slice(6))
    model = make_reduced_recipe(name, epochs=1, n_tiles=1 if "grading" in name else 8).fit(
        cohort.X, cohort.y
    )
    expected = model.predict_proba(cohort.X[:2])
    histofeat.save(model, tmp_path / "model", training=cohort)
    histofeat.features.clear_cache()
    loaded = histofeat.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(cohort.X[:2]), expected)
    slide_map = map_slide(loaded, cohort.X[0][0])
    assert slide_map.extent == round(
        REDUCED_RECIPES[name][0]["size"] * REDUCED_RECIPES[name][0]["mpp"] / 1.5
    )
    assert len(np.unique(slide_map.positions, axis=0)) == len(slide_map.labels) > 8


def test_grading_scores_each_module_on_samples_of_nuclei(get_cohort):
    cohort = get_cohort("grading").subset(slice(6))
    model = make_reduced_recipe("glioma_grading", epochs=1).fit(cohort.X, cohort.y)
    samples = model[:-1].transform(cohort.X)
    assert 0.5 < np.mean([np.asarray(sample) == 255 for sample in samples[0]]) < 0.99
    table = model[-1].diagnostics(samples, cohort.y)
    assert table["n"].to_dict() == {
        ("small_cell vs glandular + solid", "small_cell"): 32,
        ("small_cell vs glandular + solid", "glandular + solid"): 64,
        ("glandular vs solid", "glandular"): 32,
        ("glandular vs solid", "solid"): 32,
    }
    with pytest.raises(ValueError, match="grades must be"):
        recipes.glioma_grading(grades=["low", "high"])


class AnnotationGuardSlide(Slide):
    @property
    def annotations(self):
        raise AssertionError("A test slide's annotations were read.")


@ignore_no_tumor_warning
def test_msi_two_stage_never_reads_annotations_of_test_slides(get_cohort):
    cohort, results = get_cohort("msi").subset(slice(8)), []
    model = make_reduced_recipe("msi_two_stage", epochs=1, n_tiles=8)
    wrong_annotations = {"tumor": box(0, 0, 60, 60)}
    for wrap_slide in (
        Slide,
        AnnotationGuardSlide,
        lambda slide: Slide(slide, annotations=wrong_annotations),
    ):
        histofeat.features.clear_cache()
        X = [*cohort.X[:6], *([wrap_slide(slide)] for (slide,) in cohort.X[6:])]
        results.append(evaluate(model, X, cohort.y, cv=[(range(6), [6, 7])]).scores)
    np.testing.assert_array_equal(results, [results[0]] * 3)
    # Control: training does read annotations, so the guard raises.
    with pytest.raises(AssertionError, match="were read"):
        clone(model).fit([[AnnotationGuardSlide(slide)] for (slide,) in cohort.X], cohort.y)
    fitted = clone(model).fit(cohort.X[:6], cohort.y[:6])
    assert len(map_slide(fitted, AnnotationGuardSlide(cohort.X[7][0])).labels)


@ignore_no_tumor_warning
def test_evaluate_fit_and_map_commands_accept_a_recipe(get_cohort, tmp_path, monkeypatch):
    cohort = get_cohort("msi").subset(slice(8))
    paths = [slide.path for (slide,) in cohort.X]
    rows = zip(paths, cohort.groups, cohort.y, strict=True)
    lines = [f"{path},{patient},{y},{path[:-3]}geojson" for path, patient, y in rows]
    (tmp_path / "cohort.csv").write_text("\n".join(["path,patient,label,annotations", *lines]))
    params = REDUCED_RECIPES["msi_two_stage"][0] | {"epochs": 1, "n_tiles": 8, "tumor__fill": 255}
    recipe = [
        "--recipe",
        "msi_two_stage",
        *(f"--set={key}={value}" for key, value in params.items()),
    ]
    monkeypatch.chdir(tmp_path)
    assert not main(["evaluate", "cohort.csv", "--out", "result", "--cv", "2", *recipe])
    assert "test_resnet" in (tmp_path / "result" / "report.html").read_text()
    assert not main(["fit", "cohort.csv", "--out", "model", *recipe])
    assert histofeat.load("model")["tumor"].fill == 255
    assert not main(["map", "model", paths[0], "--out", "map"])
    assert "p_normal" in (tmp_path / "map" / "map.csv").read_text()


@ignore_no_tumor_warning
@pytest.mark.parametrize("name", ["glioma_dropout_branch", "msi_two_stage"])
def test_published_architectures_run(name, get_cohort):
    cohort = get_cohort(name).subset(slice(2))
    params = {"size": 96, "mpp": 1.5, "weights": None, "epochs": 1, "validation": 0}
    model = getattr(recipes, name)(2, augment=False, **params).fit(cohort.X, cohort.y)
    assert model[-1].estimator_.widths_ == ([1536, 2] if "msi" in name else [2208, 50, 2])
    np.testing.assert_allclose(model.predict_proba(cohort.X[:1]).sum(), 1)


def assert_params_equal(step, **expected):
    assert {name: step.get_params()[name] for name in expected} == expected


def test_defaults_of_the_challenge_branches():
    outlier = recipes.glioma_outlier_branch()
    assert_params_equal(outlier["tiles"], size=224, n_tiles=None, tissue__method="hsv")
    assert repr(outlier["stain"].transformer) == "ReinhardNormalizer()"
    assert repr(outlier["outliers"]) == "TileOutlierFilter(extractor=AutoencoderFeatures())"
    assert outlier["vote"].vote == "majority"
    network = outlier["vote"].tile_estimator
    assert_params_equal(network, model="densenet161", weights="pretrained", size=224, frozen=False)

    dropout = recipes.glioma_dropout_branch()
    assert_params_equal(dropout["tiles"], size=448, n_tiles=20, tissue__method="otsu")
    assert repr(dropout["stain"].transformer) == "HistogramEqualizer()"
    network = dropout["vote"].tile_estimator
    assert_params_equal(network, model="densenet161", size=448, frozen=True, hidden=50, dropout=0.5)

    active = recipes.glioma_active_branch()
    assert_params_equal(active["tiles"], size=512, n_tiles=None)
    assert active["vote"].tile_estimator.n_rounds > 0
    network = active["vote"].tile_estimator.estimator
    assert_params_equal(network, model="vgg16", size=512, oversample=True, augment__rotate=True)


def test_defaults_of_grading():
    model = recipes.glioma_grading()
    assert_params_equal(
        model["tiles"], size=1024, mpp=0.5, min_tissue=0.9, tissue__method="hysteresis"
    )
    assert model["samples"].size == 256
    assert repr(model["nuclei"].transformer) == "KeepNuclei(segmenter=HysteresisNuclei())"
    assert_params_equal(model["vote"], vote="majority", tile_estimator__tree=["GBM", ["II", "III"]])
    modules = model["vote"].tile_estimator.estimator
    assert [module.model for module in modules] == ["lenet8", "lenet19"]
    for module in modules:
        assert_params_equal(
            module, size=256, optimizer="sgd", validation=0.2, target_error=(0.02, 0.1)
        )


def test_defaults_of_msi_two_stage():
    tumor, vote = recipes.msi_two_stage()
    assert_params_equal(tumor, overlap=0.5, min_share=0.5, fill=0)
    assert_params_equal(
        tumor.sampler, size=224, mpp=0.5, overlap=0, min_tissue=0.5, tissue__method="otsu_a"
    )
    assert_params_equal(tumor.segmenter, architecture="fpn", encoder="efficientnet_b0")
    assert_params_equal(vote.tile_estimator, model="inception_resnet_v2", oversample=True)
    assert vote.vote == "majority"
    for network in (tumor.segmenter, vote.tile_estimator):
        assert_params_equal(network, weights="pretrained", size=224, epochs=100, batch_size=64)
        assert_params_equal(
            network, optimizer="adam", learning_rate=1e-4, schedule="step", period=25
        )
        assert_params_equal(network, validation=0.2, augment__flip=True, augment__rotate=True)


@pytest.mark.parametrize("name", REDUCED_RECIPES)
def test_common_parameters_are_set_on_every_step(name):
    common_params = {"cache": False, "n_jobs": 3, "device": "cpu", "epochs": 7, "random_state": 5}
    for key, value in getattr(recipes, name)(**common_params).get_params().items():
        if (parameter := key.rpartition("__")[2]) in common_params and not PER_IMAGE_STEPS & set(
            key.split("__")
        ):
            assert value == common_params[parameter], key


def test_importing_recipes_does_not_import_torch():
    code = "import sys, histofeat.recipes; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
