"""Models saved with an earlier scikit-learn predict the same, and can be cloned and refitted."""

import json
import os
import re
import runpy
import warnings
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from histofeat import load, save
from histofeat.classifiers import CoarseToFine
from histofeat.persistence._migrations import MIGRATIONS
from histofeat.persistence._restore import restore_model

TEST_DIRECTORY = Path(__file__).parent
CATALOG = runpy.run_path(str(TEST_DIRECTORY / "make_sklearn_models.py"))
compute_outputs, fit_model = CATALOG["compute_outputs"], CATALOG["fit_model"]
FIXTURE_DIRECTORY = TEST_DIRECTORY / "sklearn1.9"
MODEL_DIRECTORY = Path(os.environ.get("HISTOFEAT_SKLEARN_MODELS", FIXTURE_DIRECTORY))
EXPECTED = json.loads((MODEL_DIRECTORY / "outputs.json").read_text())
# scikit-learn 1.9 already deprecated these parameter values, which have no equivalent.
DEPRECATED_WHEN_SAVED = "probability"
# scikit-learn 1.10 fits these differently, whatever their parameters.
CHANGED_ALGORITHMS = "QuantileTransformer|nan-forest|^calibration-(?!.*SVC)|CalibratedClassifierCV"


def load_fixture(name):
    return load(FIXTURE_DIRECTORY / f"{name}.histofeat")


def assert_outputs_close(actual, expected, tolerance):
    assert actual.keys() >= expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, tolerance, tolerance, err_msg=key)


@pytest.mark.parametrize("name", EXPECTED)
def test_migrated_model_predicts_refits_and_saves(name, tmp_path):
    model = load(MODEL_DIRECTORY / f"{name}.histofeat")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        outputs = compute_outputs(name, model)
        assert_outputs_close(outputs, EXPECTED[name], 1e-7)
        assert repr(clone(model)) == repr(model)
        save(model, tmp_path / "model")
        assert_outputs_close(compute_outputs(name, load(tmp_path / "model")), outputs, 0)

    with warnings.catch_warnings(action="ignore"):
        if not re.search(DEPRECATED_WHEN_SAVED, name):
            warnings.simplefilter("error", FutureWarning)
            warnings.simplefilter("error", DeprecationWarning)
        refitted = fit_model(name, clone(model))
        refitted_outputs = compute_outputs(name, refitted)
    assert vars(refitted).keys() - vars(model).keys() == set()
    if not re.search(f"{CHANGED_ALGORITHMS}|liblinear$", name):
        assert_outputs_close(refitted_outputs, EXPECTED[name], 1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("C", {"alpha": 5.0, "l1_ratio": 0.0, "solver": "lbfgs"}),
        ("C-infinite", {"alpha": 0.0}),
        ("penalty-none", {"alpha": 0.0}),
        ("penalty-l1", {"alpha": 1 / 0.3, "l1_ratio": 1.0}),
        ("binary-liblinear", {"alpha": 2.0, "solver": "auto"}),
        ("Cs", {"alphas": [100.0, 0.25], "l1_ratios": (0.0,), "scoring": "accuracy"}),
        ("passive-classifier", {"eta0": 0.1, "learning_rate": "pa2", "loss": "hinge"}),
        ("grid", {"param_grid": {"alpha": [100.0, 0.25]}}),
        ("grid-nested", {"param_grid": {"estimator__step1__alpha": [100.0, 0.25]}}),
    ],
)
def test_parameters_are_converted(name, expected):
    parameters = load_fixture(f"migration-{name}").get_params()
    assert {key: parameters[key] for key in expected} == expected


# In scikit-learn 1.9, a search's values of C have no effect on a passive-aggressive estimator.
@pytest.mark.parametrize("name", [n for n in EXPECTED if re.match("migration-grid(?!-passive)", n)])
def test_search_results_equal_those_of_a_refit(name):
    search = load(MODEL_DIRECTORY / f"{name}.histofeat")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        refitted = fit_model(name, clone(search))
    assert search.cv_results_.keys() == refitted.cv_results_.keys()
    assert list_scored_candidates(search) == list_scored_candidates(refitted)
    assert repr(search.cv_results_["params"][search.best_index_]) == repr(search.best_params_)


def list_scored_candidates(search):
    results = search.cv_results_
    columns = sorted(key for key in results if re.match("param_|mean_test|rank_test", key))
    return sorted(map(repr, zip(*(results[key].tolist() for key in columns), strict=True)))


def test_level_parameters_are_converted():
    logistic = LogisticRegression()
    vars(logistic).update(C=1.0, penalty="deprecated", n_jobs=None)  # as scikit-learn 1.9 has them
    cascade = CoarseToFine(logistic, n_levels=2, level_params={"C": [2, 4], "tol": [0.1, 0.2]})
    restore_model(cascade, (1, 9))
    assert cascade.level_params == {"alpha": [0.5, 0.25], "tol": [0.1, 0.2]}


@pytest.mark.parametrize("migration", MIGRATIONS, ids=lambda value: value.classes[0].__name__)
def test_every_migration_has_a_fixture(migration, stored_class_names):
    subclasses = (cls for cls in CATALOG["CLASSES"].values() if issubclass(cls, migration.classes))
    assert stored_class_names & {cls.__name__ for cls in (*migration.classes, *subclasses)}


@pytest.fixture(scope="module")
def stored_class_names():
    names = set()
    for path in FIXTURE_DIRECTORY.glob("*.histofeat"):
        with ZipFile(path) as archive:
            schema = archive.read("schema.json").decode()
        names.update(
            re.findall(r'"__class__": "(\w+)"', schema.replace("PassiveAggressive", "SGD"))
        )
    return names
