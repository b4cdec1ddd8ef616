"""Invalidation of the on-disk kernel cache, and installations without a writable directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import histofeat

pytestmark = pytest.mark.slow

PACKAGE_DIRECTORY = Path(histofeat.__file__).parent
SOURCE_BY_MODULE = {
    "constants": "import numpy as np\nOFFSET = 1\nTABLE = np.array([10, 20])\nSCALE = 1\n",
    "leaf": """
from _jit import kernel
from .constants import OFFSET
@kernel
def add_offset(value, increment=0):
    return value + OFFSET + increment + 100
""",
    "middle": """
from _jit import kernel
from .leaf import add_offset
@kernel
def call_leaf(value):
    return add_offset(value)
""",
    "caller": """
from _jit import kernel
from . import constants
from .constants import TABLE
from .middle import call_leaf
@kernel
def compute_total(index):
    return call_leaf(TABLE[index]) * constants.SCALE
""",
}


@pytest.fixture
def run_caller(tmp_path):
    """Return a function that calls a sample kernel in a new process: (result, was_compiled)."""
    shutil.copy(PACKAGE_DIRECTORY / "_utils/_jit.py", tmp_path)
    (tmp_path / "sample").mkdir()
    for module, source in SOURCE_BY_MODULE.items():
        (tmp_path / f"sample/{module}.py").write_text(source)
    script = "from sample.caller import compute_total as f; print(f(0), len(f.stats.cache_misses))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run_script():
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment)
        result, miss_count = map(int, output.split())
        return result, miss_count > 0

    return run_script


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_changed_dependency_recompiles_the_caller_and_deletes_stale_files(run_caller, tmp_path):
    assert run_caller() == (111, True)
    file_count = len(list(tmp_path.rglob("*.nb[ic]")))
    for module, old, new, expected in [
        ("leaf", "100", "200", 211),
        ("leaf", "increment=0", "increment=1000", 1211),
        ("constants", "OFFSET = 1", "OFFSET = 2", 1212),
        ("constants", "[10,", "[30,", 1232),
        ("constants", "SCALE = 1", "SCALE = -1", -1232),
        ("caller", "@kernel", "\n\n@kernel", -1232),
    ]:
        replace_text(tmp_path / f"sample/{module}.py", old, new)
        assert run_caller() == (expected, True), new
    assert len(list(tmp_path.rglob("*.nb[ic]"))) == file_count == 6


def test_unrelated_change_keeps_the_cached_kernel(run_caller, tmp_path):
    assert run_caller() == (111, True)
    replace_text(tmp_path / "sample/constants.py", "OFFSET", "UNUSED = 5\nOFFSET")
    replace_text(tmp_path / "sample/leaf.py", "@kernel", "# A comment.\n@kernel")
    assert run_caller() == (111, False)


def test_read_only_installation_and_home_compute_features_and_plot(tmp_path):
    installation = tmp_path / "histofeat"
    shutil.copytree(PACKAGE_DIRECTORY, installation, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file blocks the creation of a directory, even for root, which ignores permissions.
    for directory in {path.parent for path in installation.rglob("*.py")}:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NUMBA_", "XDG_", "MPL", "PYTHONPATH"))
    } | {"HOME": str(tmp_path / "home")}
    script = """
import io, numpy as np
import histofeat.cli, histofeat.plotting, histofeat.report
from histofeat.features import ColorStats
from matplotlib.figure import Figure
Figure().add_subplot().figure.savefig(io.BytesIO())
print(histofeat.__file__, ColorStats().transform([np.full((8, 8, 3), 100, np.uint8)])[0, 0])
"""
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output == f"{installation / '__init__.py'} 100.0\n"
