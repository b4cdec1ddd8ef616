import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from histofeat.deep._sliding_window import predict_sliding_window

pytestmark = pytest.mark.slow


@given(
    shape=st.lists(st.integers(1, 14), min_size=2, max_size=3),
    size=st.integers(4, 9),
    overlap=st.floats(0, 0.9),
    batch_size=st.integers(1, 5),
)
def test_pointwise_function_is_unchanged_by_windowing(shape, size, overlap, batch_size):
    inputs = torch.tensor(np.random.default_rng(0).random((1, 3, *shape), np.float32))

    def predict(windows):
        assert len(windows) <= batch_size
        assert windows.shape[1:] == (3, *[size] * len(shape))
        return windows[:, 1:] ** 2

    actual = predict_sliding_window(predict, inputs, size, overlap, batch_size)
    np.testing.assert_allclose(actual, inputs[0, 1:] ** 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("length", "overlap", "starts"),
    [(8, 0.5, [0]), (16, 0, [0, 8]), (17, 0.25, [0, 6, 9]), (16, 0.5, [0, 4, 8])],
)
def test_windows_are_blended_with_gaussian_weights(length, overlap, starts):
    positions = np.arange(length)
    offsets = positions - np.array(starts)[:, None] - 3.5
    weights = np.maximum(norm.pdf(offsets) / norm.pdf(0), 1e-3) * (abs(offsets) < 4)
    expected = starts @ weights / weights.sum(axis=0)

    def predict_window_start(windows):
        return windows[..., :1].expand_as(windows)

    inputs = torch.tensor(positions[None, None]).float()
    (actual,) = predict_sliding_window(predict_window_start, inputs, 8, overlap, 2)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
