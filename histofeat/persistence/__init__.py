"""Save fitted models to files that hold no code, training pixels, patient ids or paths."""

import sys

# Importing skops imports every scikit-learn module, including adapters that import torch and Dask,
# which takes seconds and half a gigabyte. A module that is None in `sys.modules` is skipped.
_ADAPTERS = {f"sklearn.externals.array_api_compat.{name}" for name in ("dask", "torch")}
_HIDDEN_ADAPTERS = _ADAPTERS - sys.modules.keys()
sys.modules.update(dict.fromkeys(_HIDDEN_ADAPTERS))  # type: ignore[arg-type]
try:
    from ._calibration import RawScoreCalibration
    from ._file import load, save
finally:
    for _name in _HIDDEN_ADAPTERS:
        del sys.modules[_name]

__all__ = ["load", "save"]
