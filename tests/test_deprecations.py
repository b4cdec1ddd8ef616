"""No command emits a deprecation warning, even from within a library.

Recipes are covered by pytest's ``filterwarnings = error``, and examples by the manual's build.
"""

import os
import re
import subprocess
import sys

import pytest

from histofeat.datasets import make_cohort

pytestmark = pytest.mark.slow


def assert_no_deprecation(*arguments):
    # Warnings are printed, not raised, as a search would catch them as failed fits.
    environment = os.environ | {"PYTHONWARNINGS": "default"}
    command = [sys.executable, "-m", "histofeat", *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert not re.search(r"(Deprecation|Future|Pandas\d)Warning", process.stderr), process.stderr


def test_demo_emits_no_deprecation(tmp_path):
    assert_no_deprecation("demo", "--out", tmp_path)


def test_slide_commands_emit_no_deprecation(tmp_path):
    make_cohort(tmp_path / "slides", n_patients=8, n_classes=2, side=500, mpp=0.5)
    cohort, model = tmp_path / "slides/cohort.csv", tmp_path / "model.histofeat"
    slide = min((tmp_path / "slides").rglob("*.tif*"))
    assert_no_deprecation("fit", cohort, "--out", model)
    assert_no_deprecation("predict", model, cohort, "--out", tmp_path / "predictions.csv")
    assert_no_deprecation("extract", cohort, "--out", tmp_path / "features.csv")
    assert_no_deprecation("inspect", slide, "--out", tmp_path / "tissue.png")


def test_evaluate_on_real_tiles_emits_no_deprecation(data, tmp_path):
    arguments = data / "kather2016", "--patient", r"HE-(\d+)", "--out", tmp_path
    assert_no_deprecation("evaluate", *arguments)
    assert (tmp_path / "report.html").stat().st_size > 0
