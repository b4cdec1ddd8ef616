"""Save scikit-learn estimators, fitted on synthetic data, with their outputs.

The files test the migrations from one scikit-learn version, so run this script with that version
and a histofeat release that supports it. It uses no syntax newer than Python 3.11 for that reason.

    python tests/persistence/make_sklearn_models.py                  # the committed fixtures
    python tests/persistence/make_sklearn_models.py --all DIRECTORY  # every estimator and variant

`HISTOFEAT_SKLEARN_MODELS=DIRECTORY pytest tests/persistence/test_migrations.py` tests the latter.
"""

import argparse
import inspect
import itertools
import json
import re
import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import sklearn
from scipy import sparse
from sklearn import callback, feature_selection, metrics, model_selection
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.gaussian_process import kernels
from sklearn.utils import all_estimators, get_tags

import histofeat

import_module("sklearn.experimental.enable_halving_search_cv")
if sklearn.__version__.startswith("1.9."):
    import_module("sklearn.experimental.enable_iterative_imputer")

CLASSES = dict(all_estimators())
OUTPUT_METHODS = (
    "predict",
    "predict_proba",
    "decision_function",
    "transform",
    "score_samples",
    "apply",
    "kneighbors",
    "mahalanobis",
)
OUTPUT_ATTRIBUTES = ("labels_", "embedding_", "rows_", "feature_importances_", "best_score_")
ROW_COUNT = 36
LABELS = np.arange(ROW_COUNT) % 3
GROUPS = np.arange(ROW_COUNT) // 6
# RandomState's stream is frozen, so that the stored outputs stay valid.
MATRIX = np.random.RandomState(0).uniform(0.1, 2, (ROW_COUNT, 4)) + 0.5 * LABELS[:, None]
# The committed models: those that need a migration, and a few that need none.
FIXTURE_PATTERN = (
    r"^migration-|^calibration-.*NB$|^calibration-.*-sigmoid-Linear|^(Logistic|Spline|Poisson)"
    r"|^(MDS|HDBSCAN|IsolationForest|HistGradientBoostingClassifier|KNeighborsClassifier)$"
    r"|^(GaussianProcessClassifier|OneHotEncoder|BisectingKMeans|function-softmax)$"
)


def make_estimator(name, **parameters):
    """Return a seeded estimator with small defaults and its required parameters."""
    accepted = inspect.signature(CLASSES[name]).parameters
    is_regression = name.endswith(("Regressor", "RegressorChain"))
    defaults = {"random_state": 0, "n_estimators": 2, "n_components": 2, "n_clusters": 2}
    defaults |= {"perplexity": 3, "n_quantiles": 8, "hidden_layer_sizes": (3,), "code_size": 2}
    if name.startswith("HistGradient"):
        defaults |= {"max_iter": 2, "min_samples_leaf": 4}
    if name.endswith(("DictionaryLearning", "SparsePCA")):
        defaults |= {"max_iter": 5}
    if name == "SpectralBiclustering":
        defaults |= {"n_best": 1}
    if name == "LogisticRegressionCV":
        defaults |= {"cv": 2, "tol": 1e-8, "max_iter": 9999}
    if name == "SelectKBest":
        defaults |= {"k": 2}
    required = {
        "estimator": lambda: make_estimator("Ridge" if is_regression else "LogisticRegression"),
        "estimators": lambda: [
            (kind, make_estimator(kind + ("Regressor" if is_regression else "Classifier")))
            for kind in ("DecisionTree", "KNeighbors")
        ],
        "steps": lambda: [("scale", make_estimator("StandardScaler"))],
        "transformer_list": lambda: [("pca", make_estimator("PCA"))],
        "transformers": lambda: [("pca", make_estimator("PCA"), [0, 1, 2])],
        "dictionary": lambda: MATRIX[:2],
        "param_grid": lambda: {"tol": [1e-4, 1e-2]},
        "param_distributions": lambda: {"tol": [1e-4, 1e-2]},
    }
    defaults |= {
        key: make_value()
        for key, make_value in required.items()
        if key in accepted
        and (
            accepted[key].default is inspect.Parameter.empty
            or (key == "estimator" and name.endswith(("Chain", "CV", "SelfTrainingClassifier")))
        )
    }
    if name == "FrozenEstimator":
        defaults["estimator"].fit(MATRIX, LABELS)
    if name.endswith("SearchCV"):
        defaults |= {"cv": 2, "n_iter": 2}
    defaults = {key: value for key, value in defaults.items() if key in accepted}
    return CLASSES[name](**defaults | parameters)


def make_pipeline(*estimators):
    return CLASSES["Pipeline"]([(f"step{i}", step) for i, step in enumerate(estimators)])


def make_search(estimator, grid=None, name="GridSearchCV", **parameters):
    key = "param_grid" if "Grid" in name else "param_distributions"
    return make_estimator(name, estimator=estimator, **{key: grid or {}}, **parameters)


def list_variants():
    """Return the non-default values to try, for every estimator that accepts them."""
    return {
        "algorithm": ["kd_tree", "ball_tree", "brute", "elkan"],
        "kernel": ["linear", "poly", "tophat", "knn"],
        "metric": ["manhattan", "chebyshev", "canberra", "braycurtis", "cosine"],
        "loss": [
            *("log_loss", "exponential", "modified_huber", "squared_hinge", "perceptron"),
            *("huber", "absolute_error", "poisson", "gamma", "epsilon_insensitive"),
            "squared_epsilon_insensitive",
        ],
        "criterion": ["entropy", "absolute_error", "friedman_mse", "poisson", "bic"],
        "solver": ["sgd", "lbfgs", "eigen", "lsqr", "saga", "newton-cholesky", "newton-cg", "mu"],
        "method": ["isotonic", "temperature", "box-cox", "cd"],
        "strategy": ["median", "most_frequent", "stratified", "kmeans", "uniform"],
        "class_weight": ["balanced"],
        "early_stopping": [True],
        "warm_start": [True],
        "probability": [True],
        "oob_score": [True],
        "novelty": [True],
        "average": [True],
        "add_indicator": [True],
        "ensemble": [False],
        "sparse_output": [False, True],
        "ccp_alpha": [0.01],
        "max_leaf_nodes": [4],
        "min_frequency": [3],
        "drop": ["first"],
        "shrinkage": ["auto"],
        "voting": ["soft"],
        "power": [1.5],
        "extrapolation": ["periodic", "linear", "continue"],
        "categorical_features": [[0]],
    }


def make_splitters():
    """Return an instance of every splitter that stores only parameters."""
    values = {"n_splits": 2, "n_repeats": 1, "n_groups": 1, "p": 1, "shuffle": True}
    values |= {"random_state": 0}
    return [
        cls(**{key: values[key] for key in inspect.signature(cls).parameters if key in values})
        for cls in vars(model_selection).values()
        if hasattr(cls, "get_n_splits")
        and not inspect.isabstract(cls)
        and cls.__name__ not in ("PredefinedSplit", "BaseShuffleSplit")
    ]


def make_kernels():
    """Return an instance of every Gaussian process kernel, and of the operators on them."""
    names = ("ConstantKernel", "DotProduct", "ExpSineSquared", "Matern", "PairwiseKernel")
    simple = [getattr(kernels, name)() for name in (*names, "RationalQuadratic", "WhiteKernel")]
    rbf = kernels.RBF([1.0] * 4)
    return [*simple, rbf, rbf + simple[-1], 2 * rbf, rbf**2]


def make_models():
    """Return unfitted models by name: all estimators, splitters, scorers, kernels and callbacks."""
    models = {name: make_estimator(name) for name in CLASSES}
    for name, cls in CLASSES.items():
        accepted = inspect.signature(cls).parameters
        for key, values in list_variants().items():
            for value in values if key in accepted else ():
                estimator = make_estimator(name, **{key: value})
                models[f"variant-{name}-{key}-{value}"] = estimator
    bayes, make = make_estimator("GaussianNB"), make_estimator
    for splitter in make_splitters():
        models[f"splitter-{type(splitter).__name__}"] = make_search(bayes, cv=splitter)
    for name in metrics.get_scorer_names():
        models[f"scorer-{name}"] = make_search(bayes, scoring=metrics.get_scorer(name))
    for kernel in make_kernels():
        models[f"kernel-{type(kernel).__name__}"] = make(
            "GaussianProcessRegressor", kernel=kernel, alpha=10.0, optimizer=None
        )
    for name in ("chi2", "f_regression", "r_regression", "mutual_info_regression"):
        function = getattr(feature_selection, name)
        models[f"function-{name}"] = make("SelectKBest", score_func=function)
    for name, function in {
        "round": partial(np.round, decimals=1),
        "clip": partial(np.clip, a_min=0.5, a_max=2),
        "nan_to_num": np.nan_to_num,
        "log1p": np.log1p,
        "abs": abs,
        "normalize": import_module("sklearn.preprocessing").normalize,
        "zscore": import_module("scipy.stats").zscore,
        "softmax": import_module("scipy.special").softmax,
        "expit": import_module("scipy.special").expit,
    }.items():
        models[f"function-{name}"] = make("FunctionTransformer", func=function)
    models["function-rbf_kernel"] = make("SVR", kernel=metrics.pairwise.rbf_kernel)
    cityblock = import_module("scipy.spatial.distance").cityblock
    models["function-cityblock"] = make("KNeighborsRegressor", metric=cityblock)
    for name, parameters in {
        "mahalanobis": {"VI": np.eye(4)},
        "seuclidean": {"V": np.ones(4)},
    }.items():
        models[f"metric-{name}"] = make(
            "KNeighborsRegressor", algorithm="ball_tree", metric=name, metric_params=parameters
        )
    logistic = partial(make, "LogisticRegression", solver="lbfgs")
    models["migration-progress"] = logistic().set_callbacks(callback.ProgressBar())
    scoring_key = next(iter(inspect.signature(callback.ScoringMonitor).parameters))
    monitor = callback.ScoringMonitor(**{scoring_key: "accuracy"})
    models["migration-monitor"] = logistic().set_callbacks(monitor)
    with sklearn.config_context(enable_metadata_routing=True):
        models["migration-request"] = make("SVC").set_fit_request(sample_weight=True)
    for extrapolation in ("constant", "periodic"):
        models[f"migration-flat-{extrapolation}"] = make(
            "SplineTransformer", extrapolation=extrapolation
        )
    for name, method, task in itertools.product(
        ("GaussianNB", "LinearDiscriminantAnalysis", "SVC"),
        ("sigmoid", "isotonic", "temperature"),
        ("binary", "multiclass"),
    ):
        models[f"calibration-{task}-{method}-{name}"] = make(
            "CalibratedClassifierCV", estimator=CLASSES[name](), method=method, cv=2, ensemble=False
        )
    models["migration-nan-forest"] = make("ExtraTreesClassifier", max_depth=3)
    if sklearn.__version__.startswith("1.9."):
        models |= {f"migration-{name}": model for name, model in make_1_9_models().items()}
    return models


def make_1_9_models():
    """Return models with parameters that scikit-learn 1.10 renames, deprecates or removes."""
    from histofeat.evaluation import RepeatedPatientKFold

    make = make_estimator
    logistic = partial(make, "LogisticRegression", tol=1e-8, max_iter=9999)
    logistic_cv = partial(make, "LogisticRegressionCV")
    strengths = [0.01, 4.0]
    pipeline = make_pipeline(make("StandardScaler"), logistic())
    return {
        "C": logistic(C=0.2),
        "C-infinite": logistic(C=np.inf),
        "penalty-none": logistic(penalty=None, C=0.2),
        "penalty-l1": logistic(penalty="l1", solver="saga", C=0.3),
        "penalty-l2": logistic(penalty="l2", l1_ratio=0.5, n_jobs=1),
        "penalty-elasticnet": logistic(penalty="elasticnet", solver="saga", l1_ratio=0.4),
        "l1_ratio-none": logistic(l1_ratio=None),
        "binary-liblinear": logistic(solver="liblinear", C=0.5, intercept_scaling=100),
        "binary-liblinear-l1": logistic(solver="liblinear", l1_ratio=1, fit_intercept=False),
        "binary-liblinear-dual": logistic(solver="liblinear", dual=True, fit_intercept=False),
        "Cs": logistic_cv(Cs=strengths, use_legacy_attributes=False),
        "binary-Cs-legacy": logistic_cv(Cs=3, l1_ratios=None, use_legacy_attributes=True),
        "Cs-elasticnet": logistic_cv(Cs=strengths, l1_ratios=[0.2, 0.8], solver="saga"),
        "Cs-l1": logistic_cv(Cs=strengths, penalty="l1", solver="saga"),
        "grid": make_search(logistic(), {"C": np.array(strengths)}),
        "grid-pipeline": make_search(pipeline, {"step1__C": strengths}),
        "grid-nested": make_search(
            make("OneVsRestClassifier", estimator=pipeline),
            {"estimator__step1__C": strengths},
        ),
        "grid-candidates": make_search(
            pipeline,
            [
                {"step1": [make("SVC")], "step1__C": [0.02, 0.03]},
                {"step1": [logistic()], "step1__C": strengths},
            ],
        ),
        "grid-mixed": make_search(
            pipeline, {"step1": [make("SVC"), logistic()], "step1__C": strengths}
        ),
        "grid-penalty": make_search(
            logistic(solver="saga"), {"C": strengths, "penalty": ["l1", "l2", None]}
        ),
        "grid-random": make_search(logistic(), {"C": strengths}, "RandomizedSearchCV"),
        "grid-halving": make_search(logistic(), {"C": [0.01, 0.1, 4.0]}, "HalvingGridSearchCV"),
        "grid-passive": make_search(make("PassiveAggressiveClassifier"), {"C": strengths}),
        "grid-patients": make_search(make("GaussianNB"), cv=RepeatedPatientKFold(2, n_repeats=1)),
        "passive-classifier": make("PassiveAggressiveClassifier", C=0.1, loss="squared_hinge"),
        "passive-regressor": make("PassiveAggressiveRegressor", C=0.1, epsilon=0.3),
        "mds": make("MDS", metric=False, dissimilarity="euclidean", max_iter=3),
        "friedman": make("GradientBoostingRegressor", criterion="friedman_mse", n_estimators=1),
        "binary-probability": make("SVC", probability=True),
    }


def get_training_data(name, model):
    """Return `(X, y)` of the kind that `model` accepts."""
    tags, class_name = get_tags(model), type(model).__name__
    X, y = MATRIX.copy(), LABELS
    if is_regressor(model):
        y = MATRIX @ [1.0, 0.5, 0.2, 0.1] + LABELS
    elif re.search("binary|scorer|exponential|Threshold", name):
        y = LABELS.clip(max=1)
    if re.search("MultiOutput|MultiTask|Chain|CCA|PLS", class_name):
        y = np.column_stack([LABELS == 0, LABELS == 1]).astype(int)
        y = y if is_classifier(model) else y + MATRIX[:, :2]
    if "nan" in name.split("-"):
        X[::5, 1] = np.nan
    if "flat" in name.split("-"):
        X[:, 1] = 1
    if re.search("Encoder|Categorical", class_name) or "categorical" in name:
        X = X.round()
    if class_name in ("LabelEncoder", "LabelBinarizer"):
        return LABELS, None
    if class_name == "MultiLabelBinarizer":
        return [{label, 3} for label in LABELS.tolist()], None
    if class_name == "IsotonicRegression":
        return X[:, 0], y
    if class_name == "PatchExtractor":
        return np.resize(X, (2, 12, 12)), None
    if tags.input_tags.dict:
        return [{"a": row[0], "b": row[1]} for row in X], None
    if class_name in ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer"):
        return [f"grade{label} site{group}" for label, group in zip(y, GROUPS, strict=True)], None
    return (X @ X.T if tags.input_tags.pairwise else X), y


def fit_model(name, model):
    """Fit `model` in place on its training data, and return it."""
    X, y = get_training_data(name, model)
    groups = {"groups": GROUPS} if re.search("splitter|patients", name) else {}
    return model.fit(X) if y is None else model.fit(X, y, **groups)


def compute_outputs(name, model, row_count=5):
    """Return the predictions for the first `row_count` rows, and the main fitted attributes."""
    X = get_training_data(name, model)[0]
    outputs = {
        method: getattr(model, method)(X) for method in OUTPUT_METHODS if hasattr(model, method)
    }
    outputs |= {key: getattr(model, key) for key in OUTPUT_ATTRIBUTES if hasattr(model, key)}
    return {key: flatten_output(value, row_count) for key, value in outputs.items()}


def flatten_output(value, row_count):
    if isinstance(value, list | tuple):
        return [number for item in value for number in flatten_output(item, row_count)]
    if sparse.issparse(value):
        rows = sparse.coo_array(sparse.csr_array(value)[:row_count])
        rows.eliminate_zeros()
        rows.sum_duplicates()
        return np.concatenate([rows.row, rows.col, rows.data]).astype(float).tolist()
    return np.atleast_1d(value)[:row_count].astype(float).ravel().tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--all", type=Path, metavar="DIRECTORY")
    output_directory = parser.parse_args().all
    pattern = "" if output_directory else FIXTURE_PATTERN
    version = ".".join(sklearn.__version__.split(".")[:2])
    output_directory = output_directory or Path(__file__).with_name(f"sklearn{version}")
    output_directory.mkdir()
    warnings.simplefilter("ignore")
    expected = {}
    for name, model in make_models().items():
        if not re.search(pattern, name):
            continue
        try:
            outputs = compute_outputs(name, fit_model(name, model := clone(model)))
            histofeat.save(model, output_directory / f"{name}.histofeat")
        except (ValueError, TypeError, NotImplementedError) as error:
            if not name.startswith("variant"):  # most variants suit only some estimators
                print(f"Skipped {name}: {error}")
        else:
            expected[name] = outputs
    # Ten significant digits keep the file small.
    expected = json.loads(
        json.dumps(expected), parse_float=lambda text: float(f"{float(text):.10g}")
    )
    lines = (f"{json.dumps(name)}: {json.dumps(outputs)}" for name, outputs in expected.items())
    (output_directory / "outputs.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"Saved {len(expected)} models in {output_directory}.")


if __name__ == "__main__":
    main()
