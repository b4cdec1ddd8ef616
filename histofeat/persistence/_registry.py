"""The classes and functions that a model file may name, and the names that it stores for them.

A file can make skops call any trusted name with arguments of its choice. So nothing may be listed
here that opens files or sockets, or evaluates text, as SciPy's distributions do when restored.
"""

import fnmatch
import itertools
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from sklearn import model_selection
from sklearn.base import BaseEstimator

from ._calibration import RawScoreCalibration

# Their estimators and splitters are trusted.
_PACKAGES = (
    "bags",
    "base",
    "classifiers",
    "datasets",
    "evaluation",
    "features",
    "metrics",
    "preprocessing",
    "segmentation",
    "selection",
)
# Imported only for a model that uses them.
EXTRAS = ("deep", "radiology")
# The trusted exports of those packages that are neither estimators nor splitters.
_OTHER_EXPORTS = """
    Backbone Roster Weights aggregated_jaccard challenge_score dice ensemble_dice fill_holes
    fisher_score haralick lbp_histogram mask_average_precision mask_nms object_f1
    panoptic_quality pftas specificity split_fused tamura
"""

# Patterns of trusted attribute names, by module. skops itself trusts the built-in containers,
# arrays, random generators and most loss functions.
_LIBRARY_PATTERNS = {
    "builtins": "abs dict frozenset len max min object range round sum",
    "collections": "Counter OrderedDict",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "functools": "partial",
    "math": "[a-z]*",
    "operator": "itemgetter",
    "numpy": """
        all amax amin any argmax argmin argsort array asarray ascontiguousarray atleast_[123]d
        average clip column_stack concatenate count_nonzero cumprod cumsum delete diff digitize dot
        dtype expand_dims flip gradient hstack interp max mean median min nan[a-z_]*
        percentile prod ptp quantile ravel real reshape round sort squeeze stack std sum take
        transpose var vstack where
    """,
    "numpy.linalg": "norm",
    "scipy.interpolate._bsplines": "BSpline _BSpline",
    "scipy.sparse": "bsr_* coo_* csc_* csr_* dia_*",
    "scipy.spatial.distance": "[a-z]*",
    "scipy.special": "[a-z]*",
    "scipy.stats": """
        entropy f_oneway gmean gzscore hmean iqr kendalltau kruskal kurtosis mannwhitneyu
        median_abs_deviation pearsonr rankdata sem skew spearmanr trim_mean ttest_ind zscore
    """,
    "sklearn._loss.loss": "Half*",
    "sklearn.calibration": "_CalibratedClassifier",
    "sklearn.callback._callback_support": "MultiCallback",
    "sklearn.cluster": "kmeans_plusplus",
    "sklearn.cluster._bisect_k_means": "_BisectingTree",
    "sklearn.cluster._kmeans": "_kmeans_single_*",
    "sklearn.compose": "make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.feature_extraction.text": "strip_*",
    "sklearn.feature_selection": "[a-z]*",
    "sklearn.gaussian_process.kernels": "[A-Z]*",
    "sklearn.impute._iterative": "_ImputerTriplet",
    "sklearn.metrics": "[a-z]*",
    "sklearn.metrics._dist_metrics": "*Distance32 *Distance64",
    "sklearn.metrics._scorer": "_*Scorer *_likelihood_ratio",
    "sklearn.metrics.pairwise": "*_distances *_kernel cosine_similarity",
    "sklearn.neighbors": "BallTree KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.preprocessing": "[a-z]*",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils": "Bunch check_array",
    "sklearn.utils._metadata_requests": "MetadataRequest MethodMetadataRequest",
}
_LIBRARY_ROOTS = frozenset({"histofeat", "numpy", "scipy", "sklearn", *sys.stdlib_module_names})


@dataclass(frozen=True)
class Registry:
    """The names of the classes and functions that are available to one model file.

    Attributes
    ----------
    stored_names : mapping of str to str
        The public path that a file stores for each export of histofeat, by its full name.
    trusted_names : frozenset of str
        The names that `load` trusts, in addition to skops' defaults.
    current_names : mapping of str to str
        The trusted name for each path without private modules, to find a definition that moved.
    """

    stored_names: Mapping[str, str]
    trusted_names: frozenset[str]
    current_names: Mapping[str, str]

    def resolve_name(self, name: str) -> str:
        """Return the name that replaces `name`, if its private module has moved, else `name`."""
        if name in self.trusted_names or not is_library_name(name):
            return name
        return self.current_names.get(_remove_private_modules(name), name)


@cache
def get_registry(extras: tuple[str, ...] = ()) -> Registry:
    """Return the registry for a model that uses the packages `extras`, importing them."""
    stored_names = {get_full_name(RawScoreCalibration): "histofeat.persistence.RawScoreCalibration"}
    trusted_names = {*stored_names.values(), *map(get_full_name, _iter_library_definitions())}
    for package in (import_module(f"histofeat.{name}") for name in (*_PACKAGES, *extras)):
        for name in package.__all__:
            if not callable(definition := getattr(package, name)):
                continue
            full_name, public_name = get_full_name(definition), f"{package.__name__}.{name}"
            # The defining package takes precedence, so that a re-export changes no stored name.
            if full_name.startswith(f"{package.__name__}.") or full_name not in stored_names:
                stored_names[full_name] = public_name
            is_estimator = isinstance(definition, type) and issubclass(definition, BaseEstimator)
            if is_estimator or is_splitter(definition) or name in _OTHER_EXPORTS.split():
                trusted_names.add(public_name)
    if "deep" in extras:
        nn = import_module("torch.nn")
        classes = [value for value in vars(nn).values() if isinstance(value, type)]
        trusted_names.update(get_full_name(cls) for cls in classes if issubclass(cls, nn.Module))
    current_names = {_remove_private_modules(name): name for name in sorted(trusted_names)}
    return Registry(stored_names, frozenset(trusted_names), current_names)


def get_full_name(definition: object) -> str:
    """Return the module and name of a class or function, as skops writes them."""
    return ".".join(str(getattr(definition, key, "")) for key in ("__module__", "__name__"))


def is_library_name(name: str) -> bool:
    """Return whether `name` is in histofeat, scikit-learn, NumPy, SciPy or the standard library."""
    return name.partition(".")[0] in _LIBRARY_ROOTS


def is_splitter(cls: object) -> bool:
    """Return whether `cls` is a class of cross-validation splitters."""
    return hasattr(cls, "get_n_splits")


@cache
def get_stateless_splitters() -> frozenset[type]:
    """Return the splitter classes that store only parameters, and no row indices or patient ids."""
    modules = model_selection, import_module("histofeat.evaluation")
    splitters = {
        value for module in modules for value in vars(module).values() if is_splitter(value)
    }
    return frozenset(splitters - {model_selection.PredefinedSplit})


def _iter_library_definitions() -> Iterator[object]:
    """Yield the trusted classes and functions of scikit-learn, NumPy, SciPy and Python."""
    # Importing skops has defined them all. `all_estimators` would also import torch.
    yield from _iter_sklearn_subclasses(BaseEstimator)
    yield from (cls for cls in get_stateless_splitters() if cls.__module__.startswith("sklearn."))
    for module_name, patterns in _LIBRARY_PATTERNS.items():
        attributes = vars(import_module(module_name))
        root = module_name.partition(".")[0]
        for pattern in patterns.split():
            for value in (attributes[name] for name in fnmatch.filter(attributes, pattern)):
                # A wildcard also matches what the module imports from other libraries.
                if hasattr(value, "__name__") and get_full_name(value).startswith(f"{root}."):
                    yield value


def _iter_sklearn_subclasses(base: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(base)
    for cls in subclasses:
        if cls.__module__.startswith("sklearn.") and not re.search("test|mock", cls.__module__):
            yield cls
            yield from _iter_sklearn_subclasses(cls)


def _remove_private_modules(name: str) -> str:
    """Convert ``sklearn.svm._classes.SVC`` to ``sklearn.svm.SVC``."""
    *modules, attribute = name.split(".")
    public_modules = itertools.takewhile(lambda module: not module.startswith("_"), modules)
    return ".".join([*public_modules, attribute])
