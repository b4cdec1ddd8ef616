import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histofeat.features import PFTAS, pftas


@pytest.mark.slow
def test_agrees_with_mahotas_on_tissue(real_tiles):
    import mahotas

    expected = [
        [mahotas.features.pftas(tile[..., c].copy()) for c in range(3)] for tile in real_tiles
    ]
    actual = PFTAS(channels="rgb").transform(real_tiles)
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), atol=1e-12)


@given(st.integers(0, 2**32), st.integers(4, 40), st.integers(4, 40))
def test_agrees_with_mahotas_on_noise(seed, height, width):
    import mahotas

    image = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    np.testing.assert_allclose(pftas(image), mahotas.features.pftas(image), atol=1e-12)


def test_agrees_with_mahotas_on_constant_and_two_level_images():
    import mahotas

    for image in (np.zeros((6, 6)), np.full((6, 6), 90), np.eye(6) * 200):
        image = image.astype(np.uint8)
        np.testing.assert_allclose(pftas(image), mahotas.features.pftas(image), atol=1e-12)
