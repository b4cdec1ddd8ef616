"""Seeded simulations, and agreement with SciPy and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import histofeat
from histofeat.bags import Bag, BagPooling, PerTile
from histofeat.classifiers import BalancedLDA, TunedThreshold
from histofeat.datasets import Cohort, Roster, load_cohort
from histofeat.evaluation import (
    Evaluation,
    RepeatedPatientKFold,
    _intervals,
    compare,
    evaluate,
    feature_effects,
    permutation_test,
    site_bias,
    validate,
)
from histofeat.features import ColorStats
from histofeat.preprocessing import Augmenter, MacenkoNormalizer


def simulate_result(seed, n_patients, n_tiles, shift):
    """Return a result whose margins are shift + N(0, 1), mostly shared among a patient's tiles."""
    rng, groups = np.random.default_rng(seed), np.arange(n_patients).repeat(n_tiles)
    y = groups % 2
    noise = 0.8 * rng.normal(size=n_patients)[groups] + 0.6 * rng.normal(size=len(y))
    scores = (2 * y - 1) * shift + noise
    return Evaluation(
        classes=np.array([0, 1]),
        rows=np.arange(len(y)),
        y=y,
        groups=groups,
        folds=0 * groups,
        predictions=(scores > 0).astype(int),
        scores=np.column_stack([-scores, scores]),
    )


@pytest.fixture
def reduced_resample_count(monkeypatch):
    monkeypatch.setattr(_intervals, "_N_RESAMPLES", 200)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_patients", "n_tiles", "shift"), [(12, 30, 0.5), (40, 20, 1), (30, 1, 1.3)]
)
def test_intervals_cover_the_truth(reduced_resample_count, n_patients, n_tiles, shift):
    accuracy, auc = stats.norm.cdf([shift, shift * np.sqrt(2)])
    expected = pd.Series(
        {
            "accuracy": accuracy,
            "balanced_accuracy": accuracy,
            "sensitivity[1]": accuracy,
            "auc[1]": auc,
        }
    )
    tables = (
        simulate_result(seed, n_patients, n_tiles, shift).intervals.loc[expected.index]
        for seed in range(300)
    )
    coverage = np.mean(
        [(table["low"] <= expected) & (expected <= table["high"]) for table in tables], axis=0
    )
    assert (coverage >= 0.92).all(), coverage
    assert coverage[:2].max() <= 0.985


@pytest.mark.slow
def test_cross_validated_intervals_cover_chance_when_there_is_no_signal(reduced_resample_count):
    groups, is_covered = np.arange(40).repeat(10), []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(40, 8))[groups] + rng.normal(0, 0.5, (400, 8))
        _, low, high = evaluate(GaussianNB(), X, groups % 2, groups=groups, cv=8).intervals.iloc[0]
        is_covered.append(low <= 0.5 <= high)
    assert 0.92 <= np.mean(is_covered) <= 0.985


def test_a_row_per_patient_gives_wilsons_interval_even_for_a_perfect_score():
    for shift in (0.8, 9):
        result = simulate_result(0, 30, 1, shift)
        expected = stats.binomtest(round(30 * result.accuracy), 30).proportion_ci(method="wilson")
        np.testing.assert_allclose(
            result.intervals.loc["accuracy", ["low", "high"]], expected, atol=0.01
        )


@pytest.mark.slow
def test_paired_difference_covers_the_truth_and_is_narrower_than_unpaired(reduced_resample_count):
    expected = stats.norm.cdf(1) - stats.norm.cdf(0.7)
    rows = [
        compare(simulate_result(seed, 30, 20, 1), simulate_result(seed, 30, 20, 0.7)).loc[
            "accuracy"
        ]
        for seed in range(150)
    ]
    assert 0.91 <= np.mean([row["low"] <= expected <= row["high"] for row in rows]) <= 0.99
    assert all(row["low"] > 0 for row in rows)
    with pytest.raises(ValueError, match="differ in 30"):
        compare(simulate_result(0, 31, 1, 1), simulate_result(0, 30, 1, 1))


@pytest.fixture
def tiles():
    rng, groups = np.random.default_rng(0), np.arange(20).repeat(7)
    y = np.array(["low", "high"])[groups % 2]
    return rng.normal(size=(140, 2)) + (groups % 2)[:, None], y, groups


def test_curves_agree_with_scikit_learn(tiles):
    X, y, groups = tiles
    result = evaluate(LogisticRegression(), X.round(), y, groups=groups, cv=2)
    true, p = y == "low", result.scores[:, 1]
    assert result.per_class["average_precision"]["low"] == pytest.approx(
        metrics.average_precision_score(true, p)
    )
    assert result.brier_score == pytest.approx(metrics.brier_score_loss(true, p))
    np.testing.assert_allclose(
        result.calibration()[["observed", "predicted"]].T,
        calibration_curve(true, p, n_bins=5, strategy="uniform"),
    )
    threshold, precision, recall = result.precision_recall("low").iloc[9]
    assert (precision, recall) == pytest.approx(
        (true[p >= threshold].mean(), np.mean(p[true] >= threshold))
    )


def test_patients_vote_once_in_each_repeat(tiles):
    X, y, groups = tiles
    result = evaluate(
        LogisticRegression(), X, y, groups=groups, cv=RepeatedPatientKFold(5, n_repeats=3)
    )
    table = result.to_frame()
    members = table.groupby("fold")["patient"].agg(frozenset)
    assert members.nunique() > 12
    assert (table.groupby(["fold", "label"])["patient"].nunique() == 2).all()
    grouped = table.groupby(["patient", "fold"])
    np.testing.assert_array_equal(
        result.by_patient().predictions, grouped["prediction"].agg(lambda votes: votes.mode()[0])
    )
    np.testing.assert_allclose(
        result.by_patient("mean").scores, grouped[["p_high", "p_low"]].mean()
    )
    assert result.by_patient().n_patients == 20


def test_threshold_reaches_its_sensitivity_on_new_patients():
    rng, y = np.random.default_rng(0), np.array(["ill", "well", "well", "well"] * 1000)
    X = rng.normal(size=(4000, 1)) + (y == "ill")[:, None]
    for options, sensitivity in [
        ({"sensitivity": 0.9}, 0.9),
        ({"specificity": 0.9}, 0.39),
        ({}, 0.69),
    ]:
        model = TunedThreshold(LogisticRegression(), positive="ill", **options)
        result = evaluate(model, X, y, groups=range(4000), cv=3)
        assert result.sensitivity["ill"] == pytest.approx(
            sensitivity, abs=0.06 if not options else 0.03
        )


@pytest.mark.slow
def test_permutation_p_values_are_uniform_without_signal():
    groups, p_values = np.arange(16).repeat(4), []
    for seed in range(250):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(16, 2))[groups] + rng.normal(0, 0.5, (64, 2))
        options = {"groups": groups, "cv": 2, "n_permutations": 19, "random_state": seed}
        p_values.append(permutation_test(GaussianNB(), X, groups % 2, **options).p_value)
    assert stats.kstest(np.array(p_values) - 0.025, "uniform").pvalue > 0.05
    assert np.mean(np.array(p_values) <= 0.1) <= 0.14


def test_permutation_finds_signal(tiles):
    X, y, groups = tiles
    assert permutation_test(GaussianNB(), X, y, groups=groups, n_permutations=49).p_value == 0.02


def test_label_that_follows_only_the_hospitals_stain(make_image):
    rng, sites = np.random.default_rng(0), np.arange(120) % 4
    y = (rng.random(120) < np.where(sites % 2, 0.9, 0.1)).astype(int)
    # Four stains, of which no three predict the fourth's majority label.
    tints = np.array([[0.8, 1, 1], [1, 0.8, 1], [1, 1, 0.8], [1, 1, 1]])[sites]
    images = [(make_image(seed) * tint).astype(np.uint8) for seed, tint in enumerate(tints)]
    table = ColorStats().set_output(transform="pandas").transform(images)
    model, study = (
        make_pipeline(StandardScaler(), BalancedLDA()),
        {"groups": range(120), "sites": sites},
    )

    assert evaluate(model, table, y, cv=5, **study).balanced_accuracy > 0.8
    across = evaluate(model, table, y, cv="site", **study)
    assert across.per_site.xs("balanced_accuracy", level="metric")[
        "estimate"
    ].mean() == pytest.approx(0.5, abs=0.1)
    assert across.balanced_accuracy < 0.6
    assert permutation_test(model, table, y, n_permutations=19, **study).p_value > 0.05

    bias = site_bias(table, y, **study)
    assert bias.evaluation.balanced_accuracy > 0.9
    assert bias.cramers_v == pytest.approx(np.std(pd.Series(y).groupby(sites).mean()) / y.std())
    assert bias.p_value < 0.001
    assert bias.effects.query("site == 0").index[0].startswith("red")
    assert site_bias(table, np.arange(120) // 4 % 2, **study).p_value == 1


def test_effects_are_welchs_test_on_patients_means(tiles):
    X, y, groups = (array[:-21] for array in tiles)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] * (1 + groups % 2), "constant": 0.1})
    effects = feature_effects(table, y, groups=groups).loc[["a", "b", "constant"]]
    means = table[["a", "b"]].groupby(groups).mean()
    low, high = means[0::2], means[1::2]
    p_values = [*stats.ttest_ind(low, high, equal_var=False).pvalue, 1]
    np.testing.assert_allclose(effects["p_value"], p_values)
    np.testing.assert_allclose(effects["q_value"], stats.false_discovery_control(p_values))
    d = stats.ttest_ind(low, high).statistic * np.sqrt(1 / 9 + 1 / 8)
    np.testing.assert_allclose(effects["effect"], [*d * (1 - 3 / 59), 0])
    assert set(effects["class"]) == {"low"}


def test_effects_within_patients_are_the_paired_test():
    X = np.random.default_rng(0).normal(size=(12, 2, 3)) + 5 * np.arange(12)[:, None, None]
    effects = feature_effects(X.reshape(24, 3), [0, 1] * 12, groups=np.arange(12).repeat(2))
    np.testing.assert_allclose(
        effects.sort_index()["p_value"], stats.ttest_rel(X[:, 0], X[:, 1]).pvalue
    )


def test_regression_on_bags_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 12, 25)
    bags = [Bag(rng.normal(value, 6, (5, 2))) for value in y]
    model = make_pipeline(BagPooling(), Ridge())
    result, predicted = (
        evaluate(model, bags, y),
        cross_val_predict(model, bags, y, cv=LeaveOneOut()),
    )
    np.testing.assert_allclose(result.predictions, predicted)
    assert result.r2 == pytest.approx(metrics.r2_score(y, predicted))
    assert result.mean_absolute_error == pytest.approx(metrics.mean_absolute_error(y, predicted))
    assert result.rank_correlation == pytest.approx(stats.spearmanr(y, predicted).statistic)
    assert (result.intervals.diff(axis=1)[["low", "high"]] * [-1, 1] > 0).all(axis=None)


@pytest.mark.parametrize(
    "first", [MacenkoNormalizer(), MacenkoNormalizer("learn"), Augmenter()], ids=repr
)
def test_only_stateless_steps_are_precomputed(first, images):
    bags, y = [[image, image[::2]] for image in images], [0, 1] * 4
    model = make_pipeline(PerTile(make_pipeline(first, ColorStats())), BagPooling(), BalancedLDA())
    expected = cross_val_predict(model, bags, y, cv=LeaveOneOut(), method="predict_proba")
    np.testing.assert_allclose(evaluate(model, bags, y, cv=LeaveOneOut()).scores, expected)


def test_validation_rejects_what_the_model_has_seen(files, tmp_path):
    def write_cohort(name, rows):
        lines = [f"{files[n]},{patient},{n % 2}\n" for n, patient in rows]
        (tmp_path / name).write_text("path,patient,label\n" + "".join(lines))
        return load_cohort(tmp_path / name)

    training = write_cohort("training.csv", enumerate("abcd"))
    model = make_pipeline(ColorStats(), BalancedLDA()).fit(training.X, training.y)
    external = write_cohort("external.csv", [(4, "e"), (5, "f"), (6, "f")])
    result = validate(model, external, training=training)
    np.testing.assert_array_equal(result.scores, model.predict_proba(external.X))
    assert result.n_patients == 2
    with pytest.raises(ValueError, match="needs training="):
        validate(model, external)

    model.training_roster_ = Roster.of(training)
    assert not any(text in repr(model.training_roster_) for text in ("'a'", "tile"))
    with pytest.raises(ValueError, match="specimen suffix: 'B'"):
        validate(model, write_cohort("same patient.csv", [(4, "e"), (5, "B")]))
    files[7].write_bytes(files[0].read_bytes())
    with pytest.raises(ValueError, match=r"these images: .*tile7\.png"):
        validate(model, write_cohort("same image.csv", [(4, "e"), (7, "g")]).by_patient())
    with pytest.raises(ValueError, match=r"not the labels \[2\]"):
        validate(model, Cohort(external.X, np.array([0, 1, 2]), external.groups))


def test_roster_guards_frozen_parts_and_is_void_after_a_refit(files, tmp_path):
    cohort = Cohort(np.array(files, object), np.arange(8) % 2, np.array(list("abcdefgh")))
    training, external = cohort.subset(slice(4)), cohort.subset(slice(4, 8))
    model = make_pipeline(ColorStats(), BalancedLDA()).fit(training.X, training.y)
    histofeat.save(model, tmp_path / "model", training=training)
    loaded = histofeat.load(tmp_path / "model")
    assert validate(loaded, external).n_patients == 4
    with pytest.raises(ValueError, match="trained on these patients: a, b, c, d"):
        evaluate(FrozenEstimator(loaded), cohort)
    with pytest.raises(ValueError, match="needs training="):
        validate(loaded.fit(cohort.X, cohort.y), external)


def test_mismatched_or_misaligned_inputs_are_rejected():
    result = simulate_result(0, 10, 5, 1)
    with pytest.raises(ValueError, match="same rows"):
        compare(result, result.by_patient())
    table = pd.DataFrame({"a": range(4)}, index=list("wxyz"))
    with pytest.raises(ValueError, match="in another order"):
        feature_effects(table, pd.Series([0, 0, 1, 1], list("zyxw")), groups=range(4))
