"""The published system for ovarian carcinoma subtypes."""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from histofeat._cache import CacheOption
from histofeat.bags import BagDissimilarity, PerTile
from histofeat.features import (
    ColorDissimilarity,
    ColorStats,
    ComponentTexture,
    FeatureSet,
    Gabor,
    GlandGraph,
    GlandMorphometry,
    NucleiMorphometry,
    Tamura,
    Zoom,
)
from histofeat.preprocessing import MacenkoNormalizer, TileSampler
from histofeat.segmentation import GraphCutSegmenter
from histofeat.selection import FisherSelector


def ovarian_subtypes(
    n_tiles: int = 20,
    *,
    random_state: int = 0,
    cache: CacheOption = True,
    n_jobs: int | None = None,
) -> Pipeline:
    """Return the published pipeline for subtyping ovarian carcinoma.

    A row is a patient's slides. Each tile gives color and texture at 0.5 µm per pixel, and the
    median of nuclear and glandular features over five tiles inside it at 0.25. A patient is then
    described by the distances to the training patients.

    Parameters
    ----------
    n_tiles : int, default 20
        The number of 500-pixel tiles per patient.
    random_state : int, default 0
        Seeds the sampling of tiles.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    cytology = [
        ("nuclei", NucleiMorphometry(columns=["shape", "cytoplasm"])),
        ("glands", GlandMorphometry()),
        ("graph", GlandGraph()),
    ]
    extractors = [
        ("color", ColorStats()),
        ("dissimilarity", ColorDissimilarity()),
        ("components", ComponentTexture(segmenter=GraphCutSegmenter(), channels="rgb")),
        ("tamura", Tamura(filters=Gabor.bank38(), channels="rgb")),
        ("zoom", Zoom(FeatureSet(cytology), mpp=0.25, size=500, n_tiles=5, pooling="median")),
    ]
    tile_steps = [
        ("stain", MacenkoNormalizer(per="slide", cache=cache, n_jobs=n_jobs)),
        ("features", FeatureSet(extractors, cache=cache, n_jobs=n_jobs)),
        ("scale", StandardScaler()),
    ]
    sampler = TileSampler(
        500, mpp=0.5, n_tiles=n_tiles, random_state=random_state, cache=cache, n_jobs=n_jobs
    )
    return Pipeline(
        [
            ("tiles", sampler),
            ("features", PerTile(Pipeline(tile_steps))),
            ("distance", BagDissimilarity()),
            ("select", FisherSelector(k=30)),
            ("lda", LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto")),
            ("svm", LinearSVC(class_weight="balanced", random_state=0)),
        ]
    )
