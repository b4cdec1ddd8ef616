import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from histofeat.base import fit_with_groups
from histofeat.classifiers import CalibratedLDA, PatientLDA, ShiftDetector
from histofeat.classifiers._gaussians import Moments, make_memberships


def draw_cohort(seed, patient_count=40, signal=0.0, column_count=60, tile_count=10):
    """Return tiles whose variation is mostly between patients, with `signal` in column 0."""
    rng, groups = np.random.default_rng(seed), np.arange(patient_count).repeat(tile_count)
    X = rng.normal(size=(patient_count, column_count))[groups]
    X += 0.4 * rng.normal(size=X.shape)
    X[:, 0] += signal * (groups % 2)
    return X, groups % 2, groups


def test_discriminants_are_those_of_patient_lda():
    X, y, groups = draw_cohort(0, signal=3)
    model, reference = (cls().fit(X, y, groups=groups) for cls in (CalibratedLDA, PatientLDA))
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-9)
    X_new = draw_cohort(1, signal=3)[0]
    np.testing.assert_array_equal(model.predict(X_new), reference.predict(X_new))


def test_subtracting_a_fold_equals_refitting_without_it():
    X, y, _ = draw_cohort(0, column_count=4)
    memberships = make_memberships(y, np.random.default_rng(0).uniform(1, 2, len(y)))
    moments = Moments.from_rows(X + 100, memberships)
    remainder = moments - Moments.from_rows(X[:50] + 100, memberships[:50], moments.origin)
    _, means, cholesky = remainder.estimate_gaussians(0)
    weights = memberships[50:].sum(axis=1)
    expected = [np.average(X[50:], axis=0, weights=column) for column in memberships[50:].T]
    np.testing.assert_allclose(means - 100, expected)
    residuals = X[50:] - np.array(expected)[y[50:]]
    np.testing.assert_allclose(
        cholesky @ cholesky.T, residuals.T * weights @ residuals / weights.sum()
    )


@pytest.mark.parametrize("has_groups", [True, False])
def test_uninformative_labels_get_no_confident_probability(has_groups):
    confidences = []
    for seed in range(6):
        X, y, groups = draw_cohort(seed)
        model = CalibratedLDA().fit(X, y, groups=groups if has_groups else None)
        confidences.append(model.predict_proba(draw_cohort(100 + seed)[0]).max(axis=1))
    assert np.mean(confidences) < 0.6
    assert np.max(confidences) < 0.99
    assert PatientLDA().fit(X, y, groups).predict_proba(draw_cohort(9)[0]).max(axis=1).mean() > 0.85


def test_confidence_matches_accuracy_on_new_patients():
    gaps = []
    for seed in range(8):
        model = CalibratedLDA().fit(*draw_cohort(seed, 60, signal=3))
        X, y, _ = draw_cohort(100 + seed, 500, signal=3, tile_count=1)
        gaps.append(model.predict_proba(X).max(axis=1).mean() - model.score(X, y))
    assert abs(np.mean(gaps)) < 0.05


def test_probabilities_approach_the_true_posterior():
    X, y, _ = draw_cohort(0, 4000, signal=2, column_count=1, tile_count=1)
    grid = np.linspace(-1, 3, 9)
    actual = CalibratedLDA().fit(X, y).predict_proba(grid[:, None])[:, 1]
    np.testing.assert_allclose(actual, expit(2 * (grid - 1) / 1.16), atol=0.03)


def test_flagged_rows_get_no_confident_class():
    X, y, groups = draw_cohort(0, signal=12, column_count=5)
    model = CalibratedLDA().fit(X, y, groups)
    rows = np.array([[12, 0, 0, 0, 0], [20, 0, 0, 0, 0], [12, 50, 0, 0, 0]])
    assert (model.compute_shift(rows) > 1).tolist() == [False, True, True]
    assert model.predict(rows[:2]).tolist() == [1, 1]
    confidences = model.predict_proba(rows).max(axis=1)
    assert confidences[0] > 0.95
    assert confidences[1:].max() <= 0.75


def test_copies_share_half_of_the_weight_and_do_not_widen_the_detector():
    X, y, groups = draw_cohort(0, column_count=3)
    is_copy = np.arange(4 * len(y)) >= len(y)
    arguments = np.vstack([X, X + 8, X + 8, X + 8]), np.tile(y, 4), np.tile(groups, 4)
    model, plain = CalibratedLDA().fit(*arguments, is_copy), CalibratedLDA().fit(X, y, groups)
    np.testing.assert_allclose(model.means_, plain.means_ + 4)
    np.testing.assert_allclose(model.compute_shift(X), plain.compute_shift(X))


def test_false_alarm_rate_holds_for_new_patients():
    rates = [
        np.mean(
            fit_with_groups(ShiftDetector(0.05), *draw_cohort(seed)).compute_shift(
                draw_cohort(100 + seed, 400, tile_count=1)[0]
            )
            > 1
        )
        for seed in range(8)
    ]
    assert 0.005 < np.mean(rates) < 0.08


def test_threshold_of_gaussian_rows_is_the_chi_quantile():
    X = np.random.default_rng(0).normal(size=(20_000, 3)) * [1, 2, 3] + 50
    detector = ShiftDetector(0.05).fit(X)
    assert detector.threshold_ == pytest.approx(stats.chi(3).ppf(0.95), rel=0.02)
    np.testing.assert_allclose(detector.compute_deviations([[52, 44, 50]]), [[2, -3, 0]], atol=0.06)


def test_detector_leaves_the_features_of_a_pipeline_unchanged():
    X, y, _ = draw_cohort(0, signal=2, column_count=3)
    actual = make_pipeline(ShiftDetector(), SVC()).fit(X, y).decision_function(X)
    np.testing.assert_array_equal(actual, SVC().fit(X, y).decision_function(X))


@pytest.mark.parametrize("groups", [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 2, 3]])
def test_tiny_cohorts_and_constant_columns_give_finite_probabilities(groups):
    X, y = np.array([[0, 7], [0, 7], [1, 7], [1, 7]]), [0, 0, 1, 1]
    model = CalibratedLDA().fit(X, y, groups)
    assert model.predict(X).tolist() == y
    assert model.predict_proba(X).max() < 0.95
