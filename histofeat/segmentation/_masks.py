"""The ground-truth masks that segmenters are trained and scored on."""

import os
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from histofeat._data import FilePath, Tile
from histofeat.exceptions import ParameterError

from ._objects import as_instances, as_label_map

type MaskLike = ArrayLike | FilePath


def pair_masks(
    estimator: object, tiles: list[Tile], masks: Collection[MaskLike] | None
) -> list[tuple[int, Tile, MaskLike]]:
    """Return ``(row_index, tile, mask)`` for each tile. Errors name the class of `estimator`."""
    if not tiles or masks is None or len(masks) != len(tiles):
        mask_count = 0 if masks is None else len(masks)
        raise ParameterError(
            f"{type(estimator).__name__} requires at least one image in X and one mask per image "
            f"in y, got {len(tiles)} images and {mask_count} masks.",
            parameter="y",
        )
    return list(zip(range(len(tiles)), tiles, masks, strict=True))


def read_mask(mask: MaskLike, shape: tuple[int, ...], output: str) -> np.ndarray:
    """Return `mask` as a label map of kind `output`: "instance", "semantic" or "binary"."""
    if isinstance(mask, str | os.PathLike):
        with Image.open(mask) as file:
            mask = np.asarray(file)
    mask = np.asarray(mask)
    if mask.shape != shape:
        raise ParameterError(
            f"the mask must have the image's shape {shape}, got {mask.shape}.", parameter="y"
        )
    if output == "instance":
        return as_instances(mask)
    labels = as_label_map(mask.view(np.uint8) if mask.dtype == bool else mask, "mask")
    return labels if output == "semantic" else np.minimum(labels, 1)
