"""Slides and MRI together, against each alone. It needs the ``radiology`` extra, and no torch.

Without a table it generates synthetic patients, half of whom show their class only in the slide,
and half only in the MRI. A table also needs the columns ``mri_t1c`` and ``mri_tumor_mask``.

python examples/fuse_slides_and_mri.py [COHORT.csv]
"""

import sys
import tempfile

from sklearn.base import clone

from histofeat.classifiers import DropoutFusion
from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import evaluate
from histofeat.recipes import glioma_confidence_fusion

model = glioma_confidence_fusion("classical", n_jobs=-1)
with tempfile.TemporaryDirectory() as directory:
    if len(sys.argv) > 1:
        cohort = load_cohort(sys.argv[1])
    else:
        print("These patients are synthetic.")
        cohort = make_cohort(directory, n_patients=32, side=400, mpp=1, mri="complementary")
        # The slides are tiny, and the heads are already registered.
        tiles = model.get_params()["slides__tiles"]
        tiles.set_params(n_tiles=4, size=96, mpp=1, within="tumor")
        model.set_params(mri__prepare="passthrough")

    patients = cohort.by_patient()
    has_modality = patients.X.notna()
    for name, candidate, rows in [
        ("slides alone", clone(model).set_params(mri="drop"), has_modality["slides"]),
        ("MRI alone", clone(model).set_params(slides="drop"), has_modality["mri"]),
        ("the more confident", model, slice(None)),
        ("weighted average", clone(model).set_params(rule="average"), slice(None)),
        ("dropout fusion", DropoutFusion(model.branches), slice(None)),
    ]:
        result = evaluate(candidate, patients.subset(rows), cv=3)
        accuracy, low, high = result.intervals.loc["accuracy"]
        print(f"{name:<20} {accuracy:.2f} ({low:.2f} to {high:.2f}), {result.n_patients} patients")
