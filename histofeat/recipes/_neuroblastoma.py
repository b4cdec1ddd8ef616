"""The two published coarse-to-fine systems for neuroblastoma."""

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from histofeat._cache import CacheOption
from histofeat.classifiers import CoarseToFine, MahalanobisBayes, QuorumKNN
from histofeat.features import ComponentTexture, FeatureSet, Haralick, LBPDissimilarity
from histofeat.segmentation import EMLDASegmenter


def neuroblastoma_stroma(
    *, n_levels: int = 4, cache: CacheOption = True, n_jobs: int | None = None
) -> CoarseToFine:
    """Return the published classifier of stroma-rich against stroma-poor tiles.

    It was made for tiles of 896 pixels at 0.25 µm per pixel. Co-occurrence features and LBP
    distances go to 11 nearest neighbors, of which 10 must agree at the coarsest level, and one
    fewer at each finer one. To search over quorums, vary ``level_params``.

    Parameters
    ----------
    n_levels : int, default 4
        Up to 5. Use fewer for smaller tiles, so that the coarsest keeps about 32 pixels a side.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Returns
    -------
    CoarseToFine
        The unfitted cascade.
    """
    extractors = [("haralick", Haralick()), ("lbp", LBPDissimilarity())]
    steps = [
        ("features", FeatureSet(extractors, cache=cache, n_jobs=n_jobs)),
        ("scale", StandardScaler()),
        ("knn", QuorumKNN(11)),
    ]
    quorums = {"knn__quorum": [10, 9, 8, 7, 6]}
    return CoarseToFine(Pipeline(steps), n_levels=n_levels, level_params=quorums)


def neuroblastoma_differentiation(
    *, n_levels: int = 4, cache: CacheOption = True, n_jobs: int | None = None
) -> CoarseToFine:
    """Return the published classifier of the grade of neuroblastic differentiation.

    It was made for tiles of 512 pixels at 0.25 µm per pixel. EM-LDA finds the tissue components,
    whose area fractions, colors and textures go to a Bayes classifier in LDA space. A tile outside
    its class's confidence region goes to the next finer level.

    Parameters
    ----------
    n_levels : int, default 4
        The number of pyramid levels.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Returns
    -------
    CoarseToFine
        The unfitted cascade.
    """
    features = ComponentTexture(segmenter=EMLDASegmenter(), cache=cache, n_jobs=n_jobs)
    return CoarseToFine(
        Pipeline([("features", features), ("bayes", MahalanobisBayes())]), n_levels=n_levels
    )
