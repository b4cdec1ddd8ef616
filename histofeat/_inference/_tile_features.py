"""The tiles that a model takes from a cohort, and their unscaled features."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion

from histofeat._compose import get_fitted_steps, iter_leaf_steps
from histofeat._data import Bag, ImageLike, Tile, is_bag
from histofeat._utils import as_list
from histofeat.bags import BagPooling
from histofeat.base import Extractor, RowStep
from histofeat.io import Slide

from ._step_runner import StepRunner


@dataclass(frozen=True)
class TileFeatures:
    """The input and the output of a model's feature extractor.

    `row_indices` is the cohort row of each tile. `statistics` are those with which the model pools
    a patient's tiles. `extractor` and `table` are None unless an extractor names its columns.
    """

    tiles: list[ImageLike]
    row_indices: np.ndarray
    statistics: list[str]
    extractor: BaseEstimator | None = None
    table: pd.DataFrame | None = None

    def pool_table(self, keys: np.ndarray, statistics: list[str]) -> pd.DataFrame:
        """Return `statistics` over the tiles of each key, in order of first appearance."""
        assert self.table is not None
        distinct_keys, tables = zip(*self.table.groupby(keys, sort=False), strict=True)
        pooling = BagPooling(statistics)
        values = np.asarray(pooling.fit_transform([Bag(table) for table in tables]))
        return pd.DataFrame(values, list(distinct_keys), pooling.get_feature_names_out())


def extract_tile_features(runner: StepRunner) -> TileFeatures:
    """Run the model's steps for slides, up to and including its first feature extractor."""
    steps = list(iter_leaf_steps(runner.model, "slides"))
    poolings = [as_list(step.pooling) for step in steps if isinstance(step, BagPooling)]
    statistics = [name for pooling in poolings for name in pooling if name != "words"]
    bags = [
        list(row) if is_bag(row) and not isinstance(row, Bag) else [row]
        for row in runner.get_images("slides")
    ]
    bag_indices = np.flatnonzero([len(bag) > 0 and _is_image(bag[0]) for bag in bags])
    if not steps or not bag_indices.size:
        return TileFeatures([], np.empty(0, int), [])
    bags = [bags[index] for index in bag_indices]

    for step in [*steps, None]:
        tiles = [tile for bag in bags for tile in bag]
        row_indices = np.repeat(bag_indices, [len(bag) for bag in bags])
        if isinstance(step, RowStep) and step.input_kind == "bag":
            bags = list(runner.run_step(step, bags, bag_indices)[1])
        elif isinstance(step, RowStep):
            transformed_tiles = iter(runner.run_step(step, tiles, row_indices)[1])
            bags = [[next(transformed_tiles) for _ in bag] for bag in bags]
        elif isinstance(step, Extractor | FeatureUnion) and _has_feature_names(step):
            extractor, values = runner.run_step(step, tiles, row_indices)
            table = pd.DataFrame(np.asarray(values), columns=extractor.get_feature_names_out())
            return TileFeatures(tiles, row_indices, statistics, extractor, table)
        else:
            break
    return TileFeatures(tiles, row_indices, statistics)


def _is_image(item: object) -> bool:
    return isinstance(item, Tile | Slide | str | os.PathLike | Image.Image) or (
        isinstance(item, np.ndarray) and item.ndim > 1
    )


def _has_feature_names(extractor: BaseEstimator) -> bool:
    if isinstance(extractor, FeatureUnion):
        members = [member for _, member in extractor.transformer_list if member != "drop"]
        return all(map(_has_feature_names, members))
    return all(hasattr(step, "get_feature_names_out") for step in get_fitted_steps(extractor))
