"""Grade tiles with the neuroblastoma differentiation cascade, with patients held out.

    python examples/grade_differentiation.py

Three synthetic kinds of tumor stand in for the three grades.
"""

import tempfile

import numpy as np

from histofeat.datasets import make_cohort
from histofeat.evaluation import evaluate, fit_by_patient
from histofeat.recipes import neuroblastoma_differentiation

with tempfile.TemporaryDirectory() as directory:
    print("These slides are synthetic.")
    cohort = make_cohort(directory, n_patients=15, n_classes=3, side=700)
    tiles = cohort.tiles(512, mpp=0.25, within="tumor", labels="patient")
    model = neuroblastoma_differentiation(n_jobs=-1)

    result = evaluate(model, tiles, cv=5)
    print(result, result.by_patient(), sep="\n\nBy each patient's vote: ")
    levels = fit_by_patient(model, tiles).decide(tiles.X).levels
    print("Training tiles decided at levels 0 (finest) to 3:", np.bincount(levels, minlength=4))
