"""`feature_table`: a recipe's unscaled features, with the patient and location of each row."""

import warnings
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from histofeat._data import Tile
from histofeat._utils import check_choice
from histofeat.datasets import Cohort
from histofeat.exceptions import HistofeatWarning, ParameterError

from ._step_runner import StepRunner, extract_mri_features
from ._tile_features import TileFeatures, extract_tile_features


def feature_table(
    recipe: BaseEstimator, cohort: Cohort, *, per: Literal["tile", "patient"] = "tile"
) -> pd.DataFrame:
    """Return the features that a recipe extracts from a cohort, before scaling or selection.

    Parameters
    ----------
    recipe : pipeline or extractor
        Clones of its steps up to the feature extractor are run.
    cohort : Cohort
        Its rows must be of the kind that `recipe` takes.
    per : {"tile", "patient"}, default "tile"
        The unit of a row. A patient's tiles are pooled as in `recipe`, or else by mean and
        standard deviation. The patient's radiomic features follow, if `recipe` has any.

    Returns
    -------
    DataFrame
        ``patient``, and ``site`` and ``label`` if known; for a tile its ``path`` and level-0 ``x``
        and ``y``, and for a patient ``n_tiles``; then the features.

    Warns
    -----
    HistofeatWarning
        If a step was fitted on the cohort, which would bias a cross-validation of the table.

    Examples
    --------
    >>> from histofeat.features import ColorStats
    >>> tiles = [np.full((8, 8, 3), value, np.uint8) for value in (50, 200)]
    >>> table = feature_table(ColorStats(), Cohort(tiles, None, ["P1", "P2"]))
    >>> table[["patient", "red_mean"]].to_numpy().tolist()
    [['P1', 50.0], ['P2', 200.0]]
    """
    check_choice("per", per, ("tile", "patient"))
    runner = StepRunner(recipe, cohort, fit=True)
    tile_features = extract_tile_features(runner)
    mri_features = extract_mri_features(runner) if per == "patient" else None
    if tile_features.table is None and mri_features is None:
        raise ParameterError(
            "The recipe does not begin with an extractor that names its columns."
            + (" MRI features are available only per patient." if per == "tile" else ""),
            parameter="recipe",
        )
    for name in runner.fitted_step_names:
        message = (
            f"{name} was fitted on the whole cohort, so cross-validating this table may give "
            "inflated scores. Evaluate the recipe instead."
        )
        warnings.warn(message, HistofeatWarning, stacklevel=2)
    metadata = cohort.table if cohort.y is None else cohort.table.assign(label=cohort.y)
    metadata = metadata.filter(["patient", "site", "label"]).reset_index(drop=True)
    if per == "tile":
        return _make_tile_table(metadata, tile_features)
    return _make_patient_table(metadata, tile_features, mri_features and mri_features[0])


def _make_tile_table(metadata: pd.DataFrame, features: TileFeatures) -> pd.DataFrame:
    tiles = [Tile(tile) for tile in features.tiles]
    x, y = np.transpose([tile.position for tile in tiles])
    metadata = metadata.iloc[features.row_indices].reset_index(drop=True)
    metadata = metadata.assign(path=[tile.path for tile in tiles], x=x, y=y)
    return pd.concat([metadata, features.table], axis=1)


def _make_patient_table(
    metadata: pd.DataFrame, features: TileFeatures, mri_table: pd.DataFrame | None
) -> pd.DataFrame:
    patient_ids, grouped = metadata["patient"].to_numpy(), metadata.groupby("patient", sort=False)
    # A value that varies between a patient's rows becomes NaN.
    patients = grouped.first().where(grouped.nunique() == 1)
    tables = []
    if features.table is not None:
        tile_patient_ids = patient_ids[features.row_indices]
        tile_counts = pd.Series(tile_patient_ids).value_counts()
        patients["n_tiles"] = tile_counts.reindex(patients.index, fill_value=0)
        tables.append(features.pool_table(tile_patient_ids, features.statistics or ["mean", "std"]))
    if mri_table is not None:
        tables.append(mri_table.set_axis(patient_ids[mri_table.index]))
    return pd.concat([patients, *tables], axis=1).rename_axis("patient").reset_index()
