"""`evaluate`: cross-validation by patient."""

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from histofeat._data import Rows
from histofeat.datasets import Cohort

from ._cross_validation import CrossValidation
from ._regression import RegressionEvaluation
from ._result import Evaluation
from ._splitting import CVOption
from ._validate import check_frozen_estimators


def evaluate(
    estimator: BaseEstimator,
    X: Cohort | Rows,
    y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    sites: ArrayLike | None = None,
    cv: CVOption = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
) -> Evaluation | RegressionEvaluation:
    """Measure how well a model does on patients that it has never seen.

    Every search, calibrator or other step with a `cv` inside `estimator` is made to split by
    patient too. Its own folds are kept if they already do, and are otherwise replaced.

    Parameters
    ----------
    estimator : classifier, regressor, pipeline or search
        It is cloned for each fold, and not modified.
    X : Cohort, images, bags or matrix
        The rows. A `Cohort` supplies `y`, `groups`, `sites`, and its list of excluded files.
    y : array of shape (n_rows,), optional
        The label or outcome of each row.
    groups : array of shape (n_rows,), optional
        The patient of each row. It may be omitted only if each row is a patient's bag.
    sites : array of shape (n_rows,), optional
        The hospital of each row.
    cv : int, "site", splitter or list of (train, test), optional
        By default, one patient is held out at a time, and a classifier's training sets are reduced
        to constant class counts. "site" holds out one hospital at a time. A number gives that many
        stratified folds of patients. A splitter or list is used as given.
    n_jobs : int, optional
        The number of folds to run at once, in threads. Extractors have an `n_jobs` of their own.
    random_state : int, default 0
        Seeds the reduction of the training sets, and the resamples for the intervals.

    Returns
    -------
    Evaluation or RegressionEvaluation
        The latter for a regressor.

    Raises
    ------
    PatientLeakError
        If an outer or inner fold would share a patient, or a frozen model was trained on one.
    AmbiguousPatientError
        If two ids in `groups` may denote one person.

    See Also
    --------
    fit_by_patient : Train the final model.
    validate : Test a fitted model on an external cohort.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = [[0], [9], [1], [8], [2], [3]], ["low", "high"] * 3
    >>> result = evaluate(KNeighborsClassifier(1), X, y, groups=[1, 1, 2, 2, 3, 3])
    >>> result.sensitivity.round(2).to_dict()
    {'high': 0.67, 'low': 1.0}
    """
    study = CrossValidation.from_arguments(estimator, X, y, groups, sites)
    check_frozen_estimators(estimator, study.data)
    folds = study.make_folds(cv, random_state)
    study.warn_of_untrained_classes(folds)
    return study.precompute_stateless_steps().run(folds, n_jobs, random_state)
