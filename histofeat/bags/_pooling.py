"""`BagPooling`: reduce any number of tiles to a fixed number of named columns."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from histofeat._data import BagRows
from histofeat._utils import check_distinct_values, check_integer
from histofeat.features import (
    check_pooling,
    compute_cluster_centers,
    describe_pooled_columns,
    pool_rows,
)

from ._flattened import BagSummary


class BagPooling(BagSummary):
    """Summarize each bag's features, in columns named ``<feature>_<statistic>``.

    Parameters
    ----------
    pooling : str or list of str, default ("mean", "std")
        Any of "mean", "std", "median", "min", "max", a percentile such as "p90", and "words".
        "words" is a bag of visual words: the fraction of tiles nearest to each k-means center of
        the standardized training tiles. Its columns, ``word<index>``, follow all others.
    n_words : int, default 16
        The number of k-means centers, if `pooling` includes "words".
    random_state : int, default 0
        Seeds k-means.

    Examples
    --------
    >>> from histofeat.bags import Bag
    >>> BagPooling(["mean", "max"]).fit_transform([Bag([[1], [3]]), Bag([[5]])])
    array([[2., 3.],
           [5., 5.]])
    """

    def __init__(
        self,
        pooling: str | Sequence[str] = ("mean", "std"),
        *,
        n_words: int = 16,
        random_state: int | None = 0,
    ) -> None:
        self.pooling = pooling
        self.n_words = n_words
        self.random_state = random_state

    def fit(self, X: BagRows, y: ArrayLike | None = None) -> Self:
        """Store the column names, and for "words" fit k-means with equal weight per bag.

        Parameters
        ----------
        X : sequence of Bag
            The tile features of each row.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        flattened = self._flatten_bags(X, fit=True)
        if self._parse_pooling()[1]:
            weights = 1 / flattened.sizes[flattened.bag_indices]
            self.scaler_ = StandardScaler().set_output(transform="default")
            rows = self.scaler_.fit_transform(flattened.rows, sample_weight=weights)
            self.words_ = compute_cluster_centers(rows, self.n_words, self.random_state, weights)
        return self

    def transform(self, X: BagRows) -> np.ndarray:
        """Pool the tile features of each bag.

        Parameters
        ----------
        X : sequence of Bag
            The tile features of each row.

        Returns
        -------
        array of shape (n_bags, n_features_out)
            The pooled features.
        """
        flattened = self._flatten_bags(X, fit=False)
        statistics, n_words = self._parse_pooling()
        rows = []
        for values in flattened.split(flattened.rows):
            blocks = [pool_rows(values, statistics)] if statistics else []
            if n_words:
                scaled = (values - self.scaler_.mean_) / self.scaler_.scale_
                word_indices = cdist(scaled, self.words_, "sqeuclidean").argmin(axis=1)
                blocks.append(np.bincount(word_indices, minlength=n_words) / len(values))
            rows.append(np.concatenate(blocks))
        return np.array(rows)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output column names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        object array of str
            ``<feature>_<statistic>``, ordered by statistic, then ``word<index>``.
        """
        statistics, n_words = self._parse_pooling()
        check_is_fitted(self, "columns_")
        names = [f"{column}_{name}" for name in statistics for column in self.columns_]
        return np.asarray(names + [f"word{index}" for index in range(n_words)], dtype=object)

    def describe_columns(self, descriptions: Mapping[str, str] | None = None) -> dict[str, str]:
        """Describe the columns in plain words, for reports.

        Parameters
        ----------
        descriptions : mapping of str to str, optional
            Descriptions of the input columns. By default, a column is described by its name.

        Returns
        -------
        dict of str to str
            A description for each output column name.
        """
        statistics, n_words = self._parse_pooling()
        check_is_fitted(self, "columns_")
        provided = {} if descriptions is None else descriptions
        inputs = {name: provided.get(name, name.replace("_", " ")) for name in self.columns_}
        return describe_pooled_columns(inputs, statistics, "a patient's tiles") | {
            f"word{index}": f"amount of tissue of type {index} (fraction of tiles in that cluster)"
            for index in range(n_words)
        }

    def _is_stateless(self) -> bool:
        return not self._parse_pooling()[1]

    def _parse_pooling(self) -> tuple[list[str], int]:
        """Return the statistics other than "words", and the number of words (0 if unused)."""
        names = check_distinct_values("pooling", self.pooling)
        statistics = [name for name in names if name != "words"]
        n_words = check_integer("n_words", self.n_words, 1) if "words" in names else 0
        return statistics and check_pooling(statistics), n_words
