"""Contracts that every public estimator must satisfy. New estimators are discovered and tested."""

import inspect
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from shapely import box
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import histofeat
from histofeat import bags, features, preprocessing
from histofeat.base import RowStep, Segmenter
from histofeat.io import Slide, Tile


def import_installed_packages():
    """Yield the public packages, except those whose extra is not installed."""
    for name in histofeat._PACKAGES:
        try:
            yield getattr(histofeat, name)
        except ModuleNotFoundError:
            if name not in ("deep", "radiology"):
                raise


PUBLIC_OBJECTS = {
    name: getattr(package, name)
    for package in import_installed_packages()
    for name in package.__all__
}
BASE_CLASS_NAMES = {
    "Extractor",
    "ChannelExtractor",
    "ImageStep",
    "Segmenter",
    "CaseStep",
    "Trained",
}
BRANCHES = [
    ("color", make_pipeline(features.ColorStats(), GaussianNB())),
    ("texture", make_pipeline(features.Haralick(), GaussianNB())),
]
REQUIRED_PARAMS = {
    "DeepFeatures": {"model": "resnet18", "size": 32},
    "DeepClassifier": {"model": "lenet8", "weights": None, "size": 32, "epochs": 1},
    "AutoencoderFeatures": {"n_features": 4, "size": 16, "epochs": 1},
    "DeepSegmenter": {"encoder": "test_resnet", "weights": None, "size": 64, "epochs": 1},
    "MaskRCNNNuclei": {"encoder": "test_resnet", "weights": None, "size": 64, "epochs": 1}
    | {"n_folds": 1, "width": 8, "n_regions": 8, "max_detections": 8, "min_score": 0.1},
    "TileSampler": {"size": 24, "n_tiles": 5},
    "TunedThreshold": {"estimator": make_pipeline(features.ColorStats(), KNeighborsClassifier(1))},
    "PerTile": {"transformer": features.Haralick()},
    "BagClassifier": {"tile_estimator": make_pipeline(features.ColorStats(), GaussianNB())},
    "RegionFilter": {"model": preprocessing.TissueMask()},
    "TileOutlierFilter": {"extractor": features.ColorStats()},
    "ActiveLearner": {"estimator": make_pipeline(features.ColorStats(), KNeighborsClassifier(1))},
    "AugmentedPipeline": {"steps": [("color", features.ColorStats()), ("bayes", GaussianNB())]},
    "TileSplitter": {"size": 24},
    "TumorSampler": {
        "segmenter": preprocessing.TissueMask("intensity", threshold=200),
        "sampler": preprocessing.TileSampler(24),
    },
    "CoarseToFine": {"estimator": make_pipeline(features.ColorStats(), GaussianNB())},
    "HierarchicalClassifier": {
        "estimator": make_pipeline(features.ColorStats(), GaussianNB()),
        "tree": ["a", ["b", "c"]],
    },
    "LateFusion": {"branches": BRANCHES},
    "DropoutFusion": {"branches": BRANCHES, "n_samples": 20},
    "Zoom": {"extractor": features.Haralick(), "size": 32},
    "FeatureSet": {
        "transformer_list": [("color", features.ColorDissimilarity()), ("lbp", features.LBP())]
    },
}
VARIANTS = [
    preprocessing.MacenkoNormalizer("learn", per="slide"),
    preprocessing.StainSeparator(method="macenko"),
    preprocessing.HistogramEqualizer("luminance"),
    preprocessing.Augmenter(crop=0.5, blur=1),
    preprocessing.Rescale(mpp=0.7),
    *(preprocessing.TissueMask(method) for method in ("otsu", "otsu_a", "hsv", "hysteresis")),
    features.Haralick(channels=["lab", "eosin"], pyramid=[0, 2], distances=[1, 3], average=False),
    features.LBP(method="rotation_invariant", scales=[(8, 1.5)], channels="hsv"),
    features.Gabor.bank38(rotation_invariant=True),
    features.Tamura(filters=features.Gabor.bank38()),
    features.NucleiMorphometry(columns=["zernike", "texture"], exclude_border=False),
]
DEFAULT_ESTIMATORS = [
    cls(**REQUIRED_PARAMS.get(name, {}))
    for name, cls in PUBLIC_OBJECTS.items()
    if inspect.isclass(cls) and issubclass(cls, BaseEstimator) and name not in BASE_CLASS_NAMES
]
MATRIX_ESTIMATORS = [
    estimator for estimator in DEFAULT_ESTIMATORS if get_tags(estimator).input_tags.two_d_array
]
BAG_ESTIMATORS = [
    estimator
    for estimator in DEFAULT_ESTIMATORS
    if type(estimator).__name__ in ("TileSampler", *bags.__all__)
]
# These are tested in radiology/test_case_contracts.py.
MRI_ESTIMATORS = [
    estimator
    for estimator in DEFAULT_ESTIMATORS
    if re.search(r"\.radiology\.|\.Volume", str(type(estimator)))
]
OTHER_ESTIMATORS = [
    estimator
    for estimator in DEFAULT_ESTIMATORS
    if estimator not in MATRIX_ESTIMATORS + BAG_ESTIMATORS + MRI_ESTIMATORS
]
IMAGE_TRANSFORMERS = [
    estimator for estimator in OTHER_ESTIMATORS if not is_classifier(estimator)
] + VARIANTS
COMPOSITE_ESTIMATORS = BAG_ESTIMATORS + [
    estimator for estimator in OTHER_ESTIMATORS if is_classifier(estimator)
]
TRAINING_ONLY_STEP_NAMES = {"AcquisitionAugmenter", "Augmenter"}
LABELS = np.array(["a", "b"] * 4)


@pytest.mark.parametrize("package_name", ["deep", "radiology"])
def test_estimators_of_an_extra_are_discovered(package_name):
    """Report a skip for each package that `import_installed_packages` omits."""
    assert PUBLIC_OBJECTS.keys() >= set(getattr(histofeat, package_name).__all__)


@pytest.fixture(params=IMAGE_TRANSFORMERS, ids=lambda estimator: type(estimator).__name__)
def step(request):
    return clone(request.param)


@pytest.fixture
def assign_scale(step):
    """Return a function that assigns a scale to images, if the step requires one."""
    needs_scale = getattr(step, "needs_scale", False)
    return lambda images: [Tile(image, 0.5) for image in images] if needs_scale else images


@pytest.fixture
def fitted_step(step, images, assign_scale):
    return set_supported_params(step, cache=False).fit(
        assign_scale(images), make_targets(step, images)
    )


def make_targets(step, images):
    """Return labels, or masks for a segmenter."""
    return [image[..., 0] < 150 for image in images] if isinstance(step, Segmenter) else LABELS


def as_extractor(step):
    if isinstance(step, Segmenter):
        images = [Tile(np.eye(32), 0.5 if step.needs_scale else None)]
        return features.Haralick(mask=FrozenEstimator(step.fit(images, [np.eye(32) == 0])))
    return make_pipeline(step, features.ColorStats()) if isinstance(step, RowStep) else step


def set_supported_params(step, **params):
    """Set the `params` that `step` has, and ignore the others."""
    return step.set_params(**{name: params[name] for name in params.keys() & step.get_params()})


def assert_rows_equal(actual, expected):
    assert len(actual) == len(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(np.asarray(actual_row), np.asarray(expected_row))


@parametrize_with_checks(MATRIX_ESTIMATORS)
@pytest.mark.filterwarnings("ignore:Only one sample available")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", MATRIX_ESTIMATORS, ids=repr)
def test_matrix_step_names_the_missing_extractor(estimator, images, files):
    for X in (images, np.stack(images), files, pd.Series(map(Tile, files))):
        with pytest.raises(TypeError, match="Put an extractor"):
            clone(estimator).fit(X, LABELS)


@pytest.mark.parametrize(
    "estimator", DEFAULT_ESTIMATORS, ids=lambda estimator: type(estimator).__name__
)
def test_docstring_describes_every_parameter(estimator):
    section = inspect.getdoc(estimator).partition("Parameters\n---")[2]
    section = re.split(r"\n\n(?! )", section)[0]
    # An entry is an unindented line of names, followed by an indented description.
    entries = re.findall(r"^(\w[\w, ]*?)(?: :.*)?\n +\S", section, re.MULTILINE)
    described_names = {name for entry in entries for name in entry.split(", ")}
    assert described_names == set(estimator.get_params(deep=False))


def test_fit_does_not_modify_parameters(step, images, assign_scale):
    initial_repr = repr(step)
    assert step.fit(assign_scale(images), make_targets(step, images)) is step
    assert repr(step) == repr(clone(step)) == initial_repr


def test_pickle_and_clone_give_the_same_result(fitted_step, images, assign_scale):
    X, y = assign_scale(images), make_targets(fitted_step, images)
    expected = fitted_step.transform(X)
    assert_rows_equal(pickle.loads(pickle.dumps(fitted_step)).transform(X), expected)
    assert_rows_equal(clone(fitted_step).fit(X, y).transform(X), expected)
    if type(fitted_step).__name__ not in TRAINING_ONLY_STEP_NAMES:
        assert_rows_equal(clone(fitted_step).fit_transform(X, y), expected)


def test_every_container_gives_the_same_result(fitted_step, images, files, assign_scale):
    expected = fitted_step.transform(assign_scale(images))
    for X in (
        assign_scale(np.stack(images)),
        tuple(assign_scale(images)),
        assign_scale(files),
        assign_scale(np.array([str(file) for file in files])),
        pd.Series(assign_scale([str(file) for file in files])),
        pd.DataFrame({"image": assign_scale(files)}),
        pd.Series(assign_scale([Tile(image) for image in images])),
        assign_scale([Image.fromarray(image) for image in images]),
        assign_scale([np.asfortranarray(image) for image in images]),
    ):
        assert_rows_equal(fitted_step.transform(X), expected)


def test_series_keeps_its_index(fitted_step, images, assign_scale):
    X = pd.Series(assign_scale(images), index=list("hgfedcba"))
    assert fitted_step.set_output(transform="pandas").transform(X).index.equals(X.index)


def test_every_pixel_type_gives_the_same_result(fitted_step, images, assign_scale):
    image, gray = images[0], images[0][..., 0]
    opaque = np.dstack([image, np.full(gray.shape, 255, np.uint8)])
    converted = [
        image * np.uint16(257),
        image / 255,
        (image / 255).astype("f4"),
        opaque,
        opaque / 255,
    ]
    for first, *others in ([image, *converted], [gray, np.dstack([gray] * 3)]):
        expected = fitted_step.transform(assign_scale([first]))[0]
        assert_rows_equal(fitted_step.transform(assign_scale(others)), [expected] * len(others))


def test_float_pixels_above_one_are_rejected(fitted_step, images, assign_scale):
    with pytest.raises(ValueError, match=r"0\.\.1.*Divide"):
        np.asarray(fitted_step.transform(assign_scale([images[0].astype(float)]))[0])


def test_required_scale_has_no_default(fitted_step, images):
    if getattr(fitted_step, "needs_scale", False):
        with pytest.raises(ValueError, match=r"Row 0.*Tile\(image, mpp="):
            fitted_step.transform(images)
    else:
        assert len(fitted_step.transform(images)) == len(images)


def test_result_is_independent_of_other_rows_cache_and_threads(
    fitted_step, images, make_image, assign_scale, tmp_path
):
    X = assign_scale([*images, make_image(9, 31, 77)])
    expected = fitted_step.transform(X)
    assert_rows_equal(fitted_step.transform(X[::-1])[::-1], expected)
    assert_rows_equal([fitted_step.transform([image])[0] for image in X], expected)
    for cache in (False, True, True, tmp_path, tmp_path):
        assert_rows_equal(
            set_supported_params(fitted_step, cache=cache, n_jobs=2).transform(X), expected
        )


def test_inputs_are_not_modified(step, images, assign_scale):
    copies = [image.copy() for image in images]
    np.asarray(step.fit_transform(assign_scale(images), make_targets(step, images))[0])
    assert_rows_equal(images, copies)
    assert all(image.flags.writeable for image in images)


def test_constant_and_tiny_images_give_finite_values(fitted_step, make_image, assign_scale):
    constant = [np.full((40, 40, 3), value, np.uint8) for value in (0, 128, 255)]
    tiny = [make_image(0, *shape) for shape in [(1, 1), (1, 30), (30, 1), (2, 2), (3, 5)]]
    for result in fitted_step.transform(assign_scale(constant + tiny)):
        assert np.isfinite(np.asarray(result)).all()


def test_works_in_a_search_with_named_columns(step, images, assign_scale):
    steps = [("step", as_extractor(step)), ("knn", KNeighborsClassifier())]
    pipeline = Pipeline(steps).set_output(transform="pandas")
    X, y = pd.Series(assign_scale(images * 2), index=list("abcdefghijklmnop")), np.tile(LABELS, 2)
    search = GridSearchCV(pipeline, {"knn__n_neighbors": [1, 3]}, cv=2, error_score="raise")
    transformer = search.fit(X, y).best_estimator_[:-1]
    table = transformer.transform(X)
    assert table.index.equals(X.index)
    assert table.columns.is_unique
    assert table.columns.tolist() == transformer.get_feature_names_out().tolist()
    np.testing.assert_array_equal(search.predict(X), search.best_estimator_[-1].predict(table))


def test_works_in_a_column_transformer(step, files, assign_scale):
    extractor = as_extractor(step)
    frame = pd.DataFrame({"image": assign_scale(files), "age": range(8)})
    expected = clone(extractor).fit_transform(assign_scale(files), LABELS)
    for columns in ("image", ["image"]):
        joined = ColumnTransformer([("image", extractor, columns)], remainder="passthrough")
        assert_rows_equal(
            joined.fit_transform(frame, LABELS), np.column_stack([expected, range(8)])
        )
        assert len(joined.get_feature_names_out()) == expected.shape[1] + 1


def test_wrong_input_kind_error_suggests_a_fix(fitted_step, images):
    with pytest.raises(TypeError, match="PerTile"):
        fitted_step.transform([images[:2], images[2:]])
    with pytest.raises(TypeError, match="matrix"):
        fitted_step.transform(np.zeros((4, 7)))
    with pytest.raises(TypeError, match=r"Pass \[image\]"):
        fitted_step.transform(images[0])
    with pytest.raises(TypeError, match="row 1 is None"):
        fitted_step.transform([images[0], None])


@pytest.mark.parametrize("damage", ["missing", "truncated", "text", "empty"])
def test_unreadable_file_is_named(fitted_step, files, assign_scale, damage):
    content = {"truncated": files[3].read_bytes()[:900], "text": b"path,label\n", "empty": b""}
    files[3].unlink()
    if damage in content:
        files[3].write_bytes(content[damage])
    with pytest.raises((ValueError, FileNotFoundError), match=r"tile3\.png"):
        [np.asarray(row) for row in fitted_step.transform(assign_scale(files))]


@pytest.mark.parametrize(
    "step", COMPOSITE_ESTIMATORS, ids=lambda estimator: type(estimator).__name__
)
def test_bag_steps_and_image_classifiers_satisfy_the_contracts(step, images):
    """Complete the step to a classification pipeline, and test that pipeline's contracts."""
    rows = (
        [[image, image[::-1], image[:, ::-1]] for image in images]
        if step in BAG_ESTIMATORS
        else images
    )
    if isinstance(step, bags.TumorSampler):
        rows = [[Slide(image, annotations={"tumor": box(0, 0, 48, 40)})] for image in images]
    extract, pool = bags.PerTile(features.Haralick()), bags.BagPooling()
    steps = {
        "PerTile": [step, pool],
        "BagPooling": [extract, step],
        "BagDissimilarity": [extract, step],
    }.get(type(step).__name__, [step, extract, pool])
    model = clone(
        make_pipeline(step) if is_classifier(step) else make_pipeline(*steps, GaussianNB())
    )
    X = pd.Series(np.fromiter(rows, object), index=list("hgfedcba"))
    copies = [image.copy() for image in images]
    initial_repr = repr(model)
    expected = model.fit(rows, LABELS).predict_proba(rows)
    assert repr(model) == initial_repr
    assert np.isfinite(expected).all()
    restored = pickle.loads(
        pickle.dumps(clone(model).set_output(transform="pandas").fit(X, LABELS))
    )
    np.testing.assert_allclose(restored.predict_proba(X[::-1])[::-1], expected)
    np.testing.assert_allclose([model.predict_proba([row])[0] for row in rows], expected)
    assert_rows_equal(images, copies)
    GridSearchCV(model, {}, cv=2, error_score="raise").fit(X, LABELS)
    if not is_classifier(step):
        table = restored[:-1].transform(X)
        assert table.index.equals(X.index)
        assert table.columns.tolist() == restored[:-1].get_feature_names_out().tolist()
    with pytest.raises(TypeError, match=r"TileSampler|matrix"):
        model.predict(np.zeros((4, 7)))
