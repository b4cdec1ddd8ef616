"""The size and shape of a region, from its marching-cubes mesh and its principal axes.

The mesh is not constructed. Its area and volume are computed from the counts of the 256 cube
configurations, and its diameters from the outermost vertices of each row.
"""

import threading
import warnings
from functools import cache

import numpy as np
from skimage.measure import marching_cubes

from histofeat._data import as_read_only
from histofeat._utils import kernel

# catch_warnings is not thread-safe: overlapping uses would restore each other's filters.
_WARNING_FILTER_LOCK = threading.Lock()

SHAPE_STATISTICS = (
    "mesh_volume",
    "voxel_volume",
    "surface_area",
    "surface_volume_ratio",
    "sphericity",
    "maximum_3d_diameter",
    "maximum_2d_diameter_slice",
    "maximum_2d_diameter_column",
    "maximum_2d_diameter_row",
    "major_axis_length",
    "minor_axis_length",
    "least_axis_length",
    "elongation",
    "flatness",
)


def describe_shape(inside: np.ndarray, spacing: np.ndarray) -> list[float]:
    """Return the `SHAPE_STATISTICS` of a 3-D mask."""
    padded = as_read_only(np.pad(inside, 1))
    volume, area = _compute_volume_and_area(padded, spacing)
    sphericity = np.cbrt(36 * np.pi * volume**2) / area

    voxel_count, covariance = _compute_count_and_covariance(padded)
    variances = np.linalg.eigvalsh(covariance * np.outer(spacing, spacing)).clip(0)
    least, minor, major = 4 * np.sqrt(variances)
    ratios = (minor / major, least / major) if major else (1.0, 1.0)
    sizes = volume, voxel_count * spacing.prod(), area, area / volume, sphericity
    return [*sizes, *_compute_diameters(padded, spacing), major, minor, least, *ratios]


@cache
def _build_triangle_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each triangle's cube pattern, area-weighted normal, and centroid along axis 0."""
    meshes = []
    for pattern in range(1, 255):
        outside = (~pattern >> np.arange(8) & 1).reshape(2, 2, 2)
        with _WARNING_FILTER_LOCK, warnings.catch_warnings():
            # scikit-image 0.26 assigns to ndarray.shape, which NumPy deprecates.
            warnings.filterwarnings("ignore", "Setting the shape", DeprecationWarning, "skimage")
            vertices, faces, *_ = marching_cubes(outside, 0.5, method="lorensen")
        meshes.append(vertices[faces])
    patterns = np.repeat(np.arange(1, 255), [len(mesh) for mesh in meshes])
    a, b, c = np.concatenate(meshes, dtype=float).swapaxes(0, 1)
    return patterns, np.cross(b - a, c - a) / 2, (a + b + c)[:, 0] / 3


def _compute_volume_and_area(padded: np.ndarray, spacing: np.ndarray) -> tuple[float, float]:
    patterns, normals, depths = _build_triangle_table()
    counts, summed_depths = _count_patterns(padded)[:, patterns]
    normals = normals * (spacing.prod() / spacing)
    # By the divergence theorem, the volume is the flux of (z, 0, 0) through the surface.
    volume = spacing[0] * np.sum(normals[:, 0] * (summed_depths + counts * depths))
    return abs(volume), np.sum(counts * np.linalg.norm(normals, axis=1))


@kernel
def _count_patterns(padded: np.ndarray) -> np.ndarray:
    """Return the count of each 2 × 2 × 2 voxel pattern, and the sum of its slice indices."""
    table = np.zeros((2, 256), np.int64)
    for z in range(padded.shape[0] - 1):
        for y in range(padded.shape[1] - 1):
            a, b, c, d = padded[z, y], padded[z, y + 1], padded[z + 1, y], padded[z + 1, y + 1]
            previous = 0
            for x in range(padded.shape[2]):
                face = a[x] + 4 * b[x] + 16 * c[x] + 64 * d[x]
                pattern, previous = previous + 2 * face, face
                if 0 < pattern < 255:
                    table[0, pattern] += 1
                    table[1, pattern] += z
    return table


@kernel
def _compute_count_and_covariance(padded: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of voxels, and the sample covariance of their indices."""
    moments = np.zeros((4, 4), np.int64)  # of (1, z, y, x)
    for z in range(padded.shape[0]):
        for y in range(padded.shape[1]):
            row, row_count, x_sum = padded[z, y], 0, 0
            for x in range(row.size):
                row_count += row[x]
                x_sum += row[x] * x
                moments[3, 3] += row[x] * x * x
            for i, first in enumerate((1, z, y)):
                moments[i, 3] += first * x_sum
                moments[3, i] += first * x_sum
                for j, second in enumerate((1, z, y)):
                    moments[i, j] += first * second * row_count
    voxel_count, covariance = moments[0, 0], np.empty((3, 3))
    for i in range(1, 4):
        for j in range(1, 4):
            covariance[i - 1, j - 1] = moments[i, j] - moments[0, i] / voxel_count * moments[0, j]
    return voxel_count, covariance / max(voxel_count - 1, 1)


def _compute_diameters(padded: np.ndarray, spacing: np.ndarray) -> list[float]:
    """Return the maximum vertex distance in 3-D, then within the planes normal to each axis."""
    along_x, along_y = (
        _find_row_ends(padded),
        _find_row_ends(as_read_only(padded.transpose(2, 0, 1))),
    )
    by_slice, by_column, by_row = (
        _find_hull_corners(as_read_only(ends)) * (spacing[axes] / 2)
        for ends, axes in (
            (along_x, [0, 1, 2]),
            (along_x.swapaxes(0, 1), [1, 0, 2]),
            (along_y, [2, 0, 1]),
        )
    )
    planar = (_compute_max_distance(corners, True) for corners in (by_slice, by_column, by_row))
    return [_compute_max_distance(by_slice, False), *planar]


@kernel
def _find_row_ends(padded: np.ndarray) -> np.ndarray:
    """Return the first and last vertex of each row at twice the resolution, or zeros if none.

    A vertex is halfway between a voxel in the region and an adjacent voxel outside it.
    """
    depth, height, width = padded.shape
    ends = np.zeros((2 * depth - 2, 2 * height - 2, 2), np.int32)
    for z in range(len(ends)):
        for y in range(0, ends.shape[1], 1 + z % 2):
            # A row through voxel centers is compared with an empty row, and extends half a voxel
            # further.
            is_center_row = z % 2 == 0 and y % 2 == 0
            row = padded[z // 2, y // 2]
            adjacent_row = padded[0, 0] if is_center_row else padded[(z + 1) // 2, (y + 1) // 2]
            first, last = 0, width - 1
            while first < width and row[first] == adjacent_row[first]:
                first += 1
            if first < width:
                while row[last] == adjacent_row[last]:
                    last -= 1
                ends[z, y, 0], ends[z, y, 1] = 2 * first - is_center_row, 2 * last + is_center_row
    return ends


@kernel
def _find_hull_corners(ends: np.ndarray) -> np.ndarray:
    """Return (plane, row, position) for the corners of each plane's convex hull, by plane."""
    corners, corner_count = np.empty((ends.size, 3), np.int64), 0
    for plane in range(len(ends)):
        for side in range(2):
            start = corner_count
            for row in range(ends.shape[1]):
                position = ends[plane, row, side]
                if position == 0:
                    continue
                # Andrew's monotone chain: pop vertices that the new one makes non-convex.
                while corner_count >= start + 2:
                    a, b = corners[corner_count - 2], corners[corner_count - 1]
                    cross_product = (b[2] - a[2]) * (row - a[1]) - (position - a[2]) * (b[1] - a[1])
                    if cross_product * (2 * side - 1) > 0:
                        break
                    corner_count -= 1
                corners[corner_count, 0], corners[corner_count, 1], corners[corner_count, 2] = (
                    plane,
                    row,
                    position,
                )
                corner_count += 1
    return corners[:corner_count]


@kernel
def _compute_max_distance(points: np.ndarray, in_plane: bool) -> float:
    max_squared_distance = 0.0
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            plane_distance = points[j, 0] - points[i, 0]
            if in_plane and plane_distance:
                break
            squared_in_plane_distance = (points[j, 1] - points[i, 1]) ** 2 + (
                points[j, 2] - points[i, 2]
            ) ** 2
            max_squared_distance = max(
                max_squared_distance, plane_distance**2 + squared_in_plane_distance
            )
    return np.sqrt(max_squared_distance)
