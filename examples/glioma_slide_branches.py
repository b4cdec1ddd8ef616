"""Compare the slide branches of the glioma challenge's three best entries.

    python examples/glioma_slide_branches.py [slides.csv]

With a cohort, the tiles and networks are the paper's, in five folds, which needs a GPU.
"""

import sys
import tempfile

from sklearn.model_selection import StratifiedShuffleSplit

from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import evaluate
from histofeat.recipes import glioma_active_branch, glioma_dropout_branch, glioma_outlier_branch


def compare_branches(patients, cv, **params):
    """Print each branch's scores on held-out patients."""
    for recipe in (glioma_outlier_branch, glioma_dropout_branch, glioma_active_branch):
        result = evaluate(recipe(**params), patients, cv=cv)
        print(f"{recipe.__name__:<23}accuracy {result.accuracy:.2f}, AUC {result.auc.mean():.2f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare_branches(load_cohort(sys.argv[1]).by_patient(), 5, n_jobs=-1)
    else:
        print("These patients are synthetic and the networks tiny and not pretrained, so the")
        print("scores do not apply to glioma, and do not rank the branches.")
        tiles = {"n_tiles": 8, "size": 32, "mpp": 2}
        network = {"model": "test_resnet", "weights": None, "epochs": 5, "learning_rate": 3e-3}
        with tempfile.TemporaryDirectory() as directory:
            patients = make_cohort(directory, n_patients=40, side=400, mpp=2).by_patient()
            split = StratifiedShuffleSplit(1, test_size=0.4, random_state=0)
            compare_branches(patients, split, batch_size=16, **tiles, **network)
