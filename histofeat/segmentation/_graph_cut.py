"""Tissue components by alpha-expansion of a contrast-sensitive Potts model."""

from typing import NamedTuple

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_integer, check_number, kernel
from histofeat.base import Segmenter

from ._emlda import EMLDASegmenter
from ._maxflow import compute_minimum_cut

_ENERGY_SCALE = 64  # Energies are fixed-point integers, so that flows are exact.
_FORBIDDEN_COST = 1 << 20  # It exceeds the weight of four edges at the maximum smoothness.
_CONTRAST_STEPS = 256
_CONTRAST_DECAY = np.exp(-np.arange(8 * _CONTRAST_STEPS) / _CONTRAST_STEPS)


class PottsEnergy(NamedTuple):
    """The unary costs of the pixels' labels, plus the weights of edges between different labels."""

    costs: np.ndarray  # (n_labels, n_colors) int32
    color_indices: np.ndarray  # (height, width) uint32: each pixel's column of `costs`
    right_weights: np.ndarray  # (height, width) int32: to the next column, and 0 in the last
    down_weights: np.ndarray  # (height, width) int32: to the next row, and 0 in the last


def minimize_energy(energy: PottsEnergy, n_cycles: int) -> np.ndarray:
    """Return the labels after at most `n_cycles` of alpha-expansion from the unary minimum."""
    labels = energy.costs.argmin(axis=0).astype(np.uint8).take(energy.color_indices)
    planes = labels, energy.color_indices, energy.right_weights, energy.down_weights
    flat_planes = [plane.reshape(-1) for plane in planes]
    _expand_labels(*flat_planes, energy.costs, labels.shape[1], n_cycles)
    return labels


@kernel
def _expand_labels(
    labels: np.ndarray,
    color_indices: np.ndarray,
    right_weights: np.ndarray,
    down_weights: np.ndarray,
    costs: np.ndarray,
    width: int,
    n_cycles: int,
) -> None:
    # The sum of a pixel's edge weights bounds the pairwise energy that relabeling it can save.
    max_savings = right_weights + down_weights
    for pixel in range(1, labels.size):
        up_weight = down_weights[pixel - width] if pixel >= width else 0
        max_savings[pixel] += right_weights[pixel - 1] + up_weight
    current_costs = np.empty(labels.size, np.int32)
    for pixel in range(labels.size):
        current_costs[pixel] = costs[labels[pixel], color_indices[pixel]]
    pixels = np.empty(labels.size + 1, np.uint32)
    node_indices = np.full(labels.size, -1, np.int32)
    converged_label_count = 0
    for move in range(n_cycles * len(costs)):
        alpha = move % len(costs)
        # A pixel whose unary cost would rise by that bound cannot change, so it needs no node.
        alpha_costs, node_count = costs[alpha], 0
        for pixel in range(labels.size):
            pixels[node_count] = pixel
            increase = alpha_costs[color_indices[pixel]] - current_costs[pixel]
            node_count += (labels[pixel] != alpha) & (increase < max_savings[pixel])
        gains = np.empty(node_count, np.int32)
        for node in range(node_count):
            node_indices[pixels[node]] = node
            gains[node] = current_costs[pixels[node]] - alpha_costs[color_indices[pixels[node]]]
        is_relabeled = _solve_expansion(
            alpha,
            pixels[:node_count],
            node_indices,
            gains,
            labels,
            right_weights,
            down_weights,
            width,
        )
        for node in range(node_count):
            pixel = pixels[node]
            node_indices[pixel] = -1
            if is_relabeled[node]:
                labels[pixel], current_costs[pixel] = alpha, alpha_costs[color_indices[pixel]]
        converged_label_count = 1 if is_relabeled.any() else converged_label_count + 1
        if converged_label_count == len(costs):
            break


@kernel
def _solve_expansion(
    alpha: int,
    pixels: np.ndarray,
    node_indices: np.ndarray,
    gains: np.ndarray,
    labels: np.ndarray,
    right_weights: np.ndarray,
    down_weights: np.ndarray,
    width: int,
) -> np.ndarray:
    """Return the mask of the `pixels` that change to `alpha` in the optimal expansion move."""
    neighbors = np.full((pixels.size, 4), -1, np.int32)
    capacity, excess = np.empty((pixels.size, 4), np.int32), np.empty(pixels.size, np.int32)
    for node in range(pixels.size):
        pixel = np.int64(pixels[node])
        # An edge between different labels is saved only if both ends change. Half of its weight
        # goes to each end's terminal arc, and half to the arc between them. All capacities are
        # doubled so that these halves are integers.
        savings = 2 * gains[node]
        for arc, offset in enumerate((1, -1, width, -width)):
            neighbor = pixel + offset
            if not 0 <= neighbor < labels.size:
                continue
            edge = min(pixel, neighbor)
            weight = right_weights[edge] if arc < 2 else down_weights[edge]
            differs = labels[neighbor] != labels[pixel]
            is_node = node_indices[neighbor] >= 0
            neighbors[node, arc] = node_indices[neighbor]
            capacity[node, arc] = weight * (2 - differs)
            savings += weight * (
                differs if is_node else 2 * (differs - (labels[neighbor] != alpha))
            )
        excess[node] = savings
    return compute_minimum_cut(neighbors, capacity, excess)


@kernel
def _compute_edge_weights(
    colors: np.ndarray, color_indices: np.ndarray, max_weight: float
) -> np.ndarray:
    """Return ``max_weight * exp(-d² / (2 mean d²))`` for the right and the downward edges."""
    height, width = color_indices.shape
    edges, total = np.zeros((2, height, width), np.int32), np.int64(0)
    for y in range(height):
        for x in range(width):
            center = color_indices[y, x]
            right = color_indices[y, min(x + 1, width - 1)]
            below = color_indices[min(y + 1, height - 1), x]
            horizontal = vertical = np.int32(0)
            for channel in range(3):
                value = np.int32(colors[center, channel])
                horizontal += (value - np.int32(colors[right, channel])) ** 2
                vertical += (value - np.int32(colors[below, channel])) ** 2
            edges[0, y, x], edges[1, y, x] = horizontal, vertical
            total += horizontal + vertical
    scale = _CONTRAST_STEPS * (edges.size - height - width) / (2 * max(int(total), 1))
    weights, flat_edges = np.rint(max_weight * _CONTRAST_DECAY).astype(np.int32), edges.reshape(-1)
    for i in range(flat_edges.size):
        flat_edges[i] = weights[np.uint32(min(flat_edges[i] * scale, weights.size - 1))]
    edges[0, :, -1] = edges[1, -1] = 0
    return edges


class GraphCutSegmenter(Segmenter):
    """Label background, nuclei, cytoplasm and stroma as smooth regions, by graph cuts.

    Colors are clustered as in `EMLDASegmenter`. A pixel's unary cost is half its squared distance
    to the cluster of its label. Each pair of 4-neighbors with different labels and RGB distance d
    costs ``smoothness * exp(-d² / (2 mean d²))``. Alpha-expansion minimizes the sum. No scale is
    needed. A `Component` that an image does not contain stays empty.

    Parameters
    ----------
    smoothness : float, default 2
        The cost of a label boundary between two pixels of equal color, from 0 to 100.
    n_cycles : int, default 2
        The maximum number of expansion moves per label.
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    References
    ----------
    Boykov, Veksler and Zabih (2001), Fast approximate energy minimization via graph cuts.

    Examples
    --------
    >>> GraphCutSegmenter().transform([np.ones((2, 3))])[0]  # glass
    array([[0, 0, 0],
           [0, 0, 0]], dtype=uint8)
    """

    def __init__(
        self,
        *,
        smoothness: float = 2.0,
        n_cycles: int = 2,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.smoothness = smoothness
        self.n_cycles = n_cycles
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        check_number("smoothness", self.smoothness, 0, 100)
        check_integer("n_cycles", self.n_cycles, 1, 1000)

    def _build_energy(self, image: Pixels) -> PottsEnergy:
        (colors, _, color_indices), distances = EMLDASegmenter()._compute_distances(image)
        costs = np.minimum(np.rint(_ENERGY_SCALE / 2 * distances.T), _FORBIDDEN_COST)
        max_weight = float(_ENERGY_SCALE * self.smoothness)
        weights = _compute_edge_weights(colors, color_indices, max_weight)
        return PottsEnergy(costs.astype(np.int32, order="C"), color_indices, *weights)

    def segment(self, image: Pixels) -> np.ndarray:
        """Segment one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        uint8 array of shape (height, width)
            The `Component` of each pixel.
        """
        return minimize_energy(self._build_energy(image), int(self.n_cycles))
