import numpy as np
import pandas as pd
import pytest

from histofeat.radiology import MRICase, TumorPatches


def make_case(**changes):
    """Return a synthetic brain, with a bright pyramid in its corner."""
    brain, tumor = np.zeros((2, 12, 40, 50), bool)
    brain[1:-1, 2:-2, 2:-2] = True
    for slice_index, radius in zip(range(3, 7), (4, 3, 2, 1), strict=True):
        tumor[slice_index, 8 - radius : 9 + radius, 40 - radius : 41 + radius] = True
    uniform = 100.0 * brain
    sequences = {"t1c": uniform + 50 * tumor, "t2": uniform - 50 * tumor, "flair": uniform}
    return MRICase(sequences, **{"tumor_mask": tumor, "spacing": 1, "name": "P3"} | changes)


def test_patches_are_centered_on_the_largest_sections():
    bags = TumorPatches(n_patches=3, size=21).transform(pd.Series([make_case()], index=["x"]))
    for patch, radius in zip(map(np.asarray, bags["x"]), (4, 3, 2), strict=True):
        expected = np.zeros((21, 21), bool)
        expected[10 - radius : 11 + radius, 10 - radius : 11 + radius] = True
        np.testing.assert_array_equal(patch[..., 0] == 255, expected)
        assert not patch[expected, 1].any()
        assert abs(int(patch[-1, 0, 0]) - 85) <= 4  # the brain's mean
        assert not patch[:4].any()  # beyond the brain


def test_small_tumor_yields_fewer_patches_and_one_sequence_is_gray():
    (bag,) = TumorPatches("t1c", size=128).transform([make_case()])
    patches = np.array(bag)
    assert patches.shape == (4, 128, 128, 3)
    assert not np.ptp(patches, axis=-1).any()


def test_errors_name_the_case_or_parameter():
    with pytest.raises(ValueError, match=r"P3.*no tumor mask"):
        TumorPatches().transform([make_case(tumor_mask=None)])
    with pytest.raises(ValueError, match=r"P3.*tumor mask is empty.*lower spacing"):
        TumorPatches(spacing=12).transform([make_case()])
    with pytest.raises(ValueError, match="one name or three"):
        TumorPatches(["t1c", "t2"]).fit([make_case()])
