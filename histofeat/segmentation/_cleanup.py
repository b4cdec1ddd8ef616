"""Corrections of label maps, for example of training annotations."""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from histofeat._utils import check_positive

from ._objects import as_label_map
from ._watershed import compute_distance_transform, compute_watershed


def fill_holes(labels: ArrayLike) -> np.ndarray:
    """Fill each background region that is enclosed by a single object with that object's label.

    Parameters
    ----------
    labels : array of shape (height, width)
        A label map, or a boolean mask, which is treated as one object.

    Returns
    -------
    array of shape (height, width)
        A filled copy of `labels`, with the same dtype.

    Examples
    --------
    >>> fill_holes([[2, 2, 2, 3], [2, 0, 2, 0], [2, 2, 2, 3]])[1]
    array([2, 2, 2, 0])
    """
    array = np.asarray(labels)
    label_map = as_label_map(array.view(np.uint8) if array.dtype == bool else array)
    holes, hole_count = ndimage.label(label_map == 0)
    min_neighbor = np.full(hole_count + 1, np.iinfo(np.int32).max, np.int32)
    max_neighbor = np.zeros(hole_count + 1, np.int32)
    # A region that touches the image border gets the neighbor -1, and so is never filled.
    padded = np.pad(label_map, 1, constant_values=-1)
    for neighbors in (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]):
        is_adjacent = (holes > 0) & (neighbors != 0)
        np.minimum.at(min_neighbor, holes[is_adjacent], neighbors[is_adjacent])
        np.maximum.at(max_neighbor, holes[is_adjacent], neighbors[is_adjacent])
    fill_labels = max_neighbor * (min_neighbor == max_neighbor)
    return (label_map + fill_labels[holes]).astype(array.dtype)


def split_fused(labels: ArrayLike, *, mpp: float, depth: float = 0.3) -> np.ndarray:
    """Split objects at constrictions, by a watershed of the distance transform.

    Every foreground pixel stays foreground.

    Parameters
    ----------
    labels : array of shape (height, width)
        A label map or a boolean mask. Distinct objects are never merged.
    mpp : float
        Micrometers per pixel.
    depth : float, default 0.3
        The minimum amount, in µm, by which the radius on both sides of a constriction must exceed
        its half-width.

    Returns
    -------
    int32 array of shape (height, width)
        A label map with objects labeled from 1.

    Examples
    --------
    >>> y, x = np.mgrid[-10:11, -20:21]
    >>> split_fused(np.hypot(abs(x) - 8, y) < 10, mpp=0.5).max()
    np.int32(2)
    """
    depth_pixels = check_positive("depth", depth) / check_positive("mpp", mpp)
    label_map = as_label_map(labels)
    if not label_map.size:
        return label_map.copy()
    interior = label_map > 0
    interior[1:] &= label_map[1:] == label_map[:-1]
    interior[:, 1:] &= label_map[:, 1:] == label_map[:, :-1]
    height = cv2.GaussianBlur(compute_distance_transform(interior), (0, 0), 1)
    return compute_watershed(height, label_map, depth_pixels)
