"""Color statistics, histograms, and dissimilarities to clusters of histograms."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from histofeat._cache import CacheOption
from histofeat._data import Pixels
from histofeat._utils import check_integer, check_positive, kernel
from histofeat.base import LearningExtractor
from histofeat.exceptions import ParameterError

from ._channelwise import ChannelExtractor, Channels, Levels
from ._clusters import compute_cluster_centers
from ._counting import compute_intensity_histogram, compute_mean_and_std, compute_rgb_histograms

_FULL_SIZE_RGB = [(0, "red"), (0, "green"), (0, "blue")]


def _compute_histograms(image: Pixels, planes: list[tuple[int, str]]) -> np.ndarray:
    """Return 256 counts for each (level, channel)."""
    if planes == _FULL_SIZE_RGB:
        return image.shared("rgb histograms", lambda: compute_rgb_histograms(image.rgb))
    return np.array(
        [
            compute_intensity_histogram(image.level(level).channel(channel))
            for level, channel in planes
        ]
    )


@kernel
def _compute_percentile(counts: np.ndarray, quantile: float) -> float:
    """Interpolate between the two nearest ranks, as `numpy.percentile` does."""
    rank = quantile * (counts.sum() - 1)
    lower, cumulative_count = 0, counts[0]
    while cumulative_count <= int(rank):
        lower += 1
        cumulative_count += counts[lower]
    upper = lower
    while cumulative_count <= np.ceil(rank):
        upper += 1
        cumulative_count += counts[upper]
    return lower + (rank - int(rank)) * (upper - lower)


@kernel
def _compute_color_statistics(histograms: np.ndarray, rgb_counts: np.ndarray) -> np.ndarray:
    """Return four statistics per histogram, followed by the red/blue ratio."""
    row = np.empty(4 * len(histograms) + 1)
    for index, counts in enumerate(histograms):
        row[4 * index], row[4 * index + 1] = compute_mean_and_std(counts, 0)
        row[4 * index + 2] = _compute_percentile(counts, 0.05)
        row[4 * index + 3] = _compute_percentile(counts, 0.95)
    row[-1] = compute_mean_and_std(rgb_counts[0], 0)[0] / max(
        compute_mean_and_std(rgb_counts[2], 0)[0], 1.0
    )
    return row


class ColorStats(ChannelExtractor):
    """Mean, standard deviation, 5th and 95th percentile per channel, and the red/blue ratio.

    Values are on the 0..255 scale. The ratio is ``mean red / max(mean blue, 1)``.

    Parameters
    ----------
    channels : str or list of str, default "rgb"
        Any of "gray", "rgb", "lab", "hsv", "hematoxylin", "eosin", or their single channels.
    pyramid : int or list of int, default 0
        Levels of the Gaussian pyramid. Each halves the size.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> pink = np.full((8, 8, 3), (200, 100, 160), np.uint8)
    >>> ColorStats(channels="green").transform([pink])
    array([[100.  ,   0.  , 100.  , 100.  ,   1.25]])
    """

    depends_on_scale = False

    def __init__(
        self,
        *,
        channels: Channels = "rgb",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def channel_feature_names(self) -> list[str]:
        return ["mean", "std", "p5", "p95"]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        return {
            "mean": f"overall {high} tone (pixel mean)",
            "std": "uneven tone (pixel standard deviation)",
            "p5": f"lack of {low} areas (pixel percentile 5)",
            "p95": f"presence of {high} areas (pixel percentile 95)",
        }

    def feature_names(self) -> list[str]:
        return [*super().feature_names(), "red_blue_ratio"]

    def describe_columns(self) -> dict[str, str]:
        ratio = "pink rather than blue tone (ratio of mean red to mean blue)"
        return super().describe_columns() | {"red_blue_ratio": ratio}

    def extract(self, image: Pixels) -> np.ndarray:
        return _compute_color_statistics(
            _compute_histograms(image, self._get_planes()),
            _compute_histograms(image, _FULL_SIZE_RGB),
        )


class ColorHistogram(ChannelExtractor):
    """The fraction of pixels in equal bins of 0..255, per channel.

    Parameters
    ----------
    bins : int, default 16
        Bins per channel. Value v falls in bin ``v * bins // 256``.
    channels, pyramid
        See `ColorStats`.
    cache, n_jobs
        See `Extractor`.

    Examples
    --------
    >>> ColorHistogram(bins=2, channels="gray").transform([np.eye(4)])
    array([[0.75, 0.25]])
    """

    depends_on_scale = False

    def __init__(
        self,
        *,
        bins: int = 16,
        channels: Channels = "rgb",
        pyramid: Levels = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.bins = bins
        self.channels = channels
        self.pyramid = pyramid
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("bins", self.bins, 2, 256)

    def channel_feature_names(self) -> list[str]:
        return [f"bin{index}" for index in range(self.bins)]

    def _describe_channel_columns(self, high: str, low: str) -> dict[str, str]:
        bin_count, descriptions = int(self.bins), {}
        for index in range(bin_count):
            first, stop = (math.ceil(256 * edge / bin_count) for edge in (index, index + 1))
            tone = (low, "mid-tone", high)[3 * (first + stop) // 512]
            descriptions[f"bin{index}"] = (
                f"{tone} areas (fraction of pixels from {first} to {stop - 1})"
            )
        return descriptions

    def extract(self, image: Pixels) -> np.ndarray:
        return _rebin_histograms(_compute_histograms(image, self._get_planes()), int(self.bins))


@kernel
def _rebin_histograms(histograms: np.ndarray, bin_count: int) -> np.ndarray:
    counts = np.zeros((len(histograms), bin_count), np.int64)
    fractions = np.empty(counts.shape)
    for plane in range(len(histograms)):
        for value in range(256):
            counts[plane, value * bin_count // 256] += histograms[plane, value]
        fractions[plane] = counts[plane] / histograms[plane].sum()
    return fractions.reshape(-1)


class ColorDissimilarity(LearningExtractor):
    """The dissimilarity of an image's colors to each k-means cluster of the training images.

    For histogram b and cluster center c, the value is 1 − exp(−α ‖b − c‖).

    Parameters
    ----------
    n_clusters : int, default 5
        The number of clusters, and of columns.
    alpha : float, default 0.5
        The rate α at which the value approaches 1.
    bins, channels
        See `ColorHistogram`.
    random_state : int, default 0
        Seeds k-means.
    cache, n_jobs
        See `Extractor`.

    Attributes
    ----------
    centers_ : array of shape (n_clusters, n_channels * bins)
        The clusters' mean histograms.

    Examples
    --------
    >>> images = [np.zeros((4, 4)), np.ones((4, 4))]
    >>> ColorDissimilarity(n_clusters=2).fit_transform(images).min(axis=1)
    array([0., 0.])
    """

    depends_on_scale = False

    def __init__(
        self,
        *,
        n_clusters: int = 5,
        alpha: float = 0.5,
        bins: int = 16,
        channels: Channels = "rgb",
        random_state: int | None = 0,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.alpha = alpha
        self.bins = bins
        self.channels = channels
        self.random_state = random_state
        super().__init__(cache=cache, n_jobs=n_jobs)

    def _check_params(self) -> None:
        super()._check_params()
        check_positive("alpha", self.alpha)
        check_integer("n_clusters", self.n_clusters, 1)

    def feature_names(self) -> list[str]:
        return [f"cluster{index}" for index in range(self.n_clusters)]

    def describe_columns(self) -> dict[str, str]:
        return {
            f"cluster{index}": f"coloring unlike training cluster {index} (histogram distance)"
            for index in range(self.n_clusters)
        }

    def _make_base_extractor(self) -> ColorHistogram:
        return ColorHistogram(bins=self.bins, channels=self.channels)

    def _fit_base_features(self, histograms: np.ndarray, y: ArrayLike | None) -> None:
        if len(histograms) < self.n_clusters:
            raise ParameterError(
                f"ColorDissimilarity needs at least n_clusters={self.n_clusters} training images, "
                f"but X has {len(histograms)}. Lower n_clusters.",
                parameter="n_clusters",
            )
        self.centers_ = compute_cluster_centers(histograms, self.n_clusters, self.random_state)

    def _transform_base_features(self, histograms: np.ndarray) -> np.ndarray:
        return -np.expm1(-self.alpha * cdist(histograms, self.centers_))
