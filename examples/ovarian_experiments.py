"""The experiments of the ovarian subtyping paper, on a table of slides or on synthetic patients.

    python examples/ovarian_experiments.py [slides.csv]

Each class needs at least eight patients. Features are extracted once, and every experiment after
the first reads them from the cache.
"""

import sys
import tempfile
from itertools import combinations

import numpy as np
from scipy import special, stats
from sklearn.base import clone
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedShuffleSplit
from sklearn.pipeline import Pipeline

from histofeat.bags import BagPooling
from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import evaluate
from histofeat.recipes import ovarian_subtypes


def hold_out_one_per_class(y, repeats, ratio=None):
    """Hold out a patient of each class. With a ratio, one class outnumbers the others by it."""
    rng = np.random.default_rng(0)
    for _ in range(repeats):
        classes = [rng.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
        training = sorted(
            (rows[1:] for rows in rng.permutation(np.fromiter(classes, object))), key=len
        )
        if ratio:
            minority_count = max(1, min(len(training[0]), len(training[-1]) // ratio))
            training = [
                *(rows[:minority_count] for rows in training[:-1]),
                training[-1][: minority_count * ratio],
            ]
        yield np.concatenate(training), np.array([rows[0] for rows in classes])


def run_experiments(patients, n_tiles, repeats):
    """Print each experiment's accuracy."""
    model, X, y = ovarian_subtypes(n_tiles, n_jobs=-1), patients.X, patients.y
    folds = list(hold_out_one_per_class(y, repeats))

    def compute_accuracy(estimator, cv=folds):
        return evaluate(estimator, X, y, cv=cv).accuracy

    print("Modules, leaving out one patient per class")
    steps = dict(model.steps)
    for name, changes in {
        "pooled features, SVM": {"distance": BagPooling("mean"), "select": None, "lda": None},
        "+ dissimilarity": {"select": None, "lda": None},
        "+ Fisher selection": {"lda": None},
        "+ LDA": {},
    }.items():
        ablated = clone(Pipeline(list((steps | changes).items()))).set_params(svm__max_iter=10**6)
        print(f"  {name:<22}{compute_accuracy(ablated):.2f}")

    scores = [
        compute_accuracy(clone(model).set_params(tiles__random_state=seed)) for seed in range(5)
    ]
    print(f"Five tile samplings: {np.mean(scores):.2f} ± {np.std(scores):.2f}")

    iterated = evaluate(
        model, X, y, cv=RepeatedStratifiedKFold(n_splits=3, n_repeats=3, random_state=0)
    )
    scores = [
        np.mean((iterated.predictions == iterated.y)[iterated.folds // 3 == n]) for n in range(3)
    ]
    print(f"Iterated three-fold validation: {np.mean(scores):.2f} ± {np.std(scores):.2f}")

    for ratio in (1, 2, 3, 7):
        # LDA cannot learn a covariance from one patient per class, so it is disabled.
        unbalanced = clone(model).set_params(lda=None, svm__max_iter=10**6)
        accuracy = compute_accuracy(unbalanced, hold_out_one_per_class(y, repeats, ratio))
        print(f"Imbalance 1:{ratio}: {accuracy:.2f}")

    print("Pairs on half splits: accuracy, and uncertainty (entropy of the margin, in bits)")
    for pair in combinations(np.unique(y), 2):
        rows, halves = np.isin(y, pair), StratifiedShuffleSplit(2, test_size=0.5, random_state=0)
        result = evaluate(model, X[rows], y[rows], cv=halves)
        uncertainty = stats.entropy(special.expit(result.scores), base=2, axis=1).mean()
        print(f"  {' vs '.join(map(str, pair)):<26}{result.accuracy:.2f}  {uncertainty:.2f}")

    result = evaluate(model, X, y)
    correct_count, chance_count = (
        np.sum(result.predictions == y),
        round(len(y) / len(result.classes)),
    )
    table = [[correct_count, len(y) - correct_count], [chance_count, len(y) - chance_count]]
    print(result, result.confusion_matrix, sep="\n")
    print(
        f"Fisher's exact test against chance: p = {stats.fisher_exact(table, 'greater').pvalue:.1g}"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run_experiments(load_cohort(sys.argv[1]).by_patient(), n_tiles=20, repeats=100)
    else:
        print("These patients are synthetic, so the scores do not apply to ovarian carcinoma.")
        with tempfile.TemporaryDirectory() as directory:
            cohort = make_cohort(directory, n_patients=40, n_classes=5, side=520, mpp=0.5)
            run_experiments(cohort.by_patient(), n_tiles=2, repeats=8)
