"""What a fitted model was trained on: its roster, and the geometry of its tiles."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from histofeat._compose import is_stateless
from histofeat._data import Tile

from ._cohort import Cohort
from ._fitted_state import hash_fitted_state
from ._roster import Roster, merge_rosters

_ROSTER_ATTRIBUTE, _RECORD_ATTRIBUTE = "training_roster_", "_training_record"
_MEASURED_TILE_COUNT = 10


@dataclass(frozen=True)
class TrainingRecord:
    """The patients, images and tile geometry that a model was trained on.

    Parameters
    ----------
    roster : Roster, optional
        Hashes of the training patients and images.
    tile_size : int, optional
        The median side length of the training tiles, in pixels. None if the rows were not tiles.
    tile_mpp : float, optional
        Their median scale, in micrometers per pixel, if it is known.
    tile_labels : {"patient", "annotations"}, optional
        The source of their labels. None if the rows were not tiles.

    See Also
    --------
    attach_training_record, get_training_record

    Examples
    --------
    >>> tiles = [Tile(np.ones((64, 64)), mpp=0.5)] * 2
    >>> record = TrainingRecord.from_cohort(Cohort(tiles, None, ["P1", "P2"]))
    >>> record.tile_size, record.tile_mpp, record.tile_labels
    (64, 0.5, 'patient')
    """

    roster: Roster | None = None
    tile_size: int | None = None
    tile_mpp: float | None = None
    tile_labels: str | None = None

    @classmethod
    def from_cohort(cls, cohort: Cohort, *, n_jobs: int | None = None) -> Self:
        """Return the record of a model that is trained on a cohort.

        Parameters
        ----------
        cohort : Cohort
            Its `X` may hold images, bags, MRI cases, a matrix or a DataFrame.
        n_jobs : int, optional
            The number of threads that read images.

        Returns
        -------
        TrainingRecord
        """
        roster = Roster.of(cohort, n_jobs=n_jobs)
        geometries = list(_measure_tiles(cohort))
        if not geometries:
            return cls(roster)
        size = int(np.median([size for size, _ in geometries]))
        scales = [mpp for _, mpp in geometries if mpp]
        return cls(roster, size, float(np.median(scales)) if scales else None, cohort.label_source)


def _measure_tiles(cohort: Cohort) -> Iterator[tuple[int, float | None]]:
    """Yield the shorter side and the scale of evenly spaced rows that are tiles."""
    if isinstance(cohort.X, pd.DataFrame) or issparse(cohort.X):
        return
    rows = cohort.X.to_numpy() if isinstance(cohort.X, pd.Series) else cohort.X
    for row in rows[:: 1 + len(rows) // _MEASURED_TILE_COUNT]:
        if isinstance(row, Tile | np.ndarray | Image.Image | str | os.PathLike):
            with suppress(OSError, ValueError):  # a feature row, or an unreadable file
                if cohort._kinds.detect_row_kind(tile := Tile(row)) == "tile":
                    yield min(np.asarray(tile).shape[:2]), tile.mpp


def attach_training_record(model: BaseEstimator, record: TrainingRecord) -> None:
    """Store a record on a fitted model. It is valid until the model is refitted.

    Parameters
    ----------
    model : fitted estimator
        It also gets the record's roster as ``training_roster_``. So do a pipeline's trained steps
        and a search's best estimator, which can be used without it.
    record : TrainingRecord
        It replaces any record that `model` has.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> model = LinearRegression().fit([[0], [1]], [0, 1])
    >>> attach_training_record(model, TrainingRecord(tile_size=64))
    >>> get_training_record(model).tile_size
    64
    >>> get_training_record(model.fit([[0], [1]], [5, 3])) is None
    True
    """
    previous_record = pop_unchecked_training_record(model)
    vars(model)[_RECORD_ATTRIBUTE] = record, _hash_state(model)
    if record.roster is not None:
        vars(model)[_ROSTER_ATTRIBUTE] = record.roster
    for component in _list_trained_components(model):
        if get_own_training_record(component) in (None, previous_record):
            attach_training_record(component, record)


def remove_inherited_records(model: BaseEstimator, record: TrainingRecord) -> None:
    """Remove the records within `model` that attaching `record` to it would restore."""
    for component in _list_trained_components(model):
        inner, _ = vars(component).get(_RECORD_ATTRIBUTE, (None, None))
        if inner is not None and merge_training_records(record, inner) == record:
            pop_unchecked_training_record(component)
            remove_inherited_records(component, record)


def _list_trained_components(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the steps of a pipeline, or the best estimator of a search, that `fit` trains."""
    components = (
        list(model) if isinstance(model, Pipeline) else [vars(model).get("best_estimator_")]
    )
    return [
        component
        for component in components
        if isinstance(component, BaseEstimator)
        and not isinstance(component, FrozenEstimator)
        and not is_stateless(component)
        and get_tags(component).requires_fit
    ]


def get_training_record(model: BaseEstimator) -> TrainingRecord | None:
    """Return the record of a fitted model.

    Parameters
    ----------
    model : fitted estimator
        A `FrozenEstimator` has the record of the model that it wraps.

    Returns
    -------
    TrainingRecord or None
        None if the model has no record, or if its fitted state has changed since it got one.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> get_training_record(LinearRegression().fit([[0], [1]], [0, 1])) is None
    True
    """
    record = get_own_training_record(model)
    if isinstance(model, FrozenEstimator):
        return merge_training_records(get_training_record(model.estimator), record)
    return record


def get_own_training_record(model: BaseEstimator) -> TrainingRecord | None:
    """Return the valid record that is stored on `model` itself, or None."""
    attributes = getattr(model, "__dict__", {})
    roster = attributes.get(_ROSTER_ATTRIBUTE)
    record, digest = attributes.get(_RECORD_ATTRIBUTE, (None, None))
    if record is not None and digest == _hash_state(model):
        return replace(record, roster=roster)
    is_assigned_by_user = roster is not None and (record is None or roster != record.roster)
    return TrainingRecord(roster) if is_assigned_by_user else None


def pop_unchecked_training_record(model: BaseEstimator) -> TrainingRecord | None:
    """Remove and return the record of `model`, without comparing its fitted state."""
    attributes = getattr(model, "__dict__", {})
    record, _ = attributes.pop(_RECORD_ATTRIBUTE, (None, None))
    if (roster := attributes.pop(_ROSTER_ATTRIBUTE, None)) is not None:
        return replace(record or TrainingRecord(), roster=roster)
    return record and replace(record, roster=None)


def merge_training_records(
    first: TrainingRecord | None, second: TrainingRecord | None
) -> TrainingRecord | None:
    """Return a record with both rosters, and the tile geometry of `first` if it has one."""
    if first is None or second is None:
        return first or second
    geometry = first if first.tile_size else second
    return replace(geometry, roster=merge_rosters(first.roster, second.roster))


def _hash_state(model: BaseEstimator) -> bytes:
    return hash_fitted_state(model, (_ROSTER_ATTRIBUTE, _RECORD_ATTRIBUTE))


def attach_roster(model: BaseEstimator, roster: Roster) -> None:
    """Set the roster in a fitted model's `TrainingRecord`. It is valid until a refit.

    Parameters
    ----------
    model : fitted estimator
        It gets the attribute ``training_roster_``.
    roster : Roster
        The patients and images that `model` was trained on.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> cohort = Cohort([[0], [1]], [0, 1], ["P1", "P2"])
    >>> model = LinearRegression().fit(cohort.X, cohort.y)
    >>> attach_roster(model, Roster.of(cohort))
    >>> roster_of(model).overlap(cohort)
    (['P1', 'P2'], [])
    """
    record = get_own_training_record(model) or TrainingRecord()
    attach_training_record(model, replace(record, roster=roster))


def roster_of(model: BaseEstimator) -> Roster | None:
    """Return the roster in a fitted model's `TrainingRecord`.

    Parameters
    ----------
    model : fitted estimator
        A loaded model, or one that was given a roster.

    Returns
    -------
    Roster or None
        None if the model has no roster, or has been refitted since it got one.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> roster_of(LinearRegression().fit([[0], [1]], [0, 1])) is None
    True
    """
    record = get_training_record(model)
    return record.roster if record else None
