"""Base classes of the steps that turn images into feature columns."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_measurements,
    open_store,
)
from histofeat._compose import InputKindMixin
from histofeat._data import (
    ImageRows,
    Pixels,
    Tile,
    as_tiles,
    check_consistent_scale,
    check_known_scale,
)
from histofeat.exceptions import HistofeatError


class Extractor(InputKindMixin, TransformerMixin, BaseEstimator):
    """Base class of a feature family: a function of one image, and its column names.

    A subclass defines `feature_names` and `extract`, and gets lazy reading, threads, pandas output
    and support in `FeatureSet`. Its results are cached if it declares a `version`. It may also
    override `describe_columns`.

    Parameters
    ----------
    cache : bool or path, default True
        True caches results in memory, a path caches them in that directory, and False disables
        caching.
    n_jobs : int, optional
        Number of threads; -1 means one per core.

    Attributes
    ----------
    version : int or str
        Set by a subclass, and changed by its author whenever `extract` changes.
    depends_on_scale : bool
        If True (the default), images of clearly different scales raise `ScaleMismatchError`.
    needs_scale : bool
        If True, images without a scale raise `UnknownScaleError`. For features in micrometers.

    Examples
    --------
    >>> class Darkness(Extractor):
    ...     version = 1
    ...
    ...     def feature_names(self):
    ...         return ["dark_share"]
    ...
    ...     def extract(self, image):
    ...         return [np.mean(image.channel("gray") < 128)]
    >>> Darkness().fit_transform([np.eye(4)])
    array([[0.75]])
    """

    input_kind = "image"

    depends_on_scale: ClassVar[bool] = True
    needs_scale: ClassVar[bool] = False
    # Defaults for subclasses whose constructor does not take these.
    cache: CacheOption = True
    n_jobs: int | None = None

    def __init__(self, *, cache: CacheOption = True, n_jobs: int | None = None) -> None:
        self.cache = cache
        self.n_jobs = n_jobs

    def feature_names(self) -> Sequence[str]:
        """Return the column names. This is called before any image is read.

        Returns
        -------
        sequence of str
            One name per value that `extract` returns.
        """
        raise NotImplementedError(f"{type(self).__name__} must define feature_names(self).")

    def describe_columns(self) -> dict[str, str]:
        """Describe the columns in plain words, for reports.

        By default, a column is described by its name, with spaces for underscores.

        Returns
        -------
        dict of str to str
            A description for each column name.
        """
        return {name: str(name).replace("_", " ") for name in self.feature_names()}

    def extract(self, image: Pixels) -> ArrayLike:
        """Compute the features of one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        array-like of shape (n_features,)
            One value per column.
        """
        raise NotImplementedError(f"{type(self).__name__} must define extract(self, image).")

    def fit(self, X: ImageRows, y: ArrayLike | None = None) -> Self:
        """Validate the images and parameters, and learn from the images if required.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths, arrays or PIL images.
        y : array-like of shape (n_images,), optional
            Labels. Only extractors that learn from labels use them.

        Returns
        -------
        self
            The fitted estimator.
        """
        run_extractors([(self, None)], X, y, fit=True, transform=False, n_jobs=self.n_jobs)
        return self

    def transform(self, X: ImageRows) -> np.ndarray:
        """Compute the features of each image.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths, arrays or PIL images.

        Returns
        -------
        ndarray of shape (n_images, n_features)
            One row of features per image.
        """
        return run_extractors([(self, None)], X, n_jobs=self.n_jobs)[0]

    def fit_transform(self, X: ImageRows, y: ArrayLike | None = None) -> np.ndarray:
        """Fit and transform, reading each image once.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths, arrays or PIL images.
        y : array-like of shape (n_images,), optional
            Labels. Only extractors that learn from labels use them.

        Returns
        -------
        ndarray of shape (n_images, n_features)
            One row of features per image.
        """
        if not can_share_pass(self):
            return self.fit(X, y).transform(X)
        return run_extractors([(self, None)], X, y, fit=True, n_jobs=self.n_jobs)[0]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Validate the parameters, and return the column names.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored.

        Returns
        -------
        ndarray of str
            The names from `feature_names`.
        """
        self._check_params()
        return np.asarray(self.feature_names(), dtype=object)

    def _check_params(self) -> None:
        """Raise `ParameterError` if a parameter is invalid. Runs before any image is read."""

    def _make_measurement(self, column_count: int, cache: CacheOption) -> Measurement:
        return Measurement(
            partial(_extract_row, self, column_count), compute_fingerprint(self), open_store(cache)
        )

    def _is_stateless(self) -> bool:
        return can_share_pass(self) and not isinstance(self, LearningExtractor)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = isinstance(self, LearningExtractor)
        return tags


class LearningExtractor(Extractor):
    """Base class of features that compare an image with the training images.

    A stateless base extractor computes per-image features, which are cached. Only the comparison
    is repeated in each fold.
    """

    def _make_base_extractor(self) -> Extractor:
        """Return the stateless extractor that computes the per-image features."""
        raise NotImplementedError

    def _check_params(self) -> None:
        self._make_base_extractor()._check_params()

    def _fit_base_features(self, base_features: np.ndarray, y: ArrayLike | None) -> None:
        """Learn `centers_` from the base extractor's output for the training images."""
        raise NotImplementedError

    def _transform_base_features(self, base_features: np.ndarray) -> np.ndarray:
        """Compare each row of the base extractor's output with `centers_`."""
        raise NotImplementedError


def can_share_pass(step: object) -> bool:
    """Return whether `step` is an extractor that overrides neither `fit` nor `transform`."""
    if not isinstance(step, Extractor):
        return False
    subclasses = type(step).__mro__[: type(step).__mro__.index(Extractor)]
    return not any(method in vars(cls) for cls in subclasses for method in ("fit", "transform"))


def run_extractors(
    members: Sequence[tuple[Extractor, CacheOption | None]],
    X: ImageRows,
    y: ArrayLike | None = None,
    *,
    fit: bool = False,
    transform: bool = True,
    n_jobs: int | None = None,
) -> list[np.ndarray]:
    """Fit the extractors, transform with them, or both, in one pass over the images.

    Each of `members` is an extractor and a `cache` value that overrides its own, or None.
    """
    if not members:
        return []
    extractors = [extractor for extractor, _ in members]
    names = ", ".join(dict.fromkeys(type(extractor).__name__ for extractor in extractors))
    tiles = as_tiles(X, type(extractors[0]).__name__)
    check_consistent_length(tiles, y)
    for extractor in extractors:
        _check_inputs(extractor, tiles, fit)
        if not transform and not isinstance(extractor, LearningExtractor):
            extractor.feature_names()  # may load a network, or run a user's own checks
    if not transform:
        members = [member for member in members if isinstance(member[0], LearningExtractor)]
        extractors = [extractor for extractor, _ in members]

    base_extractors = [
        extractor._make_base_extractor() if isinstance(extractor, LearningExtractor) else extractor
        for extractor in extractors
    ]
    tables = [
        np.empty((len(tiles), len(extractor.feature_names()))) for extractor in base_extractors
    ]
    measurements = [
        base_extractor._make_measurement(
            table.shape[1], extractor.cache if cache is None else cache
        )
        for (extractor, cache), base_extractor, table in zip(
            members, base_extractors, tables, strict=True
        )
    ]
    for index, row, values in compute_measurements(
        measurements, tiles, n_jobs=n_jobs, description=names
    ):
        tables[index][row] = values

    for index, extractor in enumerate(extractors):
        if isinstance(extractor, LearningExtractor):
            if fit:
                extractor._fit_base_features(tables[index], y)
            tables[index] = extractor._transform_base_features(tables[index])
    return tables


def _check_inputs(extractor: Extractor, tiles: list[Tile], fit: bool) -> None:
    """Validate the parameters, the fitted state and the scales, without reading pixels."""
    extractor._check_params()
    if isinstance(extractor, LearningExtractor) and not fit:
        check_is_fitted(extractor, "centers_")
    if extractor.needs_scale:
        check_known_scale(tiles, type(extractor).__name__)
    elif extractor.depends_on_scale:
        expected = None if fit else getattr(extractor, "training_mpp_", None)
        scales = check_consistent_scale(tiles, type(extractor).__name__, expected)
        if fit:
            extractor.training_mpp_ = scales


def _extract_row(extractor: Extractor, column_count: int, image: Pixels) -> np.ndarray:
    row = np.array(extractor.extract(image), dtype=np.float64).ravel()
    if row.size != column_count:
        name = type(extractor).__name__
        raise HistofeatError(
            f"{name}.extract returned {row.size} values for {column_count} column names."
        )
    return row
