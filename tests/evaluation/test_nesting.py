"""However an estimator splits its training rows, no patient is on both sides."""

import pickle
import warnings
from typing import ClassVar

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RandomizedSearchCV,
    ShuffleSplit,
    StratifiedKFold,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC, NuSVC

from histofeat.bags import Bag, BagClassifier, BagPooling, PerTile
from histofeat.base import fit_with_groups
from histofeat.classifiers import HierarchicalClassifier, TunedThreshold
from histofeat.evaluation import LeaveOnePatientOut, evaluate
from histofeat.exceptions import PatientLeakError

GROUPS = np.arange(72) % 6
Y = np.arange(72) // 6 % 2
X = np.column_stack([GROUPS, Y + np.random.default_rng(0).normal(0, 0.5, 72)])


class Spy(LogisticRegression):
    """Reads the patients from the first column, and logs the training and test patients."""

    log: ClassVar[list] = []

    def fit(self, X, y):
        self.patients_ = set(X[:, 0])
        super().fit(X, y)
        self.feature_importances_ = np.arange(X.shape[1], 0, -1)  # never eliminate the patients
        return self

    def decision_function(self, X):
        self.log.append((self.patients_, set(X[:, 0])))
        return super().decision_function(X)


def make_search(estimator=None, grid=None, **options):
    return GridSearchCV(
        estimator or Spy(), grid or {"tol": [1e-4, 1e-3]}, error_score="raise", **options
    )


def make_elimination():
    return RFECV(Spy(), importance_getter="feature_importances_", cv=2)


ESTIMATORS = {
    "default": make_search(),
    "number": make_search(cv=3),
    "more folds than patients": make_search(cv=GroupKFold(9)),
    "shuffled": make_search(cv=KFold(3, shuffle=True)),
    "stratified": make_search(cv=StratifiedKFold(3)),
    "random splits": make_search(cv=ShuffleSplit(2)),
    "leave one out": make_search(cv=LeaveOneOut()),
    "by patient": make_search(cv=LeaveOnePatientOut()),
    "listed": make_search(cv=list(KFold(2).split(X))),
    "randomized": RandomizedSearchCV(Spy(), {"tol": [1e-4, 1e-3]}, n_iter=2),
    "in a pipeline": make_pipeline("passthrough", make_search()),
    "in a vote": VotingClassifier([("a", make_search()), ("b", Spy())]),
    "one against the rest": OneVsRestClassifier(make_search()),
    "calibrator": CalibratedClassifierCV(Spy(), ensemble=False),
    "threshold": TunedThresholdClassifierCV(Spy()),
    "threshold on one split": TunedThresholdClassifierCV(Spy(), cv=0.3),
    "threshold without a refit": TunedThresholdClassifierCV(Spy(), cv=0.3, refit=False),
    "pooled threshold": TunedThreshold(Spy()),
    "pooled threshold in a search": make_search(TunedThreshold(Spy()), {"n_splits": [2]}),
    "predefined": make_search(cv=PredefinedSplit(np.arange(72) % 2)),
    "threshold in a vote": VotingClassifier([("a", TunedThreshold(Spy()))]),
    "tree against the rest": OneVsRestClassifier(HierarchicalClassifier(make_search(), [0, 1])),
    "calibrator in a search in a vote": VotingClassifier(
        [("a", make_search(CalibratedClassifierCV(Spy(), cv=2), {"cv": [2]}, cv=2))]
    ),
    "stacking": StackingClassifier([("a", Spy())]),
    "calibrator in a search": make_search(CalibratedClassifierCV(Spy()), {"cv": [2, 3]}),
    "calibrator as a candidate": make_search(
        Pipeline([("last", Spy())]),
        {"last": [Spy(), CalibratedClassifierCV(Spy(), ensemble=False)]},
    ),
    "elimination in a search": make_search(make_elimination(), {"step": [1]}),
    "search in a tree": HierarchicalClassifier(make_search(), [0, 1]),
    "tree in a search": make_search(
        HierarchicalClassifier(make_search(cv=2), [0, 1]), {"tree": [[1, 0]]}
    ),
    "search in a calibrator": CalibratedClassifierCV(make_search(cv=2), cv=2),
    "search in a search": make_search(
        make_search(cv=2), {"estimator__tol": [0.1]}, scoring="roc_auc", cv=2
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_inner_folds_keep_patients_apart(name, routing):
    Spy.log.clear()
    before = repr(ESTIMATORS[name])
    with config_context(enable_metadata_routing=routing):
        result = evaluate(ESTIMATORS[name], X, Y, groups=GROUPS)
    assert any(len(trained) < 5 for trained, _ in Spy.log), "no inner fold was seen"
    assert not any(trained & tested for trained, tested in Spy.log)
    assert result.accuracy > 0.7
    assert repr(ESTIMATORS[name]) == before


@pytest.mark.parametrize("rows_per_patient", [1, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        BagClassifier(make_search()),
        BagClassifier(CalibratedClassifierCV(Spy()), vote="mean", oversample=True),
        make_pipeline(PerTile(make_elimination()), BagPooling(), LogisticRegression()),
    ],
)
def test_folds_over_the_tiles_of_bags_keep_patients_apart(estimator, rows_per_patient):
    Spy.log.clear()
    groups = np.arange(8).repeat(rows_per_patient)
    rng = np.random.default_rng(0)
    bags = [Bag(np.column_stack([[g] * 6, g % 2 + rng.normal(0, 0.1, 6)])) for g in groups]
    if rows_per_patient == 1:
        clone(estimator).fit(bags, groups % 2)
    else:
        evaluate(estimator, bags, groups % 2, groups=groups)
    assert any(len(trained) < 7 for trained, _ in Spy.log), "no inner fold was seen"
    assert not any(trained & tested for trained, tested in Spy.log)


def test_inner_folds_that_are_already_by_patient_are_kept():
    Spy.log.clear()
    evaluate(make_search(cv=GroupKFold(2), grid={"tol": [1e-4]}), X, Y, groups=GROUPS)
    assert sorted(len(trained) for trained, _ in Spy.log[:2]) == [2, 3]


def test_frozen_estimator_is_left_alone():
    frozen = FrozenEstimator(make_elimination().fit(X, Y))
    assert evaluate(make_pipeline(frozen, LogisticRegression()), X, Y, groups=GROUPS).accuracy > 0.7
    assert frozen.estimator.cv == 2


@pytest.mark.parametrize(
    "estimator",
    [
        BaggingClassifier(make_search(), random_state=0),
        BaggingClassifier(TunedThreshold(Spy()), random_state=0),
        StackingClassifier([("a", make_search())]),
    ],
)
def test_folds_whose_patients_cannot_be_known_are_rejected(estimator):
    with pytest.raises(ValueError, match="Cannot split the rows"):
        evaluate(estimator, X, Y, groups=GROUPS)


@pytest.mark.parametrize("n_patients", [6, 9])
@pytest.mark.parametrize(
    "estimator",
    [CalibratedClassifierCV(SVC()), GridSearchCV(SVC(), {"gamma": [1e3, 0.1]}, scoring="roc_auc")],
)
def test_inner_folds_hold_both_classes_in_a_small_cohort(estimator, n_patients):
    groups = np.arange(n_patients).repeat(10)
    features = np.random.default_rng(0).normal(size=(len(groups), 3)) + 3 * (groups % 2)[:, None]
    assert evaluate(estimator, features, groups % 2, groups=groups).accuracy > 0.9


def test_search_without_scores_is_rejected():
    groups = np.arange(6).repeat(10)
    estimator = make_search(cv=LeaveOnePatientOut(), scoring="roc_auc")
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="arbitrary"):
        evaluate(estimator, X[:60], groups % 2, groups=groups)


@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [
        (SVC(probability=True), "probability"),
        (GridSearchCV(SVC(), {"probability": [False, True]}), "probability"),
        (
            GridSearchCV(Pipeline([("last", SVC())]), [{"last": [NuSVC(probability=True)]}]),
            "probability",
        ),
        (
            RandomizedSearchCV(
                make_pipeline(SGDClassifier()), {"sgdclassifier__early_stopping": np.array([True])}
            ),
            "sgdclassifier__early_stopping",
        ),
        (BaggingClassifier(MLPClassifier(early_stopping=True)), "early_stopping"),
        (HistGradientBoostingClassifier(early_stopping=True), "early_stopping"),
        (GradientBoostingClassifier(n_iter_no_change=2), "n_iter_no_change"),
    ],
)
def test_random_row_splits_within_fit_are_rejected(estimator, parameter):
    with pytest.raises(PatientLeakError) as caught:
        evaluate(estimator, X, Y, groups=GROUPS)
    assert caught.value.parameter == parameter


def test_early_stopping_is_allowed_where_it_cannot_leak():
    model = HistGradientBoostingClassifier(early_stopping=True, max_iter=2)
    assert fit_with_groups(model, X, Y, np.arange(len(Y))).do_early_stopping_
    model.set_params(validation_fraction=None)
    assert fit_with_groups(model, X, Y, GROUPS).do_early_stopping_


def test_automatic_early_stopping_is_disabled():
    rows, model = np.arange(10_080) % len(Y), HistGradientBoostingClassifier(max_iter=1)
    assert clone(model).fit(X[rows], Y[rows]).do_early_stopping_
    assert not fit_with_groups(model, X[rows], Y[rows], GROUPS[rows]).do_early_stopping_
    assert model.early_stopping == "auto"


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fitted_model_holds_no_patient_id_and_no_proxy(name):
    fitted = fit_with_groups(ESTIMATORS[name], X, Y, np.char.add("secret", GROUPS.astype(str)))
    assert repr(fitted) == repr(ESTIMATORS[name])
    content = pickle.dumps(fitted)
    for text in (b"secret", "secret".encode("utf-32-le"), b"histofeat._compose._grouped_fit"):
        assert text not in content


def test_resampled_continuous_outcome_is_not_taken_for_the_same_rows():
    inner = GridSearchCV(KNeighborsRegressor(), {})
    with pytest.raises(PatientLeakError):
        fit_with_groups(BaggingRegressor(inner, random_state=0), X, X[:, 1], GROUPS)
    transformed = TransformedTargetRegressor(inner, transformer=StandardScaler())
    assert fit_with_groups(transformed, X, X[:, 1], GROUPS).regressor_.n_splits_ == 5


def test_target_encoder_splits_by_patient():
    model = make_pipeline(TargetEncoder(), LogisticRegression())
    fitted = fit_with_groups(model, GROUPS[:, None], GROUPS % 2, GROUPS)
    # The only feature is the patient, so with patients held out it carries no information.
    assert (
        abs(fitted[-1].coef_.item())
        < 0.01
        < clone(model).fit(GROUPS[:, None], GROUPS % 2)[-1].coef_.item()
    )


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_rejected_candidate_raises_instead_of_scoring_nan(n_jobs):
    model = GradientBoostingClassifier(n_estimators=2)
    search = GridSearchCV(model, {"n_iter_no_change": [None, 2]}, cv=2, n_jobs=n_jobs)
    with pytest.raises(PatientLeakError) as caught:
        fit_with_groups(search, X, Y, GROUPS)
    assert caught.value.parameter == "n_iter_no_change"


def test_scorer_indexes_labels_by_position():
    def compute_top_precision(y_true, scores):
        return y_true[np.argsort(scores)[-5:]].mean()

    scorer = make_scorer(compute_top_precision, response_method="decision_function")
    search = GridSearchCV(LogisticRegression(), {}, scoring=scorer, cv=GroupKFold(2))
    expected = clone(search).fit(X, Y, groups=GROUPS).best_score_
    assert fit_with_groups(search, X, Y, GROUPS).best_score_ == expected
