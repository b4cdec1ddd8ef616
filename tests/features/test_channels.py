import cv2
import numpy as np
import pytest
from skimage import color

from histofeat.features import LBP, PFTAS, Gabor, Haralick, Tamura
from histofeat.io import Tile


def test_channels_agree_with_scikit_image(images):
    pixels = Tile(images[0]).load()
    lab = color.rgb2lab(images[0]) * (2.55, 1, 1) + (0, 128, 128)
    hsv = color.rgb2hsv(images[0]) * (256, 255, 255)
    names = [
        "red",
        "green",
        "blue",
        "lab_l",
        "lab_a",
        "lab_b",
        "hue",
        "saturation",
        "value",
        "gray",
    ]
    expected = np.dstack([images[0], lab, hsv, images[0] @ (0.299, 0.587, 0.114)])
    difference = np.dstack([pixels.channel(name) for name in names]) - expected
    assert np.abs((difference + 128) % 256 - 128).max() < 2  # hue is circular


def test_stain_channels_recover_a_known_mixture():
    amounts = np.random.default_rng(0).uniform(0, 1.2, (20, 20, 2))
    stains = color.rgb_from_hed[:2] / np.linalg.norm(color.rgb_from_hed[:2], axis=1, keepdims=True)
    pixels = Tile(np.exp(-amounts @ stains)).load()
    actual = np.dstack([pixels.channel("hematoxylin"), pixels.channel("eosin")])
    np.testing.assert_allclose(actual, 255 * (1 - np.exp(-amounts)), atol=3)


@pytest.mark.slow
@pytest.mark.parametrize("extractor_class", [Haralick, LBP, Gabor, Tamura, PFTAS])
def test_each_column_is_its_named_channel_at_its_named_level(extractor_class, images):
    extractor = extractor_class(channels=["RGB", "eosin"], pyramid=[0, 2]).set_output(
        transform="pandas"
    )
    row = extractor.transform(images[:1])
    level2_image = cv2.pyrDown(cv2.pyrDown(images[0]))
    base_names = extractor_class().get_feature_names_out()
    for prefix, channel in [("blue", images[0][..., 2]), ("green_level2", level2_image[..., 1])]:
        columns = [name.replace("gray", prefix) for name in base_names]
        np.testing.assert_array_equal(row[columns], extractor_class().transform([channel]))
    assert row.shape[1] == 8 * len(base_names)
