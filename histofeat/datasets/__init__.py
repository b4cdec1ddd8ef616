"""Cohorts: images with their labels and patients."""

from ._cohort import Cohort
from ._load import load_cohort
from ._mri import check_distinct_mri
from ._patient_ids import check_patient_ids, make_ambiguity_error
from ._roster import Roster, apply_roster_key, find_overlap
from ._roster_key import find_key
from ._synthetic import SyntheticTruth, make_cohort, read_truth
from ._training_record import (
    TrainingRecord,
    attach_roster,
    attach_training_record,
    get_own_training_record,
    get_training_record,
    merge_training_records,
    pop_unchecked_training_record,
    remove_inherited_records,
    roster_of,
)

__all__ = [
    "Cohort",
    "Roster",
    "SyntheticTruth",
    "TrainingRecord",
    "attach_roster",
    "attach_training_record",
    "get_training_record",
    "load_cohort",
    "make_cohort",
    "read_truth",
    "roster_of",
]
