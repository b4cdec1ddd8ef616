"""Migrations of the parameters and fitted attributes that changed in a scikit-learn release."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import HDBSCAN
from sklearn.ensemble._forest import BaseForest
from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper
from sklearn.manifold import MDS
from sklearn.model_selection._search_successive_halving import BaseSuccessiveHalving
from sklearn.preprocessing import SplineTransformer
from sklearn.tree import BaseDecisionTree
from sklearn.utils._metadata_requests import MetadataRequest, MethodMetadataRequest

from ._calibration import RawScoreCalibration

type Version = tuple[int, ...]
type State = dict[str, Any]  # an instance's `__dict__`, or some of its parameters

# The scikit-learn versions whose files are tested, by `tests/persistence/make_sklearn_models.py`.
TESTED_VERSIONS: tuple[Version, ...] = ((1, 9), (1, 10))


@dataclass(frozen=True)
class Migration:
    """One change to the state of scikit-learn classes.

    Attributes
    ----------
    version : tuple of int
        The first scikit-learn version with the change. Files of earlier versions are migrated.
    classes : tuple of type
        The affected classes. Their subclasses are affected too.
    update_attributes : callable, optional
        Updates an instance's ``__dict__`` in place, before its parameters are converted.
    convert_parameters : callable, optional
        Maps the values of all keys of `replacements` to the values of the parameters that
        replace them. It is also applied to the candidates of a search.
    replacements : mapping of str to tuple of str
        For each earlier parameter, the current parameters that depend on its value.
    """

    version: Version
    classes: tuple[type, ...]
    update_attributes: Callable[[State], None] | None = None
    convert_parameters: Callable[[State], State] = dict
    replacements: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def get_old_parameters(self, instance: object) -> State | None:
        """Return the parameters of `instance` to convert, or None if it is not affected."""
        # A subclass with its own constructor defines its own parameters.
        constructor = type(instance).__init__
        if not any(constructor is getattr(cls, "__init__") for cls in self.classes):  # noqa: B009
            return None
        if not self.replacements or not self.replacements.keys() <= vars(instance).keys():
            return None
        return {name: vars(instance)[name] for name in self.replacements}


def parse_version(text: str) -> Version:
    """Return the major and minor numbers of a version string."""
    return tuple(int(number) for number in re.findall(r"\d+", text)[:2])


def _add_categorical_attributes(state: State) -> None:
    if "n_outputs_" in state:  # fitted
        names = "is_categorical_", "_categorical_counts", "_categorical_encoder", "_preprocessor"
        state.update(dict.fromkeys(names))


def _add_fitted_solver(state: State) -> None:
    if "coef_" in state:
        state["solver_"] = state["solver"]


def _keep_calibrator_inputs(state: State) -> None:
    if "calibrated_classifiers_" in state:
        state["calibrated_classifiers_"] = [
            RawScoreCalibration(fold.estimator, fold.calibrators, fold.classes, fold.method)
            for fold in state["calibrated_classifiers_"]
        ]


def _invert_strength(value: object) -> object:
    """Convert `C` to `alpha`. A placeholder, or an invalid candidate of a search, is unchanged."""
    return 1 / float(value) if isinstance(value, Real) and float(value) > 0 else value


def _replace_liblinear(solver: str) -> str:
    return "auto" if solver == "liblinear" else solver


def _convert_logistic(old: State) -> State:
    fixed_ratios = {"l1": 1.0, "l2": 0.0, None: 0.0}
    return {
        "alpha": 0.0 if old["penalty"] is None else _invert_strength(old["C"]),
        "l1_ratio": fixed_ratios.get(old["penalty"], old["l1_ratio"] or 0.0),
        "solver": _replace_liblinear(old["solver"]),
    }


def _convert_logistic_cv(old: State) -> State:
    strengths, ratios = old["Cs"], old["l1_ratios"]
    if old["penalty"] in ("l1", "l2") or ratios is None or isinstance(ratios, str):
        ratios = (float(old["penalty"] == "l1"),)
    is_sequence = not isinstance(strengths, Integral | str)
    return {
        "alphas": list(map(_invert_strength, strengths)) if is_sequence else strengths,
        "l1_ratios": ratios,
        "scoring": "accuracy" if old["scoring"] == "warn" else old["scoring"],
        "solver": _replace_liblinear(old["solver"]),
    }


def _add_fitted_alphas(state: State) -> None:
    for old_name, new_name in (("C_", "alpha_"), ("Cs_", "alphas_")):
        if old_name in state:
            state[f"_{old_name}"] = strengths = state.pop(old_name)
            state[new_name] = 1 / strengths


def _convert_passive_aggressive(old: State) -> State:
    loss = old["loss"].removeprefix("squared_")
    return {
        "eta0": old["C"],
        "loss": loss,
        "learning_rate": "pa1" if loss == old["loss"] else "pa2",
    }


def _convert_mds(old: State) -> State:
    is_flag = isinstance(old["metric"], bool)
    metric = "euclidean" if is_flag else old["metric"]
    return {
        "init": "random" if old["init"] == "warn" else old["init"],
        "metric": metric if old["dissimilarity"] == "deprecated" else old["dissimilarity"],
        "metric_mds": old["metric"] if is_flag else old["metric_mds"],
    }


def _update_splines(state: State) -> None:
    if splines := state.get("bsplines_"):
        state["_unique_knot_mask"] = np.array([np.ptp(spline.t) == 0 for spline in splines])
        if state["extrapolation"] == "periodic":
            for spline in splines:
                spline.extrapolate = "periodic"


def _split_halving_results(state: State) -> None:
    """Move the results to `all_cv_results_`, and keep the last iteration in `cv_results_`."""
    if "cv_results_" not in state:
        return
    results = state["all_cv_results_"] = state["cv_results_"]
    del results["rank_test_score"]
    start = int(np.argmax(results["iter"]))
    state["best_index_"] -= start
    state["cv_results_"] = {name: column[start:] for name, column in results.items()}
    scores = np.nan_to_num(results["mean_test_score"][start:], nan=-np.inf)
    state["cv_results_"]["rank_test_score"] = rankdata(-scores, method="min").astype(np.int32)


def _add_request_attributes(state: State) -> None:
    explicit = {name for name, request in state["_requests"].items() if request is not None}
    state.update(_auto_requests=set(), _explicit_requests=explicit)


_LIBLINEAR_REPLACEMENTS = {"solver": ("solver",), "dual": (), "intercept_scaling": ()}

# A parameter that is only added needs no entry: it takes its default.
MIGRATIONS = (
    Migration((1, 10), (CalibratedClassifierCV,), _keep_calibrator_inputs),
    Migration(
        (1, 10),
        (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
        convert_parameters=lambda old: {},
        replacements={"criterion": ()},
    ),
    Migration((1, 10), (BaseDecisionTree, BaseForest), _add_categorical_attributes),
    Migration(
        (1, 10),
        (linear_model.GammaRegressor, linear_model.PoissonRegressor, linear_model.TweedieRegressor),
        _add_fitted_solver,
    ),
    Migration(
        (1, 10),
        (linear_model.LogisticRegression,),
        _add_fitted_solver,
        _convert_logistic,
        _LIBLINEAR_REPLACEMENTS
        | {"C": ("alpha",), "l1_ratio": ("l1_ratio",), "penalty": ("alpha", "l1_ratio")}
        | {"n_jobs": ()},
    ),
    Migration(
        (1, 10),
        (linear_model.LogisticRegressionCV,),
        _add_fitted_alphas,
        _convert_logistic_cv,
        _LIBLINEAR_REPLACEMENTS
        | {"Cs": ("alphas",), "l1_ratios": ("l1_ratios",), "penalty": ("l1_ratios",)}
        | {"scoring": ("scoring",), "use_legacy_attributes": ()},
    ),
    # `_node_migrations` loads the removed passive-aggressive classes as these, which have no `C`.
    Migration(
        (1, 10),
        (linear_model.SGDClassifier, linear_model.SGDRegressor),
        convert_parameters=_convert_passive_aggressive,
        replacements={"C": ("eta0",), "loss": ("loss", "learning_rate")},
    ),
    Migration(
        (1, 10),
        (MDS,),
        convert_parameters=_convert_mds,
        replacements={"init": ("init",), "metric_mds": ("metric_mds",)}
        | {"metric": ("metric", "metric_mds"), "dissimilarity": ("metric",)},
    ),
    Migration(
        (1, 10),
        (HDBSCAN,),
        convert_parameters=lambda old: {"copy": old["copy"] != "warn" and old["copy"]},
        replacements={"copy": ("copy",)},
    ),
    Migration(
        (1, 10),
        (_BinMapper,),
        convert_parameters=lambda old: {"max_n_threads": old["n_threads"]},
        replacements={"n_threads": ("max_n_threads",)},
    ),
    Migration((1, 10), (SplineTransformer,), _update_splines),
    Migration((1, 10), (BaseSuccessiveHalving,), _split_halving_results),
    Migration((1, 10), (MethodMetadataRequest,), _add_request_attributes),
    Migration((1, 10), (MetadataRequest,), lambda state: state.update(_composite_requests={})),
)
