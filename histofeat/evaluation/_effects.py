"""Which features differ between classes, and between hospitals, with patients as the unit."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import type_of_target

from histofeat._compose import check_index_order, check_per_row
from histofeat._data import check_matrix
from histofeat.classifiers import BalancedLDA

from ._evaluate import evaluate
from ._result import Evaluation


def feature_effects(features: ArrayLike, y: ArrayLike, *, groups: ArrayLike) -> pd.DataFrame:
    """Measure how far each feature differs between classes, with patients as the unit.

    A patient's rows of one class are averaged first. Patients who have rows of several classes are
    compared with themselves: the test is Welch's if none has, and the paired t test if all have.

    Parameters
    ----------
    features : DataFrame or matrix
        NaN marks a missing value.
    y : array
        The class of each row.
    groups : array
        The patient of each row.

    Returns
    -------
    DataFrame
        A row per feature and ``class`` (with two classes, only the last), most significant first:
        the ``mean`` in that class and the ``mean_of_others``; Hedges' g as the ``effect``, with the
        difference's 95% interval in the same unit, ``low`` to ``high``; the ``p_value``; and the
        Benjamini-Hochberg ``q_value`` over all rows.
    """
    table = _check_features(features, "feature_effects", y=y, groups=groups)
    y, groups = check_per_row("y", y, len(table)), check_per_row("groups", groups, len(table))
    classes = np.unique(y)
    if not 2 <= len(classes) <= 100 or type_of_target(y) == "continuous":
        raise ValueError(
            f"feature_effects compares 2 to 100 classes, and y has {len(classes)} values."
        )
    class_effects = []
    for label in classes[1:] if len(classes) == 2 else classes:
        in_class, others = (
            table[rows].groupby(groups[rows]).mean() for rows in (y == label, y != label)
        )
        class_effects.append(_compute_effects(in_class, others))
        class_effects[-1].insert(0, "class", label)
    effects = pd.concat(class_effects).rename_axis("feature")
    effects["q_value"] = stats.false_discovery_control(effects["p_value"].fillna(1))
    return effects.sort_values("p_value", kind="stable")


def _check_features(features: ArrayLike, name: str, **per_row: ArrayLike) -> pd.DataFrame:
    """Return `features` as a table of floats. `name` is the calling function, for errors."""
    check_matrix(features, name)
    check_index_order(features=features, **per_row)
    table = pd.DataFrame(features)
    if table.columns.has_duplicates:
        raise ValueError(
            f"{name} got two columns named {table.columns[table.columns.duplicated()][0]!r}."
        )
    table = table.reset_index(drop=True)
    if non_numeric := [
        column for column in table if not pd.api.types.is_numeric_dtype(table[column])
    ]:
        raise ValueError(f"{name} takes numbers, and column {non_numeric[0]!r} is not numeric.")
    return (table if isinstance(features, pd.DataFrame) else table.add_prefix("x")).astype(float)


def _compute_effects(in_class: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    """Compare two tables of patients' means, whose patients may overlap."""
    n, m, difference = in_class.count(), others.count(), in_class.mean() - others.mean()
    # Each patient's contribution to the error of the difference. Squares sum to its variance.
    a, b = ((t - t.mean()) / np.sqrt(t.count() * (t.count() - 1)) for t in (in_class, others))
    contributions = a.sub(b, fill_value=0)
    error = np.sqrt((contributions**2).sum()).where((n > 1) & (m > 1))
    in_class_variance, others_variance = in_class.var() / n, others.var() / m
    degrees_of_freedom = np.minimum(
        (in_class_variance + others_variance) ** 2
        / (in_class_variance**2 / (n - 1) + others_variance**2 / (m - 1)),
        contributions.count() - 1,
    )
    degrees_of_freedom = degrees_of_freedom.mask(
        (n == m) & (n == contributions.count()) | degrees_of_freedom.isna(),
        contributions.count() - 1,
    )
    combined = pd.concat([in_class, others])
    is_constant = combined.max() - combined.min() <= 1e-12 * combined.abs().max()
    pooled_std = np.sqrt(((n - 1) * in_class.var() + (m - 1) * others.var()) / (n + m - 2))
    scale = ((1 - 3 / (4 * (n + m) - 9)) / pooled_std).mask(is_constant, 0)
    effect = difference * scale
    half_width = stats.t.ppf(0.975, degrees_of_freedom) * error * scale
    p_value = pd.Series(
        2 * stats.t.sf((difference / error).abs(), degrees_of_freedom), in_class.columns
    ).mask(is_constant, 1)
    means = {"mean": in_class.mean(), "mean_of_others": others.mean()}
    return pd.DataFrame(
        {
            **means,
            "effect": effect,
            "low": effect - half_width,
            "high": effect + half_width,
            "p_value": p_value,
        }
    )


@dataclass(frozen=True, repr=False, eq=False)
class SiteBias:
    """How strongly the features and the labels are associated with the hospital.

    Attributes
    ----------
    evaluation : Evaluation
        Of predicting the site from the features, with patients held out.
    effects : DataFrame
        `feature_effects` of each site against the others.
    counts : DataFrame
        The number of patients by site and label.
    cramers_v : float
        The association of label and site, from 0 (none) to 1 (the site determines the label).
    p_value : float
        Of that association, by permutation.
    """

    evaluation: Evaluation
    effects: pd.DataFrame
    counts: pd.DataFrame
    cramers_v: float
    p_value: float

    def __repr__(self) -> str:
        estimate, low, high = self.evaluation.intervals.loc["balanced_accuracy"]
        return (
            f"The features predict the site with balanced accuracy {estimate:.2f} (95% interval "
            f"{low:.2f} to {high:.2f}; chance is {1 / len(self.counts):.2f}).\n"
            f"Top features: {', '.join(map(str, self.effects.index.unique()[:3]))}.\n"
            f"Label and site: Cramér's V = {self.cramers_v:.2f}, p = "
            f"{self.p_value:.3g}.\n{self.counts}"
        )


def site_bias(
    features: ArrayLike, y: ArrayLike, *, groups: ArrayLike, sites: ArrayLike
) -> SiteBias:
    """Measure whether a model could learn the hospital instead of the label.

    That requires both features that predict the site, and labels that are associated with it.

    Parameters
    ----------
    features : DataFrame or matrix
        One row per tile or patient.
    y, groups, sites : arrays
        The label, patient and hospital of each row.

    Returns
    -------
    SiteBias
        Both associations.
    """
    table = _check_features(features, "site_bias", y=y, groups=groups, sites=sites)
    if sites is None:
        raise ValueError("site_bias needs sites. Add a 'site' column to the cohort's table.")
    columns = {"label": y, "patient": groups, "site": sites}
    rows = pd.DataFrame({name: check_per_row(name, v, len(table)) for name, v in columns.items()})
    if type_of_target(rows["label"].to_numpy().tolist()) == "continuous":
        raise ValueError("site_bias needs classes as y. Bin a continuous outcome first.")
    cases = rows.drop_duplicates()
    counts = pd.crosstab(cases["site"], cases["label"])
    if min(counts.shape) < 2:
        raise ValueError(f"site_bias needs two sites and two labels or more:\n{counts}")
    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), BalancedLDA())
    null_tables = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=0)
    expected = null_tables.mean()
    observed, *null = ((np.array([counts, *null_tables.rvs(9999)]) - expected) ** 2 / expected).sum(
        axis=(1, 2)
    )
    evaluation = evaluate(model, table.to_numpy(), rows["site"], groups=rows["patient"], cv=5)
    return SiteBias(
        evaluation=cast(Evaluation, evaluation),
        effects=feature_effects(table, rows["site"], groups=rows["patient"]).rename(
            columns={"class": "site"}
        ),
        counts=counts,
        cramers_v=float(stats.contingency.association(counts)),
        p_value=(np.count_nonzero(np.array(null) >= observed - 1e-9) + 1) / (len(null) + 1),
    )
