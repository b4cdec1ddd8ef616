"""`AugmentedPipeline`: a pipeline that also trains on augmented copies of its rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_transform_with_groups,
    fit_with_groups,
)
from histofeat._data import Rows, as_rows
from histofeat._utils import check_choice, check_integer, check_seed
from histofeat.preprocessing import AcquisitionAugmenter

_MAX_COPIES = 100


class AugmentedPipeline(GroupAwareMixin, InputKindMixin, Pipeline):
    """A `Pipeline` whose `fit` appends augmented copies of every training row.

    Each copy has the label and the patient of its original, so no inner split separates them.
    Copies are lazy, and their features are cached like any others, so cross-validation extracts
    each once. Prediction is that of a plain pipeline, and so is a slice such as ``model[:3]``.

    Parameters
    ----------
    steps : list of (str, estimator)
        As in `sklearn.pipeline.Pipeline`. A step whose `fit` has a parameter ``is_copy`` receives
        a boolean mask of the copies.
    augmenter : transformer, optional
        Its `fit_transform` makes one copy of each row, for a given ``random_state``. By default,
        `histofeat.preprocessing.AcquisitionAugmenter`, which takes images.
    n_copies : int, default 3
        The number of copies of each row, up to 100. With 0, this is a plain pipeline.
    after : str, optional
        The name of the step whose output is copied. By default, the input is.
    random_state : int, default 0
        Seeds the copies.
    memory, verbose
        See `sklearn.pipeline.Pipeline`.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from histofeat.features import ColorStats
    >>> model = AugmentedPipeline([("features", ColorStats()), ("bayes", GaussianNB())])
    >>> model.fit([np.full((8, 8), 0.2), np.full((8, 8), 0.9)], [0, 1])[-1].class_count_
    array([4., 4.])
    """

    input_kind = "any"
    requires_groups = False
    steps: list[tuple[str, BaseEstimator]]

    def __init__(
        self,
        steps: list[tuple[str, BaseEstimator | str]],
        *,
        augmenter: BaseEstimator | None = None,
        n_copies: int = 3,
        after: str | None = None,
        random_state: int = 0,
        memory: object = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(steps, memory=memory, verbose=verbose)
        self.augmenter = augmenter
        self.n_copies = n_copies
        self.after = after
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: ArrayLike,
    ) -> Self:
        """Fit clones of the steps on the rows and their copies, and store them in `steps`.

        Parameters
        ----------
        X : images or bags
            The training rows.
        y : array of shape (n_rows,), optional
            Their labels.
        groups : array of shape (n_rows,), optional
            Their patients. `evaluate` and `fit_by_patient` supply it.
        **params
            Parameters of the steps' `fit`, as ``<step>__<name>``. One with a value for each row
            is repeated for the copies. ``<step>__groups`` is the same as `groups`.

        Returns
        -------
        self
        """
        start, copy_count, seed = self._check_params()
        params = self._route_params(params)
        for key in [key for key in params if key.endswith("__groups")]:
            groups = params.pop(key)
        patients = self.resolve_groups(X, y, groups)
        labels = None if y is None else check_per_row("y", y, len(patients))

        leading_steps = []
        if start:
            leading, X = fit_transform_with_groups(self[:start], X, labels, patients)
            leading_steps = leading.steps
        if copy_count:
            originals = as_rows(X, type(self).__name__)
            X = originals + self._make_copies(originals, copy_count, seed)
        sources = np.tile(np.arange(len(patients)), 1 + copy_count)
        params = {
            key: _safe_indexing(value, sources) if np.shape(value)[:1] == patients.shape else value
            for key, value in params.items()
        }
        for name, step in self.steps[start:]:
            if has_fit_parameter(step, "is_copy"):
                params[f"{name}__is_copy"] = np.arange(len(sources)) >= len(patients)
        labels = None if labels is None else labels[sources]
        fitted = fit_with_groups(self[start:], X, labels, patients[sources], **params)
        self.steps = leading_steps + fitted.steps
        return self

    @available_if(lambda self: hasattr(self, "transform"))
    def fit_transform(self, X: Rows, y: ArrayLike | None = None, **params: ArrayLike) -> Rows:
        """Fit on the rows and their copies, and return the transformed originals."""
        return self.fit(X, y, **params).transform(X)

    @available_if(lambda self: hasattr(self[-1], "fit_predict") and hasattr(self, "predict"))
    def fit_predict(self, X: Rows, y: ArrayLike | None = None, **params: ArrayLike) -> np.ndarray:
        """Fit on the rows and their copies, and return the predictions for the originals."""
        return self.fit(X, y, **params).predict(X)

    def __getitem__(self, key: int | str | slice) -> BaseEstimator:
        return Pipeline(self.steps, memory=self.memory, verbose=self.verbose)[key]

    def _check_params(self) -> tuple[int, int, int]:
        """Return the index of the first step that receives copies, `n_copies` and the seed."""
        names = [name for name, _ in self.steps[:-1]]
        start = (
            0 if self.after is None else 1 + names.index(check_choice("after", self.after, names))
        )
        copy_count = check_integer("n_copies", self.n_copies, 0, _MAX_COPIES)
        return start, copy_count, check_seed(self.random_state)

    def _route_params(self, params: dict[str, ArrayLike]) -> dict[str, ArrayLike]:
        """Return `params` with keys of the form ``<step>__<name>``."""
        if not get_config()["enable_metadata_routing"]:
            return params
        routed = process_routing(self, "fit", **params)
        return {
            f"{name}__{key}": value
            for name, step in self.steps
            if hasattr(step, "fit")
            for method in ("fit", "fit_transform")
            for key, value in routed[name].get(method, {}).items()
        }

    def _make_copies(self, originals: list[object], copy_count: int, seed: int) -> list[object]:
        augmenter = AcquisitionAugmenter() if self.augmenter is None else self.augmenter
        return [
            row
            for index in range(seed * _MAX_COPIES, seed * _MAX_COPIES + copy_count)
            for row in clone(augmenter).set_params(random_state=index).fit_transform(originals)
        ]
