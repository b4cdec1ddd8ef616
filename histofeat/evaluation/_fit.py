"""`fit_by_patient`: train a final model, and record what it was trained on."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from histofeat._compose import fit_with_groups, iter_cross_validating_estimators
from histofeat._data import Rows
from histofeat.datasets import Cohort, TrainingRecord, attach_training_record

from ._inputs import check_study_data
from ._validate import check_frozen_estimators


def fit_by_patient(
    estimator: BaseEstimator,
    X: Cohort | Rows,
    y: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> BaseEstimator:
    """Train a final model, with every search, calibrator and other inner split made by patient.

    The model carries a `histofeat.datasets.TrainingRecord`: its roster, tile size and scale.
    `histofeat.save` stores the record, and `validate` rejects the patients and images in it.

    Parameters
    ----------
    estimator : estimator, pipeline or search
        It is cloned, and not modified.
    X : Cohort, images, bags or matrix
        The training rows. A `Cohort` supplies `y` and `groups`.
    y : array of shape (n_rows,), optional
        The labels. A transformer may need none.
    groups : array of shape (n_rows,), optional
        The patient of each row. It may be omitted only if each row is a patient's bag.
    n_jobs : int, optional
        The number of threads that read the images for the roster.

    Returns
    -------
    estimator
        The fitted clone.

    Raises
    ------
    PatientLeakError
        If a split within `estimator` cannot be made by patient, or would score a frozen model on
        a patient that it was trained on.

    See Also
    --------
    evaluate : Fit the same way in each fold, and test on held-out patients.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> X, y = [[0], [1], [2], [3], [6], [7], [8], [9]], ["low"] * 4 + ["high"] * 4
    >>> search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]})
    >>> fit_by_patient(search, X, y, groups=list("aabbccdd")).predict([[8]]).tolist()
    ['high']
    """
    data = check_study_data(X, y, groups, None)
    for component in iter_cross_validating_estimators(estimator):
        check_frozen_estimators(component, data)
    model = fit_with_groups(estimator, data.X, data.y, data.groups)
    if isinstance(X, Cohort):
        cohort = replace(X, groups=data.groups)
    else:
        # Row numbers are not ids, and must not match the numeric ids of another cohort.
        ids = (
            np.char.add("unnamed bag ", data.groups.astype(str)) if groups is None else data.groups
        )
        cohort = Cohort(data.X, data.y, ids)
    attach_training_record(model, TrainingRecord.from_cohort(cohort, n_jobs=n_jobs))
    return model
