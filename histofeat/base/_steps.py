"""Base classes of steps whose output rows are images or label maps."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    open_store,
)
from histofeat._compose import InputKind, InputKindMixin
from histofeat._data import (
    ImageRows,
    Pixels,
    Step,
    Tile,
    as_read_only,
    as_tiles,
    check_known_scale,
    wrap_like_input,
)
from histofeat.exceptions import HistofeatError, ParameterError

# A transformer with one label map per image, or a function from an RGB array to its label map.
type SegmenterLike = BaseEstimator | Callable[[np.ndarray], ArrayLike]


class RowStep(InputKindMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A transformer that returns one object per row, and is stateless by default.

    The types of `X` and `y` depend on the subclass, so they are not annotated more narrowly.
    """

    input_kind: ClassVar[InputKind] = "image"

    needs_scale: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: object) -> None:
        # Disable scikit-learn's set_output wrapper, which would convert the rows to a DataFrame.
        super().__init_subclass__(**{**kwargs, "auto_wrap_output_keys": None})

    def _check_params(self) -> None:
        """Raise `ParameterError` if a parameter is invalid."""

    def _check_rows(self, X: Any) -> list[Any]:
        """Check the parameters and `X`, and return its rows."""
        self._check_params()
        tiles = as_tiles(X, type(self).__name__)
        if self.needs_scale:
            check_known_scale(tiles, type(self).__name__)
        return tiles

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the input and the parameters.

        Parameters
        ----------
        X : sequence of length n_rows
            The step's input: images, slides, bags or MRI cases.
        y : array-like, optional
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_rows(X)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: object) -> Any:
        """Fit and transform. A stateless step validates its rows only once.

        Parameters
        ----------
        X : sequence of length n_rows
            The step's input: images, slides, bags or MRI cases.
        y : array-like, optional
            Ignored, unless the step learns from targets.
        **params
            Passed to `fit`.

        Returns
        -------
        list or Series
            One output per row. A Series if `X` is one.
        """
        if type(self).fit is RowStep.fit and not params:
            return self.transform(X)
        return super().fit_transform(X, y, **params)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the output is a list, or a Series if the input is one.

        Parameters
        ----------
        transform : str, optional
            Ignored.

        Returns
        -------
        self
            This estimator.
        """
        return self

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the name of the single output column.

        Parameters
        ----------
        input_features : array-like of str, optional
            The name of the input column.

        Returns
        -------
        ndarray of str
            `input_features`, or ``["image"]`` by default.
        """
        return np.asarray(["image"] if input_features is None else input_features, dtype=object)

    def _is_stateless(self) -> bool:
        cls = type(self)
        return cls.fit is RowStep.fit and cls.fit_transform is RowStep.fit_transform

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class ImageStep(RowStep):
    """Base class of an image-to-image step. It returns lazy tiles, and reads no pixels itself.

    A subclass defines `apply`. As with `Extractor`, it declares a `version` to allow caching.

    Examples
    --------
    >>> class Invert(ImageStep):
    ...     def apply(self, image):
    ...         return 255 - image.rgb
    >>> tile = Invert().fit_transform([np.zeros((2, 2, 3), np.uint8)])[0]
    >>> np.asarray(tile)[0, 0].tolist()
    [255, 255, 255]
    """

    def apply(self, image: Pixels) -> np.ndarray:
        """Transform one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        ndarray
            The transformed image, at the same scale.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply(self, image).")

    def transform(self, X: ImageRows) -> list[Tile] | pd.Series:
        """Attach this step to each image, without reading it.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths, arrays or PIL images.

        Returns
        -------
        list or Series of Tile
            Tiles that apply this step when they are read.
        """
        tiles, step = self._check_rows(X), self._make_step()
        return wrap_like_input(X, [Tile(tile, steps=(step,)) for tile in tiles])

    def _make_step(self) -> Step:
        check_is_fitted(self)
        # Copy the estimator, so that a later fit or set_params cannot change existing tiles.
        frozen = copy.deepcopy(self)
        return Step(frozen.apply, compute_fingerprint(frozen))


class Segmenter(RowStep):
    """Base class of a step that computes a label map for each image.

    A subclass defines `segment`. As with `Extractor`, it declares a `version` to allow caching.

    Examples
    --------
    >>> class DarkPixels(Segmenter):
    ...     def segment(self, image):
    ...         return image.channel("gray") < 128
    >>> DarkPixels().fit_transform([np.eye(2)])[0].tolist()
    [[False, True], [True, False]]
    """

    cache: CacheOption = True
    n_jobs: int | None = None

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        ndarray of shape (height, width)
            The label map or mask.
        """
        raise NotImplementedError(f"{type(self).__name__} must define segment(self, image).")

    def transform(self, X: ImageRows) -> list[np.ndarray] | pd.Series:
        """Segment each image.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths, arrays or PIL images.

        Returns
        -------
        list or Series of ndarray
            One label map per image, with the image's height and width.
        """
        tiles = self._check_rows(X)
        check_is_fitted(self)
        measurement = Measurement(self.segment, compute_fingerprint(self), open_store(self.cache))
        name = type(self).__name__
        label_maps = compute_per_row(
            [measurement] * len(tiles), tiles, n_jobs=self.n_jobs, description=name
        )
        return wrap_like_input(X, [np.array(labels) for labels in label_maps])


def check_segmenter(name: str, segmenter: object) -> None:
    """Raise an error unless parameter `name` is a function or a segmenter that needs no fit."""
    if isinstance(segmenter, type) or not (callable(segmenter) or hasattr(segmenter, "transform")):
        raise ParameterError(
            f"{name} must be a segmenter, or a function from an RGB image to its label map, "
            f"not {segmenter!r:.60}.",
            parameter=name,
        )
    if isinstance(segmenter, RowStep):
        segmenter._check_params()
    if isinstance(segmenter, BaseEstimator):
        check_fitted_parameter(name, segmenter)


def check_fitted_parameter(name: str, estimator: BaseEstimator) -> None:
    """Raise `NotFittedError` if `estimator`, the value of parameter `name`, is not fitted."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise NotFittedError(
            f"{name}={type(estimator).__name__}() is not fitted, and will not be fitted here. "
            "Fit it yourself, and wrap it in sklearn.frozen.FrozenEstimator to survive clone."
        ) from None


def run_segmenter(segmenter: SegmenterLike, image: Pixels) -> np.ndarray:
    """Return an image's read-only label map, computed once for all equal segmenters."""
    if isinstance(segmenter, FrozenEstimator):
        segmenter = segmenter.estimator
    key = "labels", compute_fingerprint(segmenter) or id(segmenter)
    return image.shared(key, partial(_compute_label_map, segmenter, image))


def _compute_label_map(segmenter: SegmenterLike, image: Pixels) -> np.ndarray:
    labels: ArrayLike
    if isinstance(segmenter, Segmenter):
        labels = segmenter.segment(image)
    elif hasattr(segmenter, "transform"):
        labels = segmenter.transform([Tile(image.rgb, image.mpp)])[0]
    else:
        labels = segmenter(image.rgb)
    if np.shape(labels) != image.shape:
        raise HistofeatError(
            f"the mask has shape {np.shape(labels)}, but the image has shape {image.shape}."
        )
    return as_read_only(np.asarray(labels))
