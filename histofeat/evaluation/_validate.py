"""External validation, and the checks that keep a fitted model from its own training data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from histofeat._compose import iter_estimators
from histofeat._utils import check_flag, format_truncated_list
from histofeat.datasets import (
    Cohort,
    Roster,
    find_overlap,
    get_own_training_record,
    make_ambiguity_error,
    roster_of,
)
from histofeat.exceptions import ParameterError, PatientLeakError

from ._cross_validation import CrossValidation
from ._inputs import StudyData
from ._label_map import LabelMap, LabelMapOption
from ._regression import RegressionEvaluation
from ._result import Evaluation


def validate(
    fitted: BaseEstimator,
    cohort: Cohort,
    training: Cohort | Roster | None = None,
    *,
    label_map: LabelMapOption | None = None,
    distinct_patients: bool = False,
) -> Evaluation | RegressionEvaluation:
    """Test a fitted model on an external cohort, and return what `evaluate` would.

    Parameters
    ----------
    fitted : fitted classifier or regressor
        It is not refitted. Its roster is checked, and so is that of each model within it.
    cohort : Cohort
        Its rows must be of the kind that the model takes: call `by_patient` for a model of bags.
    training : Cohort or Roster, optional
        What the model was trained on. It is required if the model has no roster, and is otherwise
        checked in addition to that.
    label_map : dict, optional
        The model's class, or list of classes, for labels of `cohort`. Several labels may share one
        class. A label without an entry must be a class of the model. The result has the model's
        class names or, if any classes are merged, the cohort's. Merged classes add their
        probabilities, and the prediction is the mapped class of the model's own prediction.
    distinct_patients : bool, default False
        Confirm that similar ids, such as ``P007`` and ``P7``, denote different people, within
        `cohort` and between it and the training cohort. Equal ids are always rejected.

    Returns
    -------
    Evaluation or RegressionEvaluation
        The latter for a regressor.

    Raises
    ------
    PatientLeakError
        If the model was trained on a patient or an image of `cohort`.
    AmbiguousPatientError
        If an id of `cohort` may be another spelling of a training patient's id.
    ParameterError
        If a label has no class, or entries of `label_map` are unknown or overlap.

    Warns
    -----
    HistofeatWarning
        If the key of a roster is unavailable, so that only its images can be checked.

    Examples
    --------
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> training = Cohort([[0], [9]], ["low", "high"], ["P1", "P2"])
    >>> external = Cohort([[1], [8]], ["low", "high"], ["P3", "P4"])
    >>> model = KNeighborsClassifier(1).fit(training.X, training.y)
    >>> validate(model, external, training).predictions.tolist()
    ['low', 'high']
    >>> graded = Cohort([[1], [2], [8]], ["I", "II", "high"], ["P3", "P4", "P5"])
    >>> validate(model, graded, training, label_map={"I": "low", "II": "low"}).y.tolist()
    ['low', 'low', 'high']
    """
    check_is_fitted(fitted)
    check_flag("distinct_patients", distinct_patients)
    if not isinstance(training, Cohort | Roster | None):
        raise TypeError(f"training must be a Cohort or a Roster, not {type(training).__name__}.")
    sources = [*_collect_rosters(fitted), *([] if training is None else [training])]
    _check_no_overlap("The model", sources, cohort, distinct_patients, "validate")
    if training is None and roster_of(fitted) is None:
        raise ParameterError(
            "validate needs training=, the cohort that the model was trained on, because the "
            "model has no roster or has been refitted since it got one.",
            parameter="training",
        )
    if distinct_patients:
        cohort = replace(cohort, distinct_patients=True)
    study = CrossValidation.from_arguments(fitted, cohort)
    tests = [np.arange(len(study.y))]
    if study.classes is None:
        if label_map is not None:
            raise ParameterError("A regressor takes no label_map.", parameter="label_map")
        return study.pool_results([study.test_model(fitted, study.data.X)], tests, 0)
    labels, model_classes = study.classes.tolist(), np.asarray(fitted.classes_).tolist()
    if label_map is None and (unknown_labels := set(labels) - set(model_classes)):
        raise ParameterError(
            f"The model was trained on the classes {model_classes}, and not the labels "
            f"{sorted(unknown_labels)}. Map them to its classes with label_map.",
            parameter="label_map",
        )
    mapping = None if label_map is None else LabelMap.from_option(label_map, labels, model_classes)
    study = replace(study, classes=(classes := np.array(model_classes)))
    fold = study.test_model(fitted, study.data.X)
    if mapping is None:
        return study.pool_results([fold], tests, 0)
    fold = fold._replace(predictions=mapping.map_predictions(fold.predictions, classes))
    mapped_study = replace(study, y=mapping.map_labels(study.y), classes=mapping.classes)
    result = mapped_study.pool_results([fold], tests, 0)
    assert isinstance(result, Evaluation)
    return replace(result, label_map=mapping.entries, cohort_labels=study.y)


def check_frozen_estimators(estimator: BaseEstimator, data: StudyData) -> None:
    """Raise `PatientLeakError` if a frozen model in `estimator` was trained on these rows.

    Other fitted models need no check, because cross-validation clones them.
    """
    rosters = [
        roster
        for component in iter_estimators(estimator, frozen=False)
        if isinstance(component, FrozenEstimator)
        for roster in _collect_rosters(component)
    ]
    cohort = Cohort(data.X, None, data.groups)
    _check_no_overlap(
        "A frozen model", rosters, cohort, data.distinct_patients, "load_cohort or Cohort"
    )


def _collect_rosters(model: BaseEstimator) -> list[Roster]:
    """Return the valid rosters of `model` and of all estimators within it."""
    records = map(get_own_training_record, iter_estimators(model, fitted=True))
    return [record.roster for record in records if record and record.roster]


def _check_no_overlap(
    subject: str,
    training: Sequence[Cohort | Roster],
    cohort: Cohort,
    distinct_patients: bool,
    confirmation_target: str,
) -> None:
    if not training:
        return
    patients, variants, images = find_overlap(training, cohort)
    problems = []
    if patients:
        problems.append(f"these patients: {format_truncated_list(patients)}")
    if images:
        problems.append(f"these images: {format_truncated_list(images)}")
    if problems:
        remedy = "" if images else ", or rename them if they are other people with the same ids"
        raise PatientLeakError(
            f"{subject} was trained on {'; and on '.join(problems)}. Remove them from the cohort "
            f"to be tested{remedy}.",
            patients=patients or dict.fromkeys(images.values()),
        )
    if variants and not distinct_patients:
        names = format_truncated_list(
            f"{variant!r} (trained on {original!r})" if original else repr(variant)
            for variant, original in variants.items()
        )
        raise make_ambiguity_error(
            f"{subject} was trained on patients whose ids differ from these only in case, "
            f"padding, separators or a specimen suffix: {names}. Remove them from the cohort to "
            "be tested.",
            variants,
            target=confirmation_target,
        )
