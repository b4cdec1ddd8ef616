"""Slides, lazy tiles and annotations."""

from histofeat._data import Tile

from ._annotations import Annotation, Annotations
from ._export import write_deepzoom, write_tiles
from ._geojson import write_geojson
from ._image_kind import ImageKind, detect_image_kind
from ._read_annotations import read_annotations
from ._slide import Region, Slide

__all__ = [
    "Annotation",
    "Annotations",
    "Region",
    "Slide",
    "Tile",
    "read_annotations",
    "write_deepzoom",
    "write_geojson",
    "write_tiles",
]
