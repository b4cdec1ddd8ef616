import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import block_reduce

from histofeat.exceptions import ParameterError
from histofeat.features import Curvature, Pixels
from histofeat.features._curvature_kernels import compute_curvature_statistics
from histofeat.segmentation import get_nuclear_stain

Y, X = np.mgrid[:161, :161] - 80


def extract_columns(darkness, **params):
    """Return the columns of a gray image with the given darkness, 255 - sqrt(255 * value)."""
    image = np.rint((255 - darkness) ** 2 / 255).astype(np.uint8)
    return Curvature(**params).set_output(transform="pandas").transform([image]).iloc[0]


def compute_reference_statistics(plane, sigma, variance):
    """Follow the formulas of the manual in float64. Also return the mean curvature."""
    plane = ndimage.gaussian_filter(plane, sigma, mode="mirror")

    def correlate(weights):
        return ndimage.correlate(plane, np.atleast_2d(weights))[1:-1, 1:-1]

    xx, yy = correlate([-1, 2, -1]), correlate([[-1], [2], [-1]])
    xy = correlate(np.outer([1, 0, -1], [-1, 0, 1]) / 4)
    low, high = np.moveaxis(
        np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).T).swapaxes(0, 1), 2, 0
    )
    mean, radius = (high + low) / 2, (high - low) / 2
    squared_norm = (low**2 + high**2) / 2
    energy = squared_norm.mean() + 1e-4
    neighbors = ndimage.maximum_filter(mean, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    excess = (mean - np.maximum(neighbors, energy**0.5)) / energy**0.5
    peaks = np.clip(0.5 + 100 * excess, 0, 1)[1:-1, 1:-1]
    roundness = (low / (abs(mean) + radius + 1e-6))[1:-1, 1:-1]
    gradient = correlate([-1, 0, 1]) + 1j * correlate([[-1], [0], [1]])
    trace = np.sum(abs(gradient) ** 2 + 1e-3)
    return [
        np.log(energy * sigma**4 / variance),
        np.sqrt(np.mean(np.maximum(low, 0) ** 2) / energy),
        np.sqrt(np.mean(np.minimum(high, 0) ** 2) / energy),
        np.mean(radius**2 * np.clip(0.5 + 100 * mean / (radius + 1e-30), 0, 1)) / energy,
        np.arcsinh(np.mean(mean**3) / energy**1.5),
        np.sqrt(squared_norm).mean() / energy**0.5,
        peaks.mean(),
        np.sum(peaks * roundness) / (peaks.sum() + 1),
        *(abs(block_reduce(gradient**2, size)).sum() / trace for size in (6, 18)),
    ], mean


@pytest.mark.parametrize("shape", [(64, 64), (45, 83), (301, 250)])
def test_matches_scipy_reference(make_image, shape):
    image = make_image(1, *shape)
    darkness = 255 - np.sqrt(255.0 * image)
    nuclear = 30 * np.maximum(get_nuclear_stain(Pixels(image)).stain.astype(float), -0.5)
    pyramid = [np.array([darkness @ [1, -0.2, -0.3], darkness[..., 1] / 2, nuclear])]
    for _ in range(3):
        weights = np.outer(*[np.array([1, 4, 6, 4, 1]) / 16] * 2)[None]
        pyramid.append(ndimage.correlate(pyramid[-1], weights, mode="mirror")[:, ::2, ::2])
    expected = []
    for level, sigma in [(0, 1.4), *((level, s) for level in (1, 2, 3) for s in (0.9, 1.4))]:
        statistics, (first, second, _) = zip(
            *(
                compute_reference_statistics(plane, sigma, half.var() + 0.25)
                for plane, half in zip(pyramid[level], pyramid[1], strict=True)
            ),
            strict=True,
        )
        norm = np.sqrt(np.mean(first**2 + 1e-4) * np.mean(second**2 + 1e-4))
        expected += [*np.ravel(statistics), np.arctanh(0.99 * np.mean(first * second) / norm)]
    actual = Curvature(pyramid=[0, 1, 2, 3]).transform([image])[0]
    # Peak weights amplify float32 rounding a hundredfold.
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("sign", "present", "absent"), [(1, "dark", "light"), (-1, "light", "dark")]
)
def test_gaussian_blob(sign, present, absent):
    row = extract_columns(110 + sign * 100 * np.exp(-(X**2 + Y**2) / (2 * 8**2)))
    # With u = r² / σ², the eigenvalues are exp(-u / 2) and (1 - u) exp(-u / 2). The integral of the
    # square of the second over u < 1 is 1 - 2 / e, and the energy integrates to 1.
    assert row[f"green_sigma3.0_{present}_blob"] == pytest.approx((1 - 2 / np.e) ** 0.5, abs=0.02)
    assert row[f"green_sigma3.0_{absent}_blob"] < 0.02
    assert sign * row["green_sigma3.0_skewness"] > 1
    assert row["hematoxylin_green_sigma3.0_correlation"] == pytest.approx(np.arctanh(0.99), rel=0.1)


def test_each_round_blob_is_one_peak():
    centers = [(-40, -40), (40, -40), (0, 0), (-40, 40), (40, 40)]
    blobs = sum(np.exp(-((X - x) ** 2 + (Y - y) ** 2) / 50) for x, y in centers)
    row = extract_columns(20 + 150 * blobs)
    assert row["green_sigma2.1_peak_density"] * (81 - 4) ** 2 == pytest.approx(5)
    assert row["green_sigma2.1_peak_roundness"] == pytest.approx(5 / 6, abs=1e-3)


@pytest.mark.parametrize("coordinate", [X, Y])
def test_stripes(coordinate):
    row = extract_columns(
        110 + 100 * np.cos(2 * np.pi * coordinate / 20), planes="green", pyramid=0
    )
    expected = {
        "dark_blob": 0,
        "light_blob": 0,
        "dark_ridge": 1 / 4,
        "uniformity": 2 * np.sqrt(2) / np.pi,
        "peak_roundness": 0,
        "local_coherence": 1,
        "regional_coherence": 1,
    }
    for name, value in expected.items():
        assert row[f"green_sigma1.4_{name}"] == pytest.approx(value, abs=0.01), name


def test_column_names_give_the_total_sigma():
    """A Gaussian blur multiplies the energy of a sinusoid of frequency ω by exp(-ω² σ²)."""
    frequency = 2 * np.pi / 32
    row = extract_columns(110 + 100 * np.cos(frequency * X), planes="green", pyramid=[1, 2])
    for level, names in [(1, ("2.1", "3.0")), (2, ("4.2", "6.0"))]:
        for level_sigma, name in zip((0.9, 1.4), names, strict=True):
            second_difference = 2 - 2 * np.cos(frequency * 2**level)
            expected = np.log(level_sigma**4 * second_difference**2 / 2)
            expected -= frequency**2 * (float(name) ** 2 - 1)  # The variance is that of level 1.
            assert row[f"green_sigma{name}_energy"] == pytest.approx(expected, abs=0.06)


def test_invariant_to_stain_density():
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=X.shape), 3)
    darkness = np.where(pattern > 0, 200, 60)
    dense, pale = (extract_columns(gain * darkness, planes="green") for gain in (1, 0.5))
    np.testing.assert_allclose(dense, pale, atol=0.005)


@pytest.mark.parametrize("pattern", [np.cos(X / 3), X * Y / 500, np.cos(X / 3) * np.cos(Y / 3)])
def test_rounding_does_not_flip_ties(pattern):
    """Stripes have plateaus of mean curvature, and a saddle has a mean curvature of 0."""
    plane = np.float32(10 * pattern[60:100, 60:100])
    perturbed = np.nextafter(
        plane, np.random.default_rng(0).choice([-99, 99], plane.shape).astype("f4")
    )
    actual, expected = (compute_curvature_statistics(each, 1.0)[0] for each in (perturbed, plane))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("value", [0, 131, 255])
def test_blank_image_has_no_structure(value):
    row = extract_columns(np.full(X.shape, value))
    assert (row[~row.index.str.endswith("energy")] == 0).all()


@pytest.mark.parametrize("radius", [0, 9, 14])
def test_nuclear_columns_are_scaled_by_the_nuclear_area(radius):
    image = np.uint8(np.where(np.hypot(X, Y)[..., None] < radius, (90, 50, 140), (225, 160, 200)))
    plane = 30 * np.maximum(get_nuclear_stain(Pixels(image)).stain.astype(float), -0.5)
    weight = np.sqrt(np.pi * radius**2 / X.size / 0.04)
    expected = weight * np.array(compute_reference_statistics(plane, 1.4, 1)[0])
    actual = Curvature(planes="nuclear", pyramid=0).transform([image])[0]
    np.testing.assert_allclose(actual[1:], expected[1:], rtol=0.03, atol=1e-4)


def test_parameters_select_columns(images):
    full, subset = (
        extractor.set_output(transform="pandas").transform(images)
        for extractor in (Curvature(), Curvature(planes=["nuclear", "green"], pyramid=[3, 1]))
    )
    assert subset.shape[1] == 80
    assert subset.equals(full[subset.columns])


@pytest.mark.parametrize(
    "params", [{"planes": "eosin"}, {"planes": []}, {"planes": ["green"] * 2}, {"pyramid": -1}]
)
def test_invalid_parameter_is_named(params, images):
    with pytest.raises(ParameterError, match=next(iter(params))):
        Curvature(**params).fit(images)
