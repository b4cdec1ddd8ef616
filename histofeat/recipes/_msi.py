"""The published two-stage classifier of microsatellite instability."""

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from histofeat.bags import BagClassifier, TumorSampler
from histofeat.preprocessing import Augmenter, TileSampler, TissueMask

from ._common_params import set_common_params


def msi_two_stage(
    n_tiles: int | None = None,
    *,
    size: int = 224,
    mpp: float = 0.5,
    outline: str | list[str] = "tumor",
    encoder: str = "efficientnet_b0",
    **network: object,
) -> Pipeline:
    """Return the published classifier of MSI in colorectal cancer. It needs the ``deep`` extra.

    A feature pyramid network finds the tumor in tiles that are mostly tissue, and all else is
    blanked. Inception-ResNet-v2 labels the tiles that are mostly tumor, and the majority decides.
    Training slides need tumor annotations. Those of other slides are never read.

    Parameters
    ----------
    n_tiles : int, optional
        Tiles of tissue per patient. By default all, which overlap by half in training.
    size : int, default 224
        The side length of a tile, in pixels: a multiple of 32, and at least 64.
    mpp : float, default 0.5
        The scale of the tiles. The paper's 20x is 0.5, and its 10x is 1.
    outline : str or list of str, default "tumor"
        The annotation classes that are tumor.
    encoder : str, default "efficientnet_b0"
        The timm encoder of the segmenter.
    **network
        Parameters of `histofeat.deep.DeepClassifier`. Those of `histofeat.deep.Trained`, and
        ``weights=None``, apply to the segmenter too.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    from histofeat.deep import DeepClassifier, DeepSegmenter, Trained

    paper_params = {
        "model": "inception_resnet_v2",
        "oversample": True,
        "epochs": 100,
        "batch_size": 64,
        "optimizer": "adam",
        "learning_rate": 1e-4,
        "schedule": "step",
        "period": 25,
        "validation": 0.2,
        "augment": Augmenter(crop=0.8, stain=0),
    }
    classifier = DeepClassifier(size=size).set_params(**paper_params | network)
    classifier_params = clone(classifier).get_params(deep=False)
    training = {name: classifier_params[name] for name in Trained().get_params(deep=False)}
    weights = None if classifier.weights is None else "pretrained"
    segmenter = DeepSegmenter("fpn", encoder=encoder, weights=weights, size=size, **training)
    sampler = TileSampler(size, mpp=mpp, n_tiles=n_tiles, tissue=TissueMask("otsu_a"))
    tumor = TumorSampler(
        segmenter, set_common_params(sampler, network), outline=outline, overlap=0.5, fill=0
    )
    steps = [("tumor", tumor), ("vote", BagClassifier(classifier))]
    return Pipeline([(name, set_common_params(step, network)) for name, step in steps])
