"""Compressed tile masks, small enough to store for a whole slide, and masked tile sources."""

import zlib
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
import shapely
from numpy.typing import DTypeLike

from histofeat._cache import hash_values
from histofeat._data import Source, Tile, as_read_only
from histofeat.base import run_segmenter
from histofeat.io import Region, Slide
from histofeat.preprocessing import (
    SegmenterLike,
    compute_overview_downsample,
    get_overview,
    restrict_mask,
)


@dataclass(frozen=True, slots=True)
class PackedMask:
    """A square boolean mask, compressed to a few hundred bytes. `np.asarray` unpacks it."""

    content: bytes
    size: int

    @property
    def fraction(self) -> float:
        """The fraction of pixels that are True."""
        return np.count_nonzero(np.asarray(self)) / self.size**2

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.content), np.uint8))
        return np.asarray(bits[: self.size**2].reshape(self.size, -1).view(bool), dtype)


def get_region(tile: Tile) -> Region:
    """Return the source of a tile that is known to come from a slide."""
    return cast(Region, tile.source)


def pack_mask(mask: np.ndarray) -> bytes:
    """Compress a boolean `mask` to the `content` of a `PackedMask`."""
    return zlib.compress(np.packbits(mask).tobytes(), 1)


@dataclass(frozen=True, slots=True, eq=False)
class MaskedRegion(Source):
    """A region of a slide in which the pixels outside `mask` have the gray level `fill`."""

    region: Region
    mask: PackedMask
    fill: int

    @property
    def slide(self) -> Slide:
        return self.region.slide

    @property
    def path(self) -> str | None:
        return self.region.path

    @property
    def downsample(self) -> float:
        return self.region.downsample

    def read(self) -> np.ndarray:
        image, mask = self.region.read(), np.asarray(self.mask).view(np.uint8)
        return as_read_only(cv2.copyTo(image, mask, np.full_like(image, self.fill)))

    def identity(self) -> bytes | None:
        identity = self.region.identity()
        return identity and hash_values(identity, self.mask.content, self.fill)

    def __str__(self) -> str:
        return str(self.region)


def compute_annotation_masks(
    tiles: list[Tile], annotation: shapely.Geometry, tissue: SegmenterLike
) -> list[PackedMask]:
    """Return the tissue inside `annotation` for one slide's tiles, upsampled from its overview."""
    slide = get_region(tiles[0]).slide
    downsample = compute_overview_downsample(slide)
    tissue_mask = run_segmenter(tissue, get_overview(slide).load()) != 0
    overview_mask = restrict_mask(tissue_mask, annotation, downsample)
    mask_image, masks = overview_mask * np.uint8(255), []
    for tile in tiles:
        region = get_region(tile)
        scale = region.downsample / downsample
        x, y = np.divide((region.x, region.y), downsample) + (scale - 1) / 2
        resampled = cv2.warpAffine(
            mask_image,
            np.array([[scale, 0, x], [0, scale, y]]),
            region.size,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        masks.append(PackedMask(pack_mask(resampled > 127), region.size[0]))
    return masks


def stitch_masks(tiles: list[Tile], masks: list[PackedMask]) -> np.ndarray:
    """Stitch the masks of one slide's tiles into one mask with the shape of its overview."""
    overview_region = get_region(get_overview(get_region(tiles[0]).slide))
    stitched = np.zeros(overview_region.size[::-1], bool)
    for tile, mask in zip(tiles, masks, strict=True):
        region = get_region(tile)
        edges = np.add((region.x, region.y), np.array([[0], [mask.size * region.downsample]]))
        (left, top), (right, bottom) = np.rint(edges / overview_region.downsample).astype(int)
        if (window := stitched[top:bottom, left:right]).size:
            mask_image = np.asarray(mask) * np.uint8(255)
            window |= cv2.resize(mask_image, window.shape[::-1], interpolation=cv2.INTER_AREA) > 127
    return stitched
