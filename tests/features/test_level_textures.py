"""The run, zone, dependence and tone kernels against their definitions, in 2-D and 3-D."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from histofeat.features import (
    RunLength,
    SizeZone,
    ToneDifference,
    compute_dependence_statistics,
    compute_run_statistics,
    compute_tone_statistics,
    compute_zone_statistics,
    flatten_levels,
)


def list_offsets(ndim):
    return [offset for offset in product((-1, 0, 1), repeat=ndim) if any(offset)]


def index_by_position(levels):
    return {position: int(level) for position, level in np.ndenumerate(levels) if level}


def shift_position(position, offset, times=1):
    return tuple(p + times * o for p, o in zip(position, offset, strict=True))


def get_neighbor_levels(region, position):
    return [
        region[q]
        for o in list_offsets(len(position))
        if (q := shift_position(position, o)) in region
    ]


def compute_group_statistics(groups, n_voxels):
    """Return the 16 statistics of `groups`: one (level, size) per run, zone or voxel."""
    i, j = np.array(groups, float).T
    n, p = len(groups), np.array(list(Counter(groups).values())) / len(groups)
    powers = [(0, -2), (0, 2), (-2, 0), (2, 0), (-2, -2), (2, -2), (-2, 2), (2, 2)]
    squared_count_sums = [sum(count**2 for count in Counter(values).values()) for values in (i, j)]
    return [
        *(np.mean(i**a * j**b) for a, b in powers),
        *(total / n**power for total in squared_count_sums for power in (1, 2)),
        *(n / n_voxels, i.var(), j.var(), -p @ np.log2(p)),
    ]


def compute_reference_runs(levels):
    region, rows = index_by_position(levels), []
    forward_offsets = [
        offset for offset in list_offsets(levels.ndim) if offset > (0,) * levels.ndim
    ]
    paired = [
        o
        for o in forward_offsets
        if any(shift_position(position, o) in region for position in region)
    ]
    for offset in paired or forward_offsets:
        runs = []
        for position, level in region.items():
            if region.get(shift_position(position, offset, -1)) != level:
                length = 1
                while region.get(shift_position(position, offset, length)) == level:
                    length += 1
                runs.append((level, length))
        rows.append(compute_group_statistics(runs, len(region)))
    return np.mean(rows, axis=0)


def compute_reference_zones(levels):
    zones = []
    for level in np.unique(levels[levels > 0]):
        labels, _ = ndimage.label(levels == level, np.ones((3,) * levels.ndim))
        zones += [(level, size) for size in np.bincount(labels.ravel())[1:]]
    return compute_group_statistics(zones, np.count_nonzero(levels))


def compute_reference_dependence(levels):
    region = index_by_position(levels)
    groups = [
        (level, 1 + get_neighbor_levels(region, position).count(level))
        for position, level in region.items()
    ]
    return compute_group_statistics(groups, len(region))


def compute_reference_tones(levels):
    region = index_by_position(levels)
    i, counts = np.unique(list(region.values()), return_counts=True)
    n, s = len(region), np.zeros(len(i))
    for position, level in region.items():
        s[i == level] += abs(level - np.mean(get_neighbor_levels(region, position) or level))
    if not s.any():
        return np.zeros(5)
    p, level_differences = counts / n, np.abs(i[:, None] - i)
    imbalance = np.abs(np.subtract.outer(i * counts, i * counts)).sum() / n
    return [
        1 / (p @ s),
        p @ level_differences**2 @ p / (len(i) * (len(i) - 1)) * s.sum() / n,
        p @ s / imbalance if imbalance else 0,
        (level_differences * np.add.outer(p * s, p * s) / np.add.outer(p, p)).sum() / n,
        (np.add.outer(p, p) * level_differences**2).sum() / s.sum(),
    ]


@st.composite
def draw_regions(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = rng.integers(1, draw(st.sampled_from([(3, 3, 3), (7, 7, 7), (20, 20), (4, 150)])))
    values = rng.integers(1, draw(st.sampled_from([2, 3, 6, 1025])), shape)
    levels = np.where(rng.random(shape) < draw(st.sampled_from([0, 0.7, 0.99])), 1, values)
    levels[rng.random(shape) < draw(st.sampled_from([0, 0.3, 0.9]))] = 0
    levels.flat[0] = values.flat[0]
    return levels


@pytest.mark.parametrize(
    ("compute", "compute_reference"),
    [
        (compute_run_statistics, compute_reference_runs),
        (compute_zone_statistics, compute_reference_zones),
        (compute_dependence_statistics, compute_reference_dependence),
        (lambda *arguments: compute_tone_statistics(*arguments, 0.0), compute_reference_tones),
    ],
)
@given(draw_regions())
def test_kernels_follow_the_definitions(compute, compute_reference, levels):
    actual = compute(*flatten_levels(levels), int(levels.max()))
    np.testing.assert_allclose(actual, compute_reference(levels), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    ("extractor_class", "compute_reference"),
    [
        (RunLength, compute_reference_runs),
        (SizeZone, compute_reference_zones),
        (ToneDifference, compute_reference_tones),
    ],
)
@pytest.mark.parametrize("levels", [2, 7, 256])
def test_extractors_quantize_and_follow_the_definitions(
    extractor_class, compute_reference, levels, make_image
):
    channel = make_image(0, 20, 90)[..., 1].copy()
    channel[3], channel[5], channel[7] = 0, 255, 0  # long runs, two of them identical
    expected = compute_reference(channel.astype(int) * levels // 256 + 1)
    np.testing.assert_allclose(extractor_class(levels=levels).transform([channel])[0], expected)


def test_constant_image_has_the_empty_coarseness():
    images = [np.full((9, 9), 200, np.uint8)]
    assert ToneDifference().transform(images).tolist() == [[0, 0, 0, 0, 0]]
    assert ToneDifference(empty_value=5).transform(images).tolist() == [[5, 0, 0, 0, 0]]


@pytest.mark.parametrize("extractor_class", [RunLength, SizeZone, ToneDifference])
@pytest.mark.parametrize("levels", [1, 257, 2.5])
def test_invalid_number_of_levels_raises(extractor_class, levels, images):
    with pytest.raises(ValueError, match="levels must be an integer from 2 to 256"):
        extractor_class(levels=levels).fit(images)
