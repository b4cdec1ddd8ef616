import dataclasses
import datetime
import json
import math
import operator
import os
import pickle
import runpy
import subprocess
import sys
from collections import Counter, OrderedDict, deque
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from PIL import Image
from scipy.sparse import load_npz
from scipy.special import softmax
from scipy.stats import loguniform
from shapely import box
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.callback import FitCallback, ScoringMonitor
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import RFECV, SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import histofeat
from histofeat import bags, features, load, preprocessing, save
from histofeat._compose import fit_with_groups, iter_estimators
from histofeat.base import Segmenter
from histofeat.datasets import Cohort, Roster
from histofeat.evaluation import LeaveOnePatientOut, RepeatedPatientKFold, validate
from histofeat.exceptions import HistofeatWarning, ModelFileError
from histofeat.io import Slide, Tile
from histofeat.persistence import _file, _registry, _restore
from histofeat.selection import FisherSelector, fisher_score

CONTRACTS = runpy.run_path(str(Path(__file__).parents[1] / "test_contracts.py"))
LABELS = CONTRACTS["LABELS"]
METHODS = ("predict", "predict_proba", "decision_function", "transform")
Y = np.array(["a", "b", "c"] * 16)
MATRIX = np.random.default_rng(0).normal(size=(48, 4)) + (np.arange(48) % 3)[:, None]
PATIENTS = np.repeat([f"secret-{number}" for number in range(8)], 6)


class Brightness(features.Extractor):
    def feature_names(self):
        return ["brightness"]

    def extract(self, image):
        return image.rgb.mean()


class ByHospital:
    def __init__(self, patients):
        self.patients = patients

    def split(self, X, y=None, groups=None):
        return model_selection.GroupKFold(2).split(X, y, self.patients)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 2


class Shift(TransformerMixin, BaseEstimator):
    def __init__(self, reference, cv, memory):
        self.reference, self.cv, self.memory = reference, cv, memory

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        return (X - self.reference) / self.cv * len(self.memory)


class ImmediateStop(FitCallback):
    def on_fit_task_end(self, estimator, context):
        return True


def double_values(X):
    return 2 * X


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.histofeat"


@pytest.fixture
def saved_path(path):
    save(make_pipeline(FisherSelector(k=2), GaussianNB()).fit(MATRIX, Y), path)
    return path


def read_members(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit_member(path, name, transform):
    content = read_members(path)
    content[name] = transform(content[name])
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for member in content.items():
            archive.writestr(*member)


def archive_contains(path, secret):
    """Return whether a member contains `secret`, in the encoding of JSON or of NumPy."""
    is_text = isinstance(secret, str)
    encodings = [secret.encode(codec) for codec in ("utf-8", "utf-32-le")] if is_text else [secret]
    return any(encoded in member for encoded in encodings for member in read_members(path).values())


def assert_round_trip(model, X, path, **options):
    list(iter_estimators(model, fitted=True))  # creates the lazy __dict__ of each partial
    before = repr(model), pickle.dumps(model)
    save(model, path)
    assert (repr(model), pickle.dumps(model)) == before
    loaded = load(path, **options)
    features.clear_cache()
    assert type(loaded) is type(model)
    methods = [name for name in METHODS if hasattr(model, name)]
    assert methods
    for name in methods:
        CONTRACTS["assert_rows_equal"](getattr(loaded, name)(X), getattr(model, name)(X))
    return loaded


# The estimators of MRI cases are saved in radiology/test_case_contracts.py.
PUBLIC = [
    step for step in CONTRACTS["DEFAULT_ESTIMATORS"] if step not in CONTRACTS["MRI_ESTIMATORS"]
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", PUBLIC + CONTRACTS["VARIANTS"], ids=lambda estimator: type(estimator).__name__
)
def test_every_public_estimator(estimator, images, path, tmp_path):
    X, y = [Tile(image, 0.5) for image in images], LABELS
    if estimator in CONTRACTS["MATRIX_ESTIMATORS"]:
        X, y = MATRIX, Y == "a"
    elif estimator in CONTRACTS["BAG_ESTIMATORS"]:
        X = [[Tile(view, 0.5) for view in (image, image[::-1], image[:, ::-1])] for image in images]
        if isinstance(estimator, bags.BagPooling | bags.BagDissimilarity):
            X = bags.PerTile(features.Haralick()).fit_transform(X)
        elif isinstance(estimator, bags.TumorSampler):
            X = [[Slide(image, annotations={"tumor": box(0, 0, 48, 40)})] for image in images]
    elif isinstance(estimator, Segmenter):
        y = [image[..., 0] < 150 for image in images]
    model = CONTRACTS["set_supported_params"](clone(estimator), cache=tmp_path / "cache").fit(X, y)
    loaded = assert_round_trip(model, X, path)
    if hasattr(model, "_get_saved_parameters"):  # a network's module replaces its name
        model.set_params(**model._get_saved_parameters())
    assert repr(clone(loaded)) == repr(CONTRACTS["set_supported_params"](clone(model), cache=True))
    assert not archive_contains(path, tmp_path.name)
    assert not archive_contains(path, images[0][0].tobytes())
    # Private modules may move in a later release.
    assert not [
        name for name in histofeat._PACKAGES if archive_contains(path, f"histofeat.{name}._")
    ]
    assert not archive_contains(path, "histofeat._")


COMPOSITES = [
    CalibratedClassifierCV(FrozenEstimator(SVC().fit(MATRIX, Y))),
    RFECV(LinearSVC(), cv=model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=1)),
    make_pipeline(SimpleImputer(), FunctionTransformer(np.tanh), PCA(2), SVC()),
    make_pipeline(SelectKBest(k=3), SelectKBest(fisher_score, k=2), SVC()),
    make_pipeline(SelectKBest(partial(mutual_info_classif, random_state=0), k=2), SVC()),
    GridSearchCV(SVC(), {"C": np.logspace(0, 1, 2), "degree": range(2)}, scoring="f1_macro"),
    GridSearchCV(GaussianNB(), {}, scoring=["accuracy", "roc_auc_ovr"], refit="accuracy"),
    model_selection.RandomizedSearchCV(SVC(), {"C": loguniform(1, 9)}, n_iter=2, cv=2),
]


@pytest.mark.parametrize("estimator", COMPOSITES, ids=lambda estimator: type(estimator).__name__)
def test_composite_classifiers(estimator, path):
    assert is_classifier(assert_round_trip(clone(estimator).fit(MATRIX, Y), MATRIX, path))


def test_boolean_classes_keep_their_weights(path):
    model = SVC(class_weight={False: 1, True: 5})
    tuned = model_selection.TunedThresholdClassifierCV(model, cv=2).fit(MATRIX, Y == "a")
    assert assert_round_trip(tuned, MATRIX, path).estimator.class_weight == {False: 1, True: 5}


def test_metadata_requests_are_kept(path):
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(SVC().set_fit_request(sample_weight=True))
        weights = np.arange(48.0) + 1
        loaded = assert_round_trip(model.fit(MATRIX, Y, sample_weight=weights), MATRIX, path)
        refitted = clone(loaded).fit(MATRIX, Y, sample_weight=weights)
    np.testing.assert_array_equal(refitted[0].dual_coef_, model[0].dual_coef_)


def test_table_of_images_and_clinical_columns(files, path, tmp_path):
    columns = {"image": files, "age": np.arange(8.0), "sex": list("fmmfffmm")}
    frame = pd.DataFrame(columns, index=np.unique(PATIENTS))
    transformers = [
        ("image", features.Haralick(), "image"),
        ("age", StandardScaler(), make_column_selector(dtype_include="number")),
        ("sex", OneHotEncoder(sparse_output=False), frame.columns[2:]),
    ]
    model = make_pipeline(ColumnTransformer(transformers), GaussianNB()).set_output(
        transform="pandas"
    )
    loaded = assert_round_trip(model.fit(frame, pd.Series(LABELS, frame.index)), frame, path)
    pd.testing.assert_frame_equal(loaded[0].transform(frame), model[0].transform(frame))
    assert not archive_contains(path, "secret")
    assert not archive_contains(path, tmp_path.name)


def test_search_keeps_no_path_or_reference_from_its_grid(images, files, path, tmp_path):
    steps = [
        ("stain", preprocessing.ReinhardNormalizer()),
        ("features", features.ColorStats(cache=str(tmp_path / "one"))),
        ("classifier", GaussianNB()),
    ]
    grid = [
        {"stain__reference": [files[0], images[1]], "features__cache": [tmp_path / "two"]},
        {
            "stain": ["passthrough", preprocessing.MacenkoNormalizer(str(files[2]))],
            "features": [features.LBP(cache=tmp_path / "three")],
            "classifier": [SVC(), GaussianNB()],
        },
    ]
    pipeline = Pipeline(steps, memory=joblib.Memory(tmp_path / "four", verbose=0))
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(images, LABELS)
    loaded = assert_round_trip(search, images, path)
    assert not archive_contains(path, tmp_path.name)
    assert not archive_contains(path, images[1][0].tobytes())
    actual, expected = (pd.DataFrame(model.cv_results_) for model in (loaded, search))
    pd.testing.assert_frame_equal(actual.isna(), expected.isna())
    pd.testing.assert_series_equal(actual["mean_test_score"], expected["mean_test_score"])


@pytest.mark.parametrize("convert", [np.asarray, Tile, Image.fromarray, "path"])
def test_reference_statistics_are_stored_without_the_image(convert, images, files, path):
    reference = files[0] if convert == "path" else convert(images[0])
    model = preprocessing.MacenkoNormalizer(reference).fit(images)
    loaded = assert_round_trip(model, images, path)
    assert not archive_contains(path, images[0][0].tobytes())
    assert not archive_contains(path, "tile0")
    for estimator in (clone(loaded), loaded):
        with pytest.raises(ValueError, match=r"reference image was not saved.*set_params"):
            estimator.fit(images)
    with pytest.raises(NotFittedError):
        clone(loaded).transform(images)
    refitted = clone(loaded).set_params(reference=reference).fit(images)
    np.testing.assert_array_equal(refitted.target_, model.target_)
    files[0].unlink()
    save(model, path)


@pytest.mark.parametrize(
    "cv",
    [
        ByHospital(PATIENTS),
        list(ByHospital(PATIENTS).split(MATRIX)),
        model_selection.PredefinedSplit(np.repeat([770001, 770002], 24)),
        "generator",
    ],
    ids=["user-defined", "explicit", "predefined", "generator"],
)
def test_folds_with_row_indices_are_omitted(cv, path):
    cv = ByHospital(PATIENTS).split(MATRIX) if cv == "generator" else cv
    search = GridSearchCV(SVC(), {"C": [1, 2]}, cv=cv).fit(MATRIX, Y)
    save(search, path)
    np.testing.assert_array_equal(load(path).predict(MATRIX), search.predict(MATRIX))
    assert not archive_contains(path, "secret")
    assert not archive_contains(path, np.int64(770001).tobytes())
    with pytest.raises(ValueError, match=r"'cv'.*not saved"):
        load(path).fit(MATRIX, Y)


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(CalibratedClassifierCV(SVC(), cv=2), {"estimator__C": [1, 2]}, cv=2),
        CalibratedClassifierCV(GridSearchCV(SVC(), {"C": [1, 2]}, cv=2), cv=2),
        GridSearchCV(SVC(), {"C": [1, 2]}, cv=LeaveOnePatientOut()),
        GridSearchCV(SVC(), {"C": [1, 2]}, cv=RepeatedPatientKFold(2, n_repeats=1)),
    ],
)
def test_fitting_by_patient_stores_no_patient_id(estimator, path):
    loaded = assert_round_trip(fit_with_groups(estimator, MATRIX, Y, PATIENTS), MATRIX, path)
    assert repr(loaded) == repr(estimator)
    assert not archive_contains(path, "secret")
    assert not archive_contains(path, "histofeat.base._")


def test_roster_is_saved_with_the_model(files, path, tmp_path):
    cohort = Cohort(np.fromiter(map(Tile, files), object), LABELS, np.unique(PATIENTS))
    model = make_pipeline(features.ColorStats(), GaussianNB()).fit(cohort.X, cohort.y)
    save(model, path)
    assert not hasattr(load(path), "training_roster_")
    save(model, path, training=cohort)
    assert not hasattr(model, "training_roster_")
    assert not archive_contains(path, "secret")
    assert not archive_contains(path, tmp_path.name)
    loaded = load(path)
    with pytest.raises(ValueError, match="trained on"):
        validate(loaded, cohort)
    save(loaded, path)
    assert load(path).training_roster_ == loaded.training_roster_
    other_roster = dataclasses.replace(Roster.of(cohort), images=())
    save(
        CalibratedClassifierCV(FrozenEstimator(loaded), cv=2).fit(files, LABELS),
        path,
        training=other_roster,
    )
    assert load(path).training_roster_ == other_roster
    with pytest.raises(TypeError, match="Cohort or a Roster"):
        save(model, path, training=files)


def test_user_defined_code_must_be_trusted(images, path):
    model = make_pipeline(Brightness(), FunctionTransformer(double_values), SVC()).fit(
        images, LABELS
    )
    names = [f"{__name__}.Brightness", f"{__name__}.double_values"]
    assert_round_trip(model, images, path, trusted=[Brightness, double_values])
    assert_round_trip(model, images, path, trusted=names)
    with pytest.raises(ModelFileError, match="does not trust") as error:
        load(path)
    assert f"trusted={names}" in str(error.value)
    assert error.value.parameter == "trusted"
    with pytest.raises(ValueError, match=r"trusted=\['[\w.]+double_values'\]"):
        load(path, trusted=Brightness)
    with pytest.raises(TypeError, match="trusted must list"):
        load(path, trusted=True)
    edit_member(
        path, "schema.json", lambda text: text.replace(b'"double_values"', b'"triple_values"')
    )
    with pytest.raises(ValueError, match=r"cannot be imported.*triple_values"):
        load(path, trusted=[Brightness, f"{__name__}.triple_values"])


def test_user_defined_parameters_are_not_sanitized(path):
    assert_round_trip(
        Shift(MATRIX[0], [1, 2, 3, 4], "long").fit(MATRIX), MATRIX, path, trusted=[Shift]
    )


def test_untrusted_module_is_not_imported(saved_path, tmp_path, monkeypatch):
    (tmp_path / "untrusted_module.py").write_text("class FisherSelector: pass")
    monkeypatch.syspath_prepend(tmp_path)
    edit_member(
        saved_path,
        "schema.json",
        lambda text: text.replace(b"histofeat.selection", b"untrusted_module"),
    )
    with pytest.raises(ValueError, match=r"untrusted_module\.FisherSelector"):
        load(saved_path)
    assert "untrusted_module" not in sys.modules


def test_unsupported_value_is_named_and_the_existing_file_is_kept(saved_path, images, tmp_path):
    class Local:
        pass

    before, circular_list = saved_path.read_bytes(), []
    circular_list.append(circular_list)
    for value, message in [
        (lambda X: X, "a lambda"),
        (Local(), "Local, which cannot be imported"),
        (images[0], "an image"),
        (Tile(images[0]), "an image"),
        (Path("weights.npy"), "a path"),
        (str(tmp_path), "a path"),
        (pd.DataFrame(MATRIX), "pandas table"),
        ({(1, 2): 3}, "the key"),
        (circular_list, "circular reference"),
    ]:
        model = FunctionTransformer(kw_args={"value": value})
        with pytest.raises(ValueError, match=rf"Cannot save.*kw_args\['value'\].*{message}"):
            save(model, saved_path)
    assert saved_path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [saved_path]


def test_invalid_arguments(path):
    model = GaussianNB().fit(MATRIX, Y)
    with pytest.raises(TypeError, match="fitted estimator first"):
        save(path, model)
    with pytest.raises(NotFittedError, match="before saving"):
        save(GaussianNB(), path)
    with pytest.raises(FileNotFoundError, match="no directory"):
        save(model, path / "model")
    with pytest.raises(IsADirectoryError, match="is a directory"):
        save(model, path.parent)
    with pytest.raises(FileNotFoundError, match=path.name):
        load(path)


def test_failed_write_keeps_the_existing_file(saved_path, monkeypatch):
    def raise_disk_full(source, target):
        raise OSError("No space left on device")

    before = saved_path.read_bytes()
    monkeypatch.setattr(os, "replace", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save(SVC().fit(MATRIX, Y), saved_path)
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_other_formats_and_truncated_files_are_rejected(saved_path):
    original, model = saved_path.read_bytes(), load(saved_path)
    for content in (b"", b"a,b\n", pickle.dumps(model), skops.io.dumps(model), original[:-30]):
        saved_path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.histofeat: it is damaged, or was not"):
            load(saved_path)


def test_corrupted_byte_is_rejected_or_has_no_effect(saved_path):
    original, expected, rejected_count = (
        saved_path.read_bytes(),
        load(saved_path).predict_proba(MATRIX),
        0,
    )
    for position in np.random.default_rng(0).integers(len(original), size=100):
        content = bytearray(original)
        content[position] ^= 0xFF
        saved_path.write_bytes(content)
        try:
            np.testing.assert_array_equal(load(saved_path).predict_proba(MATRIX), expected)
        except ValueError as error:
            rejected_count += 1
            message = str(error)
            assert message.startswith("Cannot load")
    assert rejected_count > 50


@pytest.mark.parametrize("field", ["children_left", "feature"])
def test_tree_with_an_invalid_index_is_rejected(field, path, monkeypatch):
    model = DecisionTreeClassifier().fit(MATRIX, Y)
    getattr(model.tree_, field)[0] = 10**6
    with pytest.raises(ModelFileError, match=r"Cannot save.*decision tree"):
        save(model, path)
    with monkeypatch.context() as patch:
        patch.setattr(_file, "restore_model", lambda model, version: None)
        save(model, path)
    with pytest.raises(ModelFileError, match=r"damaged.*decision tree"):
        load(path)


def test_size_limit(saved_path, monkeypatch):
    edit_member(saved_path, "schema.json", lambda text: text + b" " * 2**21)
    model = load(saved_path)
    monkeypatch.setattr(_file, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match=r"too large.*1 MiB"):
        load(saved_path)
    saved_path.write_bytes(bytes(2**21))
    with pytest.raises(ValueError, match="too large"):
        load(saved_path)
    model.table_ = np.zeros(2**18)
    with pytest.raises(ValueError, match=r"Cannot save.*too large"):
        save(model, saved_path)


def test_header_records_the_format_and_versions(saved_path):
    header = json.loads(read_members(saved_path)["histofeat.json"])
    assert header["format"] == _file.FORMAT_VERSION
    assert header["versions"]["histofeat"] == histofeat.__version__
    assert header["versions"]["numpy"] == np.__version__
    assert header["versions"]["skops"] == skops.__version__
    edit_member(
        saved_path, "histofeat.json", lambda _: json.dumps({"format": header["format"] + 1})
    )
    with pytest.raises(ModelFileError, match=r"format version \d.*Upgrade"):
        load(saved_path)


def set_sklearn_version(path, version):
    for name in ("histofeat.json", "schema.json"):
        edit_member(
            path, name, lambda text: text.replace(sklearn.__version__.encode(), version.encode())
        )


@pytest.mark.parametrize("version", ["1.0.7", "9.0.0"])
def test_untested_sklearn_version_warns_once(version, saved_path):
    set_sklearn_version(saved_path, version)
    with pytest.warns(HistofeatWarning, match=f"scikit-learn {version}") as caught:
        load(saved_path)
    assert len(caught) == 1


@pytest.mark.parametrize("version", ["1.9.0", "1.10.99"])
def test_tested_sklearn_version_does_not_warn(version, saved_path, recwarn):
    set_sklearn_version(saved_path, version)
    load(saved_path)
    assert not recwarn.list


@pytest.mark.parametrize(
    ("old_text", "new_text", "class_name"),
    [
        (b'"DecisionTreeClassifier"', b'"RemovedClassifier"', "RemovedClassifier"),
        (b'"node_count"', b'"size"', r"_tree\.Tree"),
        (b'"solver"', b'"optimizer"', "LogisticRegression"),
    ],
)
def test_failed_migration_names_the_class_and_versions(
    old_text, new_text, class_name, path, monkeypatch
):
    steps = [("tree", DecisionTreeClassifier()), ("linear", LogisticRegression())]
    save(VotingClassifier(steps).fit(MATRIX, Y), path)
    set_sklearn_version(path, "1.2.3")
    edit_member(path, "schema.json", lambda text: text.replace(old_text, new_text))
    monkeypatch.setattr(_restore, "_get_default_parameters", lambda cls: {})
    pattern = rf"{class_name} cannot be restored.*scikit-learn 1\.2\.3.*{sklearn.__version__}"
    with pytest.raises(ModelFileError, match=pattern) as error:
        load(path)
    assert "damaged" not in str(error.value)


def test_class_is_found_after_its_private_module_moves(path):
    model = make_pipeline(FunctionTransformer(softmax, kw_args={"axis": 1}), SVC()).fit(MATRIX, Y)
    save(model, path)
    for module in (SVC.__module__, softmax.__module__):
        old_text, new_text = f'"{module}"'.encode(), f'"{module}_before_move"'.encode()
        assert old_text in read_members(path)["schema.json"]
        edit_member(path, "schema.json", partial(replace_bytes, old=old_text, new=new_text))
    np.testing.assert_array_equal(load(path).predict(MATRIX), model.predict(MATRIX))


def replace_bytes(text, old, new):
    return text.replace(old, new)


@pytest.mark.parametrize("package_name", ["base", "bags", "selection"])
def test_reexport_does_not_change_a_stored_name(package_name, monkeypatch):
    package = getattr(histofeat, package_name)
    monkeypatch.setattr(package, "Haralick", features.Haralick, raising=False)
    monkeypatch.setattr(package, "__all__", [*package.__all__, "Haralick"])
    stored_names = _registry.get_registry.__wrapped__().stored_names
    assert stored_names[_registry.get_full_name(features.Haralick)] == "histofeat.features.Haralick"


@pytest.mark.parametrize(
    "value",
    [
        Counter(a=2),
        OrderedDict(a=2),
        datetime.date(2020, 2, 29),
        datetime.timedelta(days=3),
        Decimal("1.10"),
        Fraction(1, 3),
        frozenset({1}),
        range(1, 9, 2),
        math.log,
        np.nanmedian,
        np.dtype("f4"),
        features.haralick,
        histofeat.metrics.dice,
        RepeatedPatientKFold,
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_library_value_loads_without_trusted(value, path):
    save(FunctionTransformer(kw_args={"value": value}), path)
    actual = load(path).kw_args["value"]
    assert (type(actual), actual) == (type(value), value)


@pytest.mark.parametrize(
    "value",
    [
        deque([1]),
        1j,
        open,
        getattr,
        operator.methodcaller("fit"),
        np.load,
        np.fromfile,
        load_npz,
        load_iris,
        loguniform(1, 9),
        StandardScaler().fit_transform,
        histofeat.datasets.load_cohort,
        Tile,
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_library_value_that_load_would_reject_is_not_saved(value, path):
    with pytest.raises(ModelFileError, match="Cannot save"):
        save(FunctionTransformer(kw_args={"value": value}), path)
    assert not path.exists()


def test_builtin_callbacks_are_omitted_and_user_callbacks_are_kept(path):
    y = np.arange(len(Y)) % 3
    callbacks = ScoringMonitor(scoring_train="accuracy"), ImmediateStop()
    model = LogisticRegression(solver="lbfgs").set_callbacks(*callbacks).fit(MATRIX, y)
    save(model, path)
    assert not archive_contains(path, "sklearn.callback")
    loaded = load(path, trusted=[ImmediateStop])
    np.testing.assert_array_equal(loaded.predict_proba(MATRIX), model.predict_proba(MATRIX))
    assert clone(loaded).fit(MATRIX, y).n_iter_ == model.n_iter_ == 1


def test_halving_search_stores_no_path_in_its_results(path, tmp_path):
    grid = {"memory": [None, str(tmp_path / "cache")]}
    search = HalvingGridSearchCV(make_pipeline(GaussianNB()), grid, cv=2, random_state=0)
    assert_round_trip(search.fit(MATRIX, Y), MATRIX, path)
    assert not archive_contains(path, tmp_path.name)


def test_parameter_newer_than_the_file_takes_its_default(images, path):
    model = make_pipeline(features.Haralick(), GaussianNB()).fit(images, LABELS)
    expected = model.predict_proba(images)
    del model[0].average
    save(model, path)
    np.testing.assert_array_equal(load(path).predict_proba(images), expected)


def test_import_loads_neither_numpy_nor_skops():
    script = "import sys, histofeat; print({'numpy', 'skops'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
