"""Tissue components by expectation-maximization with the Fisher-Rao criterion."""

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_integer, check_number, float_kernel
from histofeat.base import Segmenter

from ._components import Palette, initialize_components, make_palette

N_AXES = 2  # Two stains span two color dimensions, so a third axis would fit noise.
NOISE_VARIANCE = 25.0  # Regularizes the within-class scatter, which is singular in a flat image.


def compute_component_distances(palette: Palette, max_iter: int, tol: float) -> np.ndarray:
    """Return each color's squared distance to each component, in the discriminant subspace.

    The distance is infinite if the component is absent, or not allowed for the color.
    """
    labels, is_allowed = initialize_components(palette.colors, palette.counts)
    colors = palette.colors.astype(np.float64)
    distances, previous_criterion = np.empty(is_allowed.shape), np.inf
    for _ in range(max_iter):
        sizes, sums, scatter = _accumulate_moments(colors, palette.counts, labels, is_allowed)
        is_present = sizes > 0
        centers = sums / np.maximum(sizes, 1)[:, None]
        axes, criterion = _fit_discriminant_axes(sizes[is_present], centers[is_present], scatter)
        _assign_labels(colors, axes, centers @ axes.T, is_allowed & is_present, distances, labels)
        if abs(criterion - previous_criterion) <= tol * criterion:
            break
        previous_criterion = criterion
    return distances


def _fit_discriminant_axes(
    sizes: np.ndarray, centers: np.ndarray, scatter: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the axes that maximize the Fisher-Rao criterion, as rows, and that maximum."""
    priors = sizes / sizes.sum()
    offsets = centers - priors @ centers
    between = offsets.T * priors @ offsets
    within = scatter / sizes.sum() - centers.T * priors @ centers + NOISE_VARIANCE * np.eye(3)
    whitening = np.linalg.inv(np.linalg.cholesky(within))
    eigenvalues, eigenvectors = np.linalg.eigh(whitening @ between @ whitening.T)
    return eigenvectors.T[-N_AXES:] @ whitening, eigenvalues[-N_AXES:].sum()


@float_kernel
def _accumulate_moments(
    colors: np.ndarray, counts: np.ndarray, labels: np.ndarray, is_allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each label's pixel count and color sum, and the uncentered total scatter matrix."""
    sizes, sums = np.zeros(is_allowed.shape[1]), np.zeros((is_allowed.shape[1], 3))
    scatter = np.zeros((3, 3))
    for i in range(labels.size):
        if is_allowed[i, labels[i]]:
            sizes[labels[i]] += counts[i]
            for j in range(3):
                sums[labels[i], j] += counts[i] * colors[i, j]
                for k in range(3):
                    scatter[j, k] += counts[i] * colors[i, j] * colors[i, k]
    return sizes, sums, scatter


@float_kernel
def _assign_labels(
    colors: np.ndarray,
    axes: np.ndarray,
    centers: np.ndarray,
    is_allowed: np.ndarray,
    distances: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Write the squared `distances` to the projected `centers`, and their argmin to `labels`."""
    for i in range(labels.size):
        u = axes[0, 0] * colors[i, 0] + axes[0, 1] * colors[i, 1] + axes[0, 2] * colors[i, 2]
        v = axes[1, 0] * colors[i, 0] + axes[1, 1] * colors[i, 1] + axes[1, 2] * colors[i, 2]
        min_distance = np.inf
        for label in range(len(centers)):
            distance = (u - centers[label, 0]) ** 2 + (v - centers[label, 1]) ** 2
            distances[i, label] = distance if is_allowed[i, label] else np.inf
            if distances[i, label] < min_distance:
                min_distance, labels[i] = distance, label


class EMLDASegmenter(Segmenter):
    """Label each pixel of an H&E image as background, nuclei, cytoplasm or stroma.

    Labels are initialized by rules on stain color. Each iteration computes the linear discriminant
    projection of the current labels, and assigns each pixel to the nearest class center in that
    subspace. Each image is fitted separately, and needs no scale. A `Component` that an image does
    not contain stays empty.

    Parameters
    ----------
    max_iter : int, default 30
        The maximum number of iterations.
    tol : float, default 0.001
        Stop when the relative change of the Fisher-Rao criterion is at most this value.
    cache : bool or path, default True
        Cache label maps in memory (True), in this directory, or not at all (False).
    n_jobs : int, optional
        The number of threads. See `histofeat.features.Extractor`.

    Examples
    --------
    >>> from histofeat.segmentation import Component
    >>> image = np.full((9, 9, 3), (230, 150, 200), np.uint8)
    >>> image[3:6, 3:6] = 80, 50, 140
    >>> labels = EMLDASegmenter().transform([image])[0]
    >>> Component(labels[4, 4]).name, Component(labels[0, 0]).name
    ('NUCLEI', 'STROMA')
    """

    def __init__(
        self,
        *,
        max_iter: int = 30,
        tol: float = 1e-3,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.max_iter = max_iter
        self.tol = tol
        self.cache = cache
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        check_integer("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, 0)

    def _compute_distances(self, image: Pixels) -> tuple[Palette, np.ndarray]:
        palette = make_palette(image)
        return palette, compute_component_distances(palette, self.max_iter, self.tol)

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
        palette, distances = self._compute_distances(image)
        return distances.argmin(axis=1).astype(np.uint8).take(palette.color_indices)
