"""Histogram equalization."""

import cv2
import numpy as np

from histofeat._data import Pixels
from histofeat._utils import check_choice
from histofeat.base import ImageStep


class HistogramEqualizer(ImageStep):
    """Equalize each image's histogram over the range 0..255.

    Equalization also amplifies background noise, so use it on tiles that contain tissue.

    Parameters
    ----------
    channels : {"rgb", "luminance"}, default "rgb"
        Equalize each RGB channel separately, which removes a color cast, or only the luminance.

    Examples
    --------
    >>> image = np.array([[100, 110], [120, 130]], np.uint8)
    >>> np.asarray(HistogramEqualizer().transform([image])[0])[..., 0].tolist()
    [[0, 85], [170, 255]]
    """

    def __init__(self, channels: str = "rgb") -> None:
        self.channels = channels

    def apply(self, image: Pixels) -> np.ndarray:
        if self.channels == "rgb":
            return cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(image.rgb)])
        luminance, *chroma = cv2.split(cv2.cvtColor(image.rgb, cv2.COLOR_RGB2YCrCb))
        return cv2.cvtColor(cv2.merge([cv2.equalizeHist(luminance), *chroma]), cv2.COLOR_YCrCb2RGB)

    def _check_params(self) -> None:
        check_choice("channels", self.channels, ("rgb", "luminance"))
