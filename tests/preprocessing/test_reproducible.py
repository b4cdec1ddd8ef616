import numpy as np
import pytest

from histofeat.preprocessing._reproducible import compute_dot_product


def accumulate_lanes(products, lane_count, initial):
    """Sum complete blocks lane by lane, and return the lanes and the remaining products."""
    lanes, end = np.zeros(lane_count, np.float32), len(products) // lane_count * lane_count
    lanes[0] = initial
    for block in products[:end].reshape(-1, lane_count):
        lanes = (lanes + block).astype(np.float32)
    return lanes, products[end:]


def sum_pairwise(lanes):
    return lanes[0] if len(lanes) == 1 else sum_pairwise(lanes.reshape(2, -1).sum(axis=0))


@pytest.mark.parametrize("length", [0, 1, 7, 8, 63, 64, 77, 256, 335, 8191])
def test_dot_product_has_a_fixed_order_of_summation(length):
    left, right = np.random.default_rng(length).random((2, length), np.float32)
    products = left.astype(np.float64) * right  # exact, as in a fused multiply-add
    lanes, remainder = accumulate_lanes(products, 64, 0)
    total = sum_pairwise(lanes.reshape(2, 2, 16).sum(axis=1).sum(axis=0))
    lanes, remainder = accumulate_lanes(remainder, 8, total)
    (expected,), _ = accumulate_lanes(remainder, 1, sum_pairwise(lanes))
    assert compute_dot_product(left, right) == expected
    assert expected == pytest.approx(products.sum(), rel=1e-6)
