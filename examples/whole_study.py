"""A whole study: hospitals, clinical variables, validation, and the features that matter."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histofeat import evaluation
from histofeat.datasets import load_cohort, make_cohort
from histofeat.recipes import slide_classifier

with tempfile.TemporaryDirectory() as directory_name:
    print("This cohort is synthetic: 60 patients, with one to three annotated slides each.")
    directory, rng = Path(directory_name), np.random.default_rng(0)
    slides = make_cohort(directory, n_patients=60, slides_per_patient=3, side=500, mpp=0.5).table
    slides = slides[(slides.index % 3 == 0) | (rng.random(len(slides)) < 0.4)]
    slides.drop(columns="label").to_csv(directory / "slides.csv", index=False)
    clinical = slides[["patient", "label"]].drop_duplicates()
    is_solid = clinical["label"] == "solid"
    clinical["site"] = rng.choice(["north", "south", "west"], 60)
    clinical["age"] = rng.normal(60 + 6 * is_solid, 10).round()
    clinical["stage"] = 1 + rng.binomial(3, 0.35 + 0.15 * is_solid)
    clinical.to_csv(directory / "clinical.csv", index=False)

    # The study itself starts here. The smallest of these tumors contain only a few tiles.
    warnings.filterwarnings("ignore", "Fewer than n_tiles")
    model = slide_classifier(n_tiles=12, within="tumor", n_jobs=-1)
    cohort = load_cohort(directory / "slides.csv", clinical=directory / "clinical.csv")
    cohort = cohort.without(cohort.check(model["tiles"]))
    print(cohort, cohort.excluded, sep="\n")
    patients, folds = cohort.by_patient(), evaluation.RepeatedPatientKFold(5, n_repeats=2)

    result = evaluation.evaluate(model, patients, cv=10)
    print("\nImages alone", result, result.calibration(), sep="\n")
    print(evaluation.permutation_test(model, patients, n_permutations=19))

    print("\nHas it learned the hospital?")
    table = model[:3].set_output(transform="pandas").fit_transform(patients.X)
    print(evaluation.site_bias(table, patients.y, groups=patients.groups, sites=patients.sites))
    print(evaluation.evaluate(model, patients, cv="site").per_site.round(2))
    is_west = patients.sites == "west"
    final_model = evaluation.fit_by_patient(model, patients.subset(~is_west))
    print(evaluation.validate(final_model, patients.subset(is_west)))

    print("\nDo images add to age and stage?")
    joined = cohort.by_patient(clinical=True)
    clinical_branch = ("clinical", StandardScaler(), ["age", "stage"])
    regression = LogisticRegression(alpha=10, class_weight="balanced")
    combined, clinical_only = (
        evaluation.evaluate(make_pipeline(ColumnTransformer(columns), regression), joined, cv=folds)
        for columns in ([("images", model[:-1], "slides"), clinical_branch], [clinical_branch])
    )
    print(
        evaluation.compare(combined, clinical_only)
        .loc[["balanced_accuracy", "auc[solid]"]]
        .round(2)
    )

    print("\nWhich features matter?")
    effects = evaluation.feature_effects(table, patients.y, groups=patients.groups)
    print(effects.head(8).round(3).to_string())
