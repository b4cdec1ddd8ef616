import pandas as pd
import pytest
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import StandardScaler

from histofeat._data import _pixels
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick, LBPDissimilarity

LABELS = [0, 1] * 4


def make_nested_union(union_class):
    members = [
        ("color", ColorStats()),
        ("unused", "drop"),
        ("scaled", make_pipeline(Haralick(), StandardScaler())),
        (
            "inner",
            union_class(
                [("lbp", LBP()), ("distance", LBPDissimilarity())], transformer_weights={"lbp": 3}
            ),
        ),
    ]
    return union_class(members, transformer_weights={"inner": 2}).set_output(transform="pandas")


def test_output_equals_feature_union(images):
    expected = make_nested_union(FeatureUnion).fit_transform(images, LABELS)
    pd.testing.assert_frame_equal(
        make_nested_union(FeatureSet).fit_transform(images, LABELS), expected
    )
    pd.testing.assert_frame_equal(
        make_nested_union(FeatureSet).fit(images, LABELS).transform(images), expected
    )


def test_decodes_and_converts_each_image_once(files, reads, monkeypatch):
    conversions, convert = [], _pixels.compute_stain_channel
    monkeypatch.setattr(
        _pixels, "compute_stain_channel", lambda *a: conversions.append(1) or convert(*a)
    )
    inner = FeatureSet([("distance", LBPDissimilarity(channels="eosin"))])
    members = [("haralick", Haralick(channels="eosin")), ("inner", inner)]
    FeatureSet(members, cache=False).fit_transform(files, LABELS)
    assert len(reads) == len(conversions) == len(files)


def test_members_are_cached_individually(files, reads):
    FeatureSet([("a", Haralick()), ("b", LBP())]).transform(files)
    FeatureSet([("c", LBP())]).transform(files)
    Haralick().transform(files)
    assert len(reads) == len(files)


def test_cache_overrides_the_members(files, tmp_path):
    FeatureSet([("a", Haralick(cache=False)), ("b", LBP())], cache=tmp_path / "cache").transform(
        files
    )
    assert len(list(tmp_path.glob("cache/*/*"))) == 2 * len(files)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a", "drop")], "Keep at least one"),
        ([("a", LBP()), ("a", Haralick())], "used twice"),
        ([("a", LBP)], "must be an extractor"),
        ([LBP()], "pairs"),
    ],
)
def test_invalid_members_are_named(images, members, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FeatureSet(members).fit(images)


def test_no_images_give_no_rows():
    assert FeatureSet([("a", Haralick())]).transform([]).shape == (0, 13)
