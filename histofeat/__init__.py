"""scikit-learn estimators for histopathology images."""

import lazy_loader

__version__ = "0.1.0"

_PACKAGES = (
    "bags",
    "base",
    "classifiers",
    "datasets",
    "deep",
    "evaluation",
    "exceptions",
    "features",
    "io",
    "metrics",
    "persistence",
    "plotting",
    "preprocessing",
    "radiology",
    "recipes",
    "report",
    "segmentation",
    "selection",
)
_OPTIONAL_PACKAGES = ("deep", "radiology")

# Each package is imported on first access, so that `import histofeat` loads no dependency.
__getattr__, _, _names = lazy_loader.attach(__name__, _PACKAGES, {"persistence": ["load", "save"]})


def __dir__() -> list[str]:
    # `help` reads every listed attribute, and would fail on a package whose extra is missing.
    return sorted({*globals(), *(name for name in _names if name not in _OPTIONAL_PACKAGES)})
