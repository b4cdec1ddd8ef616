"""Collect the output of a model's out-of-distribution detectors while the model predicts."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    get_branches,
    get_fitted_steps,
    get_last_step_and_input,
    iter_estimators,
    replace_children,
)
from histofeat._data import Rows, as_bags, count_rows
from histofeat.bags import BagClassifier, PerTile
from histofeat.classifiers import CoarseToFine, DropoutFusion, HierarchicalClassifier, LateFusion
from histofeat.exceptions import ParameterError

from ._shift import ColumnNames, Shift


def detect_out_of_distribution(model: BaseEstimator, X: Rows) -> np.ndarray:
    """Flag the rows that are unlike a model's training rows.

    A flag means that the prediction should not be trusted. Its absence does not mean that the
    prediction is correct.

    Parameters
    ----------
    model : fitted estimator
        It must contain a `CalibratedLDA` or a `ShiftDetector`, at any depth. A bag is flagged if
        most of its tiles are, a row of a fusion if any branch flags it, and a row of an ensemble if
        most members do. In a cascade or tree the first stage decides, as it alone sees every row.
    X : images, bags or matrix
        Rows of the kind that `model` takes.

    Returns
    -------
    bool array of shape (n_rows,)
        True for a row that is out of distribution.

    Raises
    ------
    ParameterError
        If `model` has no detector.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.pipeline import make_pipeline
    >>> from histofeat.classifiers import ShiftDetector
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = make_pipeline(ShiftDetector(), GaussianNB()).fit(X, X[:, 0] > 0)
    >>> detect_out_of_distribution(model, [[1, 0], [1, 9]])
    array([False,  True])
    """
    check_is_fitted(model)
    trace = ShiftTrace(model)
    if trace.has_detector:
        last_step, features = get_last_step_and_input(trace.model, X)
        getattr(last_step, "predict" if hasattr(last_step, "predict") else "transform")(features)
    if (shift := trace.finish()) is None:
        raise ParameterError(
            "The model has no out-of-distribution detector that receives these rows. Put "
            "histofeat.classifiers.ShiftDetector() between its scaler and its classifier, or end "
            "it in CalibratedLDA(), and fit it again.",
            parameter="model",
        )
    return shift.flags


class ShiftTrace:
    """A shallow copy of a fitted model, with a probe before each detector.

    Pass each row through `model` once, then call `finish`. The detectors get the features that the
    prediction computes anyway, however deeply they are nested. The original is not modified, so
    several threads can share it. `input_names` names the columns of a matrix that `model` takes.
    """

    def __init__(self, model: BaseEstimator, input_names: ColumnNames = None) -> None:
        self.model = model
        self._is_recording, self._is_finished = False, False
        self._collectors: list[Callable[[], Shift | None]] = []
        steps = get_fitted_steps(model)
        indices = [index for index, step in enumerate(steps) if _contains_detector(step)]
        if not indices:
            return
        self._last_input: Rows | None = None
        traced_steps, names = [_Probe(self._start_batch)], input_names
        for index, step in enumerate(steps):
            traced_steps += self._trace_step(step, names) if index in indices else [step]
            if index < indices[-1]:
                names = _get_output_names(step, names)
        self.model = Pipeline([(f"step{index}", step) for index, step in enumerate(traced_steps)])

    @property
    def has_detector(self) -> bool:
        """Whether the model contains a detector."""
        return bool(self._collectors)

    def finish(self) -> Shift | None:
        """Stop recording, and return the shift of the rows so far. None if no detector saw them."""
        self._is_finished = True
        shifts = [shift for collect in self._collectors if (shift := collect()) is not None]
        return Shift.combine(shifts, min_count=1) if shifts else None

    def _start_batch(self, X: Rows) -> None:
        # A wrapper may pass one batch to both predict and decision_function.
        self._is_recording = not self._is_finished and X is not self._last_input
        self._last_input = X

    def _make_probe[Value](self, measure: Callable[[Rows], Value], values: list[Value]) -> _Probe:
        """Return a step that appends ``measure(X)`` to `values` for each batch."""
        return _Probe(lambda X: values.append(measure(X)) if self._is_recording else None)

    def _trace_step(self, step: BaseEstimator, names: ColumnNames) -> list[BaseEstimator]:
        """Return a probe, followed by the detector or by a copy of the wrapper of detectors."""
        if _is_detector(step):
            shifts: list[Shift] = []
            self._collectors.append(lambda: Shift.concatenate(shifts) if shifts else None)
            return [self._make_probe(partial(Shift.from_detector, step, names=names), shifts), step]
        wrapper, traces = _trace_children(step, names)
        layouts: list[_RowLayout] = []
        self._collectors.append(partial(_collect_children, wrapper, traces, layouts))
        return [self._make_probe(partial(_get_row_layout, step), layouts), wrapper]


class _Probe(BaseEstimator):
    """A pipeline step that passes its input to `callback`, and returns it unchanged."""

    def __init__(self, callback: Callable[[Rows], None]) -> None:
        self.callback = callback

    def fit(self, X: Rows, y: object = None) -> Self:
        return self

    def transform(self, X: Rows) -> Rows:
        self.callback(X)
        return X

    def get_feature_names_out(self, input_features: ColumnNames = None) -> ColumnNames:
        return input_features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


# For each row of a wrapper's input, the number of rows that a child receives: by branch name for
# a fusion, and otherwise under the key None.
type _RowLayout = dict[str | None, np.ndarray]


def _get_row_layout(wrapper: BaseEstimator, X: Rows) -> _RowLayout:
    if isinstance(wrapper, LateFusion | DropoutFusion):
        return dict(wrapper._select_inputs(X).is_present.items())
    if isinstance(wrapper, BagClassifier | PerTile):
        return {None: np.array([len(bag) for bag in as_bags(X, type(wrapper).__name__)])}
    return {None: np.ones(count_rows(X), int)}


def _trace_children(
    step: BaseEstimator, names: ColumnNames
) -> tuple[BaseEstimator, list[ShiftTrace]]:
    """Return a copy of `step` whose sub-estimators are traced, and their traces."""
    wrapper, traces = copy.copy(step), []
    if "calibrated_classifiers_" in vars(wrapper):  # replace_children modifies these in place
        wrapper.calibrated_classifiers_ = list(map(copy.copy, wrapper.calibrated_classifiers_))
    if type(wrapper).__module__.startswith("sklearn.") and "n_jobs" in vars(wrapper):
        wrapper.n_jobs = None  # a probe in another process could not report back
    if isinstance(wrapper, BagClassifier | PerTile):
        names = getattr(wrapper, "columns_", None)
    elif get_branches(wrapper):
        names = None

    def trace_child(child: BaseEstimator) -> BaseEstimator:
        traces.append(ShiftTrace(child, names))
        return traces[-1].model

    replace_children(wrapper, trace_child, fitted=True)
    return wrapper, traces


def _collect_children(
    wrapper: BaseEstimator, traces: list[ShiftTrace], layouts: list[_RowLayout]
) -> Shift | None:
    """Return the shift of a wrapper's rows, given the layout of each batch that it received."""
    branch_names = {id(branch.estimator): branch.name for branch in get_branches(wrapper)}
    shifts = []
    for trace in traces:
        if (shift := trace.finish()) is None:  # an unfitted template, or a child without detector
            continue
        key = None if None in layouts[0] else branch_names[id(trace.model)]
        sizes = np.concatenate([layout[key] for layout in layouts])
        if len(shift.flags) == sizes.sum():  # a later stage of a cascade gets fewer rows
            shifts.append(shift.pool_bags(sizes) if key is None else shift.expand_rows(sizes))
    if not shifts:
        return None
    if isinstance(wrapper, CoarseToFine | HierarchicalClassifier):
        return shifts[0]
    if isinstance(wrapper, OneVsOneClassifier):  # each member knows only two classes
        return Shift.combine(shifts, min_count=len(shifts))
    has_parallel_features = branch_names or not hasattr(wrapper, "predict")
    return Shift.combine(shifts, min_count=1 if has_parallel_features else len(shifts) // 2 + 1)


def _is_detector(step: BaseEstimator) -> bool:
    return hasattr(type(step), "compute_shift")


def _contains_detector(step: BaseEstimator) -> bool:
    return any(map(_is_detector, iter_estimators(step)))


def _get_output_names(step: BaseEstimator, input_names: ColumnNames) -> ColumnNames:
    try:
        return step.get_feature_names_out(input_names)
    except AttributeError, ValueError:  # it names no columns, or was fitted with other names
        return None
