import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from histofeat._data import STANDARD_STAINS, Pixels
from histofeat.features import ColorCorrelation

PAIRS = np.triu_indices(3, 1)


def to_correlation(matrix):
    return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))


def render_stains(amounts, illumination=255):
    return np.rint(illumination * np.exp(-amounts @ STANDARD_STAINS)).astype(np.uint8)


@given(arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(2, 40), st.just(3))))
def test_values_agree_with_the_inverse_of_numpys_covariance(image):
    density = np.rint(-np.log(np.maximum(image, 1) / 255) * 4096) / 4096
    differences = np.vstack([np.diff(density, axis=axis).reshape(-1, 3) for axis in (0, 1)])
    covariance = differences.T @ differences / len(differences) + np.eye(3) / (6 * 200**2)
    expected = [
        to_correlation(covariance)[PAIRS],
        -to_correlation(np.linalg.inv(covariance))[PAIRS],
    ]
    actual = ColorCorrelation().transform([image])[0]
    np.testing.assert_allclose(actual, np.arctanh(expected).ravel(), atol=1e-4)


def test_separates_one_stain_from_two_at_any_intensity_and_illumination():
    amounts = np.random.default_rng(0).uniform(0, 1, (64, 64, 2))
    images = [
        render_stains(amounts),
        render_stains(1.5 * amounts, (250, 220, 235)),
        render_stains(amounts * (1, 0)),
    ]
    two_stains, restained, one_stain = ColorCorrelation().transform(images)[:, :3]
    np.testing.assert_allclose(restained, two_stains, atol=0.03)
    assert (one_stain > two_stains + 1).all()


def test_levels_are_those_of_the_pyramid(images):
    actual = ColorCorrelation(pyramid=[2, 0]).transform(images[:1])
    expected = ColorCorrelation().transform([Pixels(images[0]).level(2).rgb, images[0]])
    np.testing.assert_array_equal(actual.ravel(), expected.ravel())


def test_constant_image_gives_zero():
    assert not ColorCorrelation().transform([np.full((9, 9, 3), (200, 90, 150), np.uint8)]).any()


def test_invalid_level_raises(images):
    with pytest.raises(ValueError, match="pyramid"):
        ColorCorrelation(pyramid=-1).fit(images)
