"""Stream pixels into a slide file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np


def write_pyramid(path: Path, strips: Iterator[np.ndarray], size: int, mpp: float) -> None:
    """Write the RGB strips of a square image, top first, as a tiled, pyramidal JPEG TIFF."""
    import pyvips
    import tifffile

    # libvips cannot receive pixels incrementally, so it streams them from a temporary file.
    temporary_path = path.with_suffix(".plain.tif")
    rows = (row.tobytes() for strip in strips for row in strip)
    tifffile.imwrite(
        temporary_path, rows, shape=(size, size, 3), dtype=np.uint8, rowsperstrip=1, bigtiff=True
    )
    pyvips.Image.tiffload(str(temporary_path), access="sequential").tiffsave(
        str(path),
        tile=True,
        tile_width=256,
        tile_height=256,
        pyramid=True,
        compression="jpeg",
        Q=90,  # below 90, libvips subsamples color, which shifts stain estimates by about 3°
        xres=1000 / mpp,
        yres=1000 / mpp,
        resunit="cm",
        bigtiff=size > 2**15,
        keep="none",
    )
    temporary_path.unlink()
