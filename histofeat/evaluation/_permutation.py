"""A permutation test of a cross-validated score, with labels shuffled between whole patients."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from histofeat._data import Rows
from histofeat._utils import check_integer, format_truncated_list, parallel_map
from histofeat.datasets import Cohort
from histofeat.exceptions import CohortError

from ._cross_validation import CrossValidation
from ._result import Evaluation
from ._splitting import CVOption
from ._validate import check_frozen_estimators


class PermutationResult(NamedTuple):
    """The result of `permutation_test`.

    Attributes
    ----------
    score : float
        The score with the true labels.
    p_value : float
        The fraction of all runs, the true one included, that score at least as high.
    null_scores : array of shape (n_permutations,)
        The scores with shuffled labels.
    """

    score: float
    p_value: float
    null_scores: np.ndarray

    def __repr__(self) -> str:
        return (
            f"Score {self.score:.3f}, against {self.null_scores.mean():.3f} with shuffled labels: "
            f"p = {self.p_value:.3g} ({len(self.null_scores)} permutations)"
        )


def permutation_test(
    estimator: BaseEstimator,
    X: Cohort | Rows,
    y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    cv: CVOption = 5,
    n_permutations: int = 199,
    n_jobs: int | None = None,
    random_state: int | None = 0,
) -> PermutationResult:
    """Test balanced accuracy, or a regressor's R², against labels shuffled between patients.

    Parameters
    ----------
    estimator, X, y, groups, cv
        See `evaluate`. Each patient must have one label.
    sites : array, optional
        Labels are shuffled only within a site, so a model that has learned the hospital gains
        nothing. A `Cohort`'s sites are used by default.
    n_permutations : int, default 199
        The smallest possible p-value is 1 / (n_permutations + 1).
    n_jobs : int, optional
        The number of permutations to run at once, in threads.
    random_state : int, default 0
        Seeds the permutations.

    Returns
    -------
    PermutationResult
        The score, its p-value and the null distribution.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = np.arange(20)[:, None], np.arange(20) >= 10
    >>> permutation_test(GaussianNB(), X, y, groups=range(20), n_permutations=9).p_value
    0.1
    """
    study = CrossValidation.from_arguments(estimator, X, y, groups, sites)
    check_frozen_estimators(estimator, study.data)
    _, first_rows, patient_codes, _ = np.unique_all(study.data.groups)
    patient_labels = study.y[first_rows]
    is_mixed = study.y != patient_labels[patient_codes]
    if patients := np.unique(study.data.groups[is_mixed]).astype(str).tolist():
        raise CohortError(
            "permutation_test needs one label per patient, and these patients have more: "
            f"{format_truncated_list(patients)}.",
            patients=patients,
        )
    blocks = np.zeros(len(first_rows)) if study.data.sites is None else study.data.sites[first_rows]
    if (pd.Series(patient_labels).groupby(blocks).nunique() == 1).all():
        raise CohortError(
            "Each site has only one label, so shuffling within sites changes nothing."
        )
    rng, permutations = np.random.default_rng(random_state), [np.arange(len(blocks))]
    for _ in range(check_integer("n_permutations", n_permutations, 1)):
        permutation = np.empty(len(blocks), int)
        permutation[np.argsort(blocks, kind="stable")] = np.lexsort(
            (rng.random(len(blocks)), blocks)
        )
        permutations.append(permutation)
    cv = list(cv) if isinstance(cv, Iterator) else cv
    study.warn_of_untrained_classes(study.make_folds(cv, 0))
    study = study.precompute_stateless_steps()

    def compute_score(permutation: np.ndarray) -> float:
        shuffled = replace(study, y=patient_labels[permutation][patient_codes])
        result = shuffled.run(shuffled.make_folds(cv, 0), 1, 0)
        return result.balanced_accuracy if isinstance(result, Evaluation) else result.r2

    score, *null_scores = parallel_map(
        compute_score,
        permutations,
        n_jobs=n_jobs,
        description="Permuting",
        unit="run",
        fills_cache=True,
    )
    extreme_count = int(np.count_nonzero(np.array(null_scores) >= score - 1e-12))
    return PermutationResult(score, (extreme_count + 1) / len(permutations), np.array(null_scores))
