import cv2
import numpy as np
import pytest
from scipy import ndimage
from sklearn.pipeline import make_pipeline

from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats
from histofeat.io import Slide, Tile
from histofeat.preprocessing import (
    AcquisitionAugmenter,
    MacenkoNormalizer,
    _acquisition,
    compute_gaussian_weights,
    convolve_separable,
)


def make_copies(image, count, **params):
    augmenters = (AcquisitionAugmenter(random_state=seed, **params) for seed in range(count))
    return [np.asarray(augmenter.fit_transform([image])[0]) for augmenter in augmenters]


def test_only_fit_transform_augments(images):
    pipeline, expected = (
        make_pipeline(AcquisitionAugmenter(), ColorStats()),
        ColorStats().transform(images),
    )
    assert (pipeline.fit_transform(images) != expected).any(axis=1).all()
    np.testing.assert_array_equal(pipeline.transform(images), expected)


def test_copy_depends_only_on_seed_and_pixels(images, files):
    first, second = make_copies(images[3], 2)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(AcquisitionAugmenter().fit_transform(files[::-1])[4], first)


def test_each_copy_is_extracted_once(files, reads, tmp_path):
    for seed in (0, 1, 0, 1):
        tiles = AcquisitionAugmenter(random_state=seed).fit_transform(files)
        ColorStats(cache=tmp_path / "cache").transform(tiles)
    assert len(reads) == 2 * len(files)


@pytest.mark.parametrize("strength", [0, 1e-5])
def test_zero_strength_is_the_identity_and_the_limit(images, strength):
    for copy in make_copies(images[0], 10, strength=strength):
        np.testing.assert_array_equal(copy, images[0])


def test_density_and_zoom_span_their_ranges():
    copies = make_copies(np.full((40, 40, 3), 94, np.uint8), 300)  # an optical density of 1
    densities = [-np.log(copy.mean() / 255) for copy in copies]
    np.testing.assert_allclose(np.percentile(densities, [5, 95]), [0.33, 1.15], rtol=0.15)
    lengths = np.array([len(copy) for copy in copies])
    assert (lengths.min(), lengths.max()) == (32, 40)
    assert np.mean(lengths < 40) == pytest.approx(np.log(1 / 0.8) / np.log(1.25 / 0.8), abs=0.08)


def test_glass_stays_bright():
    colors = [copy.mean(axis=(0, 1)) for copy in make_copies(np.full((32, 32), 255, np.uint8), 50)]
    assert np.min(colors) > 255 * 0.9 * 0.98 - 2
    assert np.ptp(colors, axis=1).max() < 255 * 0.04 + 2


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9, 3), (9, 1, 3), (33, 70), (3, 4096, 3), (1, 90000)]
)
def test_any_shape_gives_rgb_of_at_most_the_same_size(shape):
    for copy in make_copies(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8), 8):
        assert (copy.dtype, copy.shape[2]) == (np.uint8, 3)
        for actual, original in zip(copy.shape[:2], shape[:2], strict=True):
            assert round(0.8 * original) <= actual <= original


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 1), (40, 31, 3), (150, 700, 3)])
def test_blur_matches_scipy(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    actual = convolve_separable(
        image.reshape(shape[0], -1), compute_gaussian_weights(1.3, 4), shape[2]
    )
    expected = ndimage.gaussian_filter(image, 1.3, mode="mirror", radius=4, axes=(0, 1))
    np.testing.assert_allclose(actual.reshape(shape), expected, atol=1e-6)


def test_sharpening_and_periodic_noise_match_numpy():
    rng = np.random.default_rng(0)
    image, blurred = 255 * rng.random((2, 11, 3 * 13), np.float32)
    noise = rng.standard_normal((4, 3 * 4), np.float32)
    actual = _acquisition._digitize_image(
        image, blurred, np.float32(0.5), noise, np.array([3, 2]), np.float32(9)
    )
    expected = 1.5 * image - 0.5 * blurred + 9 * np.tile(noise, (4, 4))[3:14, 6:45]
    assert abs(actual.reshape(11, -1) - expected.clip(0, 255)).max() < 0.501


def test_rescaled_tile_is_augmented_after_resampling(images):
    tile, augmenter = Tile(images[0], 0.5), AcquisitionAugmenter()
    rescaled = augmenter.fit_transform([tile])[0].at(1)
    assert rescaled.mpp == 1
    np.testing.assert_array_equal(rescaled, augmenter.fit_transform([tile.at(1)])[0])


def test_slide_normalization_keeps_the_variation_between_copies(make_image):
    slide = Slide(make_image(0, 640, 640), mpp=0.5)
    tiles = [slide.tile((80 * x, 80 * y), (80, 80)) for x, y in np.ndindex(8, 8)]
    normalizer = MacenkoNormalizer(per="slide")
    copies = make_pipeline(AcquisitionAugmenter(), normalizer).fit_transform(tiles)
    augmented, original = (
        np.array([cv2.mean(np.asarray(tile))[:3] for tile in rows])
        for rows in (copies, normalizer.transform(tiles))
    )
    # The mapping is that of the unchanged slide.
    mapping = normalizer.transform(tiles)[0].steps
    assert copies[0].steps[-1].key == mapping[0].key is not None
    assert (augmented.std(axis=0) > 3 * original.std(axis=0)).all()
    assert (augmented.min(axis=0) < original.mean(axis=0)).all()
    assert (augmented.max(axis=0) > original.mean(axis=0)).all()


@pytest.mark.parametrize("params", [{"strength": -0.1}, {"strength": 2}, {"random_state": None}])
def test_invalid_parameter_is_named(params, images):
    with pytest.raises(ParameterError, match=next(iter(params))):
        AcquisitionAugmenter(**params).fit_transform(images)
