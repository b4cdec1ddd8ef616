"""`TumorPatches`: convert an MRI case to a bag of 2-D images, for steps that take tiles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._data import CaseRows, Tile, wrap_like_input
from histofeat._utils import as_list, check_distinct_values, check_integer, check_positive
from histofeat.base import RowStep
from histofeat.exceptions import ParameterError

from ._case import MRICase, as_cases
from ._view import StandardizedView
from ._volumes import Volumes

_MIN_Z_SCORE, _MAX_Z_SCORE = -3, 6  # z-scores; an enhancing tumor is far brighter than the brain


class TumorPatches(RowStep):
    """Crop a square around the tumor from the axial slices with the largest tumor area.

    Each case becomes a bag of tiles, from inferior to superior. Z-scores within the brain from −3
    to 6 are mapped to 0 to 255, and voxels outside the brain are black.

    Parameters
    ----------
    sequences : str or list of three str, default ("t1c", "t2", "flair")
        One sequence, for grayscale patches, or the red, green and blue channels.
    n_patches : int, default 16
        The maximum number of patches. A tumor that spans fewer slices yields fewer.
    size : int, default 96
        The side length of a patch, in pixels.
    spacing : float, default 1
        The pixel size and the distance between slices, in mm.
    cache : bool or path, default True
        Whether to cache the patches in memory, or a cache directory, which receives their pixels.
    n_jobs : int, optional
        The number of cases that are processed in parallel.

    Examples
    --------
    >>> t1c = np.arange(4000).reshape(10, 20, 20)
    >>> case = MRICase({"t1c": t1c}, tumor_mask=t1c >= 3200, spacing=1)
    >>> (bag,) = TumorPatches("t1c", size=16).transform([case])
    >>> np.array(bag).shape
    (2, 16, 16, 3)
    """

    input_kind = "mri"

    def __init__(
        self,
        sequences: str | Sequence[str] = ("t1c", "t2", "flair"),
        *,
        n_patches: int = 16,
        size: int = 96,
        spacing: float = 1.0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.sequences = sequences
        self.n_patches = n_patches
        self.size = size
        self.spacing = spacing
        self.cache = cache
        self.n_jobs = n_jobs

    def transform(self, X: CaseRows) -> list[list[Tile]] | pd.Series:
        """Crop the patches of each case.

        Parameters
        ----------
        X : list or Series of MRICase
            Cases with tumor masks.

        Returns
        -------
        list or Series
            A list of tiles for each case.
        """
        cases = self._check_rows(X)
        measurement = Measurement(
            self._crop_patches, compute_fingerprint(self), open_store(self.cache)
        )
        stacks = compute_per_row(
            [measurement] * len(cases), cases, n_jobs=self.n_jobs, description="TumorPatches"
        )
        return wrap_like_input(X, [[Tile(patch) for patch in stack] for stack in stacks])

    def _check_rows(self, X: CaseRows) -> list[MRICase]:
        sequences = check_distinct_values("sequences", self.sequences)
        if len(sequences) not in (1, 3):
            raise ParameterError(
                f"sequences must be one name or three, not {self.sequences!r}.",
                parameter="sequences",
            )
        check_integer("n_patches", self.n_patches, 1)
        check_integer("size", self.size, 8, 1024)
        check_positive("spacing", self.spacing)
        return as_cases(X, "TumorPatches", sequences)

    def _crop_patches(self, volumes: Volumes) -> np.ndarray:
        volumes.require_tumor()
        view = StandardizedView.from_volumes(volumes, as_list(self.sequences), self.spacing)
        tumor, size = view.require_tumor(volumes.name), self.size
        areas = tumor.sum(axis=(1, 2))
        largest_slices = np.argsort(-areas, kind="stable")[
            : min(self.n_patches, np.count_nonzero(areas))
        ]
        patches = []
        for slice_index in np.sort(largest_slices):
            z_scores = np.moveaxis(view.voxels[:, slice_index], 0, -1)
            image = np.interp(z_scores, (_MIN_Z_SCORE, _MAX_Z_SCORE), (0, 255)) * (z_scores != 0)
            image = np.pad(image, [(size // 2, size), (size // 2, size), (0, 0)])
            top, left = np.argwhere(tumor[slice_index]).mean(axis=0).round().astype(int)
            patches.append(image[top : top + size, left : left + size])
        return np.broadcast_to(np.rint(patches), (len(patches), size, size, 3)).astype(
            np.uint8, "C"
        )
