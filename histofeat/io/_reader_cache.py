"""Select the reader for a slide, and cache a bounded number of open readers."""

import math
import threading
from collections.abc import Hashable
from dataclasses import replace

from cachetools import LRUCache, cached

from histofeat._data import TIFF_SIGNATURES, ArraySource, FileSource, Tile

from ._image_kind import detect_image_kind
from ._readers import ArrayReader, Layout, OpenSlideReader, Reader, VipsReader, detect_vendor
from ._tiff import open_tiff

_MAX_LAYOUT_COUNT = 10_000

# The capacity depends on the number of threads, so `get_reader` evicts the entries.
_readers: LRUCache[Hashable, Reader] = LRUCache(math.inf)
_readers_lock = threading.Lock()


def get_reader(image: Tile) -> Reader:
    """Return a reader of the current content of `image`. Its file is closed on deallocation."""
    if isinstance(image.source, ArraySource) and not image.steps:
        return ArrayReader(image.source.array)
    reader = _get_cached_reader(image)
    capacity = 2 + threading.active_count()
    with _readers_lock:
        while len(_readers) > capacity:
            _readers.popitem()
    return reader


def get_layout(image: Tile) -> Layout:
    """Return the layout of `image`, which stays cached after its reader is evicted."""
    is_array = isinstance(image.source, ArraySource) and not image.steps
    if not is_array and (identity := image.identity()):
        return _get_cached_layout(identity, image)
    return get_reader(image).layout


# With `condition`, threads that request the same key wait for one call. Other keys do not wait.
@cached(
    _readers,
    key=lambda image: image.identity() or image,
    condition=threading.Condition(_readers_lock),
)
def _get_cached_reader(image: Tile) -> Reader:
    return _open_reader(image)


# Concurrent misses share the cached reader, so a lock suffices.
@cached(LRUCache(_MAX_LAYOUT_COUNT), key=lambda identity, image: identity, lock=threading.Lock())
def _get_cached_layout(identity: bytes, image: Tile) -> Layout:
    return get_reader(image).layout


def _open_reader(image: Tile) -> Reader:
    if not isinstance(image.source, FileSource) or image.steps:
        return ArrayReader(image.load().rgb)
    path = image.source.path
    with open(path, "rb") as file:
        signature = file.read(4)
    vendor = detect_vendor(path)
    if signature in TIFF_SIGNATURES and vendor != "dicom":
        reader = open_tiff(path, vendor)
    elif vendor:
        return OpenSlideReader(path)
    elif signature[:2] == b"BM":
        return ArrayReader(image.load().rgb)
    else:
        reader = VipsReader(path)
    if detect_image_kind(path) == "tile":
        reader.layout = replace(reader.layout, is_plain_image=True)
    return reader
