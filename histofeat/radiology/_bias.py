"""N4 bias field correction (Tustison et al., 2010) of the intensity inhomogeneity of MRI coils."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import SimpleITK as sitk

from ._grids import coarsen_image, make_coarse_grid, resample, to_array, to_image

_SPACING = 7.0  # mm
_FIELD_SPACING = 8.0
_ITERATION_COUNT = 25
_FIELD_WIDTH = 0.3  # the default of 0.15 leaves half of a strong field after `_ITERATION_COUNT`
_lock = threading.Lock()
_saved_thread_counts: list[int] = []  # one entry per running N4 filter


def estimate_log_bias(image: sitk.Image, mask: sitk.Image, levels: int = 2) -> np.ndarray:
    """Return the log of the bias field within `mask`, on the coarse grid of `remove_bias`.

    Each of the `levels` halves the knot spacing of the field's B-spline.
    """
    coarse_image = coarsen_image(image, _SPACING)
    values = to_array(coarse_image)
    # Partial volume effects darken the voxels on the boundary of the mask.
    mask_fraction = resample(
        coarsen_image(sitk.Cast(mask != 0, sitk.sitkFloat32), _SPACING), coarse_image
    )
    inside = to_array(mask_fraction) > 0.9
    field_grid = make_coarse_grid(image, _FIELD_SPACING)
    # Negative values indicate a normalized image, in which the bias is not multiplicative.
    if inside.sum() < 100 or np.quantile(values[inside], 0.05) < 0 or not np.ptp(values[inside]):
        return np.zeros(field_grid.GetSize()[::-1], np.float32)
    inside &= values > 0.2 * values[inside].mean()
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([_ITERATION_COUNT] * levels)
    n4.SetBiasFieldFullWidthAtHalfMaximum(_FIELD_WIDTH)
    n4.SetNumberOfWorkUnits(1)
    with _use_single_thread():
        n4.Execute(coarse_image, to_image(inside, coarse_image))
    log_field_image = n4.GetLogBiasFieldAsImage(coarse_image)
    mask_values = to_array(log_field_image)[inside]
    log_field = to_array(
        sitk.Resample(log_field_image, field_grid, useNearestNeighborExtrapolator=True)
    )
    # Far from the mask, no voxel constrains the spline.
    return log_field.clip(mask_values.min(), mask_values.max()) - mask_values.mean()


def remove_bias(image: sitk.Image, log_field: np.ndarray) -> sitk.Image:
    """Return `image` divided by the bias field that `estimate_log_bias` returned for it."""
    gain = to_image(np.exp(-log_field), make_coarse_grid(image, _FIELD_SPACING))
    return image * sitk.Resample(gain, image, useNearestNeighborExtrapolator=True)


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Make N4's summation order deterministic. Its subfilters obey only ITK's global setting."""
    with _lock:
        _saved_thread_counts.append(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads())
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    try:
        yield
    finally:
        with _lock:
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(_saved_thread_counts.pop())
