"""Digests that identify an image under another name, or in another file format.

Rosters store these digests, so their bytes must never change.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from histofeat._cache import hash_array
from histofeat._data import SLIDE_SUFFIXES, TIFF_SUFFIXES, Tile
from histofeat.io import Slide, detect_image_kind

if TYPE_CHECKING:
    from histofeat.radiology import MRICase

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES, ".webp", ".bmp", *SLIDE_SUFFIXES)
_MAX_FULLY_HASHED_BYTES, _SAMPLE_COUNT, _SAMPLE_BYTES = 2**20, 64, 4096
_MAX_FULLY_HASHED_PIXELS, _GRID_SIZE, _REGION_SIZE = 2048**2, 5, 64

BLANK_DIGEST = b""
"""The pixel digest of an image of one color, which two patients may share by chance."""


def has_image_suffix(path: str) -> bool:
    """Return whether `path` has the suffix of a tile or a slide."""
    return path.lower().endswith(_IMAGE_SUFFIXES)


def hash_file_content(path: str) -> bytes:
    """Hash a file's bytes: for a large file, its size and evenly spaced samples."""
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= _MAX_FULLY_HASHED_BYTES:
            return xxhash.xxh3_128_digest(file.readall())
        hasher = xxhash.xxh3_128(str(size).encode())
        for offset in np.linspace(0, size - _SAMPLE_BYTES, _SAMPLE_COUNT, dtype=np.int64):
            file.seek(int(offset))
            hasher.update(file.read(_SAMPLE_BYTES) or b"")
        return hasher.digest()


def hash_pixels(image: str | np.ndarray | Tile | Slide) -> bytes | None:
    """Hash an image's RGB pixels at full resolution, or return None if it cannot be decoded."""
    with suppress(OSError, ValueError):
        if isinstance(image, str) and detect_image_kind(image) == "slide":
            image = Slide(image)
        if isinstance(image, Slide):
            return _hash_regions(image.read, image.shape)
        pixels = np.asarray(Tile(image))
        return _hash_regions(
            lambda corner, size: pixels[corner[1] :, corner[0] :][: size[1], : size[0]],
            pixels.shape[:2],
        )
    return None


def _hash_regions(
    read_region: Callable[[tuple[int, int], tuple[int, int]], np.ndarray], shape: tuple[int, ...]
) -> bytes | None:
    """Hash all pixels of a small image, or a grid of regions of a large one."""
    height, width = shape
    if height * width <= _MAX_FULLY_HASHED_PIXELS:
        pixels = read_region((0, 0), (width, height))
        return BLANK_DIGEST if _is_uniform(pixels) else hash_array(pixels)
    size = min(_REGION_SIZE, width), min(_REGION_SIZE, height)
    xs, ys = (
        [(length - region_length) * (index + 1) // (_GRID_SIZE + 1) for index in range(_GRID_SIZE)]
        for length, region_length in zip((width, height), size, strict=True)
    )
    regions = [read_region((x, y), size) for y, x in product(ys, xs)]
    if all(map(_is_uniform, regions)):  # the grid may have missed the tissue
        return None
    return hash_array(np.stack(regions)) + f"{width}x{height}".encode()


def _is_uniform(pixels: np.ndarray) -> bool:
    # The first row settles it for nearly every image.
    return bool((pixels[0] == pixels[0, 0]).all() and (pixels == pixels[0]).all())


def hash_sequences(case: MRICase, *, decode: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield the path or name of each readable sequence with its digest.

    With `decode`, also yield a digest of its voxels, which is the same in every file format.
    """
    for name, volume in case.source.sequences:
        description = volume if isinstance(volume, str) else f"{name} of {case.name}"
        for digest in (_hash_volume_content(volume), _hash_voxels(volume) if decode else None):
            if digest:
                yield description, digest


def _hash_volume_content(volume: object) -> bytes | None:
    """Hash an MRI volume, whatever its files are named. A missing or empty one has no digest."""
    from histofeat.radiology import hash_volume, list_volume_files

    if not isinstance(volume, str):
        return hash_volume(volume)
    try:
        paths = [path for path in list_volume_files(volume) if os.path.getsize(path)]
        # A series has hundreds of files, and a sample from the middle of each is enough.
        samples = sorted(map(_read_middle if os.path.isdir(volume) else hash_file_content, paths))
    except OSError:
        return None
    return xxhash.xxh3_128_digest(b"".join(samples)) if samples else None


def _read_middle(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _SAMPLE_BYTES) // 2)
        return file.read(_SAMPLE_BYTES) or b""


def _hash_voxels(volume: object) -> bytes | None:
    """Hash the histogram of a volume, which is the same for every order and direction of axes."""
    from histofeat.radiology import read_voxels

    try:
        voxels = np.sort(read_voxels(volume).astype(np.float32), axis=None)
    except OSError, ValueError:
        return None
    # A phantom with a few gray levels may share its histogram with another.
    return hash_array(voxels) if np.count_nonzero(np.diff(voxels)) >= 32 else None
