"""Time the patient-level steps: dissimilarities, the ovarian recipe, and a study's statistics.

Arguments, if any, select benchmarks by name. Each runs in a new process, to measure its memory.
"""

import multiprocessing
import sys
import tempfile
import warnings

import numpy as np
from _common import (
    get_peak_megabytes,
    print_header,
    print_row,
    time_call,
    time_functions,
    use_one_thread,
)
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.model_selection import LeaveOneOut, cross_val_score

from histofeat.bags import Bag, BagDissimilarity
from histofeat.classifiers import BalancedLDA
from histofeat.datasets import make_cohort
from histofeat.evaluation import Evaluation, evaluate, permutation_test
from histofeat.features import clear_cache
from histofeat.recipes import ovarian_subtypes, slide_classifier


def time_dissimilarity():
    bags = [Bag(rows) for rows in np.random.default_rng(0).normal(size=(500, 100, 200))]
    duration = time_call(lambda: BagDissimilarity().fit_transform(bags))
    sample = time_functions(
        lambda: [cdist(bags[0].values, bag.values).min(axis=1).mean() for bag in bags]
    )[0]
    peer = sample * 499 / 2  # each pair once, which favors the peer
    result = (
        f"{duration:.1f} s, {peer / duration:.1f}x `cdist` per pair, {get_peak_megabytes():.0f} MB"
    )
    print_row("`BagDissimilarity`, 500 patients × 100 tiles × 200 features", result)


def time_ovarian_recipe():
    with tempfile.TemporaryDirectory() as directory:
        patients = make_cohort(
            directory, n_patients=80, n_classes=5, side=800, mpp=0.5
        ).by_patient()
        model = ovarian_subtypes(n_tiles=4)
        model[:2].fit(patients.X[:2])
        clear_cache()
        single_pass = time_call(lambda: model[:2].fit_transform(patients.X[::5])) * 5
        clear_cache()
        uncached = time_call(lambda: evaluate(model, patients))
        cached = time_call(lambda: cross_val_score(model, patients.X, patients.y, cv=LeaveOneOut()))
    print_row(
        "`ovarian_subtypes`: one pass over 80 patients × 4 tiles, from a fifth",
        f"{single_pass:.0f} s",
    )
    print_row(
        "leaving one patient out, from an empty cache",
        f"{uncached / single_pass:.2f}x that, {get_peak_megabytes():.0f} MB",
    )
    print_row("the same in `cross_val_score`, with features cached", f"{cached:.0f} s")


def time_study():
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        patients = make_cohort(directory, n_patients=120, side=500, mpp=0.5).by_patient()
        model = slide_classifier(n_tiles=12)
        first, cached = (time_call(lambda: evaluate(model, patients)) for _ in range(2))
        shuffled = time_call(lambda: permutation_test(model, patients))
    print_row(
        "`slide_classifier`, 120 patients × up to 12 tiles, one left out",
        f"{first:.1f} s; cached {cached:.1f} s",
    )
    print_row("its permutation test, 199 shuffles", f"{shuffled:.1f} s")


def time_intervals():
    rng, n = np.random.default_rng(0), 100_000
    for n_classes in (2, 8):
        y, groups = rng.integers(n_classes, size=n), rng.integers(120, size=n)
        scores = rng.normal(size=(n, n_classes)) + (y[:, None] == np.arange(n_classes))
        fields = {"rows": np.arange(n), "y": y, "groups": groups, "folds": groups, "scores": scores}
        fields |= {"classes": np.arange(n_classes), "predictions": scores.argmax(axis=1)}
        duration = time_functions(lambda fields=fields: Evaluation(**fields).intervals, rounds=1)[0]
        print_row(f"intervals for 100,000 tiles, {n_classes} classes", f"{duration:.1f} s")


def measure_coverage():
    """Count how often an interval contains the true accuracy of a model trained on the cohort."""
    for n_patients, shift in [(20, 1.0), (60, 1.0), (60, 0.3), (60, 0.0)]:
        groups, is_covered = np.arange(n_patients).repeat(20), []
        for seed in range(300):
            rng, y = np.random.default_rng(seed), groups % 2
            X = 0.8 * rng.normal(size=(n_patients, 3))[groups] + 0.6 * rng.normal(size=(len(y), 3))
            X[:, 0] += shift * (2 * y - 1)
            _, low, high = evaluate(BalancedLDA(), X, y, groups=groups, cv=5).intervals.loc[
                "accuracy"
            ]
            lda = BalancedLDA().fit(X, y).lda_
            margins = shift * lda.coef_[0, 0] + np.array([-1, 1]) * lda.intercept_[0]
            is_covered.append(
                low <= stats.norm.cdf(margins / np.linalg.norm(lda.coef_)).mean() <= high
            )
        signal = {1: "a strong signal", 0.3: "a weak signal", 0: "no signal"}[shift]
        print_row(
            f"coverage of 95% intervals, {n_patients} patients, {signal}",
            f"{np.mean(is_covered):.0%} of 300",
        )


BENCHMARKS = {
    "dissimilarity": time_dissimilarity,
    "ovarian": time_ovarian_recipe,
    "study": time_study,
    "intervals": time_intervals,
    "coverage": measure_coverage,
}


def run_benchmark(name):
    use_one_thread()
    BENCHMARKS[name]()


if __name__ == "__main__":
    print_header("work", "measured")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(run_benchmark, sys.argv[1:] or BENCHMARKS, chunksize=1)
