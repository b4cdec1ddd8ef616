"""The recommended pipeline from images to labels."""

import numpy as np
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from histofeat._cache import CacheOption
from histofeat.classifiers import AugmentedPipeline, CalibratedLDA
from histofeat.features import (
    LBP,
    BlobShape,
    ColorCorrelation,
    ColorStats,
    Curvature,
    FeatureSet,
    Haralick,
)


def tissue_texture(*, cache: CacheOption = True, n_jobs: int | None = None) -> AugmentedPipeline:
    """Return the recommended pipeline for classifying H&E tiles, also from other laboratories.

    It measures color, color correlations, and Haralick and LBP texture at three sizes. `Curvature`
    and `BlobShape` add structure that barely depends on the stain. Features are standardized and
    compressed by arcsinh, so that an unusual stain cannot push one far out of range.
    `CalibratedLDA` learns from each tile and three copies with simulated staining and scanning.

    Train it with `histofeat.evaluation.fit_by_patient`, or with ``fit(X, y, groups=groups)``.
    Without the patients, all tiles weigh the same, and the calibration holds out adjacent rows.

    Parameters
    ----------
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Returns
    -------
    AugmentedPipeline
        The unfitted pipeline, with the steps ``features``, ``scale``, ``compress`` and ``lda``.

    Examples
    --------
    >>> len(tissue_texture()["features"].get_feature_names_out())
    542
    """
    channels, pyramid = ("red", "green", "eosin"), (0, 1, 2)
    extractors = [
        ("color", ColorStats()),
        ("correlation", ColorCorrelation(pyramid=pyramid)),
        ("haralick", Haralick(channels=channels, pyramid=pyramid)),
        ("lbp", LBP(scales=[(16, 2)], channels=channels, pyramid=pyramid)),
        ("curvature", Curvature(pyramid=(0, 1, 2, 3))),
        ("blobs", BlobShape()),
    ]
    return AugmentedPipeline(
        [
            ("features", FeatureSet(extractors, cache=cache, n_jobs=n_jobs)),
            ("scale", StandardScaler()),
            ("compress", FunctionTransformer(np.arcsinh, feature_names_out="one-to-one")),
            ("lda", CalibratedLDA(shrinkage=0.35)),
        ]
    )
