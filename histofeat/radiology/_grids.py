"""Convert between NumPy and SimpleITK, and resample between grids in physical space.

A motion is a 4 × 4 rigid transformation matrix in scanner coordinates, in mm.
"""

import math

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

MAX_VOXELS = 2**28
_MAX_SAMPLE_COUNT = 20_000
_TOLERANCE = 1e-3  # mm; NIfTI stores its geometry in single precision
_FWHM_IN_SIGMAS = 2.355  # full width at half maximum of a Gaussian


def to_array(image: sitk.Image) -> np.ndarray:
    """Return a copy of the voxels, with the image's last axis first."""
    return sitk.GetArrayFromImage(image)


def to_image(array: np.ndarray, reference: sitk.Image) -> sitk.Image:
    """Return an array as an image on the grid of `reference`."""
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array)
    image.CopyInformation(reference)
    return image


def is_same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    """Return whether two images have the same size and the same physical extent."""
    return first.GetSize() == second.GetSize() and np.allclose(
        get_corners(first), get_corners(second), rtol=0, atol=_TOLERANCE
    )


def get_corners(image: sitk.Image) -> np.ndarray:
    """Return the eight outer corners of the field of view, in mm."""
    indices = np.array(list(np.ndindex(2, 2, 2))) * image.GetSize() - 0.5
    return np.array([image.TransformContinuousIndexToPhysicalPoint(i) for i in indices.tolist()])


def resample(
    image: sitk.Image, onto: sitk.Image, motion: np.ndarray | None = None, *, labels: bool = False
) -> sitk.Image:
    """Return `image` on the grid of `onto`. `motion` maps points of `onto` to points of `image`."""
    if (motion is None or (motion == np.eye(4)).all()) and is_same_grid(image, onto):
        image_copy = sitk.Image(image)
        image_copy.CopyInformation(onto)
        return image_copy
    interpolator = sitk.sitkNearestNeighbor if labels else sitk.sitkLinear
    return sitk.Resample(image, onto, as_transform(motion), interpolator)


def as_transform(motion: np.ndarray | None) -> sitk.Transform:
    """Return `motion` as a SimpleITK transform. None is the identity."""
    motion = np.eye(4) if motion is None else motion
    return sitk.AffineTransform(motion[:3, :3].ravel().tolist(), motion[:3, 3].tolist())


def compute_fraction_inside(
    mask: sitk.Image, image: sitk.Image, motion: np.ndarray | None = None
) -> float:
    """Return the fraction of `mask` that `motion` maps into the field of view of `image`."""
    points = get_mask_points(mask, max_count=_MAX_SAMPLE_COUNT)
    points = points if motion is None else transform_points(points, motion)
    physical_to_index = np.linalg.inv(_get_index_to_physical_matrix(image))
    indices = (points - image.GetOrigin()) @ physical_to_index.T + 0.5
    is_inside = ((indices >= 0) & (indices <= image.GetSize())).all(axis=1)
    return float(is_inside.mean()) if len(points) else 0.0


def transform_points(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Apply `motion` to `points`, an array of shape (n_points, 3)."""
    return points @ motion[:3, :3].T + motion[:3, 3]


def make_field_of_view_mask(image: sitk.Image) -> sitk.Image:
    """Return an all-ones mask on the grid of `image`."""
    return to_image(np.ones(image.GetSize()[::-1], bool), image)


def make_aligned_grid(
    low: ArrayLike, high: ArrayLike, spacing: float, anchor: ArrayLike
) -> sitk.Image:
    """Return an empty axis-aligned image that spans `low` to `high`, with a voxel at `anchor`."""
    first = np.floor(np.subtract(low, anchor) / spacing)
    size = (np.ceil(np.subtract(high, anchor) / spacing) - first + 1).astype(int).tolist()
    if math.prod(size) > MAX_VOXELS:
        raise ValueError(
            f"the resampled volume would have {' × '.join(map(str, size))} voxels of {spacing:g} "
            f"mm, and the limit is {MAX_VOXELS:,}. Check that the input's spacing is in mm."
        )
    grid = sitk.Image(size, sitk.sitkUInt8)
    grid.SetSpacing([float(spacing)] * 3)
    grid.SetOrigin(np.add(anchor, first * spacing).tolist())
    return grid


def smooth_image(image: sitk.Image, spacing: float) -> sitk.Image:
    """Blur an image so that it does not alias when it is sampled every `spacing` mm."""
    image_spacing = np.array(image.GetSpacing()[::-1])
    sigmas = np.sqrt(np.maximum((spacing / image_spacing) ** 2 - 1, 0)) / _FWHM_IN_SIGMAS
    if sigmas.max() < 0.2:
        return image
    return to_image(ndimage.gaussian_filter(to_array(image), sigmas, truncate=2.5), image)


def make_coarse_grid(image: sitk.Image, spacing: float) -> sitk.Image:
    """Return an empty image with the same field of view, and cubic voxels of `spacing` mm."""
    size = np.maximum(np.multiply(image.GetSize(), image.GetSpacing()) // spacing, 1)
    if size.prod() > MAX_VOXELS / 16:
        raise ValueError(
            f"the volume is far larger than a head ({format_extent(image)}). Check that its "
            "spacing is in mm."
        )
    grid = sitk.Image(size.astype(int).tolist(), sitk.sitkUInt8)
    grid.SetSpacing([spacing] * 3)
    grid.SetDirection(image.GetDirection())
    grid.SetOrigin((get_corners(image).mean(axis=0) - get_corners(grid).mean(axis=0)).tolist())
    return grid


def coarsen_image(image: sitk.Image, spacing: float) -> sitk.Image:
    """Return an image with cubic voxels of `spacing` mm."""
    return resample(smooth_image(image, spacing), make_coarse_grid(image, spacing))


def get_mask_points(mask: sitk.Image, max_count: float = math.inf) -> np.ndarray:
    """Return the coordinates in mm of the voxels of `mask`, subsampled to `max_count`."""
    values = sitk.GetArrayViewFromImage(mask)
    flat_indices = np.flatnonzero(values != 0)
    return _to_physical_points(
        mask,
        np.unravel_index(flat_indices[:: 1 + int(len(flat_indices) / max_count)], values.shape),
    )


def get_boundary_points(mask: sitk.Image) -> np.ndarray:
    """Return the coordinates in mm of the first and last voxel of each row of `mask`."""
    values = sitk.GetArrayViewFromImage(mask) != 0
    z, y = np.nonzero(values.any(axis=2))
    ends = values.argmax(axis=2), values.shape[2] - 1 - values[..., ::-1].argmax(axis=2)
    return np.vstack([_to_physical_points(mask, (z, y, x[z, y])) for x in ends])


def _to_physical_points(image: sitk.Image, indices: tuple[np.ndarray, ...]) -> np.ndarray:
    return (
        np.column_stack(indices[::-1]) @ _get_index_to_physical_matrix(image).T + image.GetOrigin()
    )


def _get_index_to_physical_matrix(image: sitk.Image) -> np.ndarray:
    return np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()


def get_voxel_volume(image: sitk.Image) -> float:
    """Return the volume of one voxel, in mm³."""
    return math.prod(image.GetSpacing())


def format_extent(image: sitk.Image) -> str:
    """Format the size and physical extent of `image` for an error message."""
    points = get_corners(image)
    spans = zip("xyz", points.min(axis=0), points.max(axis=0), strict=True)
    extent = ", ".join(f"{axis} {low:.0f} to {high:.0f}" for axis, low, high in spans)
    return f"{' × '.join(map(str, image.GetSize()))} voxels, at {extent} mm"
