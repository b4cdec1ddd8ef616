"""Balanced accuracy on public data, leaving one patient out."""

import warnings

import numpy as np
from _common import get_data_directory, print_header, print_row
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from histofeat.bags import BagClassifier, BagDissimilarity, BagPooling, PerTile
from histofeat.classifiers import BalancedLDA
from histofeat.datasets import load_cohort
from histofeat.evaluation import evaluate
from histofeat.features import LBP, ColorStats, FeatureSet, GlandGraph, GlandMorphometry, Haralick
from histofeat.preprocessing import MacenkoNormalizer
from histofeat.recipes import (
    neuroblastoma_differentiation,
    neuroblastoma_stroma,
    slide_classifier,
    tissue_texture,
)


def format_score(result, metric="balanced_accuracy"):
    estimate, low, high = result.intervals.loc[metric]
    return f"{estimate:.3f} ({low:.2f} to {high:.2f})"


def score_model(estimator, cohort):
    return format_score(evaluate(estimator, cohort))


def make_features():
    return FeatureSet([("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())])


def make_svm():
    return make_pipeline(make_features(), StandardScaler(), SVC())


def load_public_cohorts():
    return {
        "Kather 2016": load_cohort(
            get_data_directory() / "kather2016", patient=r"HE-(\d+)", mpp=0.495
        ),
        "GlaS": load_cohort(get_data_directory() / "glas/cohort.csv"),
        "BreaKHis": load_cohort(get_data_directory() / "breakhis/cohort.csv", mpp=1.0),
    }


if __name__ == "__main__":
    cohorts = load_public_cohorts()
    kather, glas, breakhis = cohorts.values()
    columns = {
        "color + Haralick + LBP, RBF SVM": make_svm(),
        "the same after Macenko": make_pipeline(MacenkoNormalizer(), make_svm()),
        "`tissue_texture()`": tissue_texture(),
    }
    print_header("data", "images", "patients", *columns)
    for name, cohort in cohorts.items():
        scores = (score_model(model, cohort) for model in columns.values())
        print_row(name, f"{len(cohort):,}", len(set(cohort.groups)), *scores)

    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    leaky = (
        evaluate(model, kather.X, kather.y, groups=range(len(kather)), cv=folds)
        for model in columns.values()
    )
    scores = (f"{result.balanced_accuracy:.3f}" for result in leaky)
    print_row("Kather 2016, ten random folds of tiles, which leak", f"{len(kather):,}", "", *scores)

    two_classes, patients = (
        kather.subset(np.isin(kather.y, ["01_TUMOR", "02_STROMA"])),
        breakhis.by_patient(),
    )
    scaled, lda = (
        PerTile(make_pipeline(make_features(), StandardScaler())),
        [StandardScaler(), BalancedLDA()],
    )
    glands = FeatureSet([("shape", GlandMorphometry()), ("graph", GlandGraph())])
    print_header("data", "model", "balanced accuracy")
    for data, cohort, name, model in [
        (
            "Kather, tumor and stroma",
            two_classes,
            "`neuroblastoma_stroma()`",
            neuroblastoma_stroma(),
        ),
        ("", two_classes, "its finest level alone", neuroblastoma_stroma(n_levels=1)),
        ("", two_classes, "`neuroblastoma_differentiation()`", neuroblastoma_differentiation()),
        ("", two_classes, "its finest level alone", neuroblastoma_differentiation(n_levels=1)),
        (
            "BreaKHis, by patient",
            patients,
            "`BagPooling`, LDA",
            make_pipeline(scaled, BagPooling(), *lda),
        ),
        ("", patients, "`BagDissimilarity`, LDA", make_pipeline(scaled, BagDissimilarity(), *lda)),
        ("", patients, "`BagClassifier(tissue_texture())`", BagClassifier(tissue_texture())),
        ("", patients, "`slide_classifier()`", slide_classifier()),
        ("GlaS", glas, "`GlandMorphometry` + `GlandGraph`, LDA", make_pipeline(glands, *lda)),
    ]:
        with warnings.catch_warnings(action="ignore"):  # these images hold few tiles
            print_row(data, name, score_model(model, cohort))
