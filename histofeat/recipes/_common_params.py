"""The parameters that apply to every step of a recipe that accepts them."""

from collections.abc import Mapping

from sklearn.base import BaseEstimator

COMMON_PARAMS = ("cache", "checkpoint", "device", "epochs", "n_jobs", "precision", "random_state")


def set_common_params[Step: BaseEstimator](step: Step, params: Mapping[str, object]) -> Step:
    """Set each of `params` on `step`, if it is in `COMMON_PARAMS` and `step` accepts it."""
    names = params.keys() & COMMON_PARAMS & step.get_params(deep=False).keys()
    return step.set_params(**{name: params[name] for name in names})
