import cv2
import numpy as np
import pytest
from skimage import exposure
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from histofeat.features import ColorDissimilarity, ColorStats, Haralick, Zoom
from histofeat.io import Slide, Tile
from histofeat.preprocessing import Augmenter, HistogramEqualizer, ImageStep, Rescale


class Invert(ImageStep):
    def apply(self, image):
        return 255 - image.rgb


def test_rescale_makes_mixed_scales_comparable(make_image):
    fine = make_image(0, 96, 96)
    tiles = [Tile(fine, 0.25), Tile(cv2.resize(fine, (48, 48), interpolation=cv2.INTER_AREA), 0.5)]
    rows = make_pipeline(Rescale(0.5), Haralick()).fit_transform(tiles)
    np.testing.assert_array_equal(rows[0], rows[1])


def test_rescale_rereads_the_slide_and_reapplies_steps(make_image, write_slide):
    image = make_image(0, 256, 256)
    coarse = Invert().transform([Slide(write_slide(image)).tile((64, 32), (32, 32), mpp=2)])
    fine = Rescale(0.5).transform(coarse)[0]
    assert fine.position == (64, 32)
    np.testing.assert_array_equal(fine, 255 - image[32:160, 64:192])


def test_user_defined_step_without_version_is_not_cached(files, reads):
    for _ in range(2):
        make_pipeline(Invert(), ColorStats()).fit_transform(files)
    assert len(reads) == 2 * len(files)


def test_set_params_does_not_affect_existing_tiles(images):
    step = HistogramEqualizer()
    tile = step.transform(images)[0]
    before = np.asarray(tile)
    step.set_params(channels="luminance")
    np.testing.assert_array_equal(tile, before)


def test_equalizer_agrees_with_scikit_image(images):
    expected = np.dstack(
        [255 * exposure.equalize_hist(images[0][..., channel]) for channel in range(3)]
    )
    np.testing.assert_allclose(HistogramEqualizer().transform(images)[0], expected, atol=1)


def test_augmenter_applies_only_in_training(images):
    pipeline = make_pipeline(Augmenter(crop=0.5, blur=1), ColorStats())
    unaugmented = ColorStats().transform(images)
    augmented = pipeline.fit_transform(images)
    assert not np.isclose(augmented, unaugmented).all(axis=1).any()
    np.testing.assert_array_equal(pipeline.transform(images), unaugmented)
    np.testing.assert_array_equal(pipeline.fit_transform(images[::-1]), augmented[::-1])


def test_augmenter_produces_all_eight_orientations(images):
    orientations = [
        np.rot90(image, quarter_turns)
        for image in (images[0], images[0][::-1])
        for quarter_turns in range(4)
    ]
    augmented = [
        Augmenter(stain=0, random_state=seed).fit_transform(images[:1])[0] for seed in range(50)
    ]
    assert {np.asarray(tile).tobytes() for tile in augmented} == {
        image.tobytes() for image in orientations
    }


def test_stain_jitter_scales_density_within_its_range():
    image = np.rint(255 * np.exp(-np.full((4, 4, 3), (0.65, 0.70, 0.29)))).astype(np.uint8)
    tiles = [
        Augmenter(stain=0.3, random_state=seed).fit_transform([image])[0] for seed in range(40)
    ]
    factors = -np.log(np.array(tiles)[:, 0, 0] / 255) / (0.65, 0.70, 0.29)
    assert 0.68 < factors.min() < 0.8 < 1.2 < factors.max() < 1.32
    assert np.ptp(factors, axis=1).max() < 0.03


@pytest.mark.parametrize("from_slide", [True, False])
def test_zoom_pools_the_finer_tiles_of_the_source(make_image, write_slide, from_slide):
    image = make_image(0, 192, 192)
    tile = Tile(image[64:, 64:], 0.5).at(2)
    if from_slide:
        tile = Slide(write_slide(image)).tile((64, 64), (32, 32), mpp=2)
    zoom = Zoom(Haralick(), mpp=0.5, size=64, n_tiles=None, pooling=["mean", "p50"])
    rows = Haralick().transform(
        [255 - image[y : y + 64, x : x + 64] for x in (64, 128) for y in (64, 128)]
    )
    expected = [*rows.mean(axis=0), *np.median(rows, axis=0)]
    np.testing.assert_allclose(zoom.transform(Invert().transform([tile]))[0], expected)
    assert zoom.get_feature_names_out()[[1, 14]].tolist() == [
        "gray_d1_contrast_mean",
        "gray_d1_contrast_p50",
    ]


def test_random_zoom_stays_inside_its_tile(write_slide):
    image = np.zeros((256, 256, 3), np.uint8)
    image[64:192, 64:192] = 100
    tile = Slide(write_slide(image)).tile((64, 64), (64, 64), mpp=1)
    zoom = Zoom(ColorStats(channels="gray"), mpp=0.5, size=100, n_tiles=50, pooling="min")
    assert zoom.transform([tile])[0, 0] == 100


def test_zoom_rejects_an_extractor_that_requires_fitting(images):
    with pytest.raises(ValueError, match="Zoom cannot fit"):
        Zoom(ColorDissimilarity()).fit([Tile(images[0], 0.5)])


def test_zoom_accepts_a_frozen_extractor(images):
    fitted = ColorDissimilarity().fit(images)
    row = Zoom(FrozenEstimator(fitted), mpp=0.5, n_tiles=1).fit_transform([Tile(images[0], 0.5)])
    np.testing.assert_allclose(row, fitted.transform(images[:1]))
