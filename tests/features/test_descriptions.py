import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion

from histofeat import features as f
from histofeat.bags import Bag, BagPooling
from histofeat.preprocessing import TileQuality
from histofeat.report import describe_features

CHANNELS = ["gray", "rgb", "lab", "hsv", "hematoxylin", "eosin"]
GROUPS = ["shape", "intensity", "gradient", "texture", "cytoplasm", "zernike"]
VARIANTS = [
    f.ColorStats(channels=CHANNELS, pyramid=[0, 1]),
    f.ColorHistogram(),
    f.ColorCorrelation(pyramid=[0, 1, 12]),
    f.ColorDissimilarity(),
    f.Haralick(average=False, mask=lambda rgb: rgb[..., 0] > 0),
    f.RunLength(),
    f.SizeZone(),
    f.ToneDifference(),
    f.LBP(scales=[(8, 1.5), (32, 1.5)]),
    f.LBP(scales=[(4, 1), (8, 1)], method="plain"),
    f.LBP(scales=[(8, 1)], method="rotation_invariant"),
    f.LBPDissimilarity(),
    f.Gabor.bank38(),
    f.Gabor(rotation_invariant=True, isotropic=True),
    f.Tamura(),
    f.Tamura(filters=f.Gabor.bank38()),
    f.PFTAS(channels="rgb"),
    f.ComponentTexture(channels="rgb", n_statistics=13),
    f.NucleiMorphometry(columns=GROUPS),
    f.BlobShape(),
    f.Curvature(pyramid=[0, 1, 2, 3]),
    f.CellGraph(radii=7.5),
    f.GlandMorphometry(),
    f.GlandGraph(),
    f.Zoom(f.LBP(), pooling=["mean", "p5"]),
]


def assert_descriptions_are_distinct(extractor):
    descriptions = describe_features(extractor)
    assert set(extractor.describe_columns()) == set(descriptions.index)
    assert descriptions.is_unique
    assert not any(text.lower() == name.replace("_", " ") for name, text in descriptions.items())


def test_every_builtin_extractor_is_covered():
    classes = {item for item in map(vars(f).get, f.__all__) if isinstance(item, type)}
    extractors = {cls for cls in classes if issubclass(cls, f.Extractor)}
    assert extractors - {f.Extractor, f.ChannelExtractor} == set(map(type, VARIANTS))


@pytest.mark.parametrize("extractor", [*VARIANTS, TileQuality()], ids=lambda e: type(e).__name__)
def test_each_column_has_a_distinct_description(extractor, images):
    if isinstance(extractor, f.LBPDissimilarity):
        extractor.fit(images[:2], ["tumor", "{0}"])
    assert_descriptions_are_distinct(extractor)


def test_radiomic_descriptions_are_distinct_and_name_the_sequence():
    from histofeat.radiology import Radiomics

    extractor = Radiomics(sequences=["t1", "t1c", "flair", "t1_pre"])
    assert_descriptions_are_distinct(extractor)
    descriptions = describe_features(extractor)
    assert descriptions["t1c_shape_mesh_volume"] == "Tumor volume (mm³) in T1c"
    assert descriptions["t1_pre_firstorder_median"] == "Typical signal (median) in t1_pre"


def test_network_descriptions_are_distinct():
    from histofeat.deep import AutoencoderFeatures, DeepFeatures

    assert_descriptions_are_distinct(DeepFeatures("lenet8", weights=None, size=16))
    assert_descriptions_are_distinct(AutoencoderFeatures())


@pytest.mark.parametrize(
    ("extractor", "column", "expected"),
    [
        (
            f.LBP(),
            "gray_p16_r2_uniform6",
            "Edges (uniform LBP, 6 of 16) at a radius of 2 px, in grayscale",
        ),
        (
            f.ColorHistogram(bins=3, channels="hematoxylin", pyramid=1),
            "hematoxylin_level1_bin2",
            "Densely stained areas (fraction of pixels from 171 to 255), "
            "in hematoxylin at 1/2 size",
        ),
        (
            f.Gabor(),
            "gray_f0.1_angle45_mean",
            "Strength of stripes that repeat every 10 px along 45° (mean filter response), "
            "in grayscale",
        ),
        (
            f.SizeZone(),
            "gray_large_area_low_gray_level_emphasis",
            "Large dark patches (large area low gray level emphasis), in grayscale",
        ),
        (
            f.CellGraph(),
            "neighbors_within25_median",
            "Nuclear crowding (other nuclei within 25 µm); median over a tile's nuclei",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_known_descriptions(extractor, column, expected):
    assert describe_features(extractor)[column] == expected


@pytest.mark.parametrize("method", ["uniform", "rotation_invariant", "plain"])
@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ([[0, 0, 0], [0, 1, 0], [0, 0, 0]], "Bright spots"),
        ([[1, 1, 1], [1, 0, 1], [1, 1, 1]], "Dark spots"),
        ([[1, 1, 0], [1, 1, 0], [1, 1, 0]], "Edges"),
        ([[0, 0, 0], [1, 1, 0], [0, 0, 0]], "Bright corners and line ends"),
        ([[0, 1, 0], [1, 1, 1], [0, 1, 0]], "Fine irregular speckle"),
    ],
)
def test_lbp_description_matches_the_drawn_pattern(pixels, expected, method):
    extractor = f.LBP(scales=[(8, 1)], method=method)
    histogram = extractor.transform([200 * np.uint8(pixels)])[0]
    assert describe_features(extractor).iloc[histogram.argmax()].startswith(expected)


@pytest.mark.parametrize("union", [f.FeatureSet, FeatureUnion])
def test_descriptions_follow_the_extractor_and_not_the_member_name(union):
    members = [
        ("nuclei", f.GlandMorphometry()),
        ("unused", "drop"),
        ("a", FrozenEstimator(f.NucleiMorphometry())),
    ]
    descriptions = describe_features(union([("z", f.Zoom(union(members), pooling="p90"))]))
    suffix = "; percentile 90 over close-ups at 0.25 µm/px"
    assert descriptions["z__nuclei__area_std_p90"] == (
        "Gland size (area, µm²); spread over a tile's glands" + suffix
    )
    assert descriptions["z__a__area_mean_p90"] == (
        "Nuclear size (area, µm²); average over a tile's nuclei" + suffix
    )


def test_bag_pooling_extends_the_input_descriptions():
    bags = [Bag(pd.DataFrame({"a": [1.0, 2.0], "my_column": [3.0, 4.0]}))]
    pooling = BagPooling(["max", "words"], n_words=2).fit(bags)
    assert_descriptions_are_distinct(pooling)
    descriptions = pooling.describe_columns({"a": "edges"})
    assert descriptions["a_max"] == "edges; highest over a patient's tiles"
    assert descriptions["my_column_max"] == "my column; highest over a patient's tiles"


def test_user_column_is_described_by_its_name_unless_overridden():
    class Undescribed(f.Extractor):
        def feature_names(self):
            return ["gray_pH_level", "other"]

    class Described(Undescribed):
        def describe_columns(self):
            return {"other": "something else"}

    assert describe_features(Undescribed()).tolist() == ["Gray pH level", "Other"]
    assert describe_features(Described()).tolist() == ["Gray pH level", "Something else"]


def test_subclass_keeps_inherited_descriptions():
    class Extended(f.Tamura):
        def channel_feature_names(self):
            return ["extra", *super().channel_feature_names()]

    expected = ["Gray extra", *describe_features(f.Tamura())]
    assert describe_features(Extended()).tolist() == expected
