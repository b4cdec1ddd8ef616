"""Every scikit-learn estimator, splitter, scorer, kernel and callback loads without `trusted`."""

import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from histofeat import load, save
from histofeat.exceptions import ModelFileError

CATALOG = runpy.run_path(str(Path(__file__).with_name("make_sklearn_models.py")))
compute_outputs, fit_model = CATALOG["compute_outputs"], CATALOG["fit_model"]
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    MODELS = CATALOG["make_models"]()
# skops cannot store the linked list in Birch's fitted tree.
UNSUPPORTED = ["Birch"]
VARIANTS = [name for name in MODELS if re.match("variant-(?!Birch)", name)]
# The estimators warn about tiny data.
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


def assert_round_trip(name, model, path):
    expected = compute_outputs(name, model)
    save(model, path)
    loaded = load(path)
    np.testing.assert_equal(compute_outputs(name, loaded), expected)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys() - {"_skl_callbacks"}
    assert repr(clone(loaded)) == repr(clone(model))


@pytest.mark.parametrize(
    "name", [name for name in MODELS if name not in UNSUPPORTED and not name.startswith("variant")]
)
def test_model_round_trips(name, tmp_path):
    assert_round_trip(name, fit_model(name, clone(MODELS[name])), tmp_path / "model")


@pytest.mark.slow
def test_every_valid_variant_round_trips(tmp_path, subtests):
    fitted_count = 0
    for name in VARIANTS:
        try:
            model = fit_model(name, clone(MODELS[name]))
            compute_outputs(name, model)
        except ValueError, TypeError, NotImplementedError:
            continue  # the value is valid only for other estimators with this parameter
        fitted_count += 1
        with subtests.test(name):
            assert_round_trip(name, model, tmp_path / "model")
    assert fitted_count > 300


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_unsupported_estimator_is_not_saved(name, tmp_path):
    with pytest.raises(ModelFileError, match=f"Cannot save this model: {name}"):
        save(fit_model(name, clone(MODELS[name])), tmp_path / "model")
