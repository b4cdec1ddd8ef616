"""The installation script and the pytest hooks of the root conftest.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SAMPLE_BY_PATH = {
    "histofeat/__init__.py": "",
    "histofeat/deep/__init__.py": "import torch",
    "histofeat/deep/_first.py": "",
    "histofeat/deep/_second.py": "",
    "test_module_import.py": "import SimpleITK",
    "test_sample.py": '''
"""
>>> import torch
"""
import os, pytest
@pytest.fixture
def network():
    import histofeat.deep
def test_fixture_import(network): pass
def test_importorskip(): pytest.importorskip("distributed")
def test_data(): pytest.skip("no data")
def test_undeclared_module_fails(): import undeclared_module
def test_environment():
    assert os.environ["HF_HUB_ETAG_TIMEOUT"] == "300"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == os.environ["EXPECTED_DEVICES"]
''',
}


@pytest.mark.parametrize(("options", "expected_devices"), [([], ""), (["--gpu"], "0")])
def test_hooks_skip_missing_extras_and_set_the_environment(tmp_path, options, expected_devices):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    (tmp_path / "histofeat/deep").mkdir(parents=True)
    for path, source in SAMPLE_BY_PATH.items():
        (tmp_path / path).write_text(source)
    script = """
import sys, pytest
sys.modules.update(torch=None, SimpleITK=None, distributed=None)
pytest.main(["--doctest-modules", "--import-mode=importlib", *sys.argv[1:]])
"""
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "0",
        "EXPECTED_DEVICES": expected_devices,
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
    }
    command = [sys.executable, "-c", script, *options]
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert (
        "missing extra: sh install.sh cluster (1 test)\n"
        "missing extra: sh install.sh deep (3 modules, 2 tests)\n"
        "missing extra: sh install.sh radiology (1 module)\n"
        "no data (1 test)\n"
    ) in output
    assert "FAILED test_sample.py::test_undeclared_module_fails" in output
    assert "1 failed, 1 passed" in output


@pytest.mark.skipif(sys.platform == "win32", reason="install.sh needs a POSIX shell")
def test_installer_rejects_an_older_python_and_keeps_the_existing_environment(tmp_path):
    script = shutil.copy(ROOT / "install.sh", tmp_path)
    (tmp_path / ".python-version").write_text("3.99\n")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/pyvenv.cfg").touch()
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    process = subprocess.run(["/bin/sh", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert f"needs Python 3.99; found Python 3.{sys.version_info.minor}" in process.stderr
    assert (tmp_path / ".venv/pyvenv.cfg").exists()
