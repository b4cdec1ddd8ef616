"""Convert between a model's `TrainingRecord` and its form in a model file.

In a file, an estimator holds its tile geometry as ``training_tiles_`` and its roster as
``training_roster_``. The roster of the outermost estimator is a separate JSON member.
"""

import json
from dataclasses import asdict
from typing import Any

from sklearn.base import BaseEstimator

from histofeat._compose import iter_estimators
from histofeat.datasets import (
    Cohort,
    Roster,
    TrainingRecord,
    apply_roster_key,
    attach_training_record,
    get_own_training_record,
    merge_training_records,
    pop_unchecked_training_record,
    remove_inherited_records,
)

_ROSTER_ATTRIBUTE, _TILES_ATTRIBUTE = "training_roster_", "training_tiles_"


def prepare_training_record(
    model: BaseEstimator, training: Cohort | Roster | None
) -> TrainingRecord | None:
    """Return the record to save with `model`: its own, extended by `training`.

    Records that a refit has invalidated are removed from the estimators within `model`, since a
    copy that was sanitized for saving can no longer be compared with its record.
    """
    if not isinstance(training, Cohort | Roster | None):
        raise TypeError(f"training must be a Cohort or a Roster, not {type(training).__name__}.")
    for estimator in iter_estimators(model, fitted=True):
        if estimator is not model and get_own_training_record(estimator) is None:
            pop_unchecked_training_record(estimator)
    added_record: TrainingRecord | None
    if isinstance(training, Cohort):
        added_record = TrainingRecord.from_cohort(training)
    else:
        added_record = None if training is None else TrainingRecord(training)
    return merge_training_records(get_own_training_record(model), added_record)


def export_training_records(model_copy: BaseEstimator, record: TrainingRecord | None) -> str | None:
    """Convert the records in `model_copy` in place, and return the JSON of the roster of `record`.

    Every roster is keyed, including those that came from a file of format 1.
    """
    pop_unchecked_training_record(model_copy)
    if record is not None:
        remove_inherited_records(model_copy, record)
    for estimator in iter_estimators(model_copy, fitted=True):
        if estimator is not model_copy and (inner := pop_unchecked_training_record(estimator)):
            remove_inherited_records(estimator, inner)
            _export_tile_geometry(estimator, inner)
            if inner.roster is not None:
                vars(estimator)[_ROSTER_ATTRIBUTE] = apply_roster_key(inner.roster)
    if record is None:
        return None
    _export_tile_geometry(model_copy, record)
    roster = apply_roster_key(record.roster)
    return None if roster is None else json.dumps(asdict(roster))


def _export_tile_geometry(estimator: BaseEstimator, record: TrainingRecord) -> None:
    if record.tile_size is not None:
        geometry = {"size": record.tile_size, "mpp": record.tile_mpp, "labels": record.tile_labels}
        vars(estimator)[_TILES_ATTRIBUTE] = geometry


def parse_roster(content: bytes) -> Roster:
    """Return the roster in a JSON member of any format."""

    def build_roster(fields: dict[str, Any]) -> Roster:
        return Roster(
            salt=fields["salt"],
            patients=tuple(fields["patients"]),
            images=tuple(fields["images"]),
            patient_variants=tuple(fields.get("patient_variants", ())),
            key_id=fields.get("key_id"),
            merged=tuple(map(build_roster, fields.get("merged", ()))),
        )

    return build_roster(json.loads(content))


def import_training_records(model: BaseEstimator, roster: Roster | None) -> None:
    """Attach a record to each estimator in a loaded model that was saved with one."""
    if roster is not None:
        vars(model)[_ROSTER_ATTRIBUTE] = roster
    records = []
    for estimator in iter_estimators(model, fitted=True):
        attributes = getattr(estimator, "__dict__", {})
        tiles = attributes.pop(_TILES_ATTRIBUTE, {})
        if tiles or _ROSTER_ATTRIBUTE in attributes:
            geometry = (tiles.get(name) for name in ("size", "mpp", "labels"))
            records.append(
                (estimator, TrainingRecord(attributes.get(_ROSTER_ATTRIBUTE), *geometry))
            )
    # Only now is the fitted state of the outer estimators final.
    for estimator, record in records:
        attach_training_record(estimator, record)
