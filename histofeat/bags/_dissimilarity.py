"""`BagDissimilarity`: represent a bag by its distances to the training bags."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from histofeat._data import BagRows
from histofeat._utils import check_choice, float_kernel

from ._flattened import BagSummary

_METRICS = ("mean_min", "sum_min", "hausdorff", "energy")
_BLOCK_SIZE = 1024  # tiles per block, so that a block of distances fits in the CPU cache


class BagDissimilarity(BagSummary):
    """Represent each bag by the distances from its tile features to those of each training bag.

    `fit_transform` replaces a bag's zero distance to itself by its distance to the nearest other
    bag. Otherwise, a classifier would learn the position of the zero, which new bags do not have.

    Parameters
    ----------
    metric : {"mean_min", "sum_min", "hausdorff", "energy"}, default "mean_min"
        "mean_min" is the mean Euclidean distance from each of the bag's tiles to the nearest tile
        of the training bag. "sum_min" is the sum, which increases with the bag's size. "hausdorff"
        is the maximum, over both directions. "energy" is the energy distance between the two
        distributions, 2 E‖x − y‖ − E‖x − x′‖ − E‖y − y′‖. Standardize the features first.

    Attributes
    ----------
    center_ : array of shape (n_features,)
        The mean of the training features.
    tiles_ : array of shape (n_training_tiles, n_features)
        The training features, minus `center_`.
    sizes_ : array of shape (n_training_bags,)
        The number of tiles in each training bag.

    Examples
    --------
    >>> from histofeat.bags import Bag
    >>> BagDissimilarity().fit([Bag([[0], [4]]), Bag([[8]])]).transform([Bag([[1], [2]])])
    array([[1.5, 6.5]])
    """

    def __init__(self, metric: str = "mean_min") -> None:
        self.metric = metric

    def fit(self, X: BagRows, y: ArrayLike | None = None) -> Self:
        """Store the features of the training bags.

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
        check_choice("metric", self.metric, _METRICS)
        flattened = self._flatten_bags(X, fit=True)
        # Center the features: distances from inner products lose precision far from the origin.
        self.center_ = flattened.rows.mean(axis=0)
        self.tiles_, self.sizes_ = flattened.rows - self.center_, flattened.sizes
        return self

    def transform(self, X: BagRows) -> np.ndarray:
        """Compute each bag's distance to each training bag.

        Parameters
        ----------
        X : sequence of Bag
            The tile features of each row.

        Returns
        -------
        array of shape (n_bags, n_training_bags)
            The distances.
        """
        flattened = self._flatten_bags(X, fit=False)
        compute_distances = _BagDistances(self.tiles_, self.sizes_, self.metric)
        return np.array(
            [compute_distances(bag, 0)[0] for bag in flattened.split(flattened.rows - self.center_)]
        )

    def fit_transform(self, X: BagRows, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and compute the distances between the training bags.

        Parameters
        ----------
        X : sequence of Bag
            The tile features of each row.
        y : None
            Ignored.

        Returns
        -------
        array of shape (n_bags, n_bags)
            The distances. The diagonal holds each bag's distance to the nearest other bag.
        """
        self.fit(X)
        compute_distances = _BagDistances(self.tiles_, self.sizes_, self.metric)
        bag_count = len(self.sizes_)
        distances = np.full((bag_count, bag_count), np.inf)
        for row, bag in enumerate(np.split(self.tiles_, np.cumsum(self.sizes_)[:-1])):
            distances[row, row + 1 :], distances[row + 1 :, row] = compute_distances(bag, row + 1)
        np.fill_diagonal(distances, distances.min(axis=1) if bag_count > 1 else 0)
        return distances

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output column names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        object array of str
            ``distance_to_row<index>``, for each training bag.
        """
        check_is_fitted(self)
        return np.asarray(
            [f"distance_to_row{index}" for index in range(len(self.sizes_))], dtype=object
        )


class _BagDistances:
    """Computes the distances between a bag and the training bags, by blocked matrix products."""

    def __init__(self, tiles: np.ndarray, sizes: np.ndarray, metric: str) -> None:
        self.tiles, self.sizes, self.metric = tiles, sizes, metric
        self.squared_norms = np.einsum("ij,ij->i", tiles, tiles)
        self.starts = np.concatenate([[0], np.cumsum(sizes)])
        self.bag_indices = np.repeat(np.arange(len(sizes)), sizes)
        if metric == "energy":
            self.within_distances = np.array(
                [_compute_within_distance(bag) for bag in np.split(tiles, self.starts[1:-1])]
            )

    def __call__(self, bag: np.ndarray, first_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances to, and from, the training bags from `first_index` onward."""
        sizes, start = self.sizes[first_index:], self.starts[first_index]
        if not len(sizes):
            return np.empty(0), np.empty(0)
        training_tiles = (
            self.tiles[start:],
            self.squared_norms[start:],
            self.bag_indices[start:] - first_index,
        )
        forward, backward, sums = _reduce_distances(bag, *training_tiles, self.metric == "energy")
        if self.metric == "energy":
            energy = (
                2 * sums / (len(bag) * sizes)
                - _compute_within_distance(bag)
                - self.within_distances[first_index:]
            )
            return (np.maximum(energy, 0),) * 2
        starts = self.starts[first_index:-1] - start
        if self.metric == "hausdorff":
            return (np.maximum(forward.max(axis=1), np.maximum.reduceat(backward, starts)),) * 2
        forward_sums, backward_sums = forward.sum(axis=1), np.add.reduceat(backward, starts)
        return (
            (forward_sums, backward_sums)
            if self.metric == "sum_min"
            else (forward_sums / len(bag), backward_sums / sizes)
        )


def _compute_within_distance(bag: np.ndarray) -> float:
    """Return the mean distance over all pairs of tiles in `bag`."""
    squared_norms, bag_indices = np.einsum("ij,ij->i", bag, bag), np.zeros(len(bag), np.int64)
    return _reduce_distances(bag, bag, squared_norms, bag_indices, True)[2][0] / len(bag) ** 2


def _reduce_distances(
    bag: np.ndarray,
    tiles: np.ndarray,
    squared_norms: np.ndarray,
    bag_indices: np.ndarray,
    compute_sums: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Reduce the pairwise distances between the rows of `bag` and of `tiles`.

    Returns
    -------
    forward : array of shape (n_training_bags, len(bag))
        The distance from each row of `bag` to the nearest tile of each training bag.
    backward : array of shape (len(tiles),)
        The distance from each of `tiles` to the nearest row of `bag`, unless `compute_sums`.
    sums : array of shape (n_training_bags,)
        The sum of all distances to each training bag, if `compute_sums`.
    """
    forward = np.full((bag_indices[-1] + 1, len(bag)), np.inf)
    backward, sums = np.full(len(tiles), np.inf), np.zeros(len(forward))
    for bag_start in range(0, len(bag), _BLOCK_SIZE):
        bag_block = bag[bag_start : bag_start + _BLOCK_SIZE]
        bag_squared_norms = np.einsum("ij,ij->i", bag_block, bag_block)
        for tile_start in range(0, len(tiles), _BLOCK_SIZE):
            products = tiles[tile_start : tile_start + _BLOCK_SIZE] @ bag_block.T
            _reduce_block(
                products,
                bag_squared_norms,
                squared_norms[tile_start:],
                bag_indices[tile_start:],
                bag_start,
                compute_sums,
                forward,
                backward[tile_start:],
                sums,
            )
    return np.sqrt(forward), np.sqrt(backward), sums


@float_kernel
def _reduce_block(
    products: np.ndarray,
    bag_squared_norms: np.ndarray,
    squared_norms: np.ndarray,
    bag_indices: np.ndarray,
    bag_start: int,
    compute_sums: bool,
    forward: np.ndarray,
    backward: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Non-negative floats have the order of their bit patterns, and an integer minimum vectorizes.
    """Update `forward`, `backward` and `sums` from one block of inner products, in place."""
    bits, backward_bits = products.view(np.int64), backward.view(np.int64)
    for tile in range(len(products)):
        row, minima = products[tile], forward[bag_indices[tile], bag_start:]
        tile_squared_norm = squared_norms[tile]
        for column in range(row.size):
            norm_sum = tile_squared_norm + bag_squared_norms[column]
            difference = norm_sum - 2 * row[column]
            # For equal vectors, only rounding error remains, which the square root would amplify.
            squared_distance = difference if difference > 1e-14 * norm_sum else 0.0
            row[column], minima[column] = squared_distance, min(minima[column], squared_distance)
        if compute_sums:
            total = 0.0
            for column in range(row.size):
                total += np.sqrt(row[column])
            sums[bag_indices[tile]] += total
        else:
            nearest = backward_bits[tile]
            for column in range(row.size):
                # The mask clears the sign bit of a negative zero.
                nearest = min(nearest, bits[tile, column] & (2**63 - 1))
            backward_bits[tile] = nearest
