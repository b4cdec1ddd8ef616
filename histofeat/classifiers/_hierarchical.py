"""Hierarchical classification, with one classifier for each node of a class tree."""

from collections.abc import Iterator
from typing import Self, TypeIs

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import confusion_matrix
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import (
    GroupAwareMixin,
    InputKindMixin,
    check_per_row,
    fit_with_groups,
)
from histofeat._data import Rows, count_rows
from histofeat.exceptions import ParameterError
from histofeat.metrics import compute_class_metrics

type _Node = list | tuple  # its items are labels or child nodes


class HierarchicalClassifier(GroupAwareMixin, InputKindMixin, ClassifierMixin, BaseEstimator):
    """Classify through a tree of classes, such as by tumor type first and then by grade.

    Parameters
    ----------
    estimator : classifier, or list of classifiers
        One classifier to clone for all nodes, or one per node in depth-first preorder (the order
        of the opening brackets). It takes the rows of `X`: images, bags or features.
    tree : nested lists of labels
        Each list is a node, which selects one of its items: ``["GBM", ["II", "III"]]``.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    estimators_ : list
        Each node's classifier of branch indices, fitted on the rows whose labels are below the
        node. None if fewer than two of its branches have training rows.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = [[0], [1], [20], [21], [25], [26]], ["GBM", "GBM", "II", "II", "III", "III"]
    >>> model = HierarchicalClassifier(GaussianNB(), ["GBM", ["II", "III"]]).fit(X, y)
    >>> model.predict([[0], [26]]).tolist()
    ['GBM', 'III']
    """

    input_kind = "any"
    requires_groups = False

    def __init__(self, estimator: BaseEstimator | list[BaseEstimator], tree: _Node) -> None:
        self.estimator = estimator
        self.tree = tree

    def fit(self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit a classifier for each node.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.
        y : array-like of shape (n_rows,)
            The class labels.
        groups : array-like of shape (n_rows,), optional
            The patient of each row. `evaluate` and `fit_by_patient` supply it. By default, each
            row is a different patient.

        Returns
        -------
        self
            The fitted estimator.
        """
        labels = check_per_row("y", y, count_rows(y))
        self.classes_, patients = np.unique(labels), self.resolve_groups(X, y, groups)
        leaves, nodes = _list_leaves(self.tree), list(_iter_nodes(self.tree))
        if not nodes or len(set(leaves)) < len(leaves) or min(map(len, nodes)) < 2:
            raise ParameterError(
                "tree must be nested lists of at least two items, with no duplicate label, not "
                f"{self.tree!r}.",
                parameter="tree",
            )
        if missing_labels := set(self.classes_.tolist()) - set(leaves):
            raise ParameterError(
                f"tree does not contain the labels {sorted(missing_labels)}.", parameter="tree"
            )
        estimators = self.estimator if _is_node(self.estimator) else [self.estimator] * len(nodes)
        if len(estimators) != len(nodes):
            raise ParameterError(
                f"estimator has {len(estimators)} classifiers, but tree has {len(nodes)} nodes.",
                parameter="estimator",
            )
        self.estimators_ = []
        for node, estimator in zip(nodes, estimators, strict=True):
            rows, branches = _assign_branches(node, labels)
            subset = _safe_indexing(X, rows), branches, patients[rows]
            self.estimators_.append(
                fit_with_groups(estimator, *subset) if len(set(branches)) > 1 else None
            )
        return self

    def predict(self, X: Rows[object]) -> np.ndarray:
        """Route each row from the root to a leaf. A node classifies only the rows that reach it.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.

        Returns
        -------
        array of shape (n_rows,)
            The predicted labels.
        """
        check_is_fitted(self)
        row_count = count_rows(X)
        labels = np.empty(row_count, self.classes_.dtype)
        rows_by_node_id = {id(self.tree): np.arange(row_count)}
        for node, model in zip(_iter_nodes(self.tree), self.estimators_, strict=True):
            if not (rows := rows_by_node_id.get(id(node), np.empty(0))).size:
                continue
            predicted = self._predict_branches(node, model, _safe_indexing(X, rows), len(rows))
            for branch_index in np.unique(predicted):
                if _is_node(node[branch_index]):
                    rows_by_node_id[id(node[branch_index])] = rows[predicted == branch_index]
                else:
                    labels[rows[predicted == branch_index]] = node[branch_index]
        return labels

    def _has_probabilities(self) -> bool:
        estimators = self.estimator if _is_node(self.estimator) else [self.estimator]
        return all(hasattr(estimator, "predict_proba") for estimator in estimators)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Multiply the nodes' probabilities along the path to each class.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        probabilities = np.ones((count_rows(X), len(self.classes_)))
        for node, model in zip(_iter_nodes(self.tree), self.estimators_, strict=True):
            if model is not None:
                columns, branches = _assign_branches(node, self.classes_)
                branch_columns = np.searchsorted(model.classes_, branches)
                probabilities[:, columns] *= model.predict_proba(X)[:, branch_columns]
        return probabilities

    def diagnostics(self, X: Rows[object], y: ArrayLike) -> pd.DataFrame:
        """Score each node separately, on the rows whose true labels are below it.

        Parameters
        ----------
        X : sequence or array-like
            The rows, in the form that `estimator` takes.
        y : array-like of shape (n_rows,)
            The class labels.

        Returns
        -------
        DataFrame
            One row per node and branch, with the row count ``n``, the node's ``accuracy``, and the
            branch's ``sensitivity``, ``specificity``, ``precision`` and ``f1``.
        """
        check_is_fitted(self)
        labels, tables = check_per_row("y", y, count_rows(y)), {}
        for node, model in zip(_iter_nodes(self.tree), self.estimators_, strict=True):
            rows, true_branches = _assign_branches(node, labels)
            if not rows.size or not _assign_branches(node, self.classes_)[0].size:
                continue
            predicted = self._predict_branches(node, model, _safe_indexing(X, rows), len(rows))
            confusion = confusion_matrix(true_branches, predicted, labels=range(len(node)))
            names = [" + ".join(map(str, _list_leaves(branch))) for branch in node]
            metrics = {
                name: values[0] for name, values in compute_class_metrics(confusion[None]).items()
            }
            columns = {
                "n": confusion.sum(axis=1),
                "accuracy": np.mean(true_branches == predicted),
                **metrics,
            }
            tables[" vs ".join(names)] = pd.DataFrame(columns, index=names)
        return pd.concat(tables, names=["node", "branch"])

    def _predict_branches(
        self, node: _Node, model: BaseEstimator | None, X: Rows[object], row_count: int
    ) -> np.ndarray:
        if model is None:
            return np.full(row_count, _assign_branches(node, self.classes_)[1][0])
        return np.asarray(model.predict(X))


def _is_node(item: object) -> TypeIs[_Node]:
    return isinstance(item, list | tuple)


def _iter_nodes(item: object) -> Iterator[_Node]:
    if _is_node(item):
        yield item
        for branch in item:
            yield from _iter_nodes(branch)


def _list_leaves(item: object) -> list:
    return [leaf for branch in item for leaf in _list_leaves(branch)] if _is_node(item) else [item]


def _assign_branches(node: _Node, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the `labels` that are below `node`, and the branch index of each."""
    is_below = np.array([np.isin(labels, _list_leaves(branch)) for branch in node])
    rows = np.flatnonzero(is_below.any(axis=0))
    return rows, is_below[:, rows].argmax(axis=0)
