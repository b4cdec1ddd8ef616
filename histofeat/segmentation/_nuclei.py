"""The ``segmenter`` parameter of the steps that need nuclei, and `KeepNuclei`."""

import cv2
import numpy as np

from histofeat._cache import compute_fingerprint
from histofeat._data import Pixels
from histofeat._utils import check_integer
from histofeat.base import ImageStep, SegmenterLike, check_segmenter, run_segmenter
from histofeat.metrics import check_labels

from ._objects import Objects, as_instances
from ._watershed_nuclei import WatershedNuclei


def _resolve_segmenter(segmenter: SegmenterLike | None) -> SegmenterLike:
    return WatershedNuclei() if segmenter is None else segmenter


def check_nucleus_segmenter(segmenter: SegmenterLike | None) -> None:
    """Raise ValueError unless `segmenter` is None, a callable, or a valid and fitted segmenter."""
    check_segmenter("segmenter", _resolve_segmenter(segmenter))


def find_nuclei(segmenter: SegmenterLike | None, image: Pixels) -> Objects:
    """Return the nuclei of `image`, computed once for all members of a `FeatureSet`."""
    segmenter = _resolve_segmenter(segmenter)
    key = "nuclei", compute_fingerprint(segmenter) or id(segmenter)
    return image.shared(key, lambda: Objects(as_instances(run_segmenter(segmenter, image))))


class KeepNuclei(ImageStep):
    """Replace every pixel outside the nuclei with a constant gray value.

    Parameters
    ----------
    segmenter : segmenter or callable, optional
        Returns the label map or mask of an image. The default is `WatershedNuclei`. Wrap a trained
        segmenter in ``FrozenEstimator``.
    fill : int, default 255
        The gray value of the replaced pixels, from 0 (black) to 255 (white, like glass).

    Examples
    --------
    >>> step = KeepNuclei(segmenter=lambda rgb: rgb[..., 0] < 100)
    >>> np.asarray(step.transform([np.uint8([[50, 180]])])[0])[..., 0]
    array([[ 50, 255]], dtype=uint8)
    """

    def __init__(self, *, segmenter: SegmenterLike | None = None, fill: int = 255) -> None:
        self.segmenter = segmenter
        self.fill = fill

    @property
    def needs_scale(self) -> bool:  # type: ignore[override]
        """Whether `segmenter` requires images of known scale."""
        return getattr(_resolve_segmenter(self.segmenter), "needs_scale", False)

    def _check_params(self) -> None:
        check_nucleus_segmenter(self.segmenter)
        check_integer("fill", self.fill, 0, 255)

    def apply(self, image: Pixels) -> np.ndarray:
        """Mask one image.

        Parameters
        ----------
        image : Pixels
            The decoded image.

        Returns
        -------
        uint8 array of shape (height, width, 3)
            A copy of the image in which pixels outside the nuclei are `fill`.
        """
        labels = check_labels("mask", run_segmenter(_resolve_segmenter(self.segmenter), image))
        is_nucleus = labels != 0
        return cv2.copyTo(image.rgb, is_nucleus.view(np.uint8), np.full_like(image.rgb, self.fill))
