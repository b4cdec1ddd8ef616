"""The three fusion methods, on synthetic patients. No real paired cohort is available."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import histofeat
from histofeat import recipes
from histofeat.classifiers import DropoutFusion
from histofeat.datasets import make_cohort
from histofeat.evaluation import evaluate, validate

pytestmark = pytest.mark.slow

FEW_TILES = {"slides__tiles__n_tiles": 4, "slides__tiles__size": 96, "slides__tiles__mpp": 1}
COARSE = {"mri__prepare__spacing": 6, "mri__prepare__register": False}
SMALL_NETWORK = {"model": "lenet8", "weights": None, "size": 32}


@pytest.fixture(scope="module")
def cohort_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("paired")


@pytest.fixture(scope="module")
def cohort(cohort_directory):
    """Half of these patients show their class only in the slide, and half only in the MRI."""
    return make_cohort(cohort_directory, n_patients=32, side=400, mpp=1, mri="complementary")


@pytest.fixture(scope="module")
def patients(cohort):
    return cohort.by_patient()


def prefix_params(prefix, **params):
    return {f"{prefix}__{name}": value for name, value in params.items()}


def assert_fits_and_saves(model, patients, path, n_training=4):
    """Return the fitted model, having checked it on patients who have both, or only one."""
    training, new = patients.subset(range(n_training)), patients.subset(range(29, 32))
    new.X.iat[1, 0] = new.X.iat[2, 1] = None
    expected = model.fit(training.X, training.y).predict_proba(new.X)
    np.testing.assert_allclose(expected.sum(axis=1), 1)
    histofeat.save(model, path / "model.histofeat", training=training)
    result = validate(histofeat.load(path / "model.histofeat"), new)
    np.testing.assert_array_equal(result.scores, expected)
    assert result.missing.tolist() == ["", "slides", "mri"]
    return model


def test_fusion_beats_each_modality_alone(tmp_path):
    # Two dozen training patients are too few for an SVM of 46 features.
    cohort = make_cohort(tmp_path, n_patients=64, side=400, mpp=1, mri="complementary")
    patients, slide_params = cohort.by_patient(), FEW_TILES | {"slides__tiles__within": "tumor"}
    # These heads are already registered.
    confident = recipes.glioma_confidence_fusion("classical").set_params(
        mri__prepare="passthrough", **slide_params
    )
    average = clone(confident).set_params(rule="average", n_splits=3)
    untuned = clone(confident).set_params(mri__search__param_grid={}, mri__search__cv=2)
    untuned.set_params(slides=recipes.slide_classifier(), **slide_params)
    # An even number of folds would test only one of the two kinds of patient in each.
    # With one branch, the two rules of `LateFusion` are equivalent.
    for fusions, cv in [
        ([confident, average], 3),
        ([DropoutFusion(untuned.branches, n_samples=30)], 5),
    ]:
        single_accuracies = [
            evaluate(clone(fusions[0]).set_params(**{name: "drop"}), patients, cv=cv).accuracy
            for name in ("slides", "mri")
        ]
        for fusion in fusions:
            accuracy = evaluate(fusion, patients, cv=cv).accuracy
            assert accuracy >= max(0.85, max(single_accuracies) + 0.12)


def test_confidence_fusion_needs_no_torch_and_few_patients(cohort, cohort_directory, tmp_path):
    script = f"""
import sys

class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError("No module named 'torch'", name=name)

sys.meta_path.insert(0, NoTorch())
import histofeat.recipes
assert "SimpleITK" not in sys.modules
from histofeat.datasets import load_cohort
from histofeat.evaluation import evaluate

patients = load_cohort(sys.argv[1]).by_patient().subset(range(12))
model = histofeat.recipes.glioma_confidence_fusion("classical").set_params(**{FEW_TILES | COARSE})
print(evaluate(model, patients, cv=2))
histofeat.save(model.fit(patients.X, patients.y), sys.argv[2])
loaded = histofeat.load(sys.argv[2])
assert (loaded.predict_proba(patients.X) == model.predict_proba(patients.X)).all()
print(loaded.branches_["mri"][-1].best_estimator_["pca"].pca_.n_components_, "components")
histofeat.recipes.glioma_confidence_fusion()
"""
    command = [
        sys.executable,
        "-c",
        script,
        cohort_directory / "cohort.csv",
        tmp_path / "model.histofeat",
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    assert "12 held-out patients" in process.stdout, process.stderr
    assert "11 components" in process.stdout, process.stderr
    assert "deep extra" in process.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def unet():
    from histofeat.deep import VolumeSegmenter

    return VolumeSegmenter(spacing=6, size=24, epochs=25, learning_rate=0.02)


def test_confidence_fusion_with_its_networks(patients, unet, tmp_path):
    from histofeat.deep import VolumeSegmenter

    slides = recipes.glioma_outlier_branch(2, size=32, mpp=4, weights=None, epochs=1)
    model = recipes.glioma_confidence_fusion(slides).set_params(**COARSE)
    assert type(model.get_params()["mri__segment"]) is VolumeSegmenter
    model = assert_fits_and_saves(model.set_params(mri__segment=unet), patients, tmp_path)
    assert model.branches_["slides"][-1].estimator_.trunk_.architecture == "densenet161"


def test_dropout_fusion_joins_fifty_features_of_each(patients, tmp_path):
    model = recipes.glioma_dropout_fusion(n_samples=8, epochs=1).set_params(
        **FEW_TILES | COARSE,
        **prefix_params("slides__vote__tile_estimator", **SMALL_NETWORK),
        **prefix_params("mri__network", spacing=6, size=24),
    )
    model = assert_fits_and_saves(model, patients, tmp_path)
    assert model.joint_.estimator_.n_features_in_ == 100
    assert not model.scalers_  # both branches have dropout of their own
    assert evaluate(model, patients.subset(range(4)), cv=2).n_patients == 4


def test_weighted_fusion_with_a_segmenter_from_other_patients(patients, unet, tmp_path):
    frozen = FrozenEstimator(clone(unet).fit(patients.X["mri"][20:24]))
    model = recipes.glioma_weighted_fusion(segmenter=frozen, alpha=0.3, epochs=1).set_params(
        **FEW_TILES | COARSE,
        **prefix_params("slides__vote__tile_estimator", n_rounds=1, estimator__epochs=1),
        **prefix_params("slides__vote__tile_estimator__estimator", **SMALL_NETWORK),
        **prefix_params("mri__patches", n_patches=2, size=32, spacing=3),
        **prefix_params("mri__vote__tile_estimator", weights=None, size=32),
    )
    vote = assert_fits_and_saves(model, patients, tmp_path).branches_["mri"][-1]
    assert (vote.vote, vote.confidence) == ("confident", 0.99)
    assert vote.estimator_.trunk_.architecture == "densenet121"


def test_tumor_patches_predict_the_class(patients):
    from histofeat.deep import DeepClassifier

    model = recipes.glioma_weighted_fusion("classical", segmenter="given").set_params(
        slides="drop",
        mri__prepare="passthrough",
        mri__vote__tile_estimator=DeepClassifier(**SMALL_NETWORK, augment=False, batch_size=8),
        **prefix_params("mri__patches", n_patches=4, size=24, spacing=3),
    )
    informative = patients.subset(np.arange(32) % 4 >= 2)
    assert evaluate(model, informative, cv=2).accuracy > 0.85


def test_settings_reach_every_step_and_mistakes_are_named(tmp_path):
    for name in ("confidence", "dropout", "weighted"):
        recipe = getattr(recipes, f"glioma_{name}_fusion")
        params = recipe(epochs=7, cache=tmp_path).get_params()
        assert {value for key, value in params.items() if key.endswith("__epochs")} == {7}
        assert params["mri__prepare__cache"] == params["slides__tiles__cache"] == tmp_path
        with pytest.raises(ValueError, match="slides must be one of 'deep', 'classical'"):
            recipe("classic")
        with pytest.raises(TypeError, match=r"'weights' is not among.*slides=glioma_"):
            recipe(weights=None)
    with pytest.raises(ValueError, match="segmenter must be one of"):
        recipes.glioma_weighted_fusion(segmenter=None)
