"""The data of a report's sections on features, site bias, shift and errors."""

from itertools import cycle

import numpy as np
import pandas as pd

from histofeat._data import Tile
from histofeat._inference import StepRunner, extract_mri_features, extract_tile_features
from histofeat.evaluation import Evaluation, SiteBias, feature_effects, site_bias
from histofeat.features import describe_features, describe_pooled_columns

from ._clinical_features import encode_clinical_features
from ._figures import encode_thumbnail
from ._summaries import (
    EvaluationResult,
    count_flags,
    find_worst_predictions,
    summarize_shifted_families,
)

type Record = dict[str, object]

_MAX_FEATURE_COUNT, _EXAMPLE_COUNT = 6, 4
_MAX_TILE_ERROR_COUNT, _MAX_PATIENT_ERROR_COUNT = 12, 4
_MAX_THUMBNAIL_COUNT, _MAX_SLIDE_THUMBNAIL_COUNT = 6, 2  # per wrong prediction
_MAX_CLASS_COUNT = 100
_MAX_SHIFT_ROW_COUNT, _MAX_SHIFTED_PER_FAMILY = 12, 3
_MIN_PATIENTS_PER_SITE = 3
_REDUNDANT_CORRELATION = 0.9  # from this value on, two features have the same extreme tiles


class ReportData:
    """An evaluation result, with the tiles and features of its cohort."""

    def __init__(self, result: EvaluationResult, runner: StepRunner) -> None:
        self._result, self._runner, self._cohort = result, runner, runner.cohort
        self._groups = np.asarray(self._cohort.groups)
        self._y = self._classes = np.asarray(self._cohort.y)
        if not isinstance(result, Evaluation):
            is_high = self._y > np.median(self._y)
            self._classes = np.where(is_high, "values above the median", "the other values")
        self._tile_features = features = extract_tile_features(runner)
        self._mri_features = extract_mri_features(runner)
        # The features as the model receives them, and the cohort row of each row of that table.
        self._table, self._row_indices = features.table, features.row_indices
        if features.table is not None and features.statistics:
            self._table = features.pool_table(features.row_indices, features.statistics)
            self._row_indices = self._table.index.to_numpy()

    def summarize_tile_features(self) -> list[Record]:
        """Return the effects of the top tile features, with their extreme tiles."""
        if self._table is None:
            return []
        if not (effects := self._select_top_effects(self._table, self._row_indices)):
            return []
        assert self._tile_features.table is not None
        descriptions = self._describe_tile_features()
        # Pooling repeats the tile columns, once per statistic.
        tile_columns = dict(zip(self._table.columns, cycle(self._tile_features.table.columns)))
        return [
            effect
            | {"description": descriptions[name]}
            | self._illustrate_feature(tile_columns[name])
            for name, effect in effects.items()
        ]

    def summarize_mri_features(self) -> list[Record]:
        """Return the effects of the top radiomic features."""
        if self._mri_features is None:
            return []
        table, extractor = self._mri_features
        descriptions = describe_features(extractor)
        effects = self._select_top_effects(table, table.index.to_numpy())
        return [effect | {"description": descriptions[name]} for name, effect in effects.items()]

    def summarize_clinical_features(self) -> list[Record]:
        """Return the largest effect of each clinical column that the model uses."""
        if (features := encode_clinical_features(self._runner.model, self._cohort)) is None:
            return []
        table, descriptions = features
        if (effects := self._compute_effects(table, table.index.to_numpy())) is None:
            return []
        effects = effects.sort_values("magnitude", ascending=False).drop_duplicates("feature")
        return effects.assign(description=effects["feature"].map(descriptions)).to_dict("records")

    def compute_site_bias(self) -> SiteBias | None:
        """Test whether the features predict the site. Return None if the sites are too small."""
        sites = self._cohort.sites
        if self._table is None or sites is None or len(np.unique(self._classes)) < 2:
            return None
        groups, sites = self._groups[self._row_indices], sites[self._row_indices]
        patient_counts = pd.Series(groups).groupby(sites).nunique()
        if len(patient_counts) < 2 or patient_counts.min() < _MIN_PATIENTS_PER_SITE:
            return None
        return site_bias(self._table, self._classes[self._row_indices], groups=groups, sites=sites)

    def summarize_errors(self) -> list[Record]:
        """Return the worst predictions, with thumbnails of their unprocessed slides and tiles."""
        rows_are_tiles = len(self._tile_features.tiles) <= len(self._cohort)
        max_count = _MAX_TILE_ERROR_COUNT if rows_are_tiles else _MAX_PATIENT_ERROR_COUNT
        errors = find_worst_predictions(self._result).head(max_count).to_dict("records")
        return [error | self._illustrate_row(error["row"]) for error in errors]

    def summarize_shift(self) -> Record | None:
        """Return the flagged rows and the shifted features, or None without a detector."""
        result = self._result
        if (flags := result.out_of_distribution) is None or result.feature_shift is None:
            return None
        features = result.feature_shift.sort_values("mean", key=np.abs, ascending=False)
        features = features.groupby("family").head(_MAX_SHIFTED_PER_FAMILY)
        descriptions = self._describe_tile_features()
        if self._mri_features is not None:
            descriptions |= describe_features(self._mri_features[1]).to_dict()
        flagged = result.to_frame()[flags].drop_duplicates("row")
        flagged = flagged.iloc[np.argsort(flagged.groupby("patient").cumcount(), kind="stable")]
        examples = [
            row | self._illustrate_row(row["row"], max_count=1)
            for row in flagged.head(_MAX_SHIFT_ROW_COUNT).to_dict("records")
        ]
        return {
            "flagged_count": int(flags.sum()),
            "patients": count_flags(result, "patient"),
            "sites": None if result.sites is None else count_flags(result, "site"),
            "examples": [example for example in examples if example["thumbnails"]],
            "families": summarize_shifted_families(result).head(_MAX_SHIFT_ROW_COUNT),
            "features": features.head(_MAX_SHIFT_ROW_COUNT),
            "descriptions": descriptions,
        }

    def _describe_tile_features(self) -> dict[str, str]:
        """Return the descriptions of the extractor's columns, and of their pooled statistics."""
        features = self._tile_features
        if features.extractor is None:
            return {}
        descriptions = describe_features(features.extractor).to_dict()
        return descriptions | describe_pooled_columns(
            descriptions, features.statistics, "a patient's tiles"
        )

    def _compute_effects(self, table: pd.DataFrame, row_indices: np.ndarray) -> pd.DataFrame | None:
        classes = self._classes[row_indices]
        if not 2 <= len(np.unique(classes)) <= _MAX_CLASS_COUNT:
            return None
        effects = feature_effects(table, classes, groups=self._groups[row_indices])
        selection = self._result.selection_frequency
        # A selector that keeps every column has chosen nothing.
        frequencies = {} if (selection == 1).all() else selection.to_dict()
        # The columns of a branch have its name as a prefix.
        unprefixed = {str(name).partition("__")[2]: value for name, value in frequencies.items()}
        frequencies = unprefixed | frequencies
        return effects.assign(
            selection_frequency=[frequencies.get(name, np.nan) for name in effects.index],
            magnitude=effects["effect"].abs(),
        ).reset_index()

    def _select_top_effects(
        self, table: pd.DataFrame, row_indices: np.ndarray
    ) -> dict[str, Record]:
        """Return the effects of the most often selected, or else most discriminative, features."""
        if (effects := self._compute_effects(table, row_indices)) is None:
            return {}
        is_unstable = effects["selection_frequency"] < effects["selection_frequency"].max() / 2
        effects = effects[~is_unstable & (effects["magnitude"] > 0)]
        # Sorting by rank interleaves the classes, so that the most separable one does not dominate.
        effects["rank"] = effects.groupby("class")["magnitude"].rank(ascending=False)
        effects = effects.sort_values(
            ["selection_frequency", "rank", "magnitude"], ascending=[False, True, False]
        )
        selected: dict[str, Record] = {}
        for effect in effects.to_dict("records"):
            column = table[effect["feature"]]
            if all(abs(column.corr(table[name])) < _REDUNDANT_CORRELATION for name in selected):
                selected[effect["feature"]] = effect
            if len(selected) == _MAX_FEATURE_COUNT:
                break
        return selected

    def _illustrate_feature(self, column: str) -> Record:
        features = self._tile_features
        assert features.table is not None
        values = features.table[column].dropna().sort_values(kind="stable")
        return {
            "lowest": self._select_example_tiles(values),
            "highest": self._select_example_tiles(values[::-1])[::-1],
        }

    def _select_example_tiles(self, values: pd.Series) -> list[Record]:
        """Return the first tiles of distinct patients. `values` is indexed by tile."""
        tiles, row_indices = self._tile_features.tiles, self._tile_features.row_indices
        patients = pd.Series(self._groups[row_indices[values.index]], values.index)
        return [
            {
                "thumbnail": encode_thumbnail(tiles[tile_index]),
                "value": values[tile_index],
                "patient": patient,
                "label": self._y[row_indices[tile_index]],
            }
            for tile_index, patient in patients.drop_duplicates().head(_EXAMPLE_COUNT).items()
        ]

    def _illustrate_row(self, row_index: int, max_count: int = _MAX_THUMBNAIL_COUNT) -> Record:
        features = self._tile_features
        tiles = [Tile(features.tiles[i]) for i in np.flatnonzero(features.row_indices == row_index)]
        slides = list(dict.fromkeys(tile.slide for tile in tiles if tile.slide and len(tiles) > 1))
        slides = slides[: min(_MAX_SLIDE_THUMBNAIL_COUNT, max_count - 1)]
        tile_count = min(len(tiles), max_count - len(slides))
        tile_indices = np.linspace(0, len(tiles) - 1, tile_count).astype(int)
        images = [*slides, *(Tile(tiles[index].source) for index in tile_indices)]
        return {
            "thumbnails": [encode_thumbnail(image) for image in images],
            "tile": tiles[0] if len(tiles) == 1 else None,
        }
