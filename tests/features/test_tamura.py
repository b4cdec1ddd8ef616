import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import kurtosis

from histofeat.features import Gabor, Tamura, tamura

COARSENESS, CONTRAST, DIRECTIONALITY, LINE_LIKENESS, REGULARITY, ROUGHNESS = range(6)
Y, X = np.mgrid[:256, :256]
NOISE = np.random.default_rng(0).random(X.shape)


def make_checkerboard(cell_size):
    return (X // cell_size + Y // cell_size) % 2 == 1


def make_grating(degrees):
    angle = np.radians(degrees)
    return 0.5 + 0.5 * np.cos((X * np.cos(angle) + Y * np.sin(angle)) / 3)


def compute_reference_coarseness(image):
    padded = np.pad(image.astype(float), 32, "symmetric")

    def compute_window_mean(top, left, size):
        return padded[top : top + size, left : left + size].mean()

    def compute_difference(y, x, size):
        horizontal = compute_window_mean(y - size // 2, x - size, size) - compute_window_mean(
            y - size // 2, x, size
        )
        vertical = compute_window_mean(y - size, x - size // 2, size) - compute_window_mean(
            y, x - size // 2, size
        )
        return max(abs(horizontal), abs(vertical)), size

    sizes = (1, 2, 4, 8, 16, 32)
    best = [
        max(compute_difference(y + 32, x + 32, s) for s in sizes)
        for y, x in np.ndindex(image.shape)
    ]
    return np.mean([size for amount, size in best if amount > 0] or [32])


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_coarseness_contrast_and_roughness_follow_their_definitions(image):
    features = tamura(image)
    contrast = image.std() / kurtosis(image / 1, None, fisher=False) ** 0.25 if np.ptp(image) else 0
    assert features[COARSENESS] == pytest.approx(compute_reference_coarseness(image))
    assert features[CONTRAST] == pytest.approx(contrast)
    assert features[ROUGHNESS] == pytest.approx(features[COARSENESS] + contrast)


def test_coarseness_follows_the_size_of_the_elements():
    coarseness = [
        tamura(make_checkerboard(cell_size))[COARSENESS] for cell_size in (1, 2, 4, 8, 16, 32)
    ]
    assert coarseness[0] == pytest.approx(1, abs=0.05)
    assert (np.diff(coarseness) > 0).all()


def test_two_equal_halves_have_the_contrast_of_half_their_difference():
    assert tamura(make_checkerboard(8))[CONTRAST] == 127.5


@pytest.mark.parametrize("degrees", [0, 22.5, 45, 90, 135, 168.75])
def test_stripes_are_directional_line_like_and_regular(degrees):
    features = tamura(make_grating(degrees))
    np.testing.assert_allclose(features[[DIRECTIONALITY, LINE_LIKENESS, REGULARITY]], 1, atol=0.02)


def test_two_directions_are_still_directional():
    assert tamura(np.where(X < 128, make_grating(0), make_grating(90)))[DIRECTIONALITY] > 0.95


def test_noise_has_no_direction_and_no_lines():
    np.testing.assert_allclose(tamura(NOISE)[[DIRECTIONALITY, LINE_LIKENESS]], 0, atol=0.05)


def test_patchwork_is_irregular():
    patchwork = np.where(X < 128, make_grating(0), 0.45 + 0.1 * NOISE)
    assert tamura(patchwork)[REGULARITY] < 0.7 < 0.98 < tamura(make_checkerboard(8))[REGULARITY]


def test_constant_image():
    np.testing.assert_array_equal(tamura(np.ones((9, 9))), [32, 0, 0, 0, 1, 32])


def test_on_filter_responses(images):
    bank = Gabor.bank38()
    extractor = Tamura(filters=bank, channels="rgb").set_output(transform="pandas")
    row = extractor.transform(images[:1]).iloc[0]
    assert len(row) == 3 * 38 * 6
    for name, response in zip(bank.filter_names(), bank.responses(images[0][..., 1]), strict=True):
        expected = response.std() / kurtosis(response, None, fisher=False) ** 0.25
        assert row[f"green_{name}_contrast"] == pytest.approx(expected, rel=1e-4)
