"""Grade gliomas with two small networks, and score each of them, each sample and each patient.

    python examples/grade_gliomas.py [slides.csv [GBM_LABEL II_LABEL III_LABEL]]

With a cohort, the tiles and the training are the paper's. The networks are histofeat's designs.
"""

import sys
import tempfile

import numpy as np
from sklearn.model_selection import train_test_split

from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import fit_by_patient, validate
from histofeat.recipes import glioma_grading


def run_experiment(model, patients):
    """Train on two thirds of the patients, and test on the others."""
    rows = train_test_split(
        np.arange(len(patients)), test_size=1 / 3, stratify=patients.y, random_state=0
    )
    train, test = map(patients.subset, rows)
    model = fit_by_patient(model, train)
    modules = model["vote"].estimator_
    for network in modules.estimators_:
        errors, held_out = network.history_["error"], network.history_["held_out_error"]
        print(
            f"{network.model}: after {len(errors)} epochs, the error is {errors[-1]:.0%} in "
            f"training and {held_out[-1]:.0%} in validation"
        )

    samples = model[:-1].transform(test.X)
    print("\nEach module by itself, on the test patients' samples")
    print(model["vote"].diagnostics(samples, test.y).round(2).to_string())
    is_correct = [modules.predict(bag) == label for bag, label in zip(samples, test.y, strict=True)]
    print(f"\nBoth modules, per sample: accuracy {np.concatenate(is_correct).mean():.2f}")

    result = validate(model, test)
    print("\nBy the vote of each patient's samples", result, result.confusion_matrix, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        model = glioma_grading(grades=sys.argv[2:] or ("GBM", "II", "III"), n_jobs=-1)
        run_experiment(model, load_cohort(sys.argv[1]).by_patient())
    else:
        print("These patients are synthetic, so the figures do not apply to glioma.")
        grades = "glandular", "solid", "spindle"
        model = glioma_grading(
            1, size=32, mpp=1, grades=grades, epochs=15, batch_size=16, augment=True
        )
        with tempfile.TemporaryDirectory() as directory:
            cohort = make_cohort(directory, n_patients=45, n_classes=3, side=450, mpp=1)
            run_experiment(model, cohort.by_patient())
