"""Each network generalizes to held-out synthetic images."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from histofeat import plotting
from histofeat.deep import AutoencoderFeatures, DeepClassifier, DeepSegmenter
from histofeat.deep._segmenter import compute_dice_loss
from histofeat.features import NucleiMorphometry
from histofeat.io import Tile
from histofeat.metrics import dice
from histofeat.preprocessing import Augmenter, HistogramEqualizer

pytestmark = pytest.mark.slow

SMALL_PARAMS = {"size": 32, "batch_size": 8}


@pytest.mark.parametrize(
    "params",
    [
        {"model": "resnet18", "epochs": 5, "size": 64},
        {"model": "resnet18", "frozen": True, "hidden": 50},
        {"model": "lenet8", "weights": None, "optimizer": "rmsprop", "schedule": "step"},
        {"model": "lenet19", "weights": None, "optimizer": "sgd", "learning_rate": 0.003},
    ],
    ids=["fine-tuned", "frozen", "lenet8", "lenet19"],
)
def test_classifier_learns(params, make_textures):
    model = DeepClassifier(**SMALL_PARAMS | params).fit(*make_textures(48, 0))
    assert model.score(*make_textures(60, 1)) >= 0.85


@pytest.fixture(scope="module")
def classifier(make_textures):
    model = DeepClassifier("lenet8", weights=None, hidden=[20, 6], dropout=0.5, **SMALL_PARAMS)
    return model.set_params(epochs=5, validation=0.25).fit(*make_textures(24, 0))


def test_probabilities_and_features_equal_torch(classifier, make_textures):
    images, _ = make_textures(3, 1)
    config, weights = classifier.trunk_.config, list(classifier.head_.tensors().values())
    inputs = (np.stack(images) / 255 - config["mean"]) / config["std"]
    with torch.no_grad():
        values = classifier.trunk_.build()(torch.tensor(inputs).float().movedim(3, 1)).flatten(1)
    for index in (0, 2):
        values = torch.nn.functional.linear(values, *weights[index : index + 2]).relu()
    logits = torch.nn.functional.linear(values, *weights[4:])
    np.testing.assert_allclose(classifier.transform(images), values, atol=1e-4)
    np.testing.assert_allclose(classifier.predict_proba(images), logits.softmax(1), atol=1e-4)


def test_dropout_samples_are_seeded_per_image_and_average_to_the_features(make_textures):
    images, labels = make_textures(8, 0)
    model = DeepClassifier("lenet8", weights=None, dropout=0.25, epochs=1, **SMALL_PARAMS)
    samples, features = (
        model.fit(images, labels).sample_features(images, 4000),
        model.transform(images),
    )
    np.testing.assert_allclose(samples.mean(axis=1), features, rtol=0.05)
    assert np.mean(samples[:, :, features.min(axis=0) > 0] == 0) == pytest.approx(0.25, abs=0.01)
    np.testing.assert_array_equal(model.sample_features(images[::-1], 4000)[::-1], samples)


def test_builtin_networks_have_the_published_depth(make_textures):
    for name, depth in ("lenet8", 8), ("lenet19", 19):
        model = DeepClassifier(name, weights=None, epochs=1, **SMALL_PARAMS).fit(
            *make_textures(4, 0)
        )
        assert len(model.trunk_.build()) + len(["output", "softmax"]) == depth


def test_displays_show_history_kernels_and_activations(classifier, make_textures):
    axes, image = Figure().subplots(3), make_textures(1, 0)[0][0]
    curves = plotting.TrainingCurveDisplay.from_estimator(classifier, ax=axes[0]).ax_.lines
    np.testing.assert_array_equal(curves[1].get_ydata(), classifier.history_["held_out_error"])
    kernels = plotting.KernelDisplay.from_estimator(classifier, n_kernels=24, ax=axes[1]).kernels
    expected_kernels = classifier.trunk_.build()[0].weight.detach()
    np.testing.assert_array_equal(kernels, expected_kernels[:24].movedim(1, 3))

    model = make_pipeline(HistogramEqualizer(), classifier)
    display = plotting.ActivationDisplay.from_estimator(model, image, layers=[1, 2], ax=axes[2])
    assert list(display.activations) == ["1 Conv2d", "2 ReLU"]
    convolved = classifier.activations(model[0].transform([image])[0])["1 Conv2d"]
    np.testing.assert_array_equal(display.activations["2 ReLU"], np.maximum(convolved, 0))
    with pytest.raises(ValueError, match="no fitted network"):
        plotting.KernelDisplay.from_estimator(LogisticRegression())


def test_autoencoder_encodes_the_position_of_a_disk():
    def make_disks(count, seed):
        centers = np.random.default_rng(seed).uniform(4, 12, (count, 2, 1, 1))
        disks = np.hypot(*(np.mgrid[:16, :16] - centers).swapaxes(0, 1)) < 4
        return list(np.where(disks, 0.3, 0.9)), centers[:, 0, 0, 0] > 8

    model = AutoencoderFeatures(
        4, size=16, batch_size=16, epochs=25, validation=0.2, learning_rate=0.01
    )
    pipeline = make_pipeline(model, LogisticRegression()).fit(*make_disks(120, 0))
    assert pipeline.score(*make_disks(60, 1)) > 0.85
    mean_image_error = np.std(make_disks(120, 0)[0], axis=0)
    assert model.history_["held_out_error"][-1] < 0.7 * np.sqrt(np.mean(mean_image_error**2))


@pytest.fixture(scope="module")
def unet(make_shapes):
    return DeepSegmenter(size=64, epochs=30, batch_size=4).fit(*make_shapes(16, 0))


def test_unet_distinguishes_disks_from_rings_at_any_image_size(unet, make_shapes):
    for height, width in (64, 64), (150, 211), (40, 90):
        images, masks = make_shapes(3, 1, height, width)
        threshold_dice = np.mean(
            [dice(mask, image[..., 0] < 150) for image, mask in zip(images, masks, strict=True)]
        )
        assert unet.score(images, masks) > max(0.9, threshold_dice)


def test_frozen_segmenter_works_in_an_extractor(unet, make_shapes):
    images, masks = make_shapes(1, 2, 128, 128)
    actual, expected = (
        NucleiMorphometry(segmenter=segmenter)
        .set_output(transform="pandas")
        .transform([Tile(images[0], 0.5)])
        for segmenter in (FrozenEstimator(unet), lambda _: masks[0])
    )
    assert actual["area_median"][0] == pytest.approx(expected["area_median"][0], rel=0.25)


def test_fpn_learns_semantic_classes_from_resampled_images(make_shapes):
    def make_tiles(count, seed, mpp):
        images, masks = make_shapes(count, seed)
        factor = round(2 / mpp)
        upsampled = [
            [array.repeat(factor, 0).repeat(factor, 1) for array in arrays]
            for arrays in (images, masks)
        ]
        return [Tile(image, mpp) for image in upsampled[0]], [
            np.where(mask, 7, 3) for mask in upsampled[1]
        ]

    model = DeepSegmenter("fpn", encoder="efficientnet_b0", output="semantic", size=64, mpp=2)
    model.set_params(epochs=10, batch_size=4).fit(*make_tiles(16, 0, mpp=1))
    tiles, masks = make_tiles(4, 1, mpp=0.5)
    actual = np.array(model.transform(tiles))
    assert set(np.unique(actual)) == {3, 7}
    assert dice(np.vstack(masks) == 7, np.vstack(actual) == 7) > 0.8


def test_dice_loss_equals_the_definition_and_ignores_padding():
    logits, targets = torch.randn(2, 3, 5, 4), torch.arange(40).reshape(2, 5, 4) % 3
    probabilities = logits.softmax(1)
    class_dice = [
        (2 * probabilities[:, index][targets == index].sum() + 1)
        / (probabilities[:, index].sum() + (targets == index).sum() + 1)
        for index in range(3)
    ]
    padded = torch.cat([logits, logits], 3), torch.cat([targets, torch.full_like(targets, -1)], 2)
    for loss, error in compute_dice_loss(logits, targets), compute_dice_loss(*padded):
        assert loss == pytest.approx(1 - np.mean(class_dice), abs=1e-6)
        assert error == pytest.approx(float((logits.argmax(1) != targets).float().mean()))


def test_augmenter_transforms_mask_and_image_identically(images):
    for seed, image in enumerate(images):
        augmenter, pixels = Augmenter(crop=0.5, stain=0, random_state=seed), Tile(image).load()
        transformed_mask = augmenter.apply_to_mask(pixels, image[..., 0].astype(np.int32))
        np.testing.assert_array_equal(transformed_mask, augmenter.apply(pixels)[..., 0])


def test_invalid_masks_and_mismatched_scales_raise(make_shapes):
    images, masks = make_shapes(3, 0)
    model = DeepSegmenter(encoder="test_resnet", weights=None, size=64, epochs=1)
    with pytest.raises(ValueError, match=r"Row 2.*mask must have the image's shape"):
        model.fit(images, [*masks[:2], masks[2][1:]])
    with pytest.raises(ValueError, match="only one class"):
        model.fit(images, np.zeros_like(masks))
    with pytest.raises(ValueError, match="3 images and 0 masks"):
        model.fit(images)
    model.fit([Tile(image, 0.5) for image in images], masks)
    with pytest.raises(ValueError, match=r"0.25 µm/px.*0.5 µm/px"):
        model.transform([Tile(images[0], 0.25)])
