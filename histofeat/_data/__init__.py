"""The row types (`Tile`, `Bag`), image decoding, and validation of estimator input."""

from ._bag import Bag
from ._conversion import MAX_PIXELS, as_read_only, check_tile_size, to_uint8
from ._cubic import resize_cubic
from ._image_files import (
    SLIDE_SUFFIXES,
    TIFF_SIGNATURES,
    TIFF_SUFFIXES,
    check_not_a_stack,
    has_slide_suffix,
)
from ._inputs import (
    SCALE_TOLERANCE,
    as_bags,
    as_rows,
    as_tiles,
    check_consistent_scale,
    check_known_scale,
    check_matrix,
    count_rows,
    flatten_tiles,
    is_bag,
    wrap_like_input,
)
from ._pixels import UNKNOWN_SCALE_MESSAGE, Pixels, check_channels
from ._row_types import BaseCase, BaseSlide, BaseVolumes, is_case, is_slide
from ._sources import ArraySource, Box, FileSource, Source, compute_scaled_size, resize_image
from ._stains import OPTICAL_DENSITY, STANDARD_STAINS
from ._tile import FilePath, ImageLike, Step, Tile
from ._typing import BagRows, CaseRows, ImageRows, Rows, SlideRows
