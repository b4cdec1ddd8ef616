"""The sequence of steps that a row passes through in a pipeline, search or wrapper."""

from collections.abc import Iterator
from typing import NamedTuple

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from histofeat._data import Rows
from histofeat._utils import as_list

from ._groups import GroupAwareMixin
from ._input_kind import InputKindMixin
from ._traversal import iter_estimators


class Branch(NamedTuple):
    """A sub-estimator that takes some `columns` of `X`, or all of `X` if `columns` is None."""

    name: str
    estimator: BaseEstimator
    columns: object


def get_fitted_steps(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the steps that, applied in order, are equivalent to `model`.

    Pipelines, fitted searches and `FrozenEstimator` are replaced by their content.
    """
    if isinstance(model, FrozenEstimator):
        return get_fitted_steps(model.estimator)
    if hasattr(model, "best_estimator_"):
        return get_fitted_steps(model.best_estimator_)
    # Another library's subclass may have steps that only act in `fit`.
    if type(model) is Pipeline or (
        isinstance(model, Pipeline) and isinstance(model, GroupAwareMixin)
    ):
        children = [child for _, child in model.steps if child not in (None, "passthrough")]
        return [step for child in children for step in get_fitted_steps(child)]
    return [model]


def get_last_step_and_input(model: BaseEstimator, X: Rows) -> tuple[BaseEstimator, Rows]:
    """Return the last step of `model` and its input, so that several calls share one transform."""
    *transformers, last_step = get_fitted_steps(model)
    for transformer in transformers:
        X = transformer.transform(X)
    return last_step, X


def get_delegate(step: BaseEstimator) -> BaseEstimator | None:
    """Return the estimator that a wrapper passes its rows or tiles to, fitted if possible.

    A histofeat wrapper declares it with a `_get_delegate` method. Other wrappers are assumed to
    follow scikit-learn's attribute names.
    """
    if isinstance(step, InputKindMixin):
        return step._get_delegate() if hasattr(step, "_get_delegate") else None
    delegate = vars(step).get("estimator_", vars(step).get("estimator"))
    return delegate if hasattr(delegate, "fit") else None


def get_branches(step: BaseEstimator) -> list[Branch]:
    """Return the branches of a fusion or `ColumnTransformer`, fitted if possible, or []."""
    if isinstance(step, ColumnTransformer):
        branches = getattr(step, "transformers_", step.transformers)
    else:
        branches = step._get_branches() if hasattr(type(step), "_get_branches") else []
    return [Branch(*branch) for branch in branches if branch[1] != "drop"]


def iter_leaf_steps(model: BaseEstimator, column: str | None = None) -> Iterator[BaseEstimator]:
    """Yield the steps of `model` in order, with each wrapper replaced by its delegate's steps.

    A step with branches is replaced by the branch that takes `column`, and iteration ends if no
    branch does. If `column` is None, such a step is yielded as it is.
    """
    for step in get_fitted_steps(model):
        if column is not None and (branches := get_branches(step)):
            matches = [
                branch.estimator
                for branch in branches
                if branch.columns is None or as_list(branch.columns) == [column]
            ]
            if not matches:
                return
            delegate = matches[0]
        else:
            delegate = get_delegate(step) if hasattr(step, "fit") else None
        if hasattr(delegate, "fit"):
            yield from iter_leaf_steps(delegate, column)
        else:
            yield step


def is_fitted(estimator: BaseEstimator) -> bool:
    """Return whether `check_is_fitted` accepts `estimator`."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def is_stateless(step: BaseEstimator | str | None) -> bool:
    """Return whether the output of `step` is known not to depend on its training rows."""
    if isinstance(step, Pipeline):
        return type(step) is Pipeline and all(map(is_stateless, step))
    if step is None or isinstance(step, str):
        return step in (None, "passthrough", "drop")
    return hasattr(type(step), "_is_stateless") and step._is_stateless()


def find_networks(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators within `model` whose class sets ``uses_network = True``."""
    return [each for each in iter_estimators(model) if getattr(type(each), "uses_network", False)]
