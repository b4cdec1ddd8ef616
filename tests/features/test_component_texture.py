from itertools import combinations_with_replacement

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import graycomatrix

from histofeat.features import STATISTICS, ComponentTexture
from histofeat.segmentation import EMLDASegmenter

COMPONENTS = {"nuclei": 1, "cytoplasm": 2, "stroma": 3}


def extract_row(image, **params):
    return ComponentTexture(**params).set_output(transform="pandas").transform([image]).iloc[0]


@given(st.integers(0, 10**6), st.sampled_from([4, 16, 64]), st.integers(1, 3))
def test_six_matrices_agree_with_scikit_image_and_mahotas(seed, levels, distance):
    from mahotas.features.texture import haralick_features

    rng = np.random.default_rng(seed)
    image, labels = rng.integers(0, 256, (30, 37, 3), np.uint8), rng.integers(0, 4, (30, 37))
    options = {"levels": levels, "distance": distance, "channels": "green", "n_statistics": 13}
    row = extract_row(image, segmenter=lambda _: labels, **options)
    codes = (labels * levels + image[..., 1] // (256 // levels)).astype(np.uint8)
    joint = sum(
        graycomatrix(codes, [step], angles, 4 * levels, symmetric=True).sum(axis=(2, 3))
        for step, angles in [
            (distance, [0, np.pi / 2]),
            (distance * 2**0.5, [np.pi / 4, 3 * np.pi / 4]),
        ]
    ).reshape(4, levels, 4, levels)
    for first, second in combinations_with_replacement(COMPONENTS, 2):
        name, matrix = first, joint[COMPONENTS[first], :, COMPONENTS[second]]
        if first != second:
            name, matrix = f"{first}_{second}", matrix + matrix.T
        expected = haralick_features([matrix.astype(np.int32)], use_x_minus_y_variance=True)[0]
        actual = row[[f"green_{name}_{statistic}" for statistic in STATISTICS]]
        np.testing.assert_allclose(actual, expected, atol=1e-6)
        assert row[f"{name}_pairs"] == matrix.sum() / 2
    for name, label in COMPONENTS.items():
        assert row[f"{name}_share"] == np.mean(labels == label)
        assert row[f"{name}_red_mean"] == pytest.approx(image[labels == label, 0].mean())
        assert row[f"{name}_blue_std"] == pytest.approx(image[labels == label, 2].std())


def test_absent_component_takes_the_empty_value(make_image):
    row = extract_row(
        make_image(0), segmenter=lambda rgb: 1 + 2 * (rgb[..., 0] > 150), empty_value=-9
    )
    absent = row.filter(like="cytoplasm")
    assert set(absent.filter(regex="share|pairs")) == {0}
    assert set(absent.filter(regex="gray|mean|std")) == {-9}
    assert -9 not in set(row.drop(absent.index))


@pytest.mark.slow
@pytest.mark.parametrize("segmenter", [None, EMLDASegmenter()], ids=repr)
def test_builtin_segmenters_recover_the_drawn_fraction_and_color(make_image, segmenter):
    image = make_image(0, 100, 100)
    row = extract_row(image, segmenter=segmenter)
    assert len(row.filter(like="gray_")) == 6 * 4
    assert row["nuclei_share"] == pytest.approx(np.mean(image[..., 0] < 150), abs=0.02)
    assert row["nuclei_red_mean"] < 110 < 200 < row["stroma_red_mean"]


def test_instance_labels_raise(images):
    with pytest.raises(ValueError, match=r"Row 0.*only the labels.*returned 7"):
        extract_row(images[0], segmenter=lambda rgb: np.full(rgb.shape[:2], 7))


@pytest.mark.parametrize(
    "params", [{"n_statistics": 14}, {"levels": 1}, {"distance": 0}, {"segmenter": "emlda"}]
)
def test_invalid_parameter_is_named(params, images):
    with pytest.raises(ValueError, match=next(iter(params))):
        extract_row(images[0], **params)
