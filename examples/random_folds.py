r"""See how much random folds of tiles overstate the accuracy on new patients.

python examples/random_folds.py                    # small synthetic tiles
python examples/random_folds.py cohort.csv         # a table: path, patient, label
python examples/random_folds.py Kather_texture_2016_image_tiles_5000 --patient 'HE-(\d+)'

Kather et al. (2016) report an accuracy of 0.874 on 5,000 colorectal tiles, from ten random folds.
Such folds test on patients who are also in training, so a model gains by learning their stains.
"""

import argparse
import sys
import tempfile

import pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import evaluate
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick
from histofeat.recipes import tissue_texture


def compare_protocols(cohort):
    """Print two models' balanced accuracies, under random folds and with patients held out."""
    members = [("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())]
    svm = make_pipeline(FeatureSet(members, n_jobs=-1), StandardScaler(), SVC())
    models = {"color, Haralick, LBP, SVM": svm, "tissue_texture()": tissue_texture(n_jobs=-1)}
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    print(cohort, end="\n\n")
    rows = {}
    for name, model in models.items():
        # evaluate rejects folds that share a patient, so each tile is given a distinct group.
        leaky = evaluate(model, cohort.X, cohort.y, groups=range(len(cohort)), cv=folds)
        estimate, low, high = evaluate(model, cohort).intervals.loc["balanced_accuracy"]
        rows[name] = {
            "ten random folds": f"{leaky.balanced_accuracy:.3f}",
            "one patient left out (95% interval)": f"{estimate:.3f} ({low:.2f} to {high:.2f})",
        }
    print("Balanced accuracy", pd.DataFrame(rows).T.to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a cohort table, or a directory per class")
    parser.add_argument("--patient", help="a regular expression that finds the patient in a path")
    arguments = parser.parse_args()
    if arguments.source is None:
        print("No tiles were given, so these are synthetic.")
        with tempfile.TemporaryDirectory() as directory:
            slides = make_cohort(directory, n_patients=12, n_classes=3, side=400, mpp=0.5)
            compare_protocols(slides.tiles(96, labels="patient", n_tiles=15, within="tumor"))
    else:
        try:
            compare_protocols(load_cohort(arguments.source, patient=arguments.patient))
        except (OSError, ValueError) as error:
            sys.exit(str(error))
