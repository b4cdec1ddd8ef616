"""A segmenter that trains a pixel classifier on annotated images."""

import pickle
import warnings
from collections.abc import Collection, Sequence
from typing import Self

import cv2
import joblib
import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import CacheOption, hash_values, raise_for_row
from histofeat._data import ImageRows, Pixels, Tile
from histofeat._utils import (
    as_list,
    check_choice,
    check_distinct_values,
    check_integer,
    check_number,
    check_positive,
    check_seed,
    parallel_map,
)
from histofeat.base import Segmenter
from histofeat.exceptions import ParameterError
from histofeat.metrics import aggregated_jaccard

from ._connected_components import fill_small_holes, keep_labels
from ._filters import blur_image, resample_to_mpp
from ._masks import MaskLike, pair_masks, read_mask
from ._pixel_features import compute_pixel_features, find_boundaries
from ._watershed import compute_distance_transform, compute_watershed

_INTERIOR, _BOUNDARY = 1, 2  # the pixel classes for instance output, besides background
_BATCH_SIZE = 2**14  # pixels per call of the classifier
_MAX_HOLE_AREA = 200  # pixels at the classifier's scale
_VERSIONED_PACKAGES = ("builtins", "numpy", "scipy", "sklearn", "histofeat")


class TrainableSegmenter(Segmenter):
    """Segment images with a scikit-learn classifier of color, edge and texture features of pixels.

    Parameters
    ----------
    classifier : classifier, optional
        The pixel classifier, which is cloned. The default is a small multilayer perceptron.
    output : {"instance", "semantic"}, default "instance"
        With "instance", mask values identify objects: the classifier learns their interiors and
        boundaries, and a watershed separates them. With "semantic", mask values are classes, and
        the output has the same values.
    mpp : float, default 0.5
        The scale at which pixels are classified, in µm per pixel.
    scales : float or list of float, default (0.35, 0.75, 1.5, 3)
        The standard deviations of the features' Gaussian filters, in µm.
    n_samples : int, default 200_000
        The maximum number of training pixels, divided equally among the images.
    min_area : float, default 5
        The minimum area of an instance, in µm².
    random_state : int, default 0
        The seed of the pixel sampling and of the default classifier.
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    Attributes
    ----------
    classifier_ : classifier
        The fitted clone of `classifier`.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from histofeat.io import Tile
    >>> mask = np.hypot(*np.mgrid[-30:30, -30:30]) < 10
    >>> tile = Tile(np.uint8(np.where(mask[..., None], (90, 50, 140), (225, 160, 200))), mpp=0.5)
    >>> segmenter = TrainableSegmenter(GaussianNB(), output="semantic").fit([tile], [mask])
    >>> segmenter.transform([tile])[0][30, ::30]
    array([0, 1], dtype=int32)
    """

    needs_scale = True

    def __init__(
        self,
        classifier: BaseEstimator | None = None,
        *,
        output: str = "instance",
        mpp: float = 0.5,
        scales: float | Sequence[float] = (0.35, 0.75, 1.5, 3.0),
        n_samples: int = 200_000,
        min_area: float = 5.0,
        random_state: int = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.classifier = classifier
        self.output = output
        self.mpp = mpp
        self.scales = scales
        self.n_samples = n_samples
        self.min_area = min_area
        self.random_state = random_state
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        classifier = self.classifier
        is_estimator = hasattr(classifier, "get_params") and not isinstance(classifier, type)
        if classifier is not None and not (is_estimator and is_classifier(classifier)):
            raise ParameterError(
                f"classifier must be a scikit-learn classifier, got {classifier!r:.60}.",
                parameter="classifier",
            )
        check_choice("output", self.output, ("instance", "semantic"))
        check_positive("mpp", self.mpp)
        for scale in check_distinct_values("scales", self.scales):
            check_positive("scales", scale)
        check_integer("n_samples", self.n_samples, 2)
        check_number("min_area", self.min_area, 0)
        check_seed(self.random_state)

    def fit(self, X: ImageRows, y: Collection[MaskLike] | None = None) -> Self:
        """Train the pixel classifier.

        Parameters
        ----------
        X : list of images
            The training images, each with a known scale.
        y : list of masks
            For each image, a label map, a boolean mask, or the path of either. It is required.

        Returns
        -------
        self
            The fitted segmenter.
        """
        rows = pair_masks(self, self._check_rows(X), y)
        # The output, mpp and sigmas of the fit, which later calls of `set_params` must not change.
        self._view = self.output, self.mpp, [scale / self.mpp for scale in as_list(self.scales)]
        samples_per_image = max(1, self.n_samples // len(rows))
        samples = parallel_map(
            lambda row: self._sample_pixels(*row, samples_per_image),
            rows,
            n_jobs=self.n_jobs,
            description="Sampling",
        )
        features, classes = map(np.concatenate, zip(*samples, strict=True))
        if classes.min() == classes.max():
            raise ParameterError(
                "The masks in y contain only one class. They must contain objects and background.",
                parameter="y",
            )
        if self.classifier is None:
            self.classifier_ = _fit_default_classifier(features, classes, self.random_state)
        else:
            self.classifier_ = clone(self.classifier).fit(features, classes)
        self._learned = _hash_classifier(self.classifier_)
        return self

    def _sample_pixels(
        self, row_index: int, tile: Tile, mask: MaskLike, max_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and the classes of at most `max_count` random pixels of `tile`."""
        output, mpp, sigmas = self._view
        try:
            image = tile.load()
            rgb, labels = resample_to_mpp(image, mpp), read_mask(mask, image.shape, output)
        except Exception as error:
            raise_for_row(error, row_index, tile.source)
        classes = cv2.resize(labels, rgb.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        if output == "instance":
            classes = np.where(find_boundaries(classes), _BOUNDARY, _INTERIOR) * (classes > 0)
        rng = image.random(self.random_state)
        indices = rng.choice(classes.size, min(max_count, classes.size), replace=False)
        planes = compute_pixel_features(rgb, sigmas, output)
        return np.column_stack([plane[indices] for plane in planes]), classes.ravel()[indices]

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        int32 array of shape (height, width)
            Instances labeled from 1, or the class of each pixel if `output` is "semantic".
        """
        check_is_fitted(self)
        output, mpp, sigmas = self._view
        rgb, classes, size = (
            resample_to_mpp(image, mpp),
            self.classifier_.classes_,
            image.shape[::-1],
        )
        planes = compute_pixel_features(rgb, sigmas, output)
        batches = [
            self._predict_proba(
                np.array([plane[start : start + _BATCH_SIZE] for plane in planes]).T
            )
            for start in range(0, planes[0].size, _BATCH_SIZE)
        ]
        probabilities = np.concatenate(batches).T.reshape(-1, *rgb.shape[:2])
        if output == "semantic":
            resized = [cv2.resize(plane, size) for plane in probabilities]
            return classes[np.argmax(resized, axis=0)].astype(np.int32)
        foreground, interior = (
            cv2.resize(blur_image(probabilities[is_selected].sum(axis=0), 0.8), size)
            for is_selected in (classes > 0, classes == _INTERIOR)
        )
        upsampling = mpp / image.known_mpp
        mask = fill_small_holes(foreground > 0.45, _MAX_HOLE_AREA * upsampling**2)
        height = interior + 0.2 / upsampling * compute_distance_transform(mask)
        labels = compute_watershed(blur_image(height, upsampling), mask, 0.1)
        areas = np.bincount(labels.ravel()) * image.known_mpp**2
        return keep_labels(labels, areas >= self.min_area)

    def _predict_proba(self, features: np.ndarray) -> np.ndarray:
        classifier = self.classifier_
        if hasattr(classifier, "predict_proba"):
            return classifier.predict_proba(features).astype(np.float32)
        return (classifier.predict(features)[:, None] == classifier.classes_).astype(np.float32)

    def score(self, X: ImageRows, y: Collection[MaskLike]) -> float:
        """Score the segmentation of `X` against ground-truth masks.

        Parameters
        ----------
        X : list of images
            The test images, each with a known scale.
        y : list of masks
            For each image, a label map, a boolean mask, or the path of either.

        Returns
        -------
        float
            The mean over images of `aggregated_jaccard`, or of the pixel accuracy if `output` is
            "semantic".
        """
        metric = aggregated_jaccard if self.output == "instance" else np.equal
        rows = pair_masks(self, self._check_rows(X), y)
        scores = [
            np.mean(metric(read_mask(mask, labels.shape, self.output), labels))
            for (_, _, mask), labels in zip(rows, self.transform(X), strict=True)
        ]
        return float(np.mean(scores))

    def identity(self) -> bytes | None:
        """Compute the cache key of the fitted state.

        Returns
        -------
        bytes or None
            A digest, or None if results must not be cached: the segmenter is not fitted, or its
            classifier cannot be pickled or uses third-party code without a `version` attribute.
        """
        classifier_hash, third_party = getattr(self, "_learned", (None, []))
        versions = [vars(definition).get("version") for definition in third_party]
        if classifier_hash is None or None in versions:
            return None
        return hash_values(
            classifier_hash, versions, sklearn.__version__, self._view, self.min_area
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classifier_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = True
        return tags


def _fit_default_classifier(features: np.ndarray, classes: np.ndarray, seed: int) -> Pipeline:
    """Train a multilayer perceptron for a fixed budget of samples, not until convergence."""
    epoch_count = int(np.clip(3_000_000 // len(classes), 5, 40))
    network = MLPClassifier(
        (48, 24),
        alpha=0.1,
        batch_size=min(256, len(classes)),
        learning_rate_init=0.003,
        max_iter=epoch_count,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return make_pipeline(StandardScaler(), network).fit(features, classes)


def _hash_classifier(classifier: BaseEstimator) -> tuple[str | None, list[object]]:
    """Return a hash of fitted `classifier`, and the third-party classes and functions in it."""
    values = [classifier, *classifier.get_params().values()]
    definitions = [value if hasattr(value, "__qualname__") else type(value) for value in values]
    third_party = [
        definition
        for definition in definitions
        if str(definition.__module__).partition(".")[0] not in _VERSIONED_PACKAGES
    ]
    try:
        return joblib.hash(classifier), third_party
    except pickle.PicklingError, AttributeError, TypeError:
        return None, []
