"""A simulator of H&E slides and MRI heads whose content is known exactly."""

from ._make import make_cohort
from ._truth import SyntheticTruth, read_truth

__all__ = ["SyntheticTruth", "make_cohort", "read_truth"]
