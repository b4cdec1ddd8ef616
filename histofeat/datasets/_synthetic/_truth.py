"""`SyntheticTruth`: the geometry and stains of a synthetic slide."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from histofeat._data import check_tile_size
from histofeat._utils import check_positive

from ._ellipses import draw_ellipses

ELLIPSE_COLUMNS = ["x", "y", "semi_major", "semi_minor", "angle"]
NUCLEUS_KINDS = ["epithelial", "tumor", "stromal", "lymphocyte"]
TRUTH_SUFFIX = ".truth.npz"


@dataclass(frozen=True, repr=False, eq=False)
class SyntheticTruth:
    """The exact content of a synthetic slide, in level-0 pixels. `read_truth` returns one.

    Parameters
    ----------
    mpp : float
        Micrometers per pixel at level 0.
    stains : array of shape (2, 3)
        Hematoxylin and eosin, as unit vectors of RGB optical density.
    nuclei : DataFrame
        Disjoint ellipses: ``x``, ``y``, ``semi_major``, ``semi_minor``, ``angle`` (radians, from x
        towards y), ``kind``, and ``gland`` (an index into `glands`, or -1).
    glands, lumens : arrays of shapely polygons
        Each gland with its lumen included, and that lumen.
    tissue, tumor : shapely geometry
        The whole section, and the tumor within it.

    Examples
    --------
    >>> import tempfile
    >>> from histofeat.datasets import make_cohort
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     truth = read_truth(make_cohort(directory, n_patients=2, side=100, mpp=2).X[0].path)
    >>> truth.nucleus_labels((0, 0), (50, 40)).shape
    (40, 50)
    """

    mpp: float
    stains: np.ndarray
    nuclei: pd.DataFrame
    glands: np.ndarray
    lumens: np.ndarray
    tissue: shapely.Geometry
    tumor: shapely.Geometry

    def nucleus_labels(
        self, position: tuple[float, float], size: tuple[int, int], mpp: float | None = None
    ) -> np.ndarray:
        """Return the label image of the nuclei in a region.

        Parameters
        ----------
        position : (float, float)
            The ``(x, y)`` of the top left corner, in level-0 pixels.
        size : (int, int)
            The width and height of the result, in its own pixels.
        mpp : float, optional
            The scale of the result. By default, that of level 0.

        Returns
        -------
        array of shape (height, width)
            0 for the background, and else the row in `nuclei` plus 1.
        """
        rows, ellipses = self._find_nuclei(position, size, self._compute_step(size, mpp))
        return np.append(0, rows + 1).astype(np.int32)[draw_ellipses(ellipses, *size)[0]]

    def gland_labels(
        self, position: tuple[float, float], size: tuple[int, int], mpp: float | None = None
    ) -> np.ndarray:
        """Return the label image of the glands in a region.

        Parameters
        ----------
        position : (float, float)
            The ``(x, y)`` of the top left corner, in level-0 pixels.
        size : (int, int)
            The width and height of the result, in its own pixels.
        mpp : float, optional
            The scale of the result. By default, that of level 0.

        Returns
        -------
        array of shape (height, width)
            0 for the background, and else the index in `glands` plus 1.
        """
        step = self._compute_step(size, mpp)
        x, y = (
            start + (np.arange(length) + 0.5) * step
            for start, length in zip(position, size, strict=True)
        )
        labels = np.zeros(size[::-1], np.int32)
        for label, gland in enumerate(self.glands, 1):
            columns = slice(*np.searchsorted(x, gland.bounds[::2]))
            rows = slice(*np.searchsorted(y, gland.bounds[1::2]))
            labels[rows, columns][shapely.contains_xy(gland, x[columns], y[rows, None])] = label
        return labels

    def _compute_step(self, size: tuple[int, int], mpp: float | None) -> float:
        check_tile_size(*size)
        return 1.0 if mpp is None else check_positive("mpp", mpp) / self.mpp

    def _find_nuclei(
        self, position: tuple[float, float], size: tuple[int, int], step: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the nuclei near a region, and their ellipses in its own pixels."""
        ellipses, max_radius = self._ellipses
        low, high = (
            np.subtract(position, max_radius),
            np.add(position, max_radius) + np.multiply(size, step),
        )
        rows = np.arange(*np.searchsorted(ellipses[:, 1], [low[1], high[1]]))  # sorted by y
        rows = rows[(low[0] < ellipses[rows, 0]) & (ellipses[rows, 0] < high[0])]
        return rows, (ellipses[rows] - (*position, 0, 0, 0)) / (step, step, step, step, 1)

    @cached_property
    def _ellipses(self) -> tuple[np.ndarray, float]:
        ellipses = self.nuclei[ELLIPSE_COLUMNS].to_numpy(copy=True)
        return ellipses, ellipses[:, 2].max(initial=0)

    def __repr__(self) -> str:
        return f"SyntheticTruth({len(self.nuclei)} nuclei, {len(self.glands)} glands)"


def make_nucleus_table(ellipses: np.ndarray, kinds: np.ndarray, glands: np.ndarray) -> pd.DataFrame:
    """Return the table of nuclei. `kinds` holds indices into `NUCLEUS_KINDS`."""
    table = pd.DataFrame(ellipses, columns=ELLIPSE_COLUMNS)
    return table.assign(kind=pd.Categorical.from_codes(kinds, NUCLEUS_KINDS), gland=glands)


def write_truth(truth: SyntheticTruth, slide: Path) -> None:
    """Write `truth` to a file beside `slide`."""
    shapes = [truth.tissue, truth.tumor, *truth.glands, *truth.lumens]
    np.savez(
        slide.with_suffix(TRUTH_SUFFIX),
        mpp=truth.mpp,
        stains=truth.stains,
        ellipses=truth.nuclei[ELLIPSE_COLUMNS],
        kinds=truth.nuclei["kind"].cat.codes,
        glands=truth.nuclei["gland"],
        shapes=np.frombuffer(shapely.GeometryCollection(shapes).wkb, np.uint8),
    )


def read_truth(slide: str | os.PathLike[str]) -> SyntheticTruth:
    """Read the nuclei, glands, regions and stains of a synthetic slide.

    Parameters
    ----------
    slide : path
        A TIFF that `make_cohort` wrote.

    Returns
    -------
    SyntheticTruth
        The content of the slide, in level-0 pixels.

    Examples
    --------
    >>> import tempfile
    >>> from histofeat.datasets import make_cohort
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cohort = make_cohort(directory, n_patients=2, side=100, mpp=2)
    ...     read_truth(cohort.X[0].path).stains.shape
    (2, 3)
    """
    path = Path(slide).expanduser().with_suffix(TRUTH_SUFFIX)
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. Only slides that make_cohort wrote have one.")
    with np.load(path) as arrays:
        shapes = shapely.get_parts(shapely.from_wkb(arrays["shapes"].tobytes()))
        nuclei = make_nucleus_table(arrays["ellipses"], arrays["kinds"], arrays["glands"])
        glands, lumens = np.split(shapes[2:], 2)
        mpp = float(arrays["mpp"])
        return SyntheticTruth(mpp, arrays["stains"], nuclei, glands, lumens, *shapes[:2])
