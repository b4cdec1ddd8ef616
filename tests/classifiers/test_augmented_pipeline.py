from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import histofeat
from histofeat.base import GroupAwareMixin
from histofeat.classifiers import AugmentedPipeline
from histofeat.evaluation import evaluate, fit_by_patient
from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats
from histofeat.preprocessing import AcquisitionAugmenter, HistogramEqualizer

Y, GROUPS = np.arange(8) % 2, np.array(list("aabbccdd"))


class Recorder(GroupAwareMixin, ClassifierMixin, BaseEstimator):
    def fit(self, X, y, groups=None, is_copy=None, sample_weight=None):
        self.classes_, self.X_, self.y_ = np.unique(y), X, y
        self.groups_ = self.resolve_groups(X, y, groups)
        self.is_copy_, self.sample_weight_ = is_copy, sample_weight
        return self

    def predict(self, X):
        self.predicted_rows_ = X
        return self.classes_[np.zeros(len(X), int)]


def make_model(last=None, **params):
    return AugmentedPipeline([("color", ColorStats()), ("last", last or Recorder())], **params)


def test_steps_are_fitted_on_originals_and_distinct_copies(images):
    last = make_model(n_copies=2).fit(images, Y, last__sample_weight=np.arange(8))[-1]
    copies = [AcquisitionAugmenter(random_state=seed).fit_transform(images) for seed in (0, 1)]
    np.testing.assert_array_equal(
        last.X_, ColorStats().transform([*images, *copies[0], *copies[1]])
    )
    assert len(np.unique(last.X_, axis=0)) == 24
    assert last.is_copy_.tolist() == [False] * 8 + [True] * 16
    np.testing.assert_array_equal(last.y_, np.tile(Y, 3))
    np.testing.assert_array_equal(last.sample_weight_, np.tile(np.arange(8), 3))
    np.testing.assert_array_equal(last.groups_, np.tile(np.arange(8), 3))


@pytest.mark.parametrize(
    "route", ["groups", "step", "fit_by_patient", "search", "nested", "routing"]
)
def test_copies_have_the_patient_of_their_original(images, route):
    model = make_model(n_copies=1)
    if route == "groups":
        model.fit(images, Y, groups=GROUPS)
    elif route == "step":
        model.fit(pd.Series(images), pd.Series(Y), last__groups=GROUPS)
    elif route == "fit_by_patient":
        model = fit_by_patient(model, images, Y, groups=GROUPS)
    elif route == "search":
        model = fit_by_patient(GridSearchCV(model, {}), images, Y, groups=GROUPS).best_estimator_
    elif route == "nested":
        model = fit_by_patient(
            make_pipeline(HistogramEqualizer(), model), images, Y, groups=GROUPS
        )[-1]
    else:
        with config_context(enable_metadata_routing=True):
            model.fit(images, Y, groups=GROUPS)
    np.testing.assert_array_equal(model[-1].groups_, np.tile(GROUPS, 2))


def test_routed_metadata_reaches_the_steps(images):
    with config_context(enable_metadata_routing=True):
        model = make_model(Recorder().set_fit_request(sample_weight=True), n_copies=1)
        params = {"groups": GROUPS, "sample_weight": np.arange(8)}
        result = cross_validate(
            model,
            images,
            Y,
            cv=GroupKFold(2),
            params=params,
            scoring="accuracy",
            return_estimator=True,
        )
    for fitted in result["estimator"]:
        np.testing.assert_array_equal(fitted[-1].groups_, GROUPS[fitted[-1].sample_weight_])


def test_inner_folds_keep_a_copy_with_its_original(images):
    class Detector(Recorder):
        def predict(self, X):
            assert len(self.groups_) == 4 * len(set(self.groups_))
            return super().predict(X)

    search = GridSearchCV(Detector(), {}, cv=2, error_score="raise")
    assert make_model(search).fit(images, Y)[-1].n_splits_ == 2


def test_prediction_and_slices_see_only_originals(images):
    model = make_model().fit(images, Y)
    model.predict(images[:2])
    np.testing.assert_array_equal(model[-1].predicted_rows_, ColorStats().transform(images[:2]))
    assert type(model[:1]) is Pipeline
    assert len(model[:1].fit_transform(images)) == 8
    assert make_model(StandardScaler()).fit_transform(images).shape == (8, 13)


def test_cross_validation_extracts_each_copy_once(images, monkeypatch):
    counts, extract = Counter(), ColorStats.extract

    def count_and_extract(self, image):
        counts[image.rgb.tobytes()] += 1
        return extract(self, image)

    monkeypatch.setattr(ColorStats, "extract", count_and_extract)
    search = GridSearchCV(make_model(GaussianNB()), {"n_copies": [0, 3]})
    evaluate(search, images, Y, groups=GROUPS)
    cross_val_score(make_model(GaussianNB()), images, Y, cv=2, error_score="raise")
    assert len(counts) == 32
    assert set(counts.values()) == {1}


def test_without_copies_it_is_a_plain_pipeline(images):
    model = make_model(GaussianNB(), n_copies=0)
    expected = clone(Pipeline(model.steps)).fit(images, Y).predict_proba(images)
    np.testing.assert_array_equal(model.fit(images, Y).predict_proba(images), expected)


def test_copies_can_be_made_after_a_step(images):
    steps = [("equalize", HistogramEqualizer()), *make_model().steps]
    last = AugmentedPipeline(steps, after="equalize", n_copies=1).fit(images, Y)[-1]
    copies = AcquisitionAugmenter().fit_transform(HistogramEqualizer().transform(images))
    np.testing.assert_array_equal(last.X_[8:], ColorStats().transform(copies))


def test_saved_model_predicts_the_same(images, tmp_path):
    model = make_model(GaussianNB()).fit(images, Y, groups=GROUPS)
    histofeat.save(model, tmp_path / "model")
    loaded = histofeat.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(images), model.predict_proba(images))
    assert repr(clone(loaded)) == repr(model)


@pytest.mark.parametrize("params", [{"n_copies": -1}, {"after": "last"}, {"random_state": None}])
def test_invalid_parameter_is_named(images, params):
    with pytest.raises(ParameterError) as caught:
        make_model(**params).fit(images, Y)
    assert caught.value.parameter in params


def test_evaluate_extracts_once_without_a_cache_and_equals_plain_fits(images, monkeypatch):
    model = make_model(GaussianNB(), random_state=2).set_params(color__cache=False)
    options = {"groups": GROUPS, "cv": GroupKFold(4)}
    expected = cross_val_predict(model, images, Y, method="predict_proba", **options)
    calls, extract = [], ColorStats.extract
    monkeypatch.setattr(ColorStats, "extract", lambda *args: calls.append(1) or extract(*args))
    np.testing.assert_array_equal(evaluate(model, images, Y, **options).scores, expected)
    assert len(calls) == 32
