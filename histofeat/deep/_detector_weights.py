"""The initial weights of a Mask R-CNN: an encoder's, or those of a torchvision detector."""

import os

import timm
import torch
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights

from histofeat._utils import format_truncated_list
from histofeat.exceptions import ParameterError

from ._detector import Detector
from ._loading import WeightsOption, load_backbone, make_weights_file_error

# These layers are not loaded, because their shapes depend on the classes and the anchors.
_OUTPUT_LAYERS = ("cls_logits", "bbox_pred", "cls_score", "mask_fcn_logits")


class InitialWeights:
    """The weights that the parameters `encoder` and `weights` of `MaskRCNNNuclei` select.

    Attributes
    ----------
    backbone : Backbone
        The encoder. Its weights are used only if `detector_state` is None.
    detector_state : dict of str to torch.Tensor, or None
        The ``state_dict`` of a complete detector, if `weights` refers to one.
    """

    def __init__(self, encoder: str, weights: WeightsOption, seed: int) -> None:
        self.source, self.detector_state = weights, _load_detector_state(weights)
        self.backbone = load_backbone(encoder, None if self.detector_state else weights, None, seed)

    def copy_into(self, network: Detector) -> None:
        """Load the weights into `network`. Raise `ParameterError` if keys or shapes differ."""
        if not self.detector_state:
            self.backbone.copy_into(network.backbone.body)
            return
        state = {key: value for key, value in self.detector_state.items() if not _is_output(key)}
        try:
            missing_keys, unexpected_keys = network.load_state_dict(state, strict=False)
            mismatch = format_truncated_list(
                key for key in missing_keys + unexpected_keys if not _is_output(key)
            )
        except RuntimeError as error:
            mismatch = f"{error!s:.300}"
        if mismatch:
            raise ParameterError(
                f"The weights of {self.source} do not match encoder and width. Mismatched keys: "
                f"{mismatch}",
                parameter="weights",
            )


def _is_output(key: str) -> bool:
    return any(name in _OUTPUT_LAYERS for name in key.split("."))


def _load_detector_state(weights: WeightsOption) -> dict[str, torch.Tensor] | None:
    """Return the ``state_dict`` if `weights` refers to a torchvision Mask R-CNN, or else None."""
    if weights == "coco":
        coco = MaskRCNN_ResNet50_FPN_Weights.COCO_V1
        try:
            return coco.get_state_dict(check_hash=True, weights_only=True, map_location="cpu")
        except Exception as error:
            raise OSError(
                f"Cannot load the COCO weights: {error!s:.300}\nDownload {coco.url} and pass the "
                "file as weights=, or use weights='pretrained' for an ImageNet encoder."
            ) from error
    if weights is None or weights == "pretrained":
        return None
    if not os.path.isfile(path := os.path.expanduser(weights)):
        return None  # load_backbone raises the error
    try:
        state = timm.models.load_state_dict(path)
    except Exception as error:
        raise make_weights_file_error(path, error) from error
    return state if any(key.startswith("backbone.body.") for key in state) else None
