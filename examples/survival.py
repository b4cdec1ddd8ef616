"""Survival by predicted class, and a Cox model of a feature.

It needs ``pip install statsmodels``.

python examples/survival.py [OUTPUT_DIRECTORY]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

from histofeat.datasets import make_cohort
from histofeat.evaluation import evaluate
from histofeat.recipes import slide_classifier

with tempfile.TemporaryDirectory() as directory:
    print("These patients, and their survival, are synthetic.")
    patients = make_cohort(directory, n_patients=60, side=500, mpp=0.5).by_patient()
    model = slide_classifier(n_tiles=6, n_jobs=-1)
    # Each patient's class comes from a model that has not seen them.
    predicted = evaluate(model, patients).predictions
    table = model[:3].set_output(transform="pandas").fit_transform(patients.X)

rng = np.random.default_rng(0)
lifetime = rng.exponential(np.where(patients.y == "solid", 15, 60))
follow_up = rng.uniform(24, 72, len(lifetime))
table["months"], table["died"] = np.minimum(lifetime, follow_up), lifetime < follow_up

ax = Figure(layout="constrained").subplots()
for label, group in table.groupby(predicted):
    curve = SurvfuncRight(group["months"], group["died"])
    months = [0, *curve.surv_times, group["months"].max()]
    survival = [1, *curve.surv_prob]
    ax.step(months, [*survival, survival[-1]], where="post", label=f"predicted {label}")
    print(f"Predicted {label}: median survival {curve.quantile(0.5):.0f} months")
ax.set(xlabel="months", ylabel="survival (synthetic)")
ax.legend()
_, p_value = survdiff(table["months"], table["died"], predicted)
print(f"Log-rank p = {p_value:.2g}")
if len(sys.argv) > 1:
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(Path(sys.argv[1], "survival.png"))

feature = "nuclei__area_mean_mean"
cox = PHReg(table["months"], table[[feature]], status=table["died"], ties="efron").fit()
print(f"Hazard ratio per unit of {feature}: {np.exp(cox.params[0]):.2f}, p = {cox.pvalues[0]:.2g}")
