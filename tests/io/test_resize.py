import cv2
import numpy as np
import pytest

from histofeat._data import resize_cubic, resize_image


@pytest.mark.parametrize("channels", [(), (2,), (3,), (4,)])
def test_cubic_resampling_is_within_one_level_of_opencv(channels):
    rng = np.random.default_rng(0)
    for max_length in [3, 8, 90] * 15:
        height, width, *size = rng.integers(1, max_length, 4).tolist()
        image = rng.integers(256, size=(height, width, *channels), dtype=np.uint8)
        actual = resize_cubic(image, tuple(size))
        expected = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
        assert (actual.shape, actual.dtype) == (expected.shape, np.uint8)
        assert cv2.absdiff(actual, expected).max() <= 1


def test_upsampling_rounds_to_the_nearest_level():
    image = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)[::-1, ::2]
    exact = cv2.resize(image.astype(float), (97, 131), interpolation=cv2.INTER_CUBIC)
    assert abs(resize_image(image, (97, 131)) - exact.clip(0, 255)).max() < 0.505


def test_float_mask_keeps_its_type_and_fractions():
    mask = resize_image(np.full((3, 3), 0.25, np.float32), (7, 5))
    np.testing.assert_allclose(mask, np.full((5, 7), 0.25, np.float32), rtol=1e-6, strict=True)
