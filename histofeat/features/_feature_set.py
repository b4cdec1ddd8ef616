"""`FeatureSet`: several extractors in one pass over the images."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.pipeline import FeatureUnion

from histofeat._cache import CacheOption
from histofeat._compose import InputKindMixin, is_stateless
from histofeat._data import ImageRows
from histofeat.base import can_share_pass, run_extractors
from histofeat.exceptions import ParameterError

from ._descriptions import list_member_descriptions


class FeatureSet(InputKindMixin, FeatureUnion):
    """A `FeatureUnion` that reads each image once, and shares channels between its members.

    It gives the same columns as `FeatureUnion`. A member may be an extractor, another `FeatureSet`,
    ``"drop"``, or any other transformer of images, which then reads them separately.

    Parameters
    ----------
    transformer_list : list of (str, transformer)
        The members, each with a unique name that prefixes its columns.
    cache : bool or path, optional
        If given, it overrides the `cache` of every member extractor.
    n_jobs : int, optional
        Number of threads, over images; -1 means one per core. By default, the members' maximum.
    transformer_weights, verbose_feature_names_out
        See `sklearn.pipeline.FeatureUnion`.

    Examples
    --------
    >>> from histofeat.features import LBP, Haralick
    >>> features = FeatureSet([("haralick", Haralick()), ("lbp", LBP())])
    >>> features.fit_transform([np.eye(16)]).shape
    (1, 41)
    >>> features.get_feature_names_out()[1]
    'haralick__gray_d1_contrast'
    """

    input_kind = "image"

    def __init__(
        self,
        transformer_list: Sequence[tuple[str, BaseEstimator | str]],
        *,
        cache: CacheOption | None = None,
        n_jobs: int | None = None,
        transformer_weights: dict[str, float] | None = None,
        verbose_feature_names_out: bool = True,
    ) -> None:
        super().__init__(
            transformer_list,
            n_jobs=n_jobs,
            transformer_weights=transformer_weights,
            verbose_feature_names_out=verbose_feature_names_out,
        )
        self.cache = cache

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
        self._run_members(X, y, fit=True, transform=False)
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
        return np.hstack(self._run_members(X, None, fit=False, transform=True))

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
        return np.hstack(self._run_members(X, y, fit=True, transform=True))

    def describe_columns(self) -> dict[str, str]:
        """Describe the members' columns in plain words.

        Returns
        -------
        dict of str to str
            A description for each column name.
        """
        return dict(zip(self.get_feature_names_out(), list_member_descriptions(self), strict=True))

    def _is_stateless(self) -> bool:
        return all(is_stateless(member) for member, _, _ in self._iter_members())

    def _run_members(
        self, X: ImageRows, y: ArrayLike | None, *, fit: bool, transform: bool
    ) -> list[np.ndarray]:
        members = list(self._iter_members())
        if not members:
            raise ParameterError(
                "FeatureSet has no members, or all are 'drop'. Keep at least one.",
                parameter="transformer_list",
            )
        extractors = [(member, cache) for member, _, cache in members if can_share_pass(member)]
        extractor_tables = iter(
            run_extractors(
                extractors, X, y, fit=fit, transform=transform, n_jobs=self._resolve_n_jobs()
            )
        )
        tables = []
        for member, weight, _ in members:
            if not transform:
                if not can_share_pass(member):
                    member.fit(X, y)
                continue
            if can_share_pass(member):
                table = next(extractor_tables)
            elif fit and hasattr(member, "fit_transform"):
                table = member.fit_transform(X, y)
            else:
                table = (member.fit(X, y) if fit else member).transform(X)
            table = _to_dense(table)
            tables.append(table if weight == 1 else table * weight)
        return tables

    def _iter_members(self) -> Iterator[tuple[BaseEstimator, float, CacheOption | None]]:
        """Yield each transformer recursively, with its weight and cache override."""
        names = self._check_names()
        for name, member in zip(names, self.named_transformers.values(), strict=True):
            weight = (self.transformer_weights or {}).get(name, 1)
            if isinstance(member, FeatureSet):
                for inner, inner_weight, cache in member._iter_members():
                    yield inner, weight * inner_weight, cache if self.cache is None else self.cache
            elif hasattr(member, "transform") and not isinstance(member, type):
                yield member, weight, self.cache
            elif member != "drop":
                raise TypeError(
                    f"Member {name!r} must be an extractor, such as Haralick(), or 'drop', "
                    f"not {member!r}."
                )

    def _check_names(self) -> list[str]:
        pairs = self.transformer_list
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError("FeatureSet takes (name, extractor) pairs, such as [('lbp', LBP())].")
        names = [name for name, _ in pairs]
        reserved = self.get_params(deep=False)
        for name in names:
            if names.count(name) > 1 or "__" in name or name in reserved:
                raise ParameterError(
                    f"Member name {name!r} is used twice, contains '__', or is a parameter name.",
                    parameter="transformer_list",
                )
        for name in self.transformer_weights or ():
            if name not in names:
                raise ParameterError(
                    f"transformer_weights has the key {name!r}, which is not a member name.",
                    parameter="transformer_weights",
                )
        return names

    def _resolve_n_jobs(self) -> int | None:
        if self.n_jobs is not None:
            return self.n_jobs
        members = self.named_transformers.values()
        requested = [
            member._resolve_n_jobs()
            if isinstance(member, FeatureSet)
            else getattr(member, "n_jobs", None)
            for member in members
        ]
        return max(requested, key=effective_n_jobs)


def _to_dense(table: ArrayLike | sparse.sparray) -> np.ndarray:
    return sparse.csr_array(table).toarray() if sparse.issparse(table) else np.asarray(table)
