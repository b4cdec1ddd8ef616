"""Skull stripping by morphology and a watershed, without an atlas or a trained model."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.segmentation import watershed

from ._bias import estimate_log_bias, remove_bias
from ._grids import coarsen_image, get_voxel_volume, resample, to_array, to_image

_SPACING = 2.0  # mm, like all lengths here
_SKULL_DEPTH = 24
_MAX_BRAIN_VOLUME, _MIN_BRAIN_VOLUME = 2300, 300  # ml
# Fractions of the brain's median intensity. In every sequence, part of the skull is below the
# first, and no tumor is below the second.
_DARK_FRACTION, _BONE_FRACTION = 0.5, 0.35


def find_brain(image: sitk.Image) -> sitk.Image:
    """Return the brain's mask, on the image's grid."""
    if (foreground := _detect_stripped_brain(image)) is not None:
        return foreground
    coarse_image, head = _segment_head(coarsen_image(image, _SPACING))
    depth = _compute_distance(np.pad(head, 1))[1:-1, 1:-1, 1:-1]
    central_mask = depth > 0.5 * depth.max()
    initial_mask = ndimage.binary_dilation(
        _find_brain_core(to_array(coarse_image), head, central_mask), iterations=2
    )
    log_field = estimate_log_bias(coarse_image, to_image(initial_mask, coarse_image), levels=1)
    values = to_array(remove_bias(coarse_image, log_field))
    core = _find_brain_core(values, head, central_mask)
    brain = _grow_brain_mask(values / np.median(values[core]), core, head)
    volume = brain.sum() * _SPACING**3 / 1000
    if not _MIN_BRAIN_VOLUME < volume < _MAX_BRAIN_VOLUME:
        raise _make_no_brain_error(f"the segmented volume is {volume:.0f} ml")
    smoothed_mask = ndimage.gaussian_filter(brain.astype(np.float32), 1)
    return resample(to_image(smoothed_mask, coarse_image), image) > 0.5


def _detect_stripped_brain(image: sitk.Image) -> sitk.Image | None:
    """Return the foreground mask of `image` if it is already skull-stripped, else None."""
    values = to_array(image)
    foreground = values != np.median(values[:: len(values) - 1 or 1, [0, -1]][..., [0, -1]])
    if (
        foreground.mean() > 0.9
        or not 0 < foreground.sum() * get_voxel_volume(image) < _MAX_BRAIN_VOLUME * 1000
    ):
        return None
    foreground = to_image(_fill_holes(foreground), image)
    coarse_image = coarsen_image(image, _SPACING)
    depth = _compute_distance(to_array(resample(foreground, coarse_image, labels=True)) != 0)
    values = to_array(coarse_image)
    interior_values = values[depth > _SKULL_DEPTH]
    # Negative values indicate normalization, which is done after stripping.
    if not interior_values.size or np.quantile(interior_values, 0.05) < 0:
        return foreground
    # In a stripped brain, the fraction of dark voxels decreases with depth. In a head, it increases
    # again at the skull.
    layers = np.ceil(depth / _SPACING).astype(int).ravel()
    is_dark = (values < _DARK_FRACTION * np.median(interior_values)).ravel()
    dark_fractions = np.bincount(layers, is_dark) / np.bincount(layers).clip(1)
    dark_fractions = dark_fractions[1 : int(_SKULL_DEPTH / _SPACING)]
    has_skull = (dark_fractions - np.minimum.accumulate(dark_fractions)).max() > 0.05
    return None if has_skull else foreground


def _segment_head(image: sitk.Image) -> tuple[sitk.Image, np.ndarray]:
    """Return `image` cropped to the head, and the filled head mask on that grid."""
    values = to_array(image)
    low, high = np.quantile(values, [0.02, 0.98])
    tissue = ndimage.binary_opening(values > low + 0.12 * (high - low))
    if not tissue.any():
        raise _make_no_brain_error("the image has no foreground")
    (box,) = ndimage.find_objects(tissue.view(np.uint8))
    box = tuple(slice(max(axis_slice.start - 4, 0), axis_slice.stop + 4) for axis_slice in box)
    return image[box[::-1]], _fill_holes(_select_largest_component(_close_mask(tissue[box], 6)))


def _find_brain_core(values: np.ndarray, head: np.ndarray, central_mask: np.ndarray) -> np.ndarray:
    """Return the largest thick, homogeneous region with the intensity of the head's center."""
    gradients = ndimage.gaussian_gradient_magnitude(values, 0.7)
    median_intensity = np.median(values[central_mask])
    is_homogeneous = gradients < max(
        0.2 * median_intensity, np.quantile(gradients[central_mask], 0.8)
    )
    is_in_range = (values > 0.6 * median_intensity) & (values < 1.5 * median_intensity)
    tissue = head & is_homogeneous & is_in_range
    return _select_largest_component(_compute_distance(tissue) > 4)


def _grow_brain_mask(values: np.ndarray, core: np.ndarray, head: np.ndarray) -> np.ndarray:
    """Grow `core` by a watershed until it meets the scalp marker, then remove the dark skull.

    There is no upper intensity threshold, so a tumor at the brain's surface is retained.
    """
    hull_distance = _compute_distance_to_hull(core)
    # A large tumor is too heterogeneous or bright for the core, but has a thick connection to it.
    thick = (_compute_distance(head & (values > _DARK_FRACTION)) > 6) & (hull_distance < 45)
    extended_core = ndimage.binary_propagation(core, mask=thick | core)
    outside = (_compute_distance(head) < 6) | (
        (hull_distance > 20) & ~_dilate_mask(extended_core, 12)
    )
    markers = np.where(core, 1, 2 * outside)
    basin = watershed(-values, markers, mask=~ndimage.binary_erosion(outside)) == 1
    brain = _select_largest_component(
        _compute_distance(_fill_holes(basin & (values > _BONE_FRACTION))) > 6
    )
    return _fill_holes(_close_mask(_dilate_mask(brain, 6), 8))


def _compute_distance_to_hull(mask: np.ndarray) -> np.ndarray:
    """Return each voxel's approximate distance to `mask` after closing with a 30 mm ball."""
    # The mask is downsampled by 2, so the radius is halved and the distances are doubled.
    hull = _close_mask(np.pad(mask[::2, ::2, ::2], 8), 15)[8:-8, 8:-8, 8:-8]
    return 2 * _compute_distance(~hull)[np.ix_(*(np.arange(length) // 2 for length in mask.shape))]


def _compute_distance(mask: np.ndarray) -> np.ndarray:
    """Return each voxel's distance to the nearest one outside the mask."""
    return ndimage.distance_transform_edt(mask, _SPACING)


def _dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    return _compute_distance(~mask) <= radius


def _close_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    return _compute_distance(_dilate_mask(mask, radius)) > radius


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    """Fill the holes in each axis-aligned plane: the field of view may open a 3-D cavity."""
    for axis in range(3):
        in_plane = ndimage.generate_binary_structure(3, 1)
        np.moveaxis(in_plane, axis, 0)[[0, 2]] = False
        labels, count = ndimage.label(~mask, in_plane)
        planes = np.moveaxis(labels, axis, 0)
        touches_border = np.zeros(count + 1, bool)
        touches_border[planes[:, [0, -1]]] = touches_border[planes[:, :, [0, -1]]] = True
        mask = mask | ~touches_border[labels]
    return mask


def _select_largest_component(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    if not count:
        raise _make_no_brain_error("no connected region has the size and intensity of a brain")
    return labels == np.bincount(labels.ravel())[1:].argmax() + 1


def _make_no_brain_error(reason: str) -> ValueError:
    return ValueError(f"skull stripping found no brain: {reason}. Provide brain_mask.")
