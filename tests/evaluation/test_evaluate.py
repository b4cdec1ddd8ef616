from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import ColumnTransformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from histofeat.bags import Bag, BagClassifier
from histofeat.classifiers import LateFusion, TunedThreshold
from histofeat.evaluation import LeaveOnePatientOut, evaluate
from histofeat.exceptions import HistofeatWarning
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick
from histofeat.selection import FisherSelector


@pytest.fixture
def study():
    y = np.array(["a", "b", "c"] * 40)
    X = np.random.default_rng(0).normal(size=(120, 4))
    X[:, 2] += 2 * (np.arange(120) % 3)
    return X, y, np.repeat([f"p{n}" for n in range(12)], 10)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", [KNeighborsClassifier(), SVC()], ids=repr)
def test_agrees_with_scikit_learn(study, model, n_classes):
    X, y, groups = (array[np.arange(120) % 3 < n_classes] for array in study)
    result = evaluate(
        model, X, pd.Series(y), groups=pd.Series(groups), cv=LeaveOnePatientOut(), n_jobs=2
    )
    options = {"groups": groups, "cv": LeaveOneGroupOut()}
    predicted = cross_val_predict(model, X, y, **options)
    method = "decision_function" if isinstance(model, SVC) else "predict_proba"
    scores = cross_val_predict(model, X, y, method=method, **options)
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    np.testing.assert_array_equal(result.predictions, predicted)
    np.testing.assert_array_equal(result.scores, scores)
    np.testing.assert_array_equal(result.confusion_matrix, metrics.confusion_matrix(y, predicted))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(y, predicted))
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    for label, column in zip(result.classes, scores.T, strict=True):
        true, is_predicted = y == label, predicted == label
        assert result.sensitivity[label] == pytest.approx(metrics.recall_score(true, is_predicted))
        assert result.specificity[label] == pytest.approx(
            metrics.recall_score(~true, ~is_predicted)
        )
        assert result.precision[label] == pytest.approx(metrics.precision_score(true, is_predicted))
        assert result.f1[label] == pytest.approx(metrics.f1_score(true, is_predicted))
        assert result.auc[label] == pytest.approx(metrics.roc_auc_score(true, column))


def test_class_of_one_patient_is_missed_and_scored_lowest(study):
    X, y, groups = study
    y[:3] = "Z"
    for model in (LogisticRegression(), SVC()):
        with pytest.warns(HistofeatWarning, match=r"patient p0 leaves no training row .*'Z'"):
            result = evaluate(model, X, y, groups=groups)
        assert result.sensitivity["Z"] == 0
        assert (result.scores[:10, 0] < result.scores[:10, 1:].min(axis=1)).all()


def test_intervals_are_over_patients_not_tiles(study):
    X, y, groups = study
    original = evaluate(KNeighborsClassifier(1), X, y, groups=groups).intervals
    repeated = evaluate(
        KNeighborsClassifier(1), X.repeat(10, 0), y.repeat(10), groups=groups.repeat(10)
    )
    pd.testing.assert_frame_equal(repeated.intervals, original)
    assert ((original.low <= original.estimate) & (original.estimate <= original.high)).all()


def test_selection_frequency_uses_column_names(study):
    X, y, groups = study
    model = make_pipeline(StandardScaler(), FisherSelector(k=2), SVC())
    frequency = evaluate(
        model, pd.DataFrame(X, columns=list("wxyz")), y, groups=groups
    ).selection_frequency
    assert frequency["y"] == 1
    assert frequency.sum() == pytest.approx(2)
    assert set(frequency.index) == set("wxyz")


def test_selection_frequency_looks_inside_branches(study):
    X, y, groups = study
    X = pd.DataFrame(X, columns=list("wxyz"))

    def compute_frequency(*steps, columns="wxyz"):
        result = evaluate(make_pipeline(*steps), X[list(columns)], y, groups=groups, cv=3)
        return result.selection_frequency.to_dict()

    branch_frequency = compute_frequency(FisherSelector(k=2), SVC(), columns="xyz")
    expected = {f"a__{name}": fraction for name, fraction in branch_frequency.items()}
    transformer = ColumnTransformer(
        [("a", FisherSelector(k=2), list("xyz"))], remainder="passthrough"
    )
    assert compute_frequency(transformer, SVC()) == expected
    branch = make_pipeline(FisherSelector(k=2), LogisticRegression())
    assert compute_frequency(LateFusion([("a", branch, list("xyz"))])) == expected
    narrowed = dict.fromkeys(["a__x", "a__z", "remainder__w"], 0) | {"a__y": 1}
    assert compute_frequency(transformer, FisherSelector(k=1), SVC()) == narrowed


def test_folds_that_share_a_patient_are_rejected(study):
    X, y, groups = study
    for cv in (StratifiedKFold(shuffle=True), [(np.arange(15), np.arange(15, 120))]):
        with pytest.raises(ValueError, match=r"patient 'p\d+' in both training and test"):
            evaluate(SVC(), X, y, groups=groups, cv=cv)


def test_number_of_folds_splits_by_patient(study):
    X, y, groups = study
    result = evaluate(SVC(), X, y, groups=groups, cv=5)
    assert len(set(result.folds)) == 5
    assert len(set(zip(result.groups, result.folds, strict=True))) == 12


def test_folds_that_test_only_some_rows(study):
    X, y, groups = study
    result = evaluate(
        SVC(), X, y, groups=groups, cv=GroupShuffleSplit(1, test_size=3, random_state=0)
    )
    assert len(result.rows) == 30
    assert result.accuracy == np.mean(result.predictions == y[result.rows])


def test_bad_labels_and_patients_are_named(study):
    X, y, groups = study
    for labels, patients, message in [
        (y, None, "needs groups="),
        (y, groups[1:], "groups must have one value for each of the 120"),
        (y, [None, *groups[1:]], "groups is missing in 1 rows, first in row 0"),
        (y, ["p"] * 120, "two or more"),
        (X[:, 0], groups, "continuous"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(SVC(), X, labels, groups=patients)
    with pytest.raises(ValueError, match="needs groups="):
        list(LeaveOnePatientOut().split(X))


def test_labels_that_only_follow_the_patient_score_at_chance():
    rng, groups, scores = np.random.default_rng(0), np.arange(200) // 5, []
    for _ in range(6):
        X = rng.normal(size=(40, 6))[groups] + rng.normal(0, 0.05, (200, 6))
        y = rng.permutation(np.arange(40) % 2)[groups]
        scores.append(evaluate(KNeighborsClassifier(1), X, y, groups=groups).balanced_accuracy)
        leaky = cross_val_predict(
            KNeighborsClassifier(1), X, y, cv=StratifiedKFold(shuffle=True, random_state=0)
        )
        assert np.mean(leaky == y) > 0.95
    assert np.mean(scores) == pytest.approx(0.5, abs=0.08)


def test_nested_search_extracts_each_image_once_per_distinct_extractor(make_image, monkeypatch):
    calls = Counter()
    for family in (ColorStats, Haralick, LBP):

        def count_and_extract(self, image, extract=family.extract):
            calls[repr(self), image.rgb.tobytes()] += 1
            return extract(self, image)

        monkeypatch.setattr(family, "extract", count_and_extract)
    features = FeatureSet([("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())])
    steps = [StandardScaler(), FisherSelector(), LinearDiscriminantAnalysis(), SVC()]
    pipeline = Pipeline(
        list(zip(["features", "scale", "select", "lda", "svm"], [features, *steps], strict=True))
    )
    grid = {
        "features__lbp": ["drop", LBP()],
        "features__haralick__levels": [16, 32],
        "select__k": [3, 99],
    }
    images = [make_image(seed) for seed in range(24)]
    result = evaluate(GridSearchCV(pipeline, grid), images, [0, 1] * 12, groups=np.arange(24) // 6)
    assert len(calls) == 4 * 24
    assert set(calls.values()) == {1}
    assert len(result.best_params) == 4
    assert "color__red_mean" in result.selection_frequency


def test_fold_with_one_class_to_train_on_predicts_it(study):
    X, _, groups = study
    sites = np.arange(120) // 40
    with pytest.warns(UserWarning, match="Holding out site 2 leaves only the class"):
        result = evaluate(SVC(), X, sites == 2, groups=groups, sites=sites, cv="site")
    assert result.sensitivity[True] == 0
    with pytest.raises(ValueError, match="one site per patient"):
        evaluate(SVC(), X, sites == 2, groups=groups, sites=np.arange(120) % 2, cv="site")


def test_selection_and_search_are_found_inside_a_threshold(study):
    X, y, groups = study
    search = GridSearchCV(make_pipeline(FisherSelector(), SVC()), {"fisherselector__k": [1]}, cv=2)
    result = evaluate(TunedThreshold(search, n_splits=2), X, y == "a", groups=groups, cv=2)
    assert result.best_params == [{"fisherselector__k": 1}] * 2
    assert result.selection_frequency["x2"] == 1


def test_regressor_accepts_integer_outcomes(study):
    X, _, groups = study
    age = 40 + np.arange(120) // 10
    assert evaluate(RidgeCV(), X + age[:, None], age, groups=groups).r2 > 0.9


def test_bags_with_a_repeated_index_need_groups():
    bags = pd.Series([Bag([[n]]) for n in range(4)], index=list("aabb"))
    with pytest.raises(ValueError, match="needs groups="):
        evaluate(BagClassifier(SVC()), bags, [0, 0, 1, 1])
