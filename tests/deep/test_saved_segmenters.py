"""Segmenters saved in format 1 load, and reproduce the outputs recorded when they were saved."""

import lzma
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import histofeat

pytestmark = pytest.mark.slow

TEST_DIRECTORY = Path(__file__).parent
compute_outputs = runpy.run_path(TEST_DIRECTORY / "make_saved_segmenters.py")["compute_outputs"]


@pytest.mark.filterwarnings("ignore:.* was saved with scikit-learn")
@pytest.mark.parametrize("name", ["deep_segmenter", "volume_segmenter"])
def test_format1_segmenter_reproduces_its_outputs(name, tmp_path):
    compressed = (TEST_DIRECTORY / "format1" / f"{name}.histofeat.xz").read_bytes()
    (tmp_path / "model").write_bytes(lzma.decompress(compressed))
    model = histofeat.load(tmp_path / "model")
    assert repr(clone(model)) == repr(model)

    actual = compute_outputs(model)
    with np.load(TEST_DIRECTORY / "format1" / f"{name}.npz") as expected:
        assert 0 < expected["mask"].mean() < 0.5
        assert set(actual) == set(expected)
        for key in expected:
            np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=1e-4)
