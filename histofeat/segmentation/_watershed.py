"""A watershed transform that merges shallow basins, and the distance map that it is applied to."""

import cv2
import numpy as np

from histofeat._data import as_read_only
from histofeat._utils import kernel

from ._connected_components import connect_runs, find_root
from ._objects import find_runs

_HEIGHT_LEVELS = 4096
_RUNS_PER_BATCH = 2048  # Their pixels and neighbors fit in the L2 cache.


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest background pixel, in pixels."""
    distance = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    # Without any background, OpenCV returns a very large value.
    return np.minimum(distance, max(mask.shape), out=distance)


def compute_watershed(height: np.ndarray, regions: np.ndarray, min_depth: float) -> np.ndarray:
    """Split `regions`, a mask or a label map, into basins that are labeled from 1.

    Each basin has one peak of `height` that is at least `min_depth` above the saddle point to any
    higher peak.
    """
    regions = as_read_only(regions.astype(np.int32, copy=False))
    flat_height = as_read_only(height.astype(np.float32, copy=False)).reshape(-1)
    runs, width = find_runs(regions), height.shape[1]
    # Connected components are independent, so they are flooded in batches for cache locality.
    batches = connect_runs(runs, regions)[0] // _RUNS_PER_BATCH
    pixels = _sort_pixels(flat_height, width, runs, batches)
    basins = _flood_basins(flat_height, regions.reshape(-1), pixels, width, float(min_depth))
    return basins.reshape(height.shape)


@kernel
def _sort_pixels(
    height: np.ndarray, width: int, runs: np.ndarray, batches: np.ndarray
) -> np.ndarray:
    """Return the flat pixel indices of `runs`, counting-sorted by batch and descending height."""
    pixel_count, maximum, minimum = 0, np.float32(-np.inf), np.float32(np.inf)
    for run in range(len(runs)):
        for x in range(runs[run, 1], runs[run, 2]):
            value = height[np.uint32(runs[run, 0] * width + x)]
            maximum, minimum = max(maximum, value), min(minimum, value)
            pixel_count += 1
    scale = (_HEIGHT_LEVELS - 1) / max(np.float64(maximum - minimum), np.float64(1e-9))
    offsets = np.zeros((len(runs) // _RUNS_PER_BATCH + 1) * _HEIGHT_LEVELS + 1, np.uint32)
    pixels, keys = np.empty(pixel_count, np.uint32), np.empty(pixel_count, np.uint32)
    i = 0
    for run in range(len(runs)):
        for x in range(runs[run, 1], runs[run, 2]):
            pixels[i] = runs[run, 0] * width + x
            level = np.uint16((maximum - height[pixels[i]]) * scale)
            keys[i] = batches[run] * _HEIGHT_LEVELS + level
            offsets[keys[i] + 1] += 1
            i += 1
    for key in range(1, offsets.size):
        offsets[key] += offsets[key - 1]
    sorted_pixels = np.empty(pixel_count, np.uint32)
    for i in range(pixel_count):
        sorted_pixels[offsets[keys[i]]] = pixels[i]
        offsets[keys[i]] += 1
    return sorted_pixels


@kernel
def _flood_basins(
    height: np.ndarray, regions: np.ndarray, pixels: np.ndarray, width: int, min_depth: float
) -> np.ndarray:
    """Assign sorted `pixels` to basins, merging adjacent basins if one is below `min_depth`."""
    basins = np.zeros(height.size, np.int32)
    parents, peaks = np.zeros(pixels.size + 1, np.int32), np.empty(pixels.size + 1, np.float32)
    basin_count = 0
    for pixel in pixels:
        basin, max_neighbor_height = 0, -np.inf
        x = pixel % np.uint32(width)
        up, down = width * (pixel >= width), width * (pixel + width < height.size)
        for offset in (-up, -int(x > 0), int(x + 1 < width), down):
            # At the image border the offset is 0, and the pixel itself has no basin yet.
            neighbor = np.uint32(pixel + offset)
            if basins[neighbor] == 0 or regions[neighbor] != regions[pixel]:
                continue
            other = find_root(parents, basins[neighbor])
            if (
                basin
                and other != basin
                and min(peaks[basin], peaks[other]) - height[pixel] < min_depth
            ):
                # The basin with the lower index was created first, so its peak is higher.
                basin, other = min(basin, other), max(basin, other)
                parents[other], other = basin, basin
            if height[neighbor] > max_neighbor_height:
                basin, max_neighbor_height = other, height[neighbor]
        if basin == 0:
            basin = basin_count = basin_count + 1
            parents[basin], peaks[basin] = basin, height[pixel]
        basins[pixel] = basin
    labels, label_count = np.zeros(basin_count + 1, np.int32), 0
    for basin in range(1, basin_count + 1):
        label_count += parents[basin] == basin
        labels[basin] = label_count if parents[basin] == basin else labels[parents[basin]]
    for pixel in pixels:
        basins[pixel] = labels[basins[pixel]]
    return basins
