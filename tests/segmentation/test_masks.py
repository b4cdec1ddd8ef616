import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage.morphology import h_maxima

from histofeat import metrics
from histofeat.exceptions import ParameterError
from histofeat.segmentation import fill_holes, mask_nms, split_fused
from histofeat.segmentation._connected_components import fill_small_holes, keep_largest_components
from histofeat.segmentation._watershed import compute_watershed


def compute_reference_nms(instances, scores, threshold, unite, min_support):
    pending = [instances[i] for i in np.argsort(-scores, kind="stable") if instances[i].any()]
    labels = np.zeros(instances[0].shape, int)
    while pending:
        best = pending[0]
        matches = [(best & mask).sum() / (best | mask).sum() > threshold for mask in pending]
        group = [mask for mask, is_match in zip(pending, matches, strict=True) if is_match]
        pending = [mask for mask, is_match in zip(pending, matches, strict=True) if not is_match]
        if len(group) >= min_support:
            labels[(np.any(group, axis=0) if unite else best) & (labels == 0)] = labels.max() + 1
    return labels


@given(
    arrays(np.uint8, (3, 2, 5), elements=st.integers(0, 3)),
    arrays(float, (3, 3), elements=st.integers(0, 5)),
    st.sampled_from([0, 0.3, 0.5]),
    st.booleans(),
    st.integers(1, 2),
)
def test_nms_matches_reference_implementation(maps, scores, threshold, unite, min_support):
    instances = [labels == label for labels in maps for label in (1, 2, 3)]
    options = {"threshold": threshold, "unite": unite, "min_support": min_support}
    expected = compute_reference_nms(instances, scores.ravel(), **options)
    np.testing.assert_array_equal(mask_nms(maps, scores, **options), expected)
    np.testing.assert_array_equal(mask_nms(instances, scores.ravel(), **options), expected)


def test_nms_of_100_000_objects_without_scores():
    labels = np.arange(1, 100_001).reshape(250, 400).repeat(4, axis=1)
    np.testing.assert_array_equal(mask_nms([labels, np.roll(labels, 1)], min_support=2), labels)


def test_nms_rejects_invalid_input():
    labels = np.array([[1, 2]])
    for masks, scores, message in [
        ([], None, "map of zeros"),
        (labels, None, "list of"),
        ([labels, labels.T], None, r"masks\[1\]"),
        ([labels], [0.5, 0.6], "got 2 for 1 masks"),
        ([labels], [[0.5]], "each label up to 2"),
        ([labels / 3], None, "Threshold it"),
    ]:
        with pytest.raises(ParameterError, match=message):
            mask_nms(masks, scores)


@given(arrays(bool, (7, 8)))
@example(np.pad(np.pad([[True]], 1), 1, constant_values=True))
def test_hole_filling_of_mask_matches_scipy(mask):
    assert fill_holes(mask).dtype == bool
    np.testing.assert_array_equal(fill_holes(mask), ndimage.binary_fill_holes(mask))
    holes = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)[0]
    is_small_hole = (holes > 0) & (np.bincount(holes.ravel())[holes] <= 2)
    np.testing.assert_array_equal(fill_small_holes(mask, 2), mask | is_small_hole)


@given(arrays(np.int32, (6, 7), elements=st.integers(0, 3)))
def test_only_largest_component_of_each_label_is_kept(labels):
    expected = np.zeros_like(labels)
    for label in (1, 2, 3):
        components = ndimage.label(labels == label)[0]
        sizes = np.bincount(components[components > 0], minlength=1)
        if sizes.max() >= 3:
            expected[components == sizes.argmax()] = expected.max() + 1
    np.testing.assert_array_equal(keep_largest_components(labels, 3), expected)


def test_gap_between_objects_is_not_filled():
    labels = np.array([[1, 1, 1, 1, 2], [1, 0, 1, 0, 2], [1, 1, 1, 2, 2]], np.uint16)
    assert fill_holes(labels)[1].tolist() == [1, 1, 1, 0, 2]


@pytest.mark.parametrize("mpp", [0.25, 0.5])
def test_only_fused_objects_are_split(draw_nuclei, mpp):
    ellipses = [(20, 20, 4, 4, 0), (27, 21, 4, 4, 0), (60, 20, 10, 3, 0.6), (30, 60, 8, 8, 0)]
    _, true = draw_nuclei([*ellipses, (33, 60, 6, 9, 0)], mpp)
    split = split_fused(np.where(true == 2, 1, true), mpp=mpp)
    np.testing.assert_array_equal(split > 0, true > 0)
    assert metrics.object_f1(true, split, threshold=0.85) == 1


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:skimage")  # in h_maxima
@pytest.mark.parametrize("seed", range(5))
def test_watershed_has_one_basin_per_h_maximum(seed):
    height = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 2)
    peaks = h_maxima(height, 0.05, ndimage.generate_binary_structure(2, 1)) > 0
    basins = compute_watershed(height, np.ones(height.shape, bool), 0.05)
    assert sorted(basins[peaks]) == list(range(1, basins.max() + 1))


def test_watershed_of_tiled_image_matches_watershed_of_one_tile():
    rng = np.random.default_rng(0)
    height = ndimage.gaussian_filter(rng.normal(size=(70, 90)), 1.5)
    mask = np.pad(ndimage.gaussian_filter(rng.normal(size=(68, 88)), 2) > -0.03, 1)
    tile_basins = compute_watershed(height, mask, 0.02)
    tiled_basins = compute_watershed(np.tile(height, (8, 8)), np.tile(mask, (8, 8)), 0.02)
    label_offsets = np.kron(np.arange(64).reshape(8, 8) * tile_basins.max(), mask)
    assert tiled_basins.max() == 64 * tile_basins.max()
    assert (
        metrics.aggregated_jaccard(label_offsets + np.tile(tile_basins, (8, 8)), tiled_basins) == 1
    )
