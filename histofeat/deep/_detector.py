"""torchvision's Mask R-CNN, adapted to thousands of small objects of one class."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import fastrcnn_loss
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign, box_iou

from histofeat.exceptions import ParameterError

type FeatureMaps = dict[str, Tensor]
type ImageSizes = list[tuple[int, int]]

_MASK_SIZE = 28
_STRIDES = [4, 8, 16, 32]
_ASPECT_RATIOS = (0.5, 1.0, 2.0)
_MIN_OBJECTNESS = 0.05
_PIXELS_PER_PROPOSAL = 32


class PyramidBackbone(nn.Module):
    """A timm encoder and a feature pyramid, with the ``state_dict`` keys of torchvision's."""

    def __init__(self, encoder: str, options: dict[str, object], width: int) -> None:
        super().__init__()
        try:
            self.body = timm.create_model(
                encoder, False, features_only=True, out_indices=(-4, -3, -2, -1), **options
            )
            is_channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
            is_supported = self.body.feature_info.reduction() == _STRIDES and not is_channels_last
        except AssertionError, IndexError, RuntimeError:
            is_supported = False
        if not is_supported:
            raise ParameterError(
                f"encoder must be a convolutional network with feature maps at strides {_STRIDES}, "
                f"such as a ResNet, not {encoder!r}.",
                parameter="encoder",
            )
        self.fpn = FeaturePyramidNetwork(self.body.feature_info.channels(), width)
        self.out_channels = width

    def forward(self, images: Tensor) -> FeatureMaps:
        """Return the feature maps, finest first. They are float32, as anchors take their dtype."""
        features = self.fpn({str(level): maps for level, maps in enumerate(self.body(images))})
        return {level: maps.float() for level, maps in features.items()}

    def get_lower_layers(self) -> list[nn.Module]:
        """Return the encoder's leaf modules up to its feature map at stride 8."""
        prefix = self.body.feature_info.module_name()[1].replace("_", ".") + "."
        names, layers = zip(*self.body.named_modules(), strict=True)
        last_index = max(
            index
            for index, name in enumerate(names)
            if f"{name}.".replace("_", ".").startswith(prefix)
        )
        return [layer for layer in layers[: last_index + 1] if not list(layer.children())]


class Detector(MaskRCNN):
    """Mask R-CNN for normalized square windows. It never allocates a full-size mask per object.

    Under autocast, only the trainable layers use 16 bits. Anchors, boxes, RoIAlign and the losses
    stay in float32, because bfloat16 cannot represent consecutive coordinates above 256.
    """

    def __init__(
        self,
        *,
        encoder: str,
        options: dict[str, object],
        width: int,
        anchor_size: float,
        n_regions: int,
        max_detections: int,
        size: int,
    ) -> None:
        anchor_sizes = [anchor_size * stride / _STRIDES[0] for stride in _STRIDES]
        proposal_count = min(3 * max_detections, size**2 // _PIXELS_PER_PROPOSAL)
        super().__init__(
            PyramidBackbone(encoder, options, width),
            rpn_anchor_generator=AnchorGenerator(
                tuple((length, length * 2**0.5) for length in anchor_sizes),
                (_ASPECT_RATIOS,) * len(anchor_sizes),
            ),
            rpn_pre_nms_top_n_train=4 * n_regions,
            rpn_post_nms_top_n_train=4 * n_regions,
            rpn_pre_nms_top_n_test=2 * proposal_count,
            rpn_post_nms_top_n_test=proposal_count,
            rpn_score_thresh=_MIN_OBJECTNESS,
            # FPN's level assignment would pool every box under 112 px from the finest map anyway.
            # A sampling ratio of 0 adapts to the box: one sample per bin for a nucleus, not four.
            box_roi_pool=MultiScaleRoIAlign(["0"], 7, 0),
            box_head=TwoMLPHead(width * 7**2, 4 * width),
            box_predictor=FastRCNNPredictor(4 * width, 2),
            box_nms_thresh=0.3,
            box_detections_per_img=max_detections,
            box_batch_size_per_image=n_regions,
            box_positive_fraction=1 / 3,
            mask_roi_pool=MultiScaleRoIAlign(["0"], _MASK_SIZE // 2, 0),
            mask_head=MaskRCNNHeads(width, (width,) * 4, 1),
            mask_predictor=MaskRCNNPredictor(width, width, 1),
        )
        # With one output channel, torchvision's fan-out initialization gives logits so large that
        # the mask loss dominates the backbone's gradients.
        nn.init.normal_(self.roi_heads.mask_predictor.mask_fcn_logits.weight, std=0.001)
        self.rpn.assign_targets_to_anchors = match_anchors
        self.rpn.head.register_forward_hook(
            lambda _, __, outputs: tuple([maps.float() for maps in levels] for levels in outputs)
        )

    def compute_loss(
        self, windows: Tensor, label_maps: Tensor, boxes: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the five losses, and the fraction of misclassified sampled regions.

        ``boxes[w][i]`` is the box of the object with label i + 1 in ``label_maps[w]``.
        """
        images, features = self._extract_features(windows)
        targets = [
            {"boxes": rows, "labels": rows.new_ones(len(rows), dtype=torch.int64), "masks": None}
            for rows in boxes
        ]
        # The RPN returns losses only in training mode, and held-out windows need them too.
        self.rpn.train().score_thresh = 0.0
        proposals, proposal_losses = self.rpn(images, features, targets)
        self.rpn.train(self.training).score_thresh = _MIN_OBJECTNESS
        regions, matches, classes, true_deltas = self.roi_heads.select_training_samples(
            proposals, targets
        )
        logits, deltas = self._classify_boxes(features, regions, images.image_sizes)
        loss = sum(
            [*proposal_losses.values(), *fastrcnn_loss(logits, deltas, classes, true_deltas)]
        )
        is_positive = [window_classes > 0 for window_classes in classes]
        positive_boxes = [rows[mask] for rows, mask in zip(regions, is_positive, strict=True)]
        if any(map(len, positive_boxes)):
            labels = [indices[mask] + 1 for indices, mask in zip(matches, is_positive, strict=True)]
            true_masks = torch.cat(
                list(map(crop_masks, label_maps, positive_boxes, labels, strict=True))
            )
            mask_logits = self._predict_masks(features, positive_boxes, images.image_sizes)
            mask_loss = functional.binary_cross_entropy_with_logits(mask_logits, true_masks.float())
            loss = loss + mask_loss
        return loss, (logits.argmax(1) != torch.cat(classes)).float().mean()

    def detect(self, window: Tensor, bounds: Sequence[float], min_score: float) -> Tensor:
        """Return one row per object whose center is within `bounds`: (left, top, right, bottom).

        A row holds 4 box coordinates, the score, and the flattened mask probabilities in the box.
        """
        images, features = self._extract_features(window)
        if not features["0"].isfinite().all():
            # Propagate NaN: it would otherwise be indistinguishable from an empty window.
            return window.new_full((1,), torch.nan)
        sizes, (proposals, _) = images.image_sizes, self.rpn(images, features)
        if not len(proposals[0]):
            return window.new_empty((0, 5 + _MASK_SIZE**2))
        outputs = [
            self._classify_boxes(features, [chunk], sizes) for chunk in proposals[0].split(1024)
        ]
        logits, deltas = map(torch.cat, zip(*outputs, strict=True))
        (boxes,), (scores,), _ = self.roi_heads.postprocess_detections(
            logits, deltas, proposals, sizes
        )
        centers, (lower, upper) = boxes.view(-1, 2, 2).mean(1), boxes.new_tensor(bounds).view(2, 2)
        is_selected = (scores >= min_score) & ((lower <= centers) & (centers <= upper)).all(1)
        boxes, scores = boxes[is_selected], scores[is_selected]
        masks = [self._predict_masks(features, [chunk], sizes) for chunk in boxes.split(64)]
        return torch.cat([boxes, scores[:, None], torch.cat(masks).sigmoid().flatten(1)], 1)

    def _extract_features(self, windows: Tensor) -> tuple[ImageList, FeatureMaps]:
        # torchvision derives anchor strides by integer division of the image size by the map size.
        size = windows.shape[-1]
        padded = functional.pad(windows, (0, -size % _STRIDES[-1]) * 2)
        return ImageList(padded, [(size, size)] * len(windows)), self.backbone(padded)

    def _classify_boxes(
        self, features: FeatureMaps, boxes: list[Tensor], sizes: ImageSizes
    ) -> list[Tensor]:
        """Return the class logits and the regression deltas of `boxes`."""
        heads = self.roi_heads
        outputs = heads.box_predictor(heads.box_head(heads.box_roi_pool(features, boxes, sizes)))
        return [output.float() for output in outputs]

    def _predict_masks(
        self, features: FeatureMaps, boxes: list[Tensor], sizes: ImageSizes
    ) -> Tensor:
        """Return the mask logits of `boxes`."""
        heads = self.roi_heads
        pooled = heads.mask_roi_pool(features, boxes, sizes)
        return heads.mask_predictor(heads.mask_head(pooled))[:, 0].float()


def crop_masks(label_map: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
    """Return ``label_map == labels[i]``, sampled on a 28 × 28 grid over ``boxes[i]``."""
    fractions = (torch.arange(_MASK_SIZE, device=boxes.device) + 0.5) / _MASK_SIZE
    points = torch.lerp(boxes[:, :2, None], boxes[:, 2:, None], fractions)
    x, y = points.long().clamp(0, len(label_map) - 1).unbind(1)
    return label_map[y[:, :, None], x[:, None, :]] == labels[:, None, None]


def match_anchors(
    anchors: list[Tensor], targets: list[dict[str, Tensor]]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return each anchor's class and best-matching box, as ``assign_targets_to_anchors`` does.

    Boxes are processed in chunks: torchvision's full IoU matrix takes gigabytes in a dense window.
    """
    classes, matches = [], []
    for window_anchors, target in zip(anchors, targets, strict=True):
        best_ious = torch.zeros_like(window_anchors[:, 0])
        best_boxes = torch.zeros_like(window_anchors)
        is_best_for_a_box = best_ious.bool()
        tops, bottoms = window_anchors[:, 1], window_anchors[:, 3]
        for boxes in target["boxes"].split(32) if len(target["boxes"]) else ():
            candidates = ((bottoms > boxes[:, 1].min()) & (tops < boxes[:, 3].max())).nonzero()[
                :, 0
            ]
            ious = box_iou(boxes, window_anchors[candidates])
            is_best_for_a_box[candidates] |= (ious == ious.amax(1, keepdim=True)).any(0)
            max_ious, box_indices = ious.max(0)
            is_improved = max_ious > best_ious[candidates]
            best_ious[candidates[is_improved]] = max_ious[is_improved]
            best_boxes[candidates[is_improved]] = boxes[box_indices[is_improved]]
        is_positive, is_ignored = is_best_for_a_box | (best_ious >= 0.7), best_ious >= 0.3
        classes.append(torch.where(is_positive, 1.0, -is_ignored.float()))
        matches.append(best_boxes)
    return classes, matches
