import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import map_coordinates
from skimage.feature import local_binary_pattern

from histofeat.features import LBP, LBPDissimilarity, lbp_histogram

SKIMAGE_METHODS = {"uniform": "uniform", "rotation_invariant": "ror", "plain": "default"}


def count_ties(image, points, radius):
    """Count the interior pixels that are within 1e-4 of one of their interpolated neighbors."""
    margin = int(np.ceil(radius))
    y, x = np.mgrid[margin : image.shape[0] - margin, margin : image.shape[1] - margin]
    tied = np.zeros(y.shape, bool)
    for angle in 2 * np.pi * np.arange(points) / points:
        dy, dx = np.round([-radius * np.sin(angle), radius * np.cos(angle)], 5)
        if dy % 1 or dx % 1:
            tied |= (
                abs(map_coordinates(image, [y + dy, x + dx], float, order=1) - image[y, x]) < 1e-4
            )
    return tied.sum()


def assert_agrees_except_for_ties(image, points, radius, method):
    margin = int(np.ceil(radius))
    codes = local_binary_pattern(image, points, radius, SKIMAGE_METHODS[method])
    codes = codes[margin:-margin, margin:-margin].astype(int)
    extractor = LBP(scales=[(points, radius)], method=method)
    counts = np.bincount(codes.ravel(), minlength=points + 2 if method == "uniform" else 2**points)
    if method == "rotation_invariant":
        counts = counts[[int(name.split("code")[1]) for name in extractor.get_feature_names_out()]]
    actual = np.rint(extractor.transform([image])[0] * codes.size)
    assert actual.sum() == counts.sum() == codes.size
    assert abs(actual - counts).sum() <= 2 * count_ties(image, points, radius)


@pytest.mark.parametrize("method", SKIMAGE_METHODS)
@pytest.mark.parametrize(("points", "radius"), [(4, 1), (8, 1), (12, 1.5), (16, 2)])
def test_agrees_with_scikit_image_on_tissue(real_tiles, points, radius, method):
    for tile in real_tiles[::4]:
        assert_agrees_except_for_ties(tile[..., 1], points, radius, method)


@given(
    st.integers(0, 2**32),
    st.integers(9, 70),
    st.integers(9, 70),
    st.integers(2, 32),
    st.floats(0.5, 4),
)
def test_agrees_with_scikit_image_on_noise(seed, height, width, points, radius):
    image = np.random.default_rng(seed).integers(0, 256, (height, width), np.uint8)
    assert_agrees_except_for_ties(image, points, round(radius, 2), "uniform")


@pytest.mark.parametrize("value", range(0, 256, 17))
def test_ties_are_exact_on_constant_images(value):
    assert lbp_histogram(np.full((9, 9), value, np.uint8), 24, 3)[24] == 1


@given(
    arrays(
        np.uint8,
        array_shapes(min_dims=2, max_dims=2, min_side=5, max_side=20),
        elements=st.integers(0, 3),
    )
)
def test_invariant_to_brightness_and_quarter_turns_despite_ties(image):
    for method in ("uniform", "rotation_invariant"):
        rows = LBP(method=method).transform([image, image + 201, np.rot90(image)])
        np.testing.assert_allclose(rows[1:], rows[[0, 0]], atol=1e-12)


def test_there_are_36_rotation_invariant_codes_of_eight_bits():
    assert len(lbp_histogram(np.eye(5), method="rotation_invariant")) == 36


def test_dissimilarity_is_bhattacharyya_distance_to_class_means(images):
    y = np.array(["b", "a"] * 4)
    histograms = LBP().transform(images) / 2
    means = [histograms[y == label].mean(axis=0) for label in "ab"]
    expected = [[-np.log(np.sqrt(p * q).sum()) for q in means] for p in histograms]
    extractor = LBPDissimilarity()
    np.testing.assert_allclose(extractor.fit_transform(images, y), expected, atol=1e-12)
    assert extractor.get_feature_names_out().tolist() == ["distance_to_a", "distance_to_b"]
    with pytest.raises(ValueError, match=r"fit\(X, y\)"):
        extractor.fit(images)
