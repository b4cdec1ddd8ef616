import pickle

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import histofeat
from histofeat.exceptions import ScaleMismatchError
from histofeat.radiology import MRICase, Radiomics, radiomics

LABELS = np.array([0, 1] * 3)
MASK = np.pad(np.ones((4, 5, 6), bool), 2)


def make_sequences(seed):
    """Return synthetic volumes whose FLAIR is rougher for odd seeds."""
    noise = np.random.default_rng(seed).normal(0, 60, (2, *MASK.shape)).round()
    return {"t1c": noise[0], "flair": noise[1] * (1 + 2 * (seed % 2))}


def make_case(seed, **options):
    options = {"tumor_mask": MASK, "spacing": (3, 1, 2), "name": f"P{seed}"} | options
    return MRICase(make_sequences(seed), **options)


@pytest.fixture
def cases():
    return pd.Series(map(make_case, range(6)), index=list("fedcba"))


@pytest.fixture
def loads(monkeypatch):
    names, load = [], MRICase.load
    monkeypatch.setattr(MRICase, "load", lambda case: names.append(case.name) or load(case))
    return names


def test_columns_equal_the_array_function_for_each_sequence(cases):
    step = Radiomics(sequences=["flair", "t1c"], bin_width=10).set_output(transform="pandas")
    table = step.fit_transform(cases)
    assert table.index.equals(cases.index)
    assert table.shape == (6, 214)
    assert table.columns[0] == "flair_shape_mesh_volume"
    assert table.loc["d"].to_dict() == {
        f"{sequence}_{name}": value
        for sequence, image in make_sequences(2).items()
        for name, value in radiomics(image, MASK, spacing=(3, 1, 2), bin_width=10).items()
    }


def test_voxels_outside_a_sequence_are_excluded():
    voxels = np.random.default_rng(0).integers(500, 900, (20, 6, 6)).astype(float)
    complete, mask = sitk.GetImageFromArray(voxels), np.ones(voxels.shape, bool)
    case = MRICase({"t1c": complete, "flair": complete[:, :, :19]}, tumor_mask=mask)
    expected = radiomics(voxels[:19], mask[:19], spacing=1)
    np.testing.assert_allclose(
        Radiomics(sequences="flair").transform([case])[0], [*expected.values()]
    )


def test_row_result_is_independent_of_other_rows(cases, tmp_path):
    expected = Radiomics(cache=False).transform(cases)
    for cache in (False, True, True, tmp_path, tmp_path):
        actual = Radiomics(cache=cache, n_jobs=2).transform(list(cases)[::-1])
        np.testing.assert_array_equal(actual[::-1], expected)


def test_each_sequence_of_a_case_is_measured_once(cases, loads):
    Radiomics(sequences=["t1c", "flair"]).fit_transform(cases)
    Radiomics(sequences="flair").fit_transform(cases[:3])
    assert len(loads) == 6
    Radiomics(bin_width=5).transform(cases[:1])
    Radiomics().transform([make_case(0, tumor_mask=np.roll(MASK, 1))])
    assert len(loads) == 8


def test_search_selects_the_informative_sequence_and_survives_saving(cases, tmp_path):
    model = make_pipeline(Radiomics(), StandardScaler(), LogisticRegression())
    search = GridSearchCV(model, {"radiomics__sequences": ["t1c", "flair"]}, cv=3)
    model = search.fit(cases, LABELS).best_estimator_
    assert (search.best_score_, model[0].sequences) == (1, "flair")
    histofeat.save(model, tmp_path / "model")
    for restored in (
        histofeat.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(cases, LABELS),
    ):
        np.testing.assert_array_equal(restored.predict_proba(cases), model.predict_proba(cases))


def test_works_in_a_column_transformer(cases):
    frame = pd.DataFrame({"mri": cases, "age": range(6)})
    for columns in ("mri", ["mri"]):
        transformer = ColumnTransformer([("mri", Radiomics(), columns)], remainder="passthrough")
        assert transformer.fit_transform(frame).shape == (6, 108)
        assert "mri__t1c_glcm_contrast" in transformer.get_feature_names_out()


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (make_case(1, tumor_mask=None), {}, "no tumor mask"),
        (make_case(1, tumor_mask=MASK & False), {}, "mask is empty"),
        (MRICase({"t2": MASK}, spacing=1, name="P1"), {}, "no sequence 't1c'"),
        (MRICase({"t1c": MASK * np.nan}, tumor_mask=MASK, spacing=1, name="P1"), {}, "NaN"),
        (make_case(1), {"sequences": "flair", "bin_width": 0.5}, "flair: intensities from"),
    ],
)
def test_errors_name_the_case(case, options, message):
    with pytest.raises(ValueError, match=rf"[Rr]ow 1 \(P1\): .*{message}"):
        Radiomics(**options).fit_transform([make_case(0), case])


@pytest.mark.parametrize(
    "options",
    [{"sequences": []}, {"sequences": ["t1c"] * 2}, {"sequences": None}, {"bin_width": 0}],
)
def test_invalid_parameters_raise_before_reading(options, cases, loads):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        Radiomics(**options).fit(cases)
    assert not loads


def test_different_voxel_sizes_warn():
    Radiomics().transform([make_case(0), make_case(1, spacing=(1, 2.1, 3))])
    with pytest.warns(UserWarning, match="1 × 1 × 1 mm in P1, and 1 × 2 × 3 mm in P0"):
        Radiomics().transform([make_case(0), make_case(1, spacing=1)])


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_spacing_outside_the_training_range_raises(method, cases, tmp_path):
    step = Radiomics()
    getattr(step, method)(cases)
    histofeat.save(step, tmp_path / "model")
    for fitted in (step, histofeat.load(tmp_path / "model")):
        assert fitted.transform([make_case(7, spacing=(1.1, 2, 3.5))]).shape == (1, 107)
        for spacing in (1, (1, 2, 5)):
            with pytest.raises(ScaleMismatchError, match="fitted on 1 × 2 × 3 mm") as error:
                fitted.transform([make_case(7), make_case(8, spacing=spacing)])
            assert (error.value.row, error.value.source) == (1, "P8")


def test_refit_replaces_the_training_spacing_and_reads_once(cases, loads):
    step = Radiomics(cache=False)
    step.fit_transform(cases)
    assert len(loads) == len(cases)
    step.fit_transform([make_case(0, spacing=1)])
    np.testing.assert_array_equal(step.training_spacing_, np.ones((2, 3)))
