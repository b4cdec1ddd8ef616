"""The versions of the libraries that a result depends on."""

import platform
import sys
from importlib import import_module

_REQUIRED = ("histofeat", "sklearn", "skimage", "cv2", "numpy", "scipy", "numba", "pandas")
_OPTIONAL = ("skops", "torch", "torchvision", "timm", "SimpleITK")


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python, the main libraries, and the imported optional ones."""
    names = *_REQUIRED, *(name for name in _OPTIONAL if sys.modules.get(name))
    versions = {name: str(import_module(name).__version__) for name in names}
    return versions | {"python": platform.python_version()}
