import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run_python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_features_load_no_extra_and_no_matplotlib():
    loaded_modules = set(
        run_python("-c", "import sys, histofeat.features; print(*sys.modules)").stdout.split()
    )
    assert "histofeat.features" in loaded_modules
    assert not loaded_modules & {"matplotlib", "torch", "SimpleITK", "dask", "pyvips", "openslide"}


def test_core_packages_load_no_extra():
    """The test suite would otherwise skip, not fail, where the extra is not installed."""
    script = """
import sys, histofeat, histofeat.cli
for name in set(histofeat._PACKAGES) - {"deep", "radiology"}:
    package = getattr(histofeat, name)
    [getattr(package, member) for member in package.__all__]
print(*sys.modules)
"""
    loaded_modules = set(run_python("-c", script).stdout.split())
    assert "histofeat.recipes" in loaded_modules
    assert not loaded_modules & {"torch", "timm", "SimpleITK", "dask", "distributed", "mahotas"}


def test_no_kernel_compiles_twice():
    script = """
import numpy as np
from histofeat import features as f
image = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
for family in (f.ColorStats, f.ColorHistogram, f.Haralick, f.LBP, f.Gabor, f.Tamura, f.PFTAS):
    family({}).transform([{}])
"""
    assert (
        run_python("-c", script.format("channels='eosin'", "image, image[..., 0]")).returncode == 0
    )
    assert run_python("-c", script.format("", "image")).returncode == 0
    other_script = script.format(
        "channels=['hsv', 'eosin'], pyramid=[0, 1]", "image[::2, 1:] / 255"
    )
    log = run_python("-c", other_script, NUMBA_DEBUG_CACHE="1").stdout
    assert "data loaded" in log
    assert "data saved" not in log


def test_main_example_on_synthetic_tiles_and_on_the_example_cohort():
    for arguments in ([], [ROOT / "data/example/cohort.csv"]):
        process = run_python("-W", "error", ROOT / "examples/classify_tiles.py", *arguments)
        assert "8 held-out patients" in process.stdout, process.stderr
        assert float(re.search(r"balanced_accuracy +([\d.]+)", process.stdout)[1]) > 0.7


def test_main_example_on_class_directories(data):
    process = run_python(
        ROOT / "examples/classify_tiles.py", data / "kather2016", "--patient", r"HE-(\d+)"
    )
    assert "1600 predictions for 10 held-out patients" in process.stdout
    assert float(re.search(r"balanced_accuracy +([\d.]+)", process.stdout)[1]) >= 0.82


def test_random_folds_example_shows_the_leak():
    process = run_python("-W", "error", ROOT / "examples/random_folds.py")
    assert "synthetic" in process.stdout, process.stderr
    rows = re.findall(r"(0\.\d+) +(0\.\d+) \(", process.stdout)
    assert [float(leaky) > float(grouped) + 0.1 for leaky, grouped in rows] == [True, True]


def test_main_example_reports_invalid_input_in_one_line(tmp_path):
    process = run_python(ROOT / "examples/classify_tiles.py", tmp_path)
    assert process.returncode == 1
    assert "give patient=" in process.stderr
    assert "Traceback" not in process.stderr


def test_freshly_compiled_and_cached_kernels_agree_to_the_last_digit(files, tmp_path):
    script = (
        "import sys; from histofeat.features import Haralick, Tamura\n"
        "print([family().transform(sys.argv[1:]).tolist() for family in (Haralick, Tamura)])"
    )
    fresh, cached = (
        run_python("-c", script, *files, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)
    )
    assert fresh.stdout == cached.stdout != ""
