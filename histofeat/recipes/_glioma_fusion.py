"""The three best entries to the glioma subtyping challenge, each of slides and MRI together."""

from collections.abc import Callable, Sequence
from typing import Literal

from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from histofeat._compose import find_networks
from histofeat._utils import check_choice
from histofeat.bags import BagClassifier
from histofeat.classifiers import DropoutFusion, LateFusion
from histofeat.preprocessing import Augmenter
from histofeat.selection import CappedPCA

from ._common_params import COMMON_PARAMS, set_common_params
from ._glioma_branches import glioma_active_branch, glioma_dropout_branch, glioma_outlier_branch
from ._slide_classifier import slide_classifier

_SLIDE_FEATURE_COUNT = 30


def glioma_confidence_fusion(
    slides: Literal["deep", "classical"] | BaseEstimator = "deep",
    *,
    segmenter: str | BaseEstimator = "auto",
    **settings: object,
) -> LateFusion:
    """Return the winning entry: the more confident of a slide branch and a radiomics branch.

    Each MRI is stripped, registered and resampled to 1 mm, and its tumor is segmented. The
    radiomic features of T1c are reduced to 16 principal components, or as many as the patients
    allow. These go into a logistic regression, whose L2 penalty is tuned on five inner folds.

    It takes the columns ``slides`` and ``mri`` of `Cohort.by_patient`, which are also the names of
    its branches. It needs the ``radiology`` extra, and ``deep`` if any part is a network.

    Parameters
    ----------
    slides : "deep", "classical" or classifier, default "deep"
        The branch for slides: `glioma_outlier_branch`; `slide_classifier`, ending in the same
        logistic regression; or your own.
    segmenter : "auto", "unet", "given" or transformer, default "auto"
        Where tumor masks come from: a `VolumeSegmenter` that learns from the training cases' own;
        each case's own; or a segmenter of yours, in ``FrozenEstimator`` if it is trained. "auto"
        is "unet" if the slide branch has a network, and otherwise "given", which needs no torch.
    **settings
        `epochs`, `checkpoint`, `device`, `precision`, `random_state`, `cache` and `n_jobs`, for
        every step that the recipe makes. Change anything else with ``set_params``.

    Returns
    -------
    LateFusion
        The unfitted fusion.
    """
    from histofeat.radiology import MRIPreprocessor, Radiomics

    slides = _make_slide_branch(slides, glioma_outlier_branch, settings)
    if segmenter == "auto":
        segmenter = "unet" if find_networks(slides) else "given"
    mri = [
        ("prepare", set_common_params(MRIPreprocessor(correct_bias=False), settings)),
        ("segment", _make_segmenter(segmenter, settings)),
        ("radiomics", set_common_params(Radiomics(), settings)),
        ("search", _make_logistic_search([("scale", StandardScaler()), ("pca", CappedPCA(16))])),
    ]
    return LateFusion(_make_branches(slides, mri))


def glioma_dropout_fusion(
    slides: Literal["deep", "classical"] | BaseEstimator = "deep",
    *,
    n_samples: int = 1000,
    **settings: object,
) -> DropoutFusion:
    """Return the second entry: an SVM on dropout samples of 50 features from each modality.

    Each MRI is corrected for bias, stripped and registered, and a `VolumeClassifier` learns from
    its T1c and FLAIR. No tumor mask is needed. It needs the ``radiology`` and ``deep`` extras.

    Parameters
    ----------
    slides : "deep", "classical" or classifier, default "deep"
        The branch for slides: `glioma_dropout_branch`, `slide_classifier`, or your own.
    n_samples : int, default 1000
        Per patient. Each is one pass through the 3-D network.
    **settings
        See `glioma_confidence_fusion`.

    Returns
    -------
    DropoutFusion
        The unfitted fusion.
    """
    from histofeat.deep import VolumeClassifier
    from histofeat.radiology import MRIPreprocessor

    slides = _make_slide_branch(slides, glioma_dropout_branch, settings, tuned=False)
    mri = [
        ("prepare", set_common_params(MRIPreprocessor(), settings)),
        ("network", set_common_params(VolumeClassifier(n_features=50), settings)),
    ]
    return set_common_params(
        DropoutFusion(_make_branches(slides, mri), n_samples=n_samples), settings
    )


def glioma_weighted_fusion(
    slides: Literal["deep", "classical"] | BaseEstimator = "deep",
    *,
    segmenter: str | BaseEstimator = "unet",
    alpha: float | None = None,
    **settings: object,
) -> LateFusion:
    """Return the third entry: a weighted average of a slide branch and a vote of tumor patches.

    Each MRI is stripped and registered, and a U-Net finds its tumor. A 2-D DenseNet labels axial
    patches of that, and those whose probability reaches 0.99 vote. If none does, their
    probabilities are averaged. It needs the ``radiology`` and ``deep`` extras.

    Parameters
    ----------
    slides : "deep", "classical" or classifier, default "deep"
        The branch for slides: `glioma_active_branch`, or as in `glioma_confidence_fusion`.
    segmenter : "unet", "given" or transformer, default "unet"
        See `glioma_confidence_fusion`.
    alpha : float, optional
        The slides' weight. By default it is chosen on five inner folds, so that everything is
        trained six times.
    **settings
        See `glioma_confidence_fusion`.

    Returns
    -------
    LateFusion
        The unfitted fusion.
    """
    from histofeat.deep import DeepClassifier
    from histofeat.radiology import MRIPreprocessor, TumorPatches

    slides = _make_slide_branch(slides, glioma_active_branch, settings)
    # The colors are sequences, and not stains.
    network = DeepClassifier("densenet121", size=96, learning_rate=1e-4, augment=Augmenter(stain=0))
    vote = BagClassifier(set_common_params(network, settings), vote="confident", confidence=0.99)
    mri = [
        ("prepare", set_common_params(MRIPreprocessor(correct_bias=False), settings)),
        ("segment", _make_segmenter(segmenter, settings)),
        ("patches", set_common_params(TumorPatches(), settings)),
        ("vote", set_common_params(vote, settings)),
    ]
    return LateFusion(_make_branches(slides, mri), rule="average", alpha=alpha)


def _make_branches(
    slides: str | BaseEstimator, mri: Sequence[tuple[str, BaseEstimator | str]]
) -> list[tuple[str, BaseEstimator, str]]:
    return [("slides", slides, "slides"), ("mri", Pipeline(mri), "mri")]


def _make_slide_branch(
    slides: str | BaseEstimator,
    deep: Callable[..., Pipeline],
    settings: dict[str, object],
    *,
    tuned: bool = True,
) -> BaseEstimator:
    if unknown := sorted(settings.keys() - COMMON_PARAMS):
        raise TypeError(
            f"{unknown[0]!r} is not among the common settings ({', '.join(COMMON_PARAMS)}). "
            f"Pass it to the branch, as in slides={deep.__name__}(...), or use set_params."
        )
    if hasattr(slides, "fit"):
        return slides
    if check_choice("slides", slides, ("deep", "classical")) == "deep":
        return deep(**settings)
    names = settings.keys() & {"cache", "n_jobs", "random_state"}
    classical = slide_classifier(**{name: settings[name] for name in names})  # type: ignore[arg-type]
    if not tuned:
        return classical
    # Both branches end in the same classifier, so that their confidences are comparable.
    classical.set_params(select__k=_SLIDE_FEATURE_COUNT)
    search = _make_logistic_search([(name, classical[name]) for name in ("scale", "select")])
    return Pipeline([*classical[:3].steps, ("search", search)])


def _make_logistic_search(steps: list[tuple[str, BaseEstimator | str]]) -> GridSearchCV:
    """Return these steps and a logistic regression whose penalty is tuned for log loss."""
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    # One-vs-rest, as in the published entry.
    model = Pipeline([*steps, ("logistic", OneVsRestClassifier(logistic))])
    grid = {"logistic__estimator__alpha": [1000.0, 100.0, 10.0, 1.0, 0.1, 0.01]}
    return GridSearchCV(model, grid, scoring="neg_log_loss", cv=5)


def _make_segmenter(
    segmenter: str | BaseEstimator, settings: dict[str, object]
) -> BaseEstimator | str:
    if hasattr(segmenter, "transform"):
        return segmenter
    if check_choice("segmenter", segmenter, ("unet", "given")) == "given":
        return "passthrough"
    from histofeat.deep import VolumeSegmenter

    return set_common_params(VolumeSegmenter(), settings)
