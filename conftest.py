"""pytest hooks for the tests and the doctests: environment, skips and the summary of skips."""

import os
import re
import sys
from collections import Counter, defaultdict
from importlib import import_module
from importlib.util import find_spec

import pytest

EXTRA_BY_MODULE = {
    module: extra
    for extra, modules in {
        "cluster": ["dask", "distributed"],
        "deep": ["safetensors", "segmentation_models_pytorch", "timm", "torch", "torchvision"],
        "docs": ["statsmodels"],
        "radiology": ["SimpleITK"],
        "test": ["mahotas", "maxflow", "pyarrow"],
    }.items()
    for module in modules
}
MAX_HUB_TIMEOUT_SECONDS = 300


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="do not hide GPUs from the tests")


def pytest_configure(config):
    """Set the environment before any test module imports torch or the Hugging Face client."""
    if not config.getoption("gpu"):
        # Tests compare digits that a GPU does not reproduce.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if "PYTEST_XDIST_WORKER" in os.environ:
        # There is one worker per core.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    # The client passes these to epoll, which raises OverflowError above 2**31 milliseconds.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if int(os.environ.get(name) or 0) > MAX_HUB_TIMEOUT_SECONDS:
            os.environ[name] = str(MAX_HUB_TIMEOUT_SECONDS)


@pytest.fixture(scope="session", autouse=True)
def _hide_apple_gpu(pytestconfig):
    """Disable the MPS backend, which has no equivalent of CUDA_VISIBLE_DEVICES."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "darwin" and not pytestconfig.getoption("gpu") and find_spec("torch"):
            patch.setattr("torch.backends.mps.is_available", lambda: False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _isolate_roster_key(tmp_path_factory):
    """Keep the tests, and their subprocesses, away from the user's roster key."""
    key_path = tmp_path_factory.mktemp("key") / "roster.key"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOFEAT_ROSTER_KEY_FILE", str(key_path))
        yield


def describe_missing_extra(module_name):
    """Return a skip reason if `module_name` belongs to an extra and is not installed, else None."""
    if module_name in EXTRA_BY_MODULE and not find_spec(module_name):
        return f"missing extra: sh install.sh {EXTRA_BY_MODULE[module_name]}"
    return None


def get_skip_reason(error):
    """Return a skip reason if a missing extra or missing weights caused `error`, else None."""
    if error is None:
        return None
    if isinstance(error, ModuleNotFoundError):
        return describe_missing_extra(error.name)
    hub_errors = sys.modules.get("huggingface_hub.errors")
    if hub_errors and isinstance(
        error, hub_errors.LocalEntryNotFoundError | hub_errors.OfflineModeIsEnabled
    ):
        return "no weights: they are not cached, and the Hugging Face Hub is unreachable"
    if isinstance(error, ExceptionGroup):
        reasons = [get_skip_reason(member) for member in error.exceptions]
        return reasons[0] if all(reasons) else None
    # doctest stores the exception of an example in exc_info.
    return get_skip_reason(error.exc_info[1] if hasattr(error, "exc_info") else error.__cause__)


@pytest.hookimpl(specname="pytest_make_collect_report", tryfirst=True)
def pytest_skip_doctests_of_missing_extra(collector):
    """Skip before pytest's importer runs, which leaves a module that fails in sys.modules."""
    package_directory = collector.path.parent
    if package_directory.parent == collector.config.rootpath / "histofeat":
        try:
            import_module(f"histofeat.{package_directory.name}")
        except ModuleNotFoundError as error:
            if reason := get_skip_reason(error):
                location = str(collector.path), 1, reason
                return pytest.CollectReport(collector.nodeid, "skipped", location, [])
    return None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Skip a module that imports a missing extra."""
    report = yield
    if report.failed and (reason := get_skip_reason(report.call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that needs a missing extra or missing weights."""
    try:
        return (yield)
    except Exception as error:
        # pytest wraps the failures of one doctest in MultipleDoctestFailures.
        if reason := get_skip_reason(getattr(error, "failures", [error])[0]):
            pytest.skip(reason)
        raise


pytest_runtest_setup = pytest_runtest_call


def pytest_terminal_summary(terminalreporter):
    """Print the number of skipped tests and modules for each reason."""
    counts_by_reason = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if match := re.match(r"could not import '(\w+)", reason):
            reason = describe_missing_extra(match[1]) or reason
        counts_by_reason[reason]["module" if report.when == "collect" else "test"] += 1
    terminalreporter.section("skipped, by reason")
    for reason, counts in sorted(counts_by_reason.items()):
        totals = [f"{count} {unit}{'s' * (count > 1)}" for unit, count in sorted(counts.items())]
        terminalreporter.line(f"{reason} ({', '.join(totals)})")
    if not counts_by_reason:
        terminalreporter.line("Nothing was skipped.")
