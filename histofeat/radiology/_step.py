"""Base class of the steps that transform MRI cases into MRI cases."""

import copy
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import CacheOption, compute_fingerprint, open_store
from histofeat._data import CaseRows, wrap_like_input
from histofeat.base import RowStep

from ._case import MRICase, VolumeStep, as_cases
from ._volumes import Volumes


class CaseStep(RowStep):
    """Base class of a case-to-case step. `transform` returns lazy cases, and reads no voxels.

    A subclass implements two methods. `estimate` is the expensive one, and returns small arrays,
    such as a mask or a transformation. They are compressed and cached, which takes far less space
    than the transformed volumes. `apply` is the cheap one, and runs whenever the case is loaded. As
    with `Extractor`, a user-defined subclass must declare a `version` to be cached.

    Examples
    --------
    >>> class Threshold(CaseStep):
    ...     def estimate(self, volumes):
    ...         return {"mask": volumes["t1c"] > 20}
    ...
    ...     def apply(self, volumes, estimate):
    ...         return volumes.with_tumor(estimate["mask"])
    >>> case = MRICase({"t1c": np.arange(24).reshape(2, 3, 4)}, spacing=1)
    >>> int(Threshold().transform([case])[0].load().tumor_mask.sum())
    3
    """

    input_kind = "mri"

    cache: CacheOption = True

    def estimate(self, volumes: Volumes) -> Mapping[str, np.ndarray]:
        """Compute the arrays that `apply` requires. The default returns none.

        Parameters
        ----------
        volumes : Volumes
            The loaded case.

        Returns
        -------
        mapping of str to array
            Named numeric arrays, which are cached.
        """
        return {}

    def apply(self, volumes: Volumes, estimate: Mapping[str, np.ndarray]) -> Volumes:
        """Transform the volumes of one case. A subclass must implement this.

        Parameters
        ----------
        volumes : Volumes
            The loaded case.
        estimate : mapping of str to array
            The result of `estimate` for this case.

        Returns
        -------
        Volumes
            The transformed case.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def transform(self, X: CaseRows) -> list[MRICase] | pd.Series:
        """Append this step to each case, without reading any voxels.

        Parameters
        ----------
        X : list or Series of MRICase
            The cases.

        Returns
        -------
        list or Series of MRICase
            Cases that apply this step when they are loaded.
        """
        cases = self._check_rows(X)
        check_is_fitted(self)
        # Copy the step, so that a later fit or set_params cannot change the returned cases.
        frozen = copy.deepcopy(self)
        key = compute_fingerprint(frozen)
        step = VolumeStep(partial(frozen._estimate_and_apply, key), key)
        return wrap_like_input(X, [case.with_step(step) for case in cases])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the name of the single output column.

        Parameters
        ----------
        input_features : array-like of str, optional
            The name of the input column.

        Returns
        -------
        array of str
            `input_features`, or ``["mri"]`` by default.
        """
        return super().get_feature_names_out(["mri"] if input_features is None else input_features)

    def _get_required_sequences(self) -> Sequence[str]:
        """Return the sequences that each case must have. They are checked before loading."""
        return ()

    def _check_rows(self, X: CaseRows) -> list[MRICase]:
        self._check_params()
        open_store(self.cache)
        return as_cases(X, type(self).__name__, self._get_required_sequences())

    def _estimate_and_apply(
        self, key: bytes | None, volumes: Volumes, identity: bytes | None
    ) -> Volumes:
        store, entry_key = open_store(self.cache), key and identity and key + identity
        packed = store.get(entry_key) if store and entry_key else None
        if packed is None:
            packed = _compress_arrays(self.estimate(volumes))
            if store and entry_key:
                store.put(entry_key, packed)
        with np.load(io.BytesIO(packed.tobytes())) as estimate:
            return self.apply(volumes, dict(estimate))


def _compress_arrays(arrays: Mapping[str, Any]) -> np.ndarray:
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)
    return np.frombuffer(file.getvalue(), np.uint8)
