"""The 107 radiomic features of a tumor, as a function and as an estimator."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_measurements,
    open_store,
)
from histofeat._compose import InputKindMixin
from histofeat._data import SCALE_TOLERANCE, CaseRows
from histofeat._utils import add_error_context, check_distinct_values, check_positive
from histofeat.exceptions import ParameterError, ScaleMismatchError
from histofeat.features import (
    DEPENDENCE_STATISTICS,
    RUN_STATISTICS,
    TONE_STATISTICS,
    ZONE_STATISTICS,
    compute_dependence_statistics,
    compute_run_statistics,
    compute_tone_statistics,
    compute_zone_statistics,
    flatten_levels,
)

from ._case import MRICase, as_cases, as_spacing
from ._descriptions import FEATURE_DESCRIPTIONS, SEQUENCE_LABELS
from ._first_order import FIRST_ORDER_STATISTICS, describe_intensities
from ._glcm import GLCM_STATISTICS, describe_cooccurrence
from ._grids import is_same_grid
from ._read import VolumeLike
from ._region import crop_to_mask, discretize_intensities
from ._shape import SHAPE_STATISTICS, describe_shape
from ._volumes import Volumes

_FAMILIES = {
    "shape": SHAPE_STATISTICS,
    "firstorder": FIRST_ORDER_STATISTICS,
    "glcm": GLCM_STATISTICS,
    "glrlm": RUN_STATISTICS,
    "glszm": ZONE_STATISTICS,
    "gldm": DEPENDENCE_STATISTICS,
    "ngtdm": TONE_STATISTICS,
}
_ALL_NAMES = [f"{family}_{name}" for family, names in _FAMILIES.items() for name in names]
# The first is always 1, and the second is firstorder_uniformity.
_REDUNDANT = ("gldm_dependence_percentage", "gldm_gray_level_non_uniformity_normalized")
_IS_SELECTED = ~np.isin(_ALL_NAMES, _REDUNDANT)
_FEATURE_NAMES = tuple(name for name in _ALL_NAMES if name not in _REDUNDANT)

_CONSTANT_REGION_COARSENESS = 1e6  # by the IBSI's convention


def radiomics(
    image: VolumeLike,
    mask: VolumeLike,
    *,
    spacing: float | Sequence[float] | None = None,
    bin_width: float = 25,
) -> dict[str, float]:
    """Compute the 107 default features of PyRadiomics, as defined by the IBSI.

    They describe shape, intensity and five families of 3-D texture. The image is neither resampled
    nor normalized. All values are finite, even for one voxel, one slice or a constant region.

    Parameters
    ----------
    image, mask : 3-D array, SimpleITK image or path
        The region is the nonzero voxels of `mask`. Images and files provide their own geometry, and
        a mask on another grid is resampled. The first axis of an array is the slice axis, which
        affects only the names of the three ``shape_maximum_2d_diameter`` features.
    spacing : float or (float, float, float), optional
        Required for arrays, and not allowed otherwise: the voxel size in mm along each axis, *in
        the array's order*. That is ``header.get_zooms()`` for nibabel's arrays, and
        ``GetSpacing()[::-1]`` for SimpleITK's.
    bin_width : float, default 25
        The intensity range of one gray level. At most 1,024 levels are allowed.

    Returns
    -------
    dict
        Values by name, from ``shape_mesh_volume`` to ``ngtdm_strength``.

    References
    ----------
    Zwanenburg et al. (2020), The Image Biomarker Standardization Initiative.

    Examples
    --------
    >>> image = 100 * np.arange(24).reshape(2, 3, 4)
    >>> values = radiomics(image, image >= 1200, spacing=(5, 1, 1))
    >>> len(values), values["shape_voxel_volume"], values["firstorder_median"]
    (107, 60.0, 1750.0)
    """
    bin_width = check_positive("bin_width", bin_width)
    if spacing is None and isinstance(image, sitk.Image) and _are_on_one_grid(image, mask):
        # Array views avoid the copies of the entire volume that loading a case makes.
        views = sitk.GetArrayViewFromImage(image), sitk.GetArrayViewFromImage(mask)
        row = _compute_features(*views, np.array(image.GetSpacing()[::-1]), bin_width)
    elif any(isinstance(each, sitk.Image | str | os.PathLike) for each in (image, mask)):
        volumes = MRICase({"image": image}, tumor_mask=mask, spacing=spacing).load()
        row = _measure_sequence("image", bin_width, volumes)[: len(_FEATURE_NAMES)]
    else:
        image, sizes = np.asarray(image), np.array(as_spacing(spacing, has_arrays=True))
        row = _compute_features(image, np.asarray(mask), sizes, bin_width)
        _warn_if_reversed(image.shape, sizes)
    return dict(zip(_FEATURE_NAMES, row.tolist(), strict=True))


def _are_on_one_grid(*images: object) -> bool:
    are_volumes = all(isinstance(each, sitk.Image) and each.GetDimension() == 3 for each in images)
    return are_volumes and is_same_grid(*images)


def _warn_if_reversed(shape: tuple[int, ...], spacing: np.ndarray) -> None:
    """Warn if the slices are square, and their pixels are square only with `spacing` reversed."""
    for order in (1, -1):
        (depth, height, width), (dz, dy, dx) = shape[::order], spacing[::order]
        if depth != height == width and np.isclose(dz, dy) and not np.isclose(dy, dx, rtol=0.01):
            warnings.warn(
                f"spacing={tuple(spacing.tolist())} looks reversed for an array of shape {shape}. "
                "It follows the array's axes: for an array from SimpleITK, use "
                "GetSpacing()[::-1], or pass the images themselves.",
                stacklevel=3,
            )


def _compute_features(
    image: np.ndarray, mask: np.ndarray, spacing: np.ndarray, bin_width: float
) -> np.ndarray:
    values, inside = crop_to_mask(image, mask)
    levels = discretize_intensities(values, bin_width, image)
    box = np.zeros(inside.shape, np.uint16)
    box[inside] = levels
    region = *flatten_levels(box), int(levels.max())
    families = (
        describe_shape(inside, spacing),
        describe_intensities(values, levels, spacing.prod()),
        describe_cooccurrence(*region),
        compute_run_statistics(*region),
        compute_zone_statistics(*region),
        compute_dependence_statistics(*region),
        compute_tone_statistics(*region, _CONSTANT_REGION_COARSENESS),
    )
    return np.concatenate(families)[_IS_SELECTED]


def _measure_sequence(sequence: str, bin_width: float, volumes: Volumes) -> np.ndarray:
    """Return the features of `sequence`, followed by the three sorted voxel sizes."""
    image, mask, spacing = volumes[sequence], volumes.require_tumor(), np.array(volumes.spacing)
    if not is_same_grid(volumes.image(sequence), volumes.grid):
        mask &= volumes.coverage(sequence)
    with add_error_context(volumes.name, f"{sequence}: "):
        return np.append(_compute_features(image, mask, spacing, bin_width), np.sort(spacing))


class Radiomics(InputKindMixin, TransformerMixin, BaseEstimator):
    """The 107 features of `radiomics` in the entire tumor, for each selected sequence.

    Each row is an `MRICase` with a tumor mask. Put `MRIPreprocessor` first: intensity and texture
    features are comparable only between cases with the same intensity scale and voxel size.

    Parameters
    ----------
    sequences : str or list of str, default "t1c"
        Each yields 107 columns. The 14 shape columns are equal for all sequences that cover the
        entire tumor.
    bin_width : float, default 25
        The intensity range of one gray level. After `MRIPreprocessor`, 25 is a quarter of the
        brain's standard deviation.
    cache : bool or path, default True
        Whether to cache the features in memory, or a cache directory.
    n_jobs : int, optional
        The number of cases that are processed in parallel.

    Attributes
    ----------
    training_spacing_ : array of shape (2, 3)
        The minimum and maximum, over the training cases, of a voxel's three sorted sides in mm.

    Examples
    --------
    >>> t1c = 100 * np.arange(24).reshape(2, 3, 4)
    >>> case = MRICase({"t1c": t1c}, tumor_mask=t1c >= 1200, spacing=1)
    >>> table = Radiomics().set_output(transform="pandas").fit_transform([case])
    >>> table.shape, table["t1c_firstorder_median"].item()
    ((1, 107), 1750.0)
    """

    input_kind = "mri"

    def __init__(
        self,
        *,
        sequences: str | Sequence[str] = "t1c",
        bin_width: float = 25,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.sequences = sequences
        self.bin_width = bin_width
        self.cache = cache
        self.n_jobs = n_jobs

    def fit(self, X: CaseRows, y: ArrayLike | None = None) -> Self:
        """Record the voxel sizes of the cases. The feature values do not depend on `fit`.

        Parameters
        ----------
        X : list or Series of MRICase
            Cases with tumor masks. Their features are computed and cached.
        y : array-like, optional
            Ignored, apart from a check of its length.

        Returns
        -------
        self
            This estimator.
        """
        self._fit_and_measure(X, y)
        return self

    def fit_transform(self, X: CaseRows, y: ArrayLike | None = None) -> np.ndarray:
        """Fit and transform, reading each case once.

        Parameters
        ----------
        X : list or Series of MRICase
            Cases with tumor masks.
        y : array-like, optional
            Ignored, apart from a check of its length.

        Returns
        -------
        array of shape (n_cases, 107 * n_sequences)
            The features, grouped by sequence.
        """
        if not self._is_stateless() or type(self).transform is not Radiomics.transform:
            return self.fit(X, y).transform(X)  # a subclass overrides one of them
        return self._fit_and_measure(X, y)

    def transform(self, X: CaseRows) -> np.ndarray:
        """Compute the features of each case.

        Parameters
        ----------
        X : list or Series of MRICase
            Cases with tumor masks.

        Returns
        -------
        array of shape (n_cases, 107 * n_sequences)
            The features, grouped by sequence.

        Raises
        ------
        ScaleMismatchError
            If a side of a case's voxels is more than 20% outside `training_spacing_`.
        """
        cases = self._check_cases(X)
        features, spacings = self._measure_cases(cases)
        if hasattr(self, "training_spacing_"):
            _check_training_spacing(cases, spacings, self.training_spacing_)
        _warn_if_voxels_differ(cases, spacings)
        return features

    def _fit_and_measure(self, X: CaseRows, y: ArrayLike | None) -> np.ndarray:
        cases = self._check_cases(X)
        check_consistent_length(cases, y)
        features, spacings = self._measure_cases(cases)
        _warn_if_voxels_differ(cases, spacings)
        if cases:
            self.training_spacing_ = np.array([spacings.min(axis=0), spacings.max(axis=0)])
        return features

    def _measure_cases(self, cases: list[MRICase]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the three sorted voxel sizes of each case."""
        store = open_store(self.cache)
        # One measurement per sequence, so that a search over sequences computes each once.
        argument_sets = [(sequence, float(self.bin_width)) for sequence in self._check_sequences()]
        measurements = [
            Measurement(
                partial(_measure_sequence, *arguments),
                compute_fingerprint([_measure_sequence, arguments]),
                store,
            )
            for arguments in argument_sets
        ]
        table = np.empty((len(cases), len(argument_sets), len(_FEATURE_NAMES) + 3))
        name = type(self).__name__
        for index, row, values in compute_measurements(
            measurements, cases, n_jobs=self.n_jobs, description=name
        ):
            table[row, index] = values
        features = table[..., : len(_FEATURE_NAMES)].reshape(
            len(cases), len(argument_sets) * len(_FEATURE_NAMES)
        )
        return features, table[:, 0, len(_FEATURE_NAMES) :]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the column names.

        Parameters
        ----------
        input_features : array-like, optional
            Ignored.

        Returns
        -------
        array of str
            The names, in the form ``<sequence>_<family>_<feature>``.
        """
        return np.array(
            [
                f"{sequence}_{name}"
                for sequence in self._check_sequences()
                for name in _FEATURE_NAMES
            ],
            dtype=object,
        )

    def describe_columns(self) -> dict[str, str]:
        """Describe the columns in plain words, for reports.

        Returns
        -------
        dict of str to str
            A description for each column name.
        """
        return {
            f"{sequence}_{name}": (
                f"{FEATURE_DESCRIPTIONS[name]} in {SEQUENCE_LABELS.get(sequence, sequence)}"
            )
            for sequence in self._check_sequences()
            for name in _FEATURE_NAMES
        }

    def _check_sequences(self) -> list[str]:
        sequences = check_distinct_values("sequences", self.sequences)
        if not all(isinstance(sequence, str) for sequence in sequences):
            raise ParameterError(
                f"sequences must be names, such as 't1c', not {self.sequences!r}.",
                parameter="sequences",
            )
        return sequences

    def _check_cases(self, X: CaseRows) -> list[MRICase]:
        check_positive("bin_width", self.bin_width)
        return as_cases(X, type(self).__name__, self._check_sequences())

    def _is_stateless(self) -> bool:
        return type(self).fit is Radiomics.fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _format_spacing(spacing: np.ndarray) -> str:
    return f"{' × '.join(f'{size:.3g}' for size in spacing)} mm"


def _check_training_spacing(cases: list[MRICase], spacings: np.ndarray, bounds: np.ndarray) -> None:
    is_outside = (spacings * SCALE_TOLERANCE < bounds[0]) | (spacings > SCALE_TOLERANCE * bounds[1])
    if is_outside.any():
        row = int(is_outside.any(axis=1).argmax())
        training_range = " to ".join(dict.fromkeys(map(_format_spacing, bounds)))
        raise ScaleMismatchError(
            f"the voxel size is {_format_spacing(spacings[row])}, and Radiomics was fitted on "
            f"{training_range}. Texture features depend on it. Put MRIPreprocessor first, which "
            "resamples every case, and fit again.",
            source=cases[row].name,
            row=row,
            parameter="spacing",
        )


def _warn_if_voxels_differ(cases: list[MRICase], spacings: np.ndarray) -> None:
    for sizes in spacings.T:
        if sizes.size and sizes.max() > SCALE_TOLERANCE * sizes.min():
            first, second = (
                f"{_format_spacing(spacings[row])} in {cases[row].name}"
                for row in (sizes.argmin(), sizes.argmax())
            )
            warnings.warn(
                f"The voxel size is {first}, and {second}. Texture features depend on it, and may "
                "distinguish scanners instead of tumors. Put MRIPreprocessor first.",
                stacklevel=4,
            )
            return
