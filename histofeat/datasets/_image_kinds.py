"""Classify each row of a cohort as a tile, a slide or an MRI case, opening each file once."""

import os
from typing import Literal

from histofeat._data import Tile, is_case
from histofeat.io import ImageKind, Slide, detect_image_kind

type RowKind = Literal["tile", "slide", "mri"]


class ImageKindCache:
    """The results of `detect_image_kind` by path. A cohort shares it with its subsets."""

    def __init__(self) -> None:
        self._kinds: dict[str, ImageKind] = {}

    def detect_file_kind(self, path: str) -> ImageKind | None:
        """Return the kind of a file, or None if its header cannot be read."""
        if path not in self._kinds:
            try:
                self._kinds[path] = detect_image_kind(path)
            except OSError, ValueError:
                return None
        return self._kinds[path]

    def detect_row_kind(self, row: object) -> RowKind | None:
        """Return the kind of an image, a path or an MRI case, or None for an unreadable file."""
        if is_case(row):
            return "mri"
        if isinstance(row, Slide):
            return "slide"
        path = get_file_path(row)
        return "tile" if path is None else self.detect_file_kind(path)


def get_file_path(row: object) -> str | None:
    """Return the path of a path or a `Tile`, unless the tile is only a region of a slide."""
    if isinstance(row, Tile):
        return row.path if row.slide is None else None
    return os.fspath(row) if isinstance(row, str | os.PathLike) else None
