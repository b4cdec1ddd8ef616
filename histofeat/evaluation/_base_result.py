"""The base class of classification and regression results, and their paired comparison."""

import statistics
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from histofeat._utils import format_truncated_list
from histofeat.exceptions import CohortError, ParameterError

from ._intervals import compute_percentile_interval, iter_bootstrap_weights


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class BaseEvaluation:
    """Pooled predictions. A subclass defines `_compute_metrics` for any weighting of patients."""

    rows: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    folds: np.ndarray
    predictions: np.ndarray
    sites: np.ndarray | None = None
    selection_frequency: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    best_params: list[dict[str, object]] = field(default_factory=list)
    excluded: pd.DataFrame | None = None
    random_state: int | None = 0
    has_balanced_folds: bool = False
    out_of_distribution: np.ndarray | None = None
    shifted: np.ndarray | None = None
    feature_shift: pd.DataFrame | None = None

    _summary_metrics: ClassVar[tuple[str, ...]]
    _per_row_fields: ClassVar[tuple[str, ...]] = (
        "rows",
        "y",
        "groups",
        "folds",
        "predictions",
        "sites",
        "out_of_distribution",
        "shifted",
    )

    def _compute_metrics(self, weights: np.ndarray) -> pd.DataFrame:
        """Return a row of metrics for each column of [patient, weighting]."""
        raise NotImplementedError

    def _compute_chance_adjusted_score(self) -> float:
        """Return the main score, rescaled so that chance is 0 and a perfect result is 1."""
        raise NotImplementedError

    def _compute_bounds(self, samples: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        return compute_percentile_interval(samples, self.n_patients)

    @property
    def n_patients(self) -> int:
        """The number of patients who were tested."""
        return int(self._patient_codes.max()) + 1

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """Each metric's ``estimate``, with a 95% interval over patients: ``low`` to ``high``."""
        low, high = self._compute_bounds(self._compute_bootstrap_metrics(self.random_state))
        return pd.DataFrame({"estimate": self._estimates, "low": low, "high": high})

    @cached_property
    def per_site(self) -> pd.DataFrame:
        """The main metrics and their intervals at each site, with its number of ``patients``."""
        if self.sites is None:
            raise ParameterError(
                "No sites are known. Pass sites= to evaluate, or a cohort that has them.",
                parameter="sites",
            )
        results = {
            str(site): self._select_rows(self.sites == site) for site in np.unique(self.sites)
        }
        tables = {
            site: result.intervals.loc[list(self._summary_metrics)].assign(
                patients=result.n_patients
            )
            for site, result in results.items()
        }
        return pd.concat(tables, names=["site", "metric"])

    def to_frame(self) -> pd.DataFrame:
        """Return a row per prediction: its row of X, patient, site, fold, label and prediction.

        A classifier adds ``p_<class>`` or ``score_<class>``, and a model with a detector adds
        ``out_of_distribution`` and ``shifted``.
        """
        names = {"row": self.rows, "patient": self.groups, "site": self.sites, "fold": self.folds}
        columns = {name: values for name, values in names.items() if values is not None}
        columns |= {"label": self.y, "prediction": self.predictions, **self._get_extra_columns()}
        if self.out_of_distribution is not None and self.shifted is not None:
            columns |= {"out_of_distribution": self.out_of_distribution, "shifted": self.shifted}
        return pd.DataFrame(columns)

    def _get_extra_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that a subclass adds to `to_frame`."""
        return {}

    def __repr__(self) -> str:
        lines = [
            f"{len(self.y)} predictions for {self.n_patients} held-out patients, in "
            f"{self.folds.max() + 1} folds"
        ]
        if self.excluded is not None and len(self.excluded):
            lines[0] += f" ({len(self.excluded)} exclusions: see .excluded)"
        for name, (estimate, low, high) in self.intervals.loc[
            list(self._summary_metrics)
        ].iterrows():
            lines.append(f"{name:<20} {estimate:.3f}  (95% interval {low:.3f} to {high:.3f})")
        if (flags := self.out_of_distribution) is not None:
            lines.append(f"{flags.sum()} of {len(flags)} out of distribution: see .shifted")
        return "\n".join(lines)

    @cached_property
    def _patient_codes(self) -> np.ndarray:
        return np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def _estimates(self) -> pd.Series:
        return self._compute_metrics(np.ones((self.n_patients, 1), np.int32)).iloc[0]

    def _compute_bootstrap_metrics(self, random_state: int | None) -> pd.DataFrame:
        batches = map(self._compute_metrics, iter_bootstrap_weights(self.n_patients, random_state))
        samples = pd.concat(batches, ignore_index=True)
        # In cross-validation each patient also trains the others' models, which resampling cannot
        # reproduce. That doubles the variance at chance, and has less effect as the signal grows.
        extra_variance = (
            (1 - np.clip(np.nan_to_num(self._compute_chance_adjusted_score()), 0, 1)) ** 2
            if np.ptp(self.folds)
            else 0
        )
        return self._estimates + np.sqrt(1 + extra_variance) * (samples - self._estimates)

    def _select_rows(self, rows: np.ndarray | list[int], **changes: object) -> Self:
        selected = {
            name: getattr(self, name)[rows]
            for name in self._per_row_fields
            if getattr(self, name) is not None
        }
        return replace(self, **(selected | changes))  # type: ignore[arg-type]

    def _pool_patients(self, patient_rows: list[np.ndarray], **changes: object) -> Self:
        """Return a result with a row per patient, who is flagged if most of their rows are."""
        if (flags := self.out_of_distribution) is not None and self.shifted is not None:
            is_flagged = np.array([flags[rows].mean() > 0.5 for rows in patient_rows])
            families = [
                statistics.mode(self.shifted[rows[flags[rows]]]) if flag else ""
                for rows, flag in zip(patient_rows, is_flagged, strict=True)
            ]
            changes |= {"out_of_distribution": is_flagged, "shifted": np.array(families)}
        return self._select_rows([rows[0] for rows in patient_rows], **changes)

    def _group_rows_by_patient(self) -> list[np.ndarray]:
        """Return the indices of each patient's predictions, for each fold that tests them."""
        grouped = pd.DataFrame({"patient": self.groups, "fold": self.folds}).groupby(
            ["patient", "fold"], sort=False
        )
        indices = sorted(grouped.indices.values(), key=lambda rows: rows[0])
        mixed = (str(self.groups[rows[0]]) for rows in indices if len(set(self.y[rows])) > 1)
        if patients := list(dict.fromkeys(mixed)):
            raise CohortError(
                "by_patient needs one label per patient, and these patients have more: "
                f"{format_truncated_list(patients)}.",
                patients=patients,
            )
        return indices


def compare(a: BaseEvaluation, b: BaseEvaluation) -> pd.DataFrame:
    """Return the paired difference of two evaluations on the same patients.

    Parameters
    ----------
    a, b : Evaluation or RegressionEvaluation
        Results of the same type, for the same patients and labels. Both are resampled with the
        same patients.

    Returns
    -------
    DataFrame
        A row per metric, with its value in ``a`` and ``b``, the ``difference`` a − b, and that
        difference's 95% interval, ``low`` to ``high``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from histofeat.evaluation import evaluate
    >>> X, y = [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]
    >>> a, b = (evaluate(m, X, y, groups=range(6)) for m in (GaussianNB(), DummyClassifier()))
    >>> float(compare(a, b).loc["accuracy", "difference"])
    0.5
    """
    tested = (each.to_frame().drop_duplicates("row").astype({"patient": str}) for each in (a, b))
    cases = [set(table.value_counts(["patient", "label"]).items()) for table in tested]
    if unpaired := sorted({patient for (patient, _), _ in cases[0] ^ cases[1]}):
        raise ValueError(
            "compare needs the same patients (as groups= names them) with the same rows and "
            f"labels. They differ in {format_truncated_list(unpaired)}. To compare tiles with "
            "patients, call by_patient()."
        )
    if type(a) is not type(b):
        raise ValueError("compare needs two classifiers' results, or two regressors'.")
    a, b = (replace(each, groups=each.groups.astype(str)) for each in (a, b))
    seed = a.random_state or 0
    low, high = compute_percentile_interval(
        (a._compute_bootstrap_metrics(seed) - b._compute_bootstrap_metrics(seed))[
            a._estimates.index
        ],
        a.n_patients,
    )
    columns = {"a": a._estimates, "b": b._estimates, "difference": a._estimates - b._estimates}
    return pd.DataFrame(columns, index=a._estimates.index).assign(low=low, high=high)
