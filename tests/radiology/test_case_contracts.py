"""Contracts of all public estimators that take MRI cases, which are discovered automatically."""

import inspect
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import histofeat
from histofeat.bags import BagPooling, PerTile
from histofeat.datasets._synthetic._mri_phantom import generate_head
from histofeat.features import ColorStats, clear_cache
from histofeat.radiology import CaseStep, MRICase, Radiomics, TumorPatches

SMALL_PARAMS = {"sequences": ("t1c", "flair"), "spacing": 6, "size": 24, "epochs": 1}
CLASSES = [
    cls
    for package in (getattr(histofeat, name) for name in histofeat._PACKAGES)
    for cls in (getattr(package, name) for name in package.__all__)
    if inspect.isclass(cls) and issubclass(cls, BaseEstimator) and cls is not CaseStep
    if re.search(r"\.radiology\.|\.Volume", str(cls))
]
LABELS = np.array(["a", "b"] * 2)


@pytest.fixture(scope="module")
def heads():
    """Four synthetic heads, with voxels of 6 mm."""
    phantoms = [generate_head(n % 2, 2, np.random.default_rng(n)) for n in range(4)]
    return [
        {volume_name: voxels[::2, ::2, ::2] for volume_name, voxels in head.items()}
        for head in phantoms
    ]


def as_case(head, name=None, sequences=("t1c", "flair"), **changes):
    volumes = head | changes
    masks = {volume_name: volumes[volume_name] for volume_name in ("brain_mask", "tumor_mask")}
    spacing = 6 if isinstance(volumes["flair"], np.ndarray) else None
    return MRICase({s: volumes[s] for s in sequences}, **masks, spacing=spacing, name=name)


def configure_step(step, **params):
    return step.set_params(**{name: params[name] for name in params.keys() & step.get_params()})


@pytest.fixture(scope="module")
def cases(heads):
    return [as_case(head, f"patient{number}") for number, head in enumerate(heads)]


@pytest.fixture(scope="module", params=CLASSES, ids=lambda cls: cls.__name__)
def fitted(request, cases):
    step = configure_step(request.param(), **SMALL_PARAMS)
    if isinstance(step, TumorPatches):  # takes one sequence or three
        step.set_params(sequences="t1c")
    before = repr(step)
    assert step.fit(cases, LABELS) is step
    assert repr(step) == repr(clone(step)) == before
    return step


@pytest.fixture(scope="module")
def expected(fitted, cases):
    return compute_results(fitted, cases[:2])


def compute_results(step, X):
    """Return the numeric output of `step` for each row."""
    rows = step.predict_proba(X) if is_classifier(step) else step.transform(X)
    rows = pickle.loads(pickle.dumps(rows))  # as when sent to a worker process
    return [stack_voxels(row.load()) if isinstance(row, MRICase) else row for row in rows]


def stack_voxels(volumes):
    return np.stack([*(volumes[name] for name in volumes.sequences), volumes.tumor_labels])


def assert_results_equal(first, second):
    for actual, expected_row in zip(first, second, strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_array_equal(actual, expected_row)


def test_pickle_clone_and_saved_file_give_the_same_result(fitted, cases, expected, tmp_path):
    histofeat.save(fitted, tmp_path / "model.histofeat")
    with zipfile.ZipFile(tmp_path / "model.histofeat") as archive:
        assert b"patient0" not in archive.read("schema.json")
    for restored in (
        pickle.loads(pickle.dumps(fitted)),
        clone(fitted).fit(cases, LABELS),
        histofeat.load(tmp_path / "model.histofeat"),
    ):
        clear_cache()
        assert_results_equal(compute_results(restored, cases[:1]), expected[:1])


@pytest.mark.slow
def test_row_result_is_independent_of_other_rows(fitted, cases, expected, tmp_path):
    step = pickle.loads(pickle.dumps(fitted))
    for cache in (False, tmp_path, tmp_path):
        assert_results_equal(
            compute_results(configure_step(step, cache=cache, n_jobs=2), cases[1::-1]),
            expected[::-1],
        )


def test_every_container_and_source_gives_the_same_result(fitted, heads, expected, tmp_path):
    files = {volume_name: tmp_path / f"{volume_name}.nrrd" for volume_name in heads[0]}
    for volume_name, path in files.items():
        image = sitk.GetImageFromArray(heads[0][volume_name])
        image.SetSpacing([6] * 3)
        sitk.WriteImage(image, path)
    case = pickle.loads(pickle.dumps(as_case(files)))
    for X in ((case,), np.array([case]), pd.Series([case]), pd.DataFrame({"mri": [case]})):
        assert_results_equal(compute_results(fitted, X), expected[:1])


def test_inputs_are_not_modified_and_mutation_invalidates_the_cache(fitted, heads, expected):
    head = {volume_name: voxels.astype("f4") for volume_name, voxels in heads[0].items()}
    X = [as_case(head)]
    assert_results_equal(compute_results(fitted, X), expected[:1])
    assert_results_equal(head.values(), heads[0].values())
    head["t1c"][head["tumor_mask"] > 0] *= 3
    assert not np.array_equal(compute_results(fitted, X)[0], expected[0])


@pytest.mark.slow
def test_works_in_a_search_over_a_table_with_named_columns(fitted, cases):
    X = pd.DataFrame({"mri": cases, "age": range(4)}, list("dcba"))
    if is_classifier(fitted):
        GridSearchCV(clone(fitted), {}, cv=2, error_score="raise").fit(X[["mri"]], LABELS)
        return
    step = clone(fitted)
    if isinstance((output := fitted.transform(X["mri"])), pd.Series):
        assert output.index.equals(X.index)
        # A segmenter is trained too briefly here for its masks to be measurable.
        if hasattr(step, "epochs"):
            return
        pooled = [PerTile(ColorStats()), BagPooling()]
        step = make_pipeline(step, *(pooled if isinstance(step, TumorPatches) else [Radiomics()]))
    columns = ColumnTransformer([("mri", step, "mri")], remainder="passthrough")
    model = make_pipeline(columns, KNeighborsClassifier(1)).set_output(transform="pandas")
    search = GridSearchCV(model, {}, cv=2, error_score="raise").fit(X, LABELS)
    table = search.best_estimator_[0].transform(X)
    assert table.index.equals(X.index)
    assert table.columns.tolist() == search.best_estimator_[0].get_feature_names_out().tolist()


def test_wrong_input_kind_error_names_the_fix(fitted, cases, images):
    for X, expected_hint in [
        (cases[0], r"Pass \[case\]"),
        ([cases[0], None], "row 1 is None.*LateFusion"),
        (np.zeros((4, 7)), "matrix"),
        (["t1c.nii"], r"MRICase\("),
        (images, "'mri' column"),
        (pd.DataFrame({"slides": [images], "mri": cases[:1]}), "ColumnTransformer"),
    ]:
        with pytest.raises(TypeError, match=expected_hint):
            compute_results(fitted, X)


def test_invalid_case_error_names_the_case(fitted, heads, cases, tmp_path):
    head = heads[0]
    for case, expected_message in [
        (as_case(head, "P7", sequences=["flair"]), "no sequence 't1c'"),
        (as_case(head, "P7", brain_mask=head["brain_mask"] * 0), "empty"),
        (as_case(head, "P7", t1c=np.where(head["tumor_mask"], np.nan, 1)), "NaN"),
        (as_case(head, "P7", t1c=tmp_path / "missing.nii"), r"missing\.nii"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=f"P7.*{expected_message}"):
            compute_results(fitted, [case])
    # A segmenter reads the provided tumor mask only in training.
    X = [as_case(head, "P7", tumor_mask=head["tumor_mask"] * 0), *cases[1:]]
    with pytest.raises(ValueError, match=r"P7.*empty"):
        compute_results(clone(fitted).fit(X, LABELS), X)


def test_model_that_stores_voxels_cannot_be_saved(cases, tmp_path):
    for value in (cases[0], cases[0].load()):
        model = KNeighborsClassifier(1).fit([[0], [1]], [0, 1])
        model.reference_ = value
        with pytest.raises(ValueError, match=r"reference_.* is an MRI"):
            histofeat.save(model, tmp_path / "model.histofeat")
