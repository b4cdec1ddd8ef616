import subprocess
import sys

import pytest

import histofeat
from histofeat._utils import write_atomically


def test_atomic_write_replaces_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for content in (b"first", b"second"):
        write_atomically("output", content)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"second"]


@pytest.mark.parametrize(
    ("name", "expected_type"),
    [("missing/output", FileNotFoundError), ("existing", IsADirectoryError)],
)
def test_failed_atomic_write_names_the_path_and_leaves_no_file(tmp_path, name, expected_type):
    (tmp_path / "existing").mkdir()
    with pytest.raises(expected_type, match=f"Cannot write .*{name}"):
        write_atomically(tmp_path / name, b"content")
    assert list(tmp_path.rglob("*")) == [tmp_path / "existing"]


def test_import_and_dir_load_no_dependency():
    script = "import sys, histofeat; dir(histofeat); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_packages_and_persistence_functions_are_attributes():
    assert histofeat.save is histofeat.persistence.save
    assert histofeat.load is histofeat.persistence.load
    assert {"features", "load", "save", "__version__"} <= set(dir(histofeat))
    assert not hasattr(histofeat, "no_such_package")
