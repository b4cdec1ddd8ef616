"""The published modular grading of gliomas."""

from collections.abc import Sequence

from sklearn.pipeline import Pipeline

from histofeat._utils import as_list
from histofeat.bags import BagClassifier, PerTile, TileSplitter
from histofeat.classifiers import HierarchicalClassifier
from histofeat.preprocessing import TileSampler, TissueMask
from histofeat.segmentation import HysteresisNuclei, KeepNuclei

from ._common_params import set_common_params


def glioma_grading(
    n_tiles: int | None = 25,
    *,
    size: int = 256,
    mpp: float = 0.5,
    grades: Sequence[str | int] = ("GBM", "II", "III"),
    **network: object,
) -> Pipeline:
    """Return the published pair of networks that grade gliomas. It needs the ``deep`` extra.

    Tiles of 90% tissue are cut into 16 samples, in which all but the nuclei is blanked. An 8-layer
    network separates glioblastoma from lower grades, and a 19-layer one grade II from III. The
    majority of a patient's samples decides. The paper lists no layers, so both architectures are
    specific to histofeat.

    Parameters
    ----------
    n_tiles : int, default 25
        Per patient, which gives about as many samples as the paper had per slide. None takes all.
    size : int, default 256
        The side length of a sample, in pixels. That of a tile is four times as large.
    mpp : float, default 0.5
        The scale of the tiles, in micrometers per pixel.
    grades : three labels, default ("GBM", "II", "III")
        The cohort's labels for glioblastoma, grade II and grade III.
    **network
        Parameters of `histofeat.deep.DeepClassifier`, for both networks.

    Returns
    -------
    Pipeline
        The unfitted pipeline.
    """
    from histofeat.deep import DeepClassifier

    if len(labels := as_list(grades)) != 3:
        raise ValueError(f"grades must be the labels of GBM, grade II and III, not {grades!r}.")
    paper_params = {
        "weights": None,
        "size": size,
        "dropout": 0.0,
        "augment": False,
        "epochs": 100,
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "validation": 0.2,
        "target_error": (0.02, 0.1),
    }
    modules = [
        DeepClassifier(name).set_params(**paper_params | network) for name in ("lenet8", "lenet19")
    ]
    tissue = TissueMask("hysteresis")
    steps = [
        ("tiles", TileSampler(4 * size, mpp=mpp, n_tiles=n_tiles, min_tissue=0.9, tissue=tissue)),
        ("samples", TileSplitter(size)),
        ("nuclei", PerTile(KeepNuclei(segmenter=HysteresisNuclei()))),
        ("vote", BagClassifier(HierarchicalClassifier(modules, [labels[0], labels[1:]]))),
    ]
    return Pipeline([(name, set_common_params(step, network)) for name, step in steps])
