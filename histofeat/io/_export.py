"""Write tiles, or a whole slide as a DeepZoom pyramid, to image files."""

import os
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from histofeat._data import (
    BagRows,
    FilePath,
    ImageLike,
    ImageRows,
    Tile,
    flatten_tiles,
    resize_image,
)
from histofeat._utils import check_choice, parallel_map, stage_directory

from ._slide import Slide

_FORMATS = ("png", "jpg", "tif", "webp")
_DEEPZOOM_TILE_SIZE = 256
_DZI_TEMPLATE = """<?xml version="1.0" encoding="UTF-8"?>
<Image xmlns="http://schemas.microsoft.com/deepzoom/2008" Format="{}" Overlap="0" TileSize="{}">
  <Size Width="{}" Height="{}"/>
</Image>
"""


def write_tiles(
    tiles: ImageRows | BagRows, folder: FilePath, *, format: str = "png", n_jobs: int | None = None
) -> pd.DataFrame:
    """Write each image to a new or empty directory, with an index file, ``tiles.csv``.

    Parameters
    ----------
    tiles : list of images
        The images, or the output of `TileSampler`, whose bags are concatenated.
    folder : path
        The output directory.
    format : {"png", "jpg", "tif", "webp"}, default "png"
        The file format. Only "jpg" is lossy.
    n_jobs : int, optional
        The number of parallel workers.

    Returns
    -------
    DataFrame
        The index: ``path`` in the directory, ``source`` file, level-0 ``x`` and ``y``, and ``mpp``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_tiles([np.ones((8, 8))], directory)["path"].tolist()
    ['000000_x0_y0.png']
    """
    check_choice("format", format, _FORMATS)
    flat_tiles = flatten_tiles(tiles, "write_tiles")
    rows = [
        (
            "{:06}_x{}_y{}.{}".format(row, *tile.position, format),
            tile.path,
            *tile.position,
            tile.mpp,
        )
        for row, tile in enumerate(flat_tiles)
    ]
    index = pd.DataFrame(rows, columns=["path", "source", "x", "y", "mpp"])
    with _stage_empty_directory(Path(folder).expanduser()) as staging:
        work_items = [
            (staging / name, tile) for name, tile in zip(index["path"], flat_tiles, strict=True)
        ]
        list(parallel_map(_write_tile, work_items, n_jobs=n_jobs, description="Writing tiles"))
        index.to_csv(staging / "tiles.csv", index=False)
    return index


def write_deepzoom(
    slide: Slide | ImageLike, path: FilePath, *, format: str = "jpg", n_jobs: int | None = None
) -> Path:
    """Write a slide as ``name.dzi`` and ``name_files/``, for viewers such as OpenSeadragon.

    Parameters
    ----------
    slide : Slide, path or image
        The slide to export.
    path : path
        The ``.dzi`` file. Existing files are never overwritten.
    format : {"jpg", "png", "webp"}, default "jpg"
        The file format of the tiles.
    n_jobs : int, optional
        The number of parallel workers.

    Returns
    -------
    Path
        The path of the ``.dzi`` file.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_deepzoom(np.ones((8, 8)), f"{directory}/slide").name
    'slide.dzi'
    """
    check_choice("format", format, ("jpg", "png", "webp"))
    slide = Slide(slide)
    stem = os.path.expanduser(path).removesuffix(".dzi")
    descriptor, (height, width) = Path(f"{stem}.dzi"), slide.shape
    if descriptor.exists():
        raise FileExistsError(f"{descriptor} exists. Choose another name, or delete it.")
    finest_level = (max(slide.shape) - 1).bit_length()
    with _stage_empty_directory(Path(f"{stem}_files")) as staging:
        for level in range(finest_level + 1):
            (staging / str(level)).mkdir()
        write_subtree = partial(_write_subtree, slide, staging, format, finest_level)
        # Workers write subtrees of 16 × 16 tiles. Coarser levels are built from their roots.
        subtree_level = max(finest_level - 4, 0)
        side_length = _DEEPZOOM_TILE_SIZE << (finest_level - subtree_level)
        subtrees = [
            (subtree_level, *cell)
            for cell in np.ndindex(-(-width // side_length), -(-height // side_length))
        ]
        root_images = parallel_map(
            partial(write_subtree, {}),
            subtrees,
            n_jobs=n_jobs,
            description="DeepZoom",
            unit="block",
        )
        write_subtree(dict(zip(subtrees, root_images, strict=True)), (0, 0, 0))
    descriptor.write_text(_DZI_TEMPLATE.format(format, _DEEPZOOM_TILE_SIZE, width, height))
    return descriptor


def _write_subtree(
    slide: Slide,
    directory: Path,
    format: str,
    finest_level: int,
    subtree_roots: dict[tuple[int, ...], np.ndarray],
    cell: tuple[int, ...],
) -> np.ndarray:
    """Write the tile `cell` and its descendants, and return its pixels, reading the slide once."""
    if cell in subtree_roots:
        return subtree_roots[cell]
    level, column, row = cell
    side_length = _DEEPZOOM_TILE_SIZE << (finest_level - level)
    width, height = (
        min(side_length, slide.shape[1] - column * side_length),
        min(side_length, slide.shape[0] - row * side_length),
    )
    if level == finest_level:
        image = slide.read((column * side_length, row * side_length), (width, height))
    else:
        write_child = partial(_write_subtree, slide, directory, format, finest_level, subtree_roots)
        columns, rows = (
            range(2 * i, 2 * i + 1 + (2 * length > side_length))
            for i, length in ((column, width), (row, height))
        )
        image = np.vstack(
            [np.hstack([write_child((level + 1, c, r)) for c in columns]) for r in rows]
        )
        image = resize_image(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))
    _write_tile((directory / str(level) / f"{column}_{row}.{format}", image))
    return image


def _write_tile(item: tuple[Path, Tile | np.ndarray]) -> None:
    path, image = item
    path.write_bytes(
        cv2.imencode(path.suffix, cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2BGR))[1]
    )


def _stage_empty_directory(directory: Path) -> AbstractContextManager[Path]:
    if directory.exists() and any(
        not entry.name.startswith(".histofeat") for entry in directory.iterdir()
    ):
        raise FileExistsError(f"{directory} is not empty. Choose another directory, or empty it.")
    return stage_directory(directory)
