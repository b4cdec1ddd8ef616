"""The command that rewrites the tables of the benchmarks page."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """
import sys
if "broken" in sys.argv:
    sys.exit(1)
print(f"Starting\\n| a |\\n|---|\\n| {sys.argv[1]} |\\nHalf way\\n| b |\\n|---|")
"""
OLD = "\n| old |\n\n"


def build_page(quick=OLD, broken=OLD, long=OLD):
    return (
        f"Prose\n\n<!-- run: toy.py broken -->\n{broken}<!-- end -->\n\n| by hand |\n\n"
        f"<!-- run: toy.py quick -->\n{quick}<!-- end -->\n"
        f"<!-- run if named: toy.py long -->\n{long}<!-- end -->\n"
    )


def build_tables(cell):
    return f"\n| a |\n|---|\n| {cell} |\n\n| b |\n|---|\n\n"


@pytest.fixture
def regenerate(tmp_path):
    for directory in ("docs", "benchmarks"):
        (tmp_path / directory).mkdir()
    script = shutil.copy(ROOT / "benchmarks/regenerate.py", tmp_path / "benchmarks")
    (tmp_path / "benchmarks/toy.py").write_text(SCRIPT)

    def run_script(text, *names):
        (tmp_path / "docs/benchmarks.md").write_text(text, "utf-8")
        process = subprocess.run([sys.executable, script, *names], capture_output=True, text=True)
        return (tmp_path / "docs/benchmarks.md").read_text("utf-8"), process

    return run_script


def test_failed_section_keeps_its_table_and_the_others_run(regenerate):
    text, process = regenerate(build_page())
    assert text == build_page(quick=build_tables("quick"))
    assert process.returncode == 1
    assert "toy.py broken" in process.stderr


def test_long_section_runs_when_named(regenerate):
    text, process = regenerate(build_page(long=""), "toy long")
    assert (text, process.returncode) == (build_page(long=build_tables("long")), 0)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (build_page(), "quik", "No section is named quik"),
        (build_page(quick="Prose\n"), "quick", "Only tables"),
    ],
)
def test_invalid_input_leaves_the_page_unchanged(regenerate, text, name, message):
    after, process = regenerate(text, name)
    assert after == text
    assert message in process.stderr


def test_every_section_of_the_page_has_its_script(regenerate):
    listed = regenerate((ROOT / "docs/benchmarks.md").read_text("utf-8"), "--list")[1].stdout
    scripts = {line.split()[0] for line in listed.splitlines()}
    assert "features.py" in scripts
    assert scripts <= {path.name for path in (ROOT / "benchmarks").iterdir()}
