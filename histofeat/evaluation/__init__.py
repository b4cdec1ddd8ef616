"""Evaluation on patients that a model has never seen."""

from histofeat._inference import SlideMap, detect_out_of_distribution, map_slide

from ._base_result import compare
from ._effects import SiteBias, feature_effects, site_bias
from ._evaluate import evaluate
from ._fit import fit_by_patient
from ._permutation import PermutationResult, permutation_test
from ._regression import RegressionEvaluation
from ._result import Evaluation
from ._splitting import LeaveOnePatientOut, RepeatedPatientKFold
from ._validate import validate

__all__ = [
    "Evaluation",
    "LeaveOnePatientOut",
    "PermutationResult",
    "RegressionEvaluation",
    "RepeatedPatientKFold",
    "SiteBias",
    "SlideMap",
    "compare",
    "detect_out_of_distribution",
    "evaluate",
    "feature_effects",
    "fit_by_patient",
    "map_slide",
    "permutation_test",
    "site_bias",
    "validate",
]
