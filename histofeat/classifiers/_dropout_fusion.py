"""`DropoutFusion`: an SVM on many dropout samples of each modality's features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from histofeat._cache import hash_array
from histofeat._compose import fit_with_groups, get_last_step_and_input
from histofeat._data import Bag, Rows
from histofeat._utils import check_integer, check_number, check_seed
from histofeat.bags import BagClassifier
from histofeat.exceptions import HistofeatError, ParameterError
from histofeat.selection import FisherSelector

from ._branches import BranchInputs, BranchSpec, Fusion
from ._calibrated_lda import CalibratedLDA

_MAX_SAMPLE_COUNT = 10_000
_SELECTED_COLUMN_COUNT = 30

type _Samples = dict[str, dict[int, np.ndarray]]  # by branch name, then by row index


class DropoutFusion(Fusion):
    """Train a branch for each modality, then an SVM on dropout samples of their features.

    Each row produces `n_samples` vectors that concatenate the features of all branches. They vote
    like the tiles in `BagClassifier`, and a search or calibrator in `svm` never splits them.

    A row with a missing modality is predicted by the single-branch SVMs of its other modalities,
    and is reported by `missing`. See `LateFusion`.

    Parameters
    ----------
    branches : list of (str, estimator, columns)
        As for `LateFusion`. A branch that ends in a network, or in a `BagClassifier` of one,
        contributes its `sample_features`. Another classifier contributes its input if that is a
        numeric matrix, and otherwise its probabilities. A transformer contributes its output.
        Of the input of a `CalibratedLDA`, the 30 columns with the highest Fisher scores are used.
    n_samples : int, default 200
        The number of dropout samples per row, at most 10,000.
    svm : classifier, optional
        Classifies the standardized samples. By default, a linear SVM with balanced class weights
        and ``C = 1 / n_samples``, so that a row's samples together have the weight of one row.
    dropout : float, default 0.2
        For a branch without `sample_features`: the fraction of its standardized features to drop.
    random_state : int, default 0
        Seeds the dropout of those branches. A network has its own seed.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    branches_ : dict of str to estimator
        The fitted clone of each branch.
    joint_ : BagClassifier
        The SVM on all branches' features, fitted on the rows with no missing modality.
    alone_ : dict of str to BagClassifier
        The SVM on each single branch's features.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame({"size": [1, 2, 8, 9], "age": [30, 40, 70, 60]})
    >>> branches = [(name, LogisticRegression(), [name]) for name in X]
    >>> DropoutFusion(branches).fit(X, ["low", "low", "high", "high"]).predict(X).tolist()
    ['low', 'low', 'high', 'high']
    """

    def __init__(
        self,
        branches: Sequence[BranchSpec],
        *,
        n_samples: int = 200,
        svm: BaseEstimator | None = None,
        dropout: float = 0.2,
        random_state: int = 0,
    ) -> None:
        self.branches = branches
        self.n_samples = n_samples
        self.svm = svm
        self.dropout = dropout
        self.random_state = random_state

    def fit(self, X: Rows[object], y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the branches, the joint SVM, and an SVM for each branch.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.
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
        inputs, labels, groups = self._prepare_fit(X, y, groups)
        self._check_params()
        is_complete = np.all(list(inputs.is_present.values()), axis=0)
        if missing_classes := np.setdiff1d(labels, labels[is_complete]).tolist():
            raise HistofeatError(
                f"No patient of the class {missing_classes[0]!r} has the input of every branch, "
                "which the joint SVM requires. Use LateFusion, which does not."
            )
        svm = self.svm
        if svm is None:
            svm = LinearSVC(C=1 / self.n_samples, class_weight="balanced", dual=False)
        bag_classifier = BagClassifier(make_pipeline(StandardScaler(), svm))
        branches = self._fit_branches(inputs, labels, groups)
        self.scalers_: dict[str, BaseEstimator] = {}
        samples = self._sample_features(inputs, branches, labels)

        def fit_svm(names: list[str], rows: np.ndarray) -> BagClassifier:
            return fit_with_groups(
                bag_classifier, _make_bags(samples, names, rows), labels[rows], groups[rows]
            )

        self.joint_ = fit_svm(list(branches), is_complete)
        self.alone_ = {
            name: fit_svm([name], is_present) for name, is_present in inputs.is_present.items()
        }
        self.branches_ = branches
        return self

    def predict_proba(self, X: Rows[object]) -> np.ndarray:
        """Return each class's fraction of the votes of a row's samples.

        Parameters
        ----------
        X : DataFrame
            The columns that the branches select. If no branch selects columns, any input that
            the branches take.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The fractions, in the order of `classes_`.
        """
        inputs = self._select_inputs(X)
        samples = self._sample_features(inputs, self.branches_)
        is_complete = np.all(list(inputs.is_present.values()), axis=0)
        voters = [(self.joint_, list(samples), is_complete)]
        voters += [
            (svm, [name], inputs.is_present[name] & ~is_complete)
            for name, svm in self.alone_.items()
        ]
        fractions = np.zeros((inputs.n_rows, len(self.classes_)))
        for svm, names, rows in voters:
            if rows.any():
                fractions[rows] += self._predict_aligned_proba(
                    svm, _make_bags(samples, names, rows)
                )
        return fractions / fractions.sum(axis=1, keepdims=True)

    def _check_params(self) -> None:
        check_integer("n_samples", self.n_samples, 1, _MAX_SAMPLE_COUNT)
        check_number("dropout", self.dropout, 0, 0.99)
        check_seed(self.random_state)
        if self.svm is not None and not (hasattr(self.svm, "fit") and is_classifier(self.svm)):
            raise ParameterError(
                f"svm must be a classifier, not {self.svm!r:.60}.", parameter="svm"
            )

    def _sample_features(
        self,
        inputs: BranchInputs,
        branches: dict[str, BaseEstimator],
        labels: np.ndarray | None = None,
    ) -> _Samples:
        """Return an array of shape (n_samples, n_features) for each branch and row.

        With training `labels`, also fit `scalers_`.
        """
        samples: _Samples = {name: {} for name in branches}
        for name, model in branches.items():
            if not (rows := inputs.is_present[name]).any():
                continue
            with inputs.use_input(name, rows) as branch_input:
                last_step, features = get_last_step_and_input(model, branch_input)
                if hasattr(last_step, "sample_features"):
                    branch_samples = last_step.sample_features(features, self.n_samples)
                else:
                    features = _get_deterministic_features(last_step, features)
                    if labels is not None:
                        self.scalers_[name] = _make_scaler(last_step).fit(features, labels[rows])
                    standardized = np.asarray(self.scalers_[name].transform(features))
                    branch_samples = map(self._apply_dropout, standardized)
            samples[name] = dict(zip(np.flatnonzero(rows), branch_samples, strict=True))
        return samples

    def _apply_dropout(self, vector: np.ndarray) -> np.ndarray:
        # Round before hashing: the last digits of a matrix product depend on the batch size.
        seed = self.random_state, int.from_bytes(hash_array(vector.round(4) + 0.0))
        is_retained = (
            np.random.default_rng(seed).random((self.n_samples, len(vector))) >= self.dropout
        )
        return vector * is_retained / (1 - self.dropout)


def _make_scaler(last_step: BaseEstimator) -> BaseEstimator:
    """Return the transformer that standardizes the features of a branch without dropout."""
    # `CalibratedLDA` takes hundreds of unselected columns, which would outweigh other branches.
    if isinstance(last_step, CalibratedLDA):
        return make_pipeline(StandardScaler(), FisherSelector(k=_SELECTED_COLUMN_COUNT))
    return StandardScaler()


def _get_deterministic_features(last_step: BaseEstimator, X: Rows[object]) -> np.ndarray:
    """Return the features of a branch without dropout, from its last step and that step's input."""
    if not is_classifier(last_step):
        return np.asarray(last_step.transform(X), float)
    is_matrix = isinstance(X, np.ndarray | pd.DataFrame) and X.ndim == 2
    if is_matrix and np.asarray(X).dtype.kind in "biuf":
        return np.asarray(X, float)
    return last_step.predict_proba(X)


def _make_bags(samples: _Samples, names: list[str], rows: np.ndarray) -> list[Bag]:
    return [
        Bag(np.hstack([samples[name][row] for name in names]))
        for row in np.flatnonzero(rows).tolist()
    ]
