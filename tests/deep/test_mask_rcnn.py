import copy
import re

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import ndimage
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights, maskrcnn_resnet50_fpn
from torchvision.models.detection.rpn import RegionProposalNetwork

import histofeat
from histofeat.deep import MaskRCNNNuclei, Weights
from histofeat.deep._detector import Detector, crop_masks, match_anchors
from histofeat.deep._instance_stitching import detect_in_windows
from histofeat.deep._loading import load_backbone
from histofeat.deep._mask_rcnn import _DetectionTask
from histofeat.exceptions import ParameterError
from histofeat.features import NucleiMorphometry
from histofeat.io import Tile
from histofeat.metrics import aggregated_jaccard, object_f1

pytestmark = pytest.mark.slow

TINY_PARAMS = {"encoder": "test_resnet", "weights": None, "size": 64, "width": 8, "n_regions": 8}
TINY_PARAMS |= {"n_folds": 1, "epochs": 1}


def make_tiny_model(**params):
    return MaskRCNNNuclei(**TINY_PARAMS | params)


def make_nuclei_images(image_count, seed, height=64, width=64):
    """Return images of synthetic nuclei in a jittered grid, some touching, and their label maps."""
    rng, images, label_maps = np.random.default_rng(seed), [], []
    for _ in range(image_count):
        labels, image = np.zeros((height, width), np.int32), np.full((height, width, 3), 210.0)
        for label, cell in enumerate(np.ndindex(width // 16, height // 16), 1):
            if rng.random() < 0.7:
                center = 16 * np.array(cell) + rng.integers(5, 12, 2)
                ellipse = center.tolist(), rng.integers(4, 8, 2).tolist(), rng.uniform(0, 180)
                cv2.ellipse(labels, *ellipse, 0, 360, label, -1)
                cv2.ellipse(image, *ellipse, 0, 360, rng.uniform(0.6, 1.4) * np.r_[90, 50, 140], -1)
        images.append(np.clip(image + rng.normal(0, 8, image.shape), 0, 255).astype(np.uint8))
        label_maps.append(labels)
    return images, label_maps


def get_boxes(labels):
    slices = filter(None, ndimage.find_objects(labels))
    return torch.tensor([(x.start, y.start, x.stop, y.stop) for y, x in slices]).float().view(-1, 4)


def build_detector(size, **params):
    params = {"width": 8, "anchor_size": 8, "n_regions": 16, "max_detections": 2000} | params
    torch.manual_seed(0)
    return Detector(encoder="test_resnet", options={}, size=size, **params)


@pytest.fixture(scope="module")
def fitted_model():
    params = {"size": 64, "width": 16, "n_regions": 32, "optimizer": "adam", "epochs": 8}
    return make_tiny_model(**params, learning_rate=0.004, stages=(0, 0.9), mpp=0.5).fit(
        *make_nuclei_tiles(48, 0)
    )


def make_nuclei_tiles(*args):
    images, label_maps = make_nuclei_images(*args)
    return [Tile(image, 0.5) for image in images], label_maps


def test_learns_to_segment_held_out_images_larger_than_a_window(fitted_model):
    tiles, label_maps = make_nuclei_tiles(3, 1, 150, 210)
    assert fitted_model.score(tiles, label_maps) > 0.65
    assert (
        np.mean(list(map(object_f1, label_maps, fitted_model.transform(tiles), strict=True))) > 0.85
    )
    assert fitted_model.score(
        tiles, label_maps[::-1][1:] + label_maps[-1:]
    ) < 0.7 * fitted_model.score(tiles, label_maps)


def test_label_map_is_at_the_scale_of_the_input(fitted_model):
    (image,), (labels,) = make_nuclei_images(1, 2)
    upsampled = [array.repeat(2, 0).repeat(2, 1) for array in (image, labels)]
    assert fitted_model.score([Tile(upsampled[0], 0.25)], upsampled[1:]) > 0.65


def test_detect_scores_each_label(fitted_model):
    tiles = pd.Series(
        [*make_nuclei_tiles(1, 3)[0], Tile(np.full((40, 90, 3), 210, np.uint8), 0.5)], ["a", "b"]
    )
    actual = fitted_model.detect(tiles)
    np.testing.assert_array_equal(actual["a"][0], fitted_model.transform(tiles)["a"])
    np.testing.assert_array_equal(np.unique(actual["a"][0]), np.arange(len(actual["a"][1]) + 1))
    assert ((actual["a"][1] >= 0.5) & (actual["a"][1] <= 1)).all()
    assert actual["b"][1].size == actual["b"][0].max() == 0
    median_score = float(np.median(actual["a"][1]))
    filtered = copy.copy(fitted_model).set_params(min_score=median_score).transform(tiles)["a"]
    assert 0 < filtered.max() < actual["a"][0].max()


def test_detect_raises_if_unfitted_or_an_image_is_unreadable(fitted_model, tmp_path):
    with pytest.raises(NotFittedError):
        make_tiny_model().detect(make_nuclei_images(1, 0)[0])
    (tmp_path / "bad.png").write_text("text")
    with pytest.raises(ValueError, match=r"bad\.png"):
        fitted_model.detect([Tile(tmp_path / "bad.png", 0.5)])


def test_morphometry_with_a_frozen_detector_saves_and_loads(fitted_model, tmp_path):
    tiles, label_maps = make_nuclei_tiles(2, 4, 96, 96)
    extractor = clone(NucleiMorphometry(segmenter=FrozenEstimator(fitted_model), cache=False))
    table = extractor.set_output(transform="pandas").fit_transform(tiles)
    np.testing.assert_allclose(
        table["count"], [len(np.unique(labels)) - 1 for labels in label_maps], atol=3
    )
    histofeat.save(extractor, tmp_path / "model")
    pd.testing.assert_frame_equal(histofeat.load(tmp_path / "model").transform(tiles), table)


def test_ensemble_splits_by_patient_and_saves_no_patient_id(tmp_path):
    images, label_maps = make_nuclei_images(6, 0, 32, 32)
    patients = np.array(["P-x", "P-y", "P-z"] * 2)
    model = make_tiny_model(n_folds=3, checkpoint=tmp_path / "runs", min_score=0.1, cache=False)
    model.fit(images, label_maps, groups=patients)
    assert [rows.tolist() for rows in model.held_out_] == [[0, 3], [1, 4], [2, 5]]
    assert len({weights.identity() for weights in model.weights_}) == 3
    assert len(list((tmp_path / "runs").iterdir())) == 3
    assert all(np.isfinite(history["held_out_loss"]).all() for history in model.histories_)
    histofeat.save(model, tmp_path / "model")
    loaded = histofeat.load(tmp_path / "model")
    assert loaded.checkpoint is None
    assert not re.search("P-[xyz]", repr(vars(loaded)))
    assert loaded.identity() == model.identity()
    np.testing.assert_array_equal(loaded.transform(images), model.transform(images))
    with pytest.raises(ValueError, match="n_folds=4 exceeds the number of patients"):
        make_tiny_model(n_folds=4).fit(images, label_maps, groups=patients)


def test_ensemble_retains_nuclei_detected_by_a_majority(fitted_model):
    background_only = fitted_model._build_network(fitted_model.design_)
    background_only.load_state_dict(fitted_model.weights_[0].tensors())
    background_only.roi_heads.box_predictor.cls_score.bias.data[0] += 1000
    tiles, model = make_nuclei_tiles(1, 5)[0], copy.copy(fitted_model)
    ((labels, scores),) = fitted_model.detect(tiles)
    model.weights_ = [Weights(background_only), *fitted_model.weights_ * 2]
    ((merged, merged_scores),) = model.detect(tiles)
    assert aggregated_jaccard(labels, merged) == 1
    np.testing.assert_allclose(np.sort(merged_scores), np.sort(scores) * 2 / 3, rtol=1e-5)
    model.weights_ = [Weights(background_only), Weights(background_only), *fitted_model.weights_]
    ((merged, merged_scores),) = model.detect(tiles)
    assert merged.max() == merged_scores.size == 0


def test_nan_weights_raise_instead_of_giving_an_empty_result(fitted_model):
    network, model = fitted_model._build_network(fitted_model.design_), copy.copy(fitted_model)
    next(network.parameters()).data.fill_(torch.nan)
    model.weights_ = [Weights(network)]
    with pytest.raises(ValueError, match="NaN"):
        model.transform(make_nuclei_tiles(1, 0)[0])


@pytest.mark.parametrize(
    ("stages", "expected_layers", "rate_factor"),
    [
        ((1, 1), "", 1),
        ((0, 1), "layer3 layer4", 1),
        ((0, 0), "conv1 bn1 layer1 layer2 layer3 layer4", 0.1),
    ],
)
def test_stages_unfreeze_layers_in_order(tmp_path, stages, expected_layers, rate_factor):
    initial = load_backbone("test_resnet", None, None, 7).weights
    torch.save(initial.tensors(), tmp_path / "initial.pt")
    model = make_tiny_model(weights=tmp_path / "initial.pt", stages=stages).fit(
        *make_nuclei_images(1, 0)
    )
    fitted_arrays = model.weights_[0].arrays
    updated_keys = [
        key
        for key, array in initial.arrays.items()
        if (fitted_arrays[f"backbone.body.{key}"] != array).any()
    ]
    assert {name.split(".")[0] for name in updated_keys} == set(expected_layers.split())
    assert not any("running" in name for name in updated_keys)
    assert model.history_["learning_rate"] == pytest.approx(rate_factor * model.learning_rate)


def test_default_architecture_is_resnet101():
    model = MaskRCNNNuclei(weights=None, n_folds=1, epochs=1, size=64, n_regions=4)
    arrays = model.fit(*make_nuclei_images(1, 0)).weights_[0].arrays
    assert "backbone.body.layer3.22.conv3.weight" in arrays
    assert arrays["rpn.head.cls_logits.weight"].shape == (6, 256, 1, 1)


@pytest.fixture
def coco_cache_path(tmp_path, monkeypatch):
    """Disable torch's downloads, and return the path at which it caches the COCO weights."""

    def raise_connection_error(*args, **kwargs):
        raise OSError("no connection")

    monkeypatch.setattr(torch.hub, "download_url_to_file", raise_connection_error)
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    return tmp_path / "checkpoints" / MaskRCNN_ResNet50_FPN_Weights.COCO_V1.url.split("/")[-1]


def test_coco_weights_load_from_a_synthetic_file(coco_cache_path):
    """The file contains random weights, under the legacy keys that torchvision accepts."""
    tensors = maskrcnn_resnet50_fpn(weights=None, weights_backbone=None).state_dict()
    tensors = {name: tensor for name, tensor in tensors.items() if "num_batches" not in name}

    def convert_to_legacy_key(name):
        name = re.sub(r"(_blocks\.\d)\.0", r"\1", name).replace("head.conv.0.0", "head.conv")
        return re.sub(
            r"mask_head\.(\d)\.0", lambda match: f"mask_head.mask_fcn{int(match[1]) + 1}", name
        )

    torch.save(
        {convert_to_legacy_key(name): tensor for name, tensor in tensors.items()}, coco_cache_path
    )
    for weights in ("coco", coco_cache_path):
        model = make_tiny_model(encoder="resnet50", width=256, weights=weights, learning_rate=1e-30)
        arrays = model.fit(*make_nuclei_images(1, 0, 32, 32)).weights_[0].arrays
        loaded_keys = [
            name for name, tensor in tensors.items() if tensor.shape == arrays[name].shape
        ]
        assert len(loaded_keys) == len(tensors) - 10  # the weights and biases of five output layers
        assert all(np.allclose(arrays[name], tensors[name], 0, 1e-20) for name in loaded_keys)
    with pytest.raises(ValueError, match="do not match encoder and width"):
        make_tiny_model(weights=coco_cache_path).fit(*make_nuclei_images(1, 0))


def test_unavailable_or_mismatched_weights_raise(coco_cache_path):
    data = make_nuclei_images(1, 0)
    with pytest.raises(OSError, match=r"(?s)COCO.*no connection.*weights="):
        make_tiny_model(encoder="resnet50", width=256, weights="coco").fit(*data)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        make_tiny_model(weights=coco_cache_path).fit(*data)
    coco_cache_path.write_text("text")
    with pytest.raises(ValueError, match="Cannot load the weights"):
        make_tiny_model(weights=coco_cache_path).fit(*data)
    torch.save({"backbone.body.conv1.weight": torch.zeros(1)}, coco_cache_path)
    with pytest.raises(ValueError, match="do not match encoder and width"):
        make_tiny_model(weights=coco_cache_path).fit(*data)


@pytest.mark.parametrize(
    "params",
    [
        {"encoder": 3},
        {"encoder": "test_vit"},
        {"encoder": "lenet8"},
        {"weights": 3},
        {"weights": "coco"},
        {"n_folds": 0},
        {"validation": 0.2, "n_folds": 2},
        {"stages": (0.8, 0.2)},
        {"stages": 0.5},
        {"stages": (40, 120)},
        {"clean_masks": "yes"},
        {"size": 32},
        {"overlap": 0},
        {"anchor_size": 0},
        {"width": 0},
        {"n_regions": 0},
        {"max_detections": 0},
        {"min_score": 2},
    ],
    ids=str,
)
def test_invalid_parameter_is_named_in_the_error(params):
    name = next(iter(params))
    with pytest.raises(ParameterError, match=name):
        make_tiny_model(**params).fit(*make_nuclei_images(1, 0))


def test_training_masks_are_cleaned_and_aligned_with_their_images():
    y, x = np.mgrid[-20:21, -24:25]
    fused = np.hypot(abs(x) - 8, y) < 10
    image = np.where(fused[..., None], (90, 50, 140), (225, 160, 200)).astype(np.uint8)
    mask_with_hole = fused & (np.hypot(x - 8, y) > 2)
    uncleaned_task = _DetectionTask(
        make_tiny_model(size=64, clean_masks=False), [image], [mask_with_hole], "instance"
    )
    assert np.count_nonzero(uncleaned_task.load_example(0, None)[1] == 1) == mask_with_hole.sum()
    task = _DetectionTask(make_tiny_model(size=64), [image], [mask_with_hole], "instance")
    for seed in range(6):
        window, labels, boxes = task.load_example(0, seed)
        assert (labels.max(), np.count_nonzero(labels)) == (2, fused.sum())
        assert np.mean((window[..., 0] < 157) == (labels > 0)) > 0.99
        np.testing.assert_array_equal(boxes, get_boxes(labels))


def test_learns_from_windows_without_nuclei():
    images, label_maps = make_nuclei_images(1, 0, 32, 32)
    model = make_tiny_model(batch_size=1, epochs=2).fit(
        images * 2, [label_maps[0], label_maps[0] * 0]
    )
    assert np.isfinite(model.history_["loss"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_anchors_are_matched_as_by_torchvision(seed):
    network, labels = build_detector(160), make_nuclei_images(1, seed, 160, 160)[1][0]
    images, features = network._extract_features(torch.zeros(2, 3, 160, 160))
    anchors = network.rpn.anchor_generator(images, list(features.values()))
    targets = [{"boxes": get_boxes(labels)}, {"boxes": get_boxes(labels * 0)}]
    assert len(targets[0]["boxes"]) > 64
    expected = RegionProposalNetwork.assign_targets_to_anchors(network.rpn, anchors, targets)
    for classes, boxes, expected_classes, expected_boxes in zip(
        *match_anchors(anchors, targets), *expected, strict=True
    ):
        assert torch.equal(classes, expected_classes)
        assert torch.equal(boxes[classes > 0], expected_boxes[classes > 0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_geometry_stays_in_float32(dtype):
    network, tensors = build_detector(64), {}
    heads, labels = network.roi_heads, make_nuclei_images(1, 0)[1][0]
    network.rpn.anchor_generator.register_forward_hook(
        lambda _, __, output: tensors.update(anchors=output[0])
    )
    network.rpn.register_forward_hook(lambda _, __, output: tensors.update(proposals=output[0][0]))
    for pool in (heads.box_roi_pool, heads.mask_roi_pool):
        pool.register_forward_hook(
            lambda module, inputs, output: tensors.update(
                {module: output, id(module): inputs[1][0]}
            )
        )
    feature_dtypes = []
    network.backbone.fpn.register_forward_hook(
        lambda _, __, output: feature_dtypes.append(output["0"].dtype)
    )
    window, label_maps = torch.randn(1, 3, 64, 64), torch.tensor(labels[None])
    boxes = get_boxes(labels)
    for forward in (
        lambda: network.compute_loss(window, label_maps, [boxes])[0],
        lambda: network.eval().detect(window, [0, 0, 64, 64], 0.05),
    ):
        tensors.clear()
        with torch.autocast("cpu", dtype), torch.no_grad():
            tensors["result"] = forward()
        assert [tensor.dtype for tensor in tensors.values()] == [torch.float32] * 7
    assert feature_dtypes == [dtype] * 2


def test_one_window_gives_over_a_thousand_small_masks():
    with torch.inference_mode():
        rows = (
            build_detector(600).eval().detect(torch.randn(1, 3, 600, 600), [0, 0, 600, 600], 0.05)
        )
    assert 1000 < len(rows) <= 2000
    assert rows.shape[1] == 5 + 28**2


def make_oracle_detector(size, jitter=0.0):
    """Return an exact detector for windows of a label map, with `jitter` added to its centers."""
    rng = np.random.default_rng(0)

    def detect(window, bounds):
        window = np.pad(window, [(0, size - length) for length in window.shape])
        boxes, labels = get_boxes(window), torch.tensor(np.unique(window[window > 0]))
        grids = crop_masks(torch.tensor(window), boxes, labels).flatten(1)
        centers = (boxes[:, :2] + boxes[:, 2:]).numpy() / 2
        centers += rng.uniform(-jitter, jitter, centers.shape)
        rows = np.column_stack([boxes, rng.uniform(0.5, 1, len(boxes)), grids])
        return np.float32(rows[((bounds[:2] <= centers) & (centers <= bounds[2:])).all(1)])

    return detect


@pytest.mark.parametrize("shape", [(20, 30), (64, 64), (65, 113), (200, 40), (720, 700)])
def test_window_borders_neither_duplicate_nor_split_nuclei(shape):
    true_labels = make_nuclei_images(1, 0, *shape)[1][0]
    labels, scores = detect_in_windows(
        make_oracle_detector(64, jitter=1.5), true_labels, 64, 0.3, shape
    )
    assert len(scores) == labels.max() == len(np.unique(true_labels)) - 1
    assert aggregated_jaccard(true_labels, labels) == 1


@pytest.mark.parametrize("center", range(20, 150, 9))
def test_nucleus_wider_than_the_overlap_is_one_instance(center):
    true_labels = cv2.circle(np.zeros((160, 160), np.int32), (center, 56), 13, 1, -1)
    labels, scores = detect_in_windows(
        make_oracle_detector(64), true_labels, 64, 0.25, true_labels.shape
    )
    assert len(scores) == 1
    assert aggregated_jaccard(true_labels, labels) > 0.97
