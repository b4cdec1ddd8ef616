import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from histofeat.features import ColorDissimilarity, ColorHistogram, ColorStats

rgb_images = arrays(np.uint8, st.tuples(st.integers(1, 15), st.integers(1, 15), st.just(3)))


@given(rgb_images, st.permutations([0, 1, 2]))
def test_statistics_agree_with_numpy(image, order):
    pixels = image.reshape(-1, 3)
    means = pixels.mean(axis=0)
    table = np.column_stack([means, pixels.std(axis=0), *np.percentile(pixels, [5, 95], axis=0)])
    channels = [("red", "green", "blue")[index] for index in order]
    expected = [*table[order].ravel(), means[0] / max(means[2], 1)]
    np.testing.assert_allclose(
        ColorStats(channels=channels).transform([image])[0], expected, atol=1e-9
    )


@given(rgb_images, st.integers(2, 256))
def test_histogram_agrees_with_numpy(image, bins):
    counts = [np.histogram(image[..., c], np.arange(bins + 1) * 256 / bins)[0] for c in range(3)]
    expected = np.concatenate(counts) / image[..., 0].size
    np.testing.assert_allclose(ColorHistogram(bins=bins).transform([image])[0], expected)


def test_dissimilarity_of_constant_images():
    images = [np.full((4, 4, 3), value, np.uint8) for value in (0, 50, 100, 150, 200) * 2]
    table = ColorDissimilarity().fit_transform(images)
    # Two constant images differ by 1 in two bins of each of three channels.
    expected = [0] + [1 - np.exp(-0.5 * np.sqrt(6))] * 4
    np.testing.assert_allclose(np.sort(table, axis=1), [expected] * 10)
    assert len(set(table.argmin(axis=1))) == 5


def test_clusters_do_not_depend_on_the_order_of_training(images):
    forward, backward = (ColorDissimilarity().fit(images[::step]) for step in (1, -1))
    np.testing.assert_array_equal(forward.centers_, backward.centers_)


def test_few_or_identical_training_images(images):
    with pytest.raises(ValueError, match="n_clusters=5 training images"):
        ColorDissimilarity().fit(images[:4])
    np.testing.assert_allclose(
        ColorDissimilarity().fit_transform(images[:1] * 5), np.zeros((5, 5)), atol=1e-12
    )
