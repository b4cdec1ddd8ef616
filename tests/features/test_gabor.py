import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, laplace
from scipy.signal import fftconvolve
from skimage.filters import gabor_kernel

from histofeat.features import Gabor


def convolve_reference(channel, frequency, angle):
    """Convolve at every pixel with scikit-image's kernel, truncated at 6 standard deviations."""
    kernel = gabor_kernel(frequency, angle, n_stds=6)
    padding = [(side_length // 2, side_length // 2) for side_length in kernel.shape]
    return abs(fftconvolve(np.pad(channel - channel.mean(), padding, "symmetric"), kernel, "valid"))


def assert_statistics_within_one_percent(channel, gabor):
    angles = np.pi * np.arange(gabor.n_orientations) / gabor.n_orientations
    responses = (
        convolve_reference(channel, f, angle) for f in gabor.frequencies for angle in angles
    )
    expected = np.ravel([(response.mean(), response.std()) for response in responses])
    np.testing.assert_allclose(gabor.transform([channel])[0], expected, rtol=0.01)


def make_grating(angle, frequency=0.1, side_length=200):
    y, x = np.mgrid[:side_length, :side_length]
    return 0.5 + 0.4 * np.cos(2 * np.pi * frequency * (x * np.cos(angle) + y * np.sin(angle)))


@pytest.mark.slow
def test_statistics_agree_with_convolution_on_tissue(real_tiles, data):
    large = cv2.imread(str(data / "glas/images/train_1.jpg"))[:400, :333]
    for image in (*real_tiles, large):
        assert_statistics_within_one_percent(image[..., 1], Gabor())


@given(
    st.integers(0, 99),
    st.integers(8, 220),
    st.integers(8, 220),
    st.floats(0.04, 0.5),
    st.integers(1, 5),
)
def test_statistics_agree_with_convolution_at_any_size(
    make_image, seed, height, width, frequency, orientation_count
):
    channel = make_image(seed, height + 24, width + 24)[..., 0]
    assert_statistics_within_one_percent(
        channel, Gabor(frequencies=[frequency], n_orientations=orientation_count)
    )


def test_bank_of_38_responses(images):
    channel, bank = images[0][..., 0], Gabor.bank38()
    blurred = gaussian_filter(channel - channel.mean(), 3)
    oriented = [
        convolve_reference(channel, f, np.pi * k / 6) for f in bank.frequencies for k in range(6)
    ]
    expected = [*oriented, abs(blurred), abs(9 * laplace(blurred))]
    np.testing.assert_allclose(list(bank.responses(channel)), expected, atol=0.2)
    assert len(expected) == len(bank.filter_names()) == 38


def test_grating_excites_its_own_filter_with_half_its_amplitude():
    row = Gabor().set_output(transform="pandas").transform([make_grating(np.pi / 4)]).iloc[0]
    assert row.idxmax() == "gray_f0.1_angle45_mean"
    assert row.max() == pytest.approx(0.4 * 255 / 2, rel=0.05)


def test_summary_is_rotation_invariant(make_image):
    gabor = Gabor(rotation_invariant=True).set_output(transform="pandas")
    image = make_image(0, 150, 150)
    rotated = gabor.transform([image, np.rot90(image)])
    np.testing.assert_allclose(rotated.iloc[0], rotated.iloc[1], rtol=0.01, atol=0.002)
    gratings = gabor.transform([make_grating(angle) for angle in (0.3, 0.9, 2.0)])
    assert np.ptp(gratings["gray_f0.1_mean"]) < 0.05 * gratings["gray_f0.1_mean"].mean()
    assert gratings["gray_f0.1_anisotropy"].min() > 5 * rotated["gray_f0.1_anisotropy"].max()


def test_strip_statistics_equal_those_of_the_full_responses(make_image):
    channel, bank = make_image(0, 401, 40)[..., 0], Gabor(isotropic=True)
    expected = [(response.mean(), response.std()) for response in bank.responses(channel)]
    np.testing.assert_allclose(bank.transform([channel])[0], np.ravel(expected), rtol=1e-5)
