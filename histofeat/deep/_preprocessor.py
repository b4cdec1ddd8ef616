"""The resizing and cropping that a network was trained with."""

from typing import TypedDict

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform
from torchvision.transforms import Resize
from torchvision.transforms.v2.functional import resize


class DataConfig(TypedDict):
    """The result of ``timm.data.resolve_data_config``."""

    input_size: tuple[int, int, int]
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_pct: float
    crop_mode: str


class Preprocessor:
    """Applies timm's resize and crop transforms to an RGB array.

    Pillow resizes more slowly than a GPU computes embeddings. If `exact` is False, torch resizes
    instead, in a quarter of the time. About one pixel in 250 then differs by up to two gray levels.
    """

    def __init__(self, config: DataConfig, exact: bool) -> None:
        self.resize, self.crop = create_transform(**config, normalize=False).transforms[:-1]
        self.passthrough_shape = (
            tuple(config["input_size"][1:]) if config["crop_pct"] == 1 else None
        )
        torch_can_resize = isinstance(self.resize, Resize) and (
            config["interpolation"] in ("bilinear", "bicubic")
        )
        self.uses_pillow = exact or not torch_can_resize

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        if rgb.shape[:2] == self.passthrough_shape:
            return rgb
        if self.uses_pillow:
            return np.asarray(self.crop(self.resize(Image.fromarray(rgb))))
        image = torch.from_numpy(rgb.copy()).permute(2, 0, 1)
        image = self.crop(resize(image, self.resize.size, self.resize.interpolation))
        return np.ascontiguousarray(image.permute(1, 2, 0).numpy())
