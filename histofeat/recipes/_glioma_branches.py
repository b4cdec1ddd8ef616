"""The slide branches of the three best entries to the glioma subtyping challenge."""

from sklearn.pipeline import Pipeline

from histofeat.bags import BagClassifier, PerTile, TileOutlierFilter
from histofeat.classifiers import ActiveLearner
from histofeat.preprocessing import (
    Augmenter,
    HistogramEqualizer,
    ReinhardNormalizer,
    TileSampler,
    TissueMask,
)

from ._common_params import set_common_params


def glioma_outlier_branch(
    n_tiles: int | None = None, *, size: int = 224, mpp: float = 0.5, **network: object
) -> Pipeline:
    """Return the slide branch of the winning entry. It needs the ``deep`` extra.

    Tiles within an HSV tissue mask get Reinhard's normalization. An isolation forest on an
    autoencoder's codes removes the unusual ones, and a fine-tuned DenseNet-161 votes with the rest.

    Parameters
    ----------
    n_tiles : int, optional
        The number of tiles per patient. By default, all.
    size : int, default 224
        The side length of a tile, in pixels.
    mpp : float, default 0.5
        The scale of the tiles, in micrometers per pixel.
    **network
        Parameters of `histofeat.deep.DeepClassifier`. `epochs`, `checkpoint`, `device`,
        `precision`, `random_state`, `cache` and `n_jobs` go to every step that has them.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    from histofeat.deep import AutoencoderFeatures, DeepClassifier

    paper_params = {
        "model": "densenet161",
        "size": size,
        "learning_rate": 1e-4,
        "augment": False,
    }
    steps = [
        ("tiles", TileSampler(size, mpp=mpp, n_tiles=n_tiles, tissue=TissueMask("hsv"))),
        ("stain", PerTile(set_common_params(ReinhardNormalizer(), network))),
        ("outliers", TileOutlierFilter(set_common_params(AutoencoderFeatures(), network))),
        ("vote", BagClassifier(DeepClassifier().set_params(**paper_params | network))),
    ]
    return Pipeline([(name, set_common_params(step, network)) for name, step in steps])


def glioma_dropout_branch(
    n_tiles: int | None = 20, *, size: int = 448, mpp: float = 0.5, **network: object
) -> Pipeline:
    """Return the slide branch of the second entry. It needs the ``deep`` extra.

    Random tiles within Otsu's tissue mask are equalized, and embedded by a frozen DenseNet. Two
    fully connected layers with dropout, the first of 50 units, give probabilities to average.

    Parameters
    ----------
    n_tiles : int, default 20
        The number of tiles per patient.
    size : int, default 448
        The side length of a tile, in pixels.
    mpp : float, default 0.5
        The scale of the tiles, in micrometers per pixel.
    **network
        See `glioma_outlier_branch`.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    from histofeat.deep import DeepClassifier

    paper_params = {
        "model": "densenet161",
        "size": size,
        "frozen": True,
        "hidden": 50,
        "dropout": 0.5,
        "augment": Augmenter(crop=0.9, stain=0),
    }
    steps = [
        ("tiles", TileSampler(size, mpp=mpp, n_tiles=n_tiles, tissue=TissueMask("otsu"))),
        ("stain", PerTile(HistogramEqualizer())),
        ("vote", BagClassifier(DeepClassifier().set_params(**paper_params | network), vote="mean")),
    ]
    return Pipeline([(name, set_common_params(step, network)) for name, step in steps])


def glioma_active_branch(
    n_tiles: int | None = None,
    *,
    size: int = 512,
    mpp: float = 0.5,
    n_rounds: int = 3,
    **network: object,
) -> Pipeline:
    """Return the slide branch of the third entry. It needs the ``deep`` extra.

    VGG16 learns from a fifth of the tiles, and again each time that the least certain tenth is
    added. Rotated and flipped copies balance the classes. The tiles' probabilities are averaged.

    Parameters
    ----------
    n_tiles : int, optional
        The number of tiles per patient. By default, all.
    size : int, default 512
        The side length of a tile, in pixels.
    mpp : float, default 0.5
        The scale of the tiles, in micrometers per pixel.
    n_rounds : int, default 3
        See `histofeat.classifiers.ActiveLearner`.
    **network
        See `glioma_outlier_branch`.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    from histofeat.deep import DeepClassifier

    paper_params = {
        "model": "vgg16",
        "size": size,
        "dropout": 0.5,
        "learning_rate": 1e-4,
        "oversample": True,
        "augment": Augmenter(stain=0),
    }
    learner = ActiveLearner(
        DeepClassifier().set_params(**paper_params | network), n_rounds=n_rounds
    )
    steps = [
        ("tiles", TileSampler(size, mpp=mpp, n_tiles=n_tiles)),
        ("vote", BagClassifier(set_common_params(learner, network), vote="mean")),
    ]
    return Pipeline([(name, set_common_params(step, network)) for name, step in steps])
