import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histofeat.features import Haralick, haralick


def compute_reference(levels, **options):
    from mahotas.features import haralick as mahotas_haralick

    return mahotas_haralick(levels, use_x_minus_y_variance=True, **options)


@pytest.mark.parametrize("levels", [8, 32, 256])
@pytest.mark.parametrize("distance", [1, 2, 5])
def test_agrees_with_mahotas_on_tissue(real_tiles, levels, distance):
    mosaic = np.vstack([np.hstack(real_tiles[:3]), np.hstack(real_tiles[-3:])])
    channels = [image[..., 1] for image in (*real_tiles[:14], mosaic)]
    expected = np.array(
        [compute_reference(c // np.uint8(256 // levels), distance=distance) for c in channels]
    )
    per_direction = Haralick(levels=levels, distances=distance, average=False).transform(channels)
    averaged = Haralick(levels=levels, distances=distance).transform(channels)
    np.testing.assert_allclose(per_direction.reshape(-1, 4, 13), expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(averaged, expected.mean(axis=1), rtol=0, atol=1e-6)


@given(
    st.integers(0, 2**32),
    st.integers(10, 90),
    st.integers(10, 90),
    st.integers(2, 256) | st.integers(2, 9),
    st.integers(1, 3),
)
def test_agrees_with_mahotas_under_a_mask(seed, height, width, levels, distance):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width), np.uint8)
    mask = rng.random(image.shape) < 0.8
    # mahotas can only ignore level 0, so add 1 to the levels and subtract 2 from the sum average.
    shifted = (image.astype(int) * levels // 256 + 1) * mask
    expected = compute_reference(shifted, ignore_zeros=True, distance=distance) - 2 * (
        np.arange(13) == 5
    )
    actual = haralick(image, levels=levels, distance=distance, mask=mask, average=False)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("value", [0, 200])
def test_constant_image(value):
    expected = [1, 0, 1, 0, 1, 2 * value, 0, 0, 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(haralick(np.full((9, 9), value, np.uint8), levels=256), expected)


def test_directions_without_pairs_are_excluded_from_the_average(images):
    mask = np.zeros(images[0].shape[:2], bool)
    mask[5] = True
    per_direction = haralick(images[0], mask=mask, average=False, empty_value=-7)
    assert (per_direction[1:] == -7).all()
    np.testing.assert_array_equal(haralick(images[0], mask=mask), per_direction[0])


def test_estimator_masks_each_level_and_counts_pairs():
    image = np.zeros((8, 8), np.uint8)
    image[:, :4] = 255
    extractor = Haralick(mask=lambda rgb: rgb[..., 0] > 0, pyramid=[0, 1], empty_value=np.nan)
    table = extractor.set_output(transform="pandas").transform([image, image * 0])
    assert table["gray_d1_pairs"].tolist() == [8 * 3 + 7 * 4 + 2 * 7 * 3, 0]
    assert table["gray_level1_d1_pairs"].tolist() == [4 * 1 + 3 * 2 + 2 * 3 * 1, 0]
    np.testing.assert_array_equal(table["gray_d1_contrast"], [0, np.nan])


def test_mask_of_another_shape_raises(images):
    with pytest.raises(ValueError, match=r"mask has shape \(3, 3\)"):
        haralick(images[0], mask=np.ones((3, 3)))
