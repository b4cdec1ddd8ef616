"""Type aliases for the kinds of `X` that estimators accept."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ._bag import Bag
from ._row_types import BaseCase, BaseSlide
from ._tile import ImageLike

# One entry per row: a list, a stacked or object array, a Series, or a one-column DataFrame.
type Rows[Row] = Sequence[Row] | np.ndarray | pd.Series | pd.DataFrame
type ImageRows = Rows[ImageLike]
type SlideRows = Rows[BaseSlide | ImageLike | Sequence[BaseSlide | ImageLike]]
type BagRows = Rows[Bag | Sequence[ImageLike]]
type CaseRows = Rows[BaseCase]
