"""`Evaluation`: a classifier's pooled held-out predictions, and their metrics."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

from histofeat._utils import check_choice, check_integer, check_number
from histofeat.bags import VOTES, compute_vote_fractions
from histofeat.metrics import compute_class_metrics

from ._base_result import BaseEvaluation
from ._intervals import compute_wilson_interval
from ._metrics import compute_confusion_matrices, compute_overall_metrics, compute_ranking_metrics

_PER_CLASS = ("sensitivity", "specificity", "precision", "f1", "auc", "average_precision")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Evaluation(BaseEvaluation):
    """Predictions for held-out patients, pooled over the folds and scored once.

    A metric that is undefined, such as the precision of a class never predicted, is NaN. In
    `intervals`, rows are named ``"accuracy"``, ``"auc[tumor]"`` and so on.

    Attributes
    ----------
    classes : array of shape (n_classes,)
    rows : array of shape (n,)
        The row of X that each prediction is for, in ascending order. It is ``range(len(X))`` if
        the folds test each row once.
    y, groups, sites, folds, predictions : arrays of shape (n,)
        The true label, the patient, the site (or None), the fold's number and the predicted label.
    scores : array of shape (n, n_classes), or None
        Probabilities if the classifier has them, and otherwise its decision function.
    has_probabilities : bool
    missing : array of shape (n,), or None
        For a fusion, the branches whose input the row lacks, or "".
    selection_frequency : Series
        For each feature offered to a selector, the fraction of the folds that kept it.
    best_params : list of dict
        What a search chose in each fold.
    excluded : DataFrame, or None
        What the cohort left out, if a `Cohort` was given.
    has_balanced_folds : bool
        Whether training rows were dropped to keep the class counts constant over the folds.
    out_of_distribution : bool array of shape (n,), or None
        The flags of `detect_out_of_distribution`, or None if the model has no detector.
    shifted : array of shape (n,), or None
        The feature family that deviates most in a flagged row, and "" for other rows.
    feature_shift : DataFrame, or None
        Per feature, its ``family``, and the ``mean`` and ``rms`` over all rows of its deviation
        from the nearest training class, in standard deviations within a class.
    label_map : dict, or None
        The model's classes for each label of the cohort, if `validate` got a `label_map`.
    cohort_labels : array of shape (n,), or None
        In that case, the labels before they were mapped to `y`.
    """

    classes: np.ndarray
    scores: np.ndarray | None = None
    has_probabilities: bool = False
    missing: np.ndarray | None = None
    label_map: dict[Hashable, list[Hashable]] | None = None
    cohort_labels: np.ndarray | None = None

    _summary_metrics = ("accuracy", "balanced_accuracy")
    _per_row_fields = (*BaseEvaluation._per_row_fields, "scores", "missing", "cohort_labels")

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions."""
        return float(self._estimates["accuracy"])

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the classes' sensitivities. Chance is 1 / n_classes."""
        return float(self._estimates["balanced_accuracy"])

    @property
    def per_class(self) -> pd.DataFrame:
        """Sensitivity, specificity, precision, F1, AUC and average precision, against the rest."""
        values = self._estimates.to_numpy()[len(self._summary_metrics) :].reshape(
            len(_PER_CLASS), -1
        )
        return pd.DataFrame(values.T, pd.Index(self.classes, name="class"), _PER_CLASS)

    @property
    def sensitivity(self) -> pd.Series:
        """Per class, the fraction of its rows that were predicted correctly."""
        return self.per_class["sensitivity"]

    @property
    def specificity(self) -> pd.Series:
        """Per class, the fraction of the other rows that were not predicted as that class."""
        return self.per_class["specificity"]

    @property
    def precision(self) -> pd.Series:
        """Per class, the fraction of its predictions that were correct."""
        return self.per_class["precision"]

    @property
    def f1(self) -> pd.Series:
        """Per class, the harmonic mean of sensitivity and precision."""
        return self.per_class["f1"]

    @property
    def auc(self) -> pd.Series:
        """Per class, the area under the ROC curve of the pooled `scores`."""
        return self.per_class["auc"]

    @property
    def confusion_matrix(self) -> pd.DataFrame:
        """Counts, with true classes as rows and predicted ones as columns."""
        return pd.DataFrame(
            self._compute_confusions(np.ones((self.n_patients, 1), np.int32))[0],
            index=pd.Index(self.classes, name="true"),
            columns=pd.Index(self.classes, name="predicted"),
        )

    @property
    def brier_score(self) -> float:
        """Half the mean squared distance from the probabilities to the truth: 0 is perfect."""
        errors = self._get_probabilities() - (self.y[:, None] == self.classes)
        return float((errors**2).sum(axis=1).mean() / 2)

    def precision_recall(self, label: Hashable | None = None) -> pd.DataFrame:
        """Return the precision-recall curve of one class.

        Parameters
        ----------
        label : class label, optional
            The positive class. By default, the last of `classes`.

        Returns
        -------
        DataFrame
            The columns ``threshold``, ``precision`` and ``recall``.
        """
        if self.scores is None:
            raise ValueError("This classifier gave neither probabilities nor a decision function.")
        code = self._get_class_index(label)
        precision, recall, thresholds = precision_recall_curve(
            self._class_indices[0] == code, self.scores[:, code]
        )
        return pd.DataFrame(
            {"threshold": thresholds, "precision": precision[:-1], "recall": recall[:-1]}
        )

    def calibration(self, label: Hashable | None = None, n_bins: int = 5) -> pd.DataFrame:
        """Return the calibration curve of one class.

        Parameters
        ----------
        label : class label, optional
            The class. By default, the last of `classes`.
        n_bins : int, default 5
            The number of equal-width probability bins.

        Returns
        -------
        DataFrame
            For each non-empty bin, the mean ``predicted`` probability, the ``observed`` frequency
            and the number of rows ``n``.
        """
        code, n_bins = self._get_class_index(label), check_integer("n_bins", n_bins, 1)
        table = pd.DataFrame(
            {
                "predicted": self._get_probabilities()[:, code],
                "observed": self._class_indices[0] == code,
            }
        )
        bins = table.groupby(
            np.minimum(table["predicted"] * n_bins // 1, n_bins - 1).astype(int).rename("bin")
        )
        return bins.mean().assign(n=bins.size())

    def by_patient(self, vote: str = "majority", confidence: float = 0.9) -> Evaluation:
        """Combine the predictions for each patient's tiles by a vote.

        Parameters
        ----------
        vote : {"majority", "mean", "confident"}, default "majority"
            The voting rule, as in `histofeat.bags.BagClassifier`.
        confidence : float, default 0.9
            The probability that a tile needs in order to take part in the "confident" vote.

        Returns
        -------
        Evaluation
            With one prediction per patient and fold.
        """
        check_number("confidence", confidence, 0, 1)
        one_hot = self.predictions[:, None] == self.classes
        needs_probabilities = check_choice("vote", vote, VOTES) != "majority"
        probabilities = (
            self._get_probabilities() if self.has_probabilities or needs_probabilities else one_hot
        )
        patient_rows = self._group_rows_by_patient()
        fractions = np.array(
            [
                compute_vote_fractions(one_hot[rows], probabilities[rows], vote, confidence)
                for rows in patient_rows
            ]
        )
        changes = {"predictions": self.classes[fractions.argmax(axis=1)], "scores": fractions}
        return self._pool_patients(patient_rows, has_probabilities=True, **changes)

    def _get_extra_columns(self) -> dict[str, np.ndarray]:
        """Return ``p_<class>`` or ``score_<class>``, and any ``missing`` and ``cohort_label``."""
        prefix = "p" if self.has_probabilities else "score"
        scores = () if self.scores is None else zip(self.classes, self.scores.T, strict=True)
        columns = {f"{prefix}_{label}": values for label, values in scores}
        columns |= {"missing": self.missing, "cohort_label": self.cohort_labels}
        return {name: values for name, values in columns.items() if values is not None}

    def __repr__(self) -> str:
        missing_counts = Counter(() if self.missing is None else filter(None, self.missing))
        notes = "".join(
            f"\n{n} predicted without {name}: see .missing" for name, n in missing_counts.items()
        )
        return f"{super().__repr__()}{notes}\n\n{self.per_class.round(3).to_string()}"

    def _get_probabilities(self) -> np.ndarray:
        if self.scores is None or not self.has_probabilities:
            raise ValueError(
                "This needs probabilities: wrap the classifier in CalibratedClassifierCV."
            )
        return self.scores

    def _get_class_index(self, label: Hashable | None) -> int:
        if label is not None and label not in self.classes.tolist():
            raise ValueError(f"{label!r} is not among the classes, {self.classes.tolist()}.")
        return len(self.classes) - 1 if label is None else self.classes.tolist().index(label)

    @cached_property
    def _class_indices(self) -> tuple[np.ndarray, np.ndarray]:
        return np.searchsorted(self.classes, self.y), np.searchsorted(
            self.classes, self.predictions
        )

    @cached_property
    def _rankings(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Per class, from the highest score down: the score, the truth and the patient."""
        columns = [] if self.scores is None else [(c, np.argsort(-c)) for c in self.scores.T]
        return [
            (c[o], self._class_indices[0][o] == code, self._patient_codes[o])
            for code, (c, o) in enumerate(columns)
        ]

    def _compute_confusions(self, weights: np.ndarray) -> np.ndarray:
        return compute_confusion_matrices(
            *self._class_indices, len(self.classes), self._patient_codes, weights
        )

    def _compute_metrics(self, weights: np.ndarray) -> pd.DataFrame:
        confusion = self._compute_confusions(weights)
        ranked = np.full((2, *confusion.shape[:2]), np.nan)
        for code, ranking in enumerate(self._rankings):
            ranked[:, :, code] = compute_ranking_metrics(*ranking, weights)
        values = [
            *compute_overall_metrics(confusion),
            *compute_class_metrics(confusion).values(),
            *ranked,
        ]
        names = [f"{name}[{label}]" for name in _PER_CLASS for label in self.classes]
        return pd.DataFrame(np.column_stack(values), columns=[*self._summary_metrics, *names])

    def _compute_chance_adjusted_score(self) -> float:
        chance = 1 / max(len(np.unique(self.y)), 2)
        return (self.balanced_accuracy - chance) / (1 - chance)

    def _compute_bounds(self, samples: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        def count_patients(rows: np.ndarray) -> np.ndarray:
            return np.array([len(np.unique(self._patient_codes[column])) for column in rows.T])

        true, predicted = (
            codes[:, None] == np.arange(len(self.classes)) for codes in self._class_indices
        )
        positive_counts, negative_counts = count_patients(true), count_patients(~true)
        nonzero_counts = positive_counts[positive_counts > 0]
        effective_count = min(
            self.n_patients, len(nonzero_counts) ** 2 / (1 / nonzero_counts).sum()
        )
        support = [
            self.n_patients,
            effective_count,
            *positive_counts,
            *negative_counts,
            *count_patients(predicted),
            *positive_counts,
        ]
        support += [*np.minimum(positive_counts, negative_counts), *positive_counts]
        return compute_wilson_interval(self._estimates.to_numpy(), samples, np.array(support))
