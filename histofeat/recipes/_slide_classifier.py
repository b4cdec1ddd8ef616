"""The recommended pipeline from a patient's slides to a label."""

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from histofeat._cache import CacheOption
from histofeat.bags import BagAugmenter, BagPooling, PerTile
from histofeat.classifiers import AugmentedPipeline, CalibratedLDA
from histofeat.features import LBP, Curvature, FeatureSet, Haralick, NucleiMorphometry
from histofeat.preprocessing import MacenkoNormalizer, TileQuality, TileSampler
from histofeat.selection import FisherSelector


def slide_classifier(
    n_tiles: int = 50,
    *,
    within: str | list[str] | None = None,
    random_state: int = 0,
    cache: CacheOption = True,
    n_jobs: int | None = None,
) -> AugmentedPipeline:
    """Return the recommended pipeline for classifying patients by their H&E slides.

    It draws tiles of 256 pixels at 0.5 µm per pixel that pass `TileQuality`, or takes pre-cut tiles
    whole at their own scale. It normalizes each slide's stains, and measures texture, nuclei and
    `Curvature`. Their mean and standard deviation over a patient's tiles are named columns, and
    ``pipeline[:3]`` gives that table.

    `CalibratedLDA` learns from the standardized columns of each patient, and of 20 copies by
    `BagAugmenter`. All columns are used: a number as ``select__k`` makes calibration optimistic.

    Parameters
    ----------
    n_tiles : int, default 50
        The number of tiles per patient.
    within : str or list of str, optional
        Draw tiles only inside annotations of these classes.
    random_state : int, default 0
        Seeds the sampling of tiles, and of each copy's tiles.
    cache, n_jobs
        See `histofeat.features.Extractor`.

    Returns
    -------
    AugmentedPipeline
        The unfitted pipeline, with the steps ``tiles``, ``features``, ``pool``, ``scale``,
        ``compress``, ``select`` and ``lda``.
    """
    common_params = {"cache": cache, "n_jobs": n_jobs}
    extractors = [
        ("haralick", Haralick(channels=("gray", "hematoxylin"), pyramid=(0, 2))),
        ("lbp", LBP(scales=[(8, 1)], channels="hematoxylin", pyramid=(0, 1, 2))),
        ("nuclei", NucleiMorphometry(columns=["shape", "texture"])),
        ("curvature", Curvature()),
    ]
    tile_steps = [
        ("stain", MacenkoNormalizer(per="slide", cache=cache, n_jobs=n_jobs)),
        ("features", FeatureSet(extractors, cache=cache, n_jobs=n_jobs)),
    ]
    sampler = TileSampler(
        256, mpp=0.5, n_tiles=n_tiles, within=within, quality=TileQuality(), keep_precut=True
    )
    return AugmentedPipeline(
        [
            ("tiles", sampler.set_params(random_state=random_state, **common_params)),
            ("features", PerTile(Pipeline(tile_steps))),
            ("pool", BagPooling()),
            ("scale", StandardScaler()),
            ("compress", FunctionTransformer(np.arcsinh, feature_names_out="one-to-one")),
            ("select", FisherSelector(k="all")),
            ("lda", CalibratedLDA()),
        ],
        augmenter=BagAugmenter(cache=cache, n_jobs=n_jobs),
        n_copies=20,
        after="tiles",
        random_state=random_state,
    )
