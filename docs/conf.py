"""Sphinx settings. The API pages and the gallery are written here, from the code itself."""

import ast
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import histofeat

project, release = "histofeat", histofeat.__version__
copyright = "the histofeat developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "code"
# Types are prose, such as "array of shape (n,)", and not links.
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
autodoc_typehints = "none"
autodoc_member_order = "bysource"

DOCS = Path(__file__).parent
GENERATED = DOCS / "generated"


def setup(app):
    """Omit the members that scikit-learn and Python define."""

    def should_skip_member(app, what, name, member, skip, options):
        module = getattr(getattr(member, "fget", member), "__module__", None) or ""
        return skip or not module.startswith("histofeat")

    app.connect("autodoc-skip-member", should_skip_member)


def write_api_page(package):
    """Write a page of a package's public names."""
    module = getattr(histofeat, package)
    lines = [module.__name__, "=" * len(module.__name__), "", module.__doc__, ""]
    for name in module.__all__:
        if isinstance(getattr(module, name), type):
            lines += [f".. autoclass:: {module.__name__}.{name}", "   :members:"]
            # A base class is also exported, and indexed, by the package that uses it.
            if package == "base" and getattr(module, name).__module__.startswith("histofeat.base."):
                lines += ["   :no-index:"]
            lines += ["   :inherited-members:", ""]
        else:
            lines += [f".. autofunction:: {module.__name__}.{name}", ""]
    (GENERATED / f"api_{package}.rst").write_text("\n".join(lines), encoding="utf-8")


def run_example(command):
    """Return the stdout of `command`. Raise if it fails or emits a deprecation warning."""
    # Warnings are printed, not raised, as a search would catch them as failed fits.
    # Examples run concurrently, one per core.
    environment = os.environ | {"PYTHONWARNINGS": "default", "OMP_NUM_THREADS": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    if process.returncode or re.search(r"(Deprecation|Future|Pandas\d)Warning", process.stderr):
        raise RuntimeError(f"{command[1]} failed or used a deprecated API:\n{process.stderr}")
    return process.stdout


def write_example_page(script):
    """Run an example, and write a page of its code, its output and its figures."""
    page, output_directory = GENERATED / f"example_{script.stem}.md", GENERATED / script.stem
    source = script.read_text(encoding="utf-8")
    if page.exists() and page.stat().st_mtime > max(
        path.stat().st_mtime for path in [script, *SOURCES]
    ):
        return
    command = [
        sys.executable,
        script,
        *([output_directory] if "OUTPUT_DIRECTORY" in source else []),
    ]
    stdout = run_example(command)
    title = ast.get_docstring(ast.parse(source)).splitlines()[0].rstrip(".")
    blocks = [
        f"# {title}",
        f"`examples/{script.name}`",
        f"```python\n{source}```",
        f"```text\n{stdout}```",
    ]
    blocks += [
        f"![{path.stem}]({script.stem}/{path.name})"
        for path in sorted(output_directory.glob("*.png"))
    ]
    page.write_text("\n\n".join(blocks), encoding="utf-8")


SOURCES = list(Path(histofeat.__file__).parent.rglob("*.py"))
GENERATED.mkdir(exist_ok=True)
for package in histofeat._PACKAGES:
    write_api_page(package)
with ThreadPoolExecutor(os.process_cpu_count()) as executor:
    list(executor.map(write_example_page, sorted(DOCS.parent.glob("examples/*.py"))))
