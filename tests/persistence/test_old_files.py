"""Files of every format version must load completely, and predict as they did when saved."""

import json
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from sklearn.base import clone

import histofeat
from histofeat.datasets import Cohort, roster_of
from histofeat.persistence._file import FORMAT_VERSION

TEST_DIRECTORY = Path(__file__).parent
GENERATOR = runpy.run_path(str(TEST_DIRECTORY / "make_saved_models.py"))
FIXTURE_PATHS = sorted(TEST_DIRECTORY.glob("format*/*.histofeat"))
compute_outputs, make_rows = GENERATOR["compute_outputs"], GENERATOR["make_rows"]
list_training_seeds = GENERATOR["list_training_seeds"]
MODULE_BY_EXTRA = {"deep": "torch", "radiology": "SimpleITK"}


def read_json_member(path, name):
    with ZipFile(path) as archive:
        return json.loads(archive.read(name))


def skip_without_extras(path):
    for extra in read_json_member(path, "histofeat.json").get("extras", ()):
        pytest.importorskip(MODULE_BY_EXTRA[extra])


def list_histofeat_names(path):
    text = json.dumps(read_json_member(path, "schema.json"))
    return set(re.findall(r'"__class__": "(\w+)", "__module__": "(histofeat[\w.]*)"', text))


def test_every_recipe_and_format_has_a_file():
    assert {path.stem for path in FIXTURE_PATHS} >= set(histofeat.recipes.__all__)
    assert {path.parent.name for path in FIXTURE_PATHS} == {
        f"format{n + 1}" for n in range(FORMAT_VERSION)
    }


@pytest.mark.slow
@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_fixture_predicts_the_same(path, tmp_path, monkeypatch):
    skip_without_extras(path)
    monkeypatch.setenv("HISTOFEAT_ROSTER_KEY_FILE", str(GENERATOR["KEY_FILE"]))
    model, expected = histofeat.load(path), json.loads(path.with_suffix(".json").read_text())
    actual = compute_outputs(model)
    assert actual["labels"] == expected["labels"]
    for name in ("features", "scores"):  # kernels round differently on other processors
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-3)
    assert repr(clone(model)) == repr(model)
    assert roster_of(model) == roster_of(pickle.loads(pickle.dumps(model))) is not None

    X = make_rows(model, [0])
    # The roster must recognize the slide and the MRI of a fusion model each by itself.
    for column in [X[[name]] for name in X] if "fusion" in path.stem else [X]:
        training_cohort = Cohort(column, np.array(["small"]), np.array(["0"]))
        patients, images = model.training_roster_.overlap(training_cohort)
        assert (patients, len(images)) == (["0"], 1)

    histofeat.save(model, tmp_path / "resaved")
    histofeat.features.clear_cache()
    assert compute_outputs(histofeat.load(tmp_path / "resaved")) == actual
    assert list_histofeat_names(tmp_path / "resaved") == list_histofeat_names(path)


@pytest.mark.slow
@pytest.mark.parametrize("path", FIXTURE_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_fixture_is_refitted_without_deprecation_warnings(path, tmp_path):
    skip_without_extras(path)
    model = histofeat.load(path)
    seeds = list_training_seeds(model)
    refitted = clone(model).fit(make_rows(model, seeds), np.where(seeds % 2, "large", "small"))
    histofeat.save(refitted, tmp_path / "refitted")
    X = make_rows(model, [100, 101])
    labels = histofeat.load(tmp_path / "refitted").predict(X)
    np.testing.assert_array_equal(labels, refitted.predict(X))


@pytest.mark.slow
def test_a_model_without_a_network_loads_without_importing_torch():
    script = """
import sys, histofeat
histofeat.load(sys.argv[1])
assert "torch" not in sys.modules
import sklearn.externals.array_api_compat.torch
"""
    path = TEST_DIRECTORY / "format1/tissue_texture.histofeat"
    subprocess.run([sys.executable, "-c", script, path], check=True)
