"""Crop a volume to a region, and discretize its intensities into gray levels."""

import warnings

import numpy as np

MAX_LEVELS = 1024


def crop_to_mask(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intensities within `mask`, and `mask` cropped to its bounding box, as bool."""
    for name, array in (("image", image), ("mask", mask)):
        if array.ndim != 3 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"the {name} must be a 3-D array of real numbers, not {array.dtype} of shape "
                f"{array.shape}. Pass one slice as {name}[None], with its thickness in spacing."
            )
    if image.shape != mask.shape:
        raise ValueError(
            f"the mask has shape {mask.shape}, and the image {image.shape}. Pass their files or "
            "SimpleITK images, and the mask is resampled in physical space."
        )
    # Crop the axis with the largest stride first, because only the first pass reads every voxel.
    for axis in np.argsort(np.abs(mask.strides))[::-1]:
        nonempty_indices = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
        if not nonempty_indices.size:
            raise ValueError("the mask is empty.")
        box = (slice(None),) * axis + (slice(nonempty_indices[0], nonempty_indices[-1] + 1),)
        image, mask = image[box], mask[box]
    if mask.dtype.kind == "f" and (mask != np.rint(mask)).any():
        raise ValueError("a mask must contain integers, with 0 outside. Threshold it first.")
    inside = np.ascontiguousarray(mask != 0)
    values = image[inside].astype(np.float64)
    if nonfinite_count := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(
            f"{nonfinite_count:,} of the mask's {values.size:,} voxels are NaN or infinite. "
            "Exclude them with mask=(mask != 0) & np.isfinite(image)."
        )
    return values, inside


def discretize_intensities(values: np.ndarray, bin_width: float, image: np.ndarray) -> np.ndarray:
    """Return each value's bin, counting from 1. Bins begin at multiples of `bin_width`."""
    low, high = values.min(), values.max()
    bins = np.floor(values / bin_width)
    bins -= bins.min()
    if not bins.max() < MAX_LEVELS:
        raise ValueError(
            f"intensities from {low:g} to {high:g} yield {bins.max() + 1:,.0f} gray levels at "
            f"bin_width={bin_width:g}, and the limit is {MAX_LEVELS:,}. Normalize them, or raise "
            f"bin_width: {(high - low) / 64:.2g} yields about 64."
        )
    # A small region may be nearly constant by chance, so the entire image is checked.
    if 0 < high - low < bin_width and float(np.nanmax(image)) - float(np.nanmin(image)) < bin_width:
        warnings.warn(
            f"The image's intensity range is below bin_width={bin_width:g}, so texture features "
            f"use at most two gray levels. Lower bin_width: {(high - low) / 32:.2g} yields about "
            "32.",
            stacklevel=4,
        )
    return bins.astype(np.uint16) + np.uint16(1)
