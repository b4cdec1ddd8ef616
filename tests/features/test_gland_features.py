import cv2
import numpy as np
import pytest
import shapely
from skimage.measure import regionprops_table

from histofeat.datasets import make_cohort, read_truth
from histofeat.features import FeatureSet, GlandGraph, GlandMorphometry
from histofeat.io import Tile

# x, y, the gland's radius, the lumen's radius and the nuclei's distance from the center, in pixels
GLANDS = [(70, 70, 60, 30, 50), (210, 70, 60, 30, 50), (500, 130, 90, 40, 80)]


def extract_row(extractor, tile):
    return extractor.set_output(transform="pandas").transform([tile]).iloc[0]


def draw_glands(glands=GLANDS):
    """Return round synthetic glands with 12 nuclei each, and segmenters that return their masks."""
    y, x = np.mgrid[:240, :600]
    image = np.full((240, 600, 3), (225, 150, 200), np.uint8)
    gland_map, nucleus_map = np.zeros((2, 240, 600), np.int32)
    for label, (x0, y0, radius, lumen_radius, ring_radius) in enumerate(glands, 1):
        distance = np.hypot(x - x0, y - y0)
        gland_map[distance < radius], image[distance < lumen_radius] = 10 * label, 245
        for i, offset in enumerate(ring_radius * np.exp(2j * np.pi * np.arange(12) / 12)):
            nucleus_map[np.hypot(x - x0 - offset.real, y - y0 - offset.imag) < 8] = 12 * label + i
    image[nucleus_map > 0] = 80, 50, 135
    segmenters = {"segmenter": lambda _: gland_map, "nucleus_segmenter": lambda _: nucleus_map}
    return Tile(image, 0.5), segmenters


def test_morphometry_recovers_drawn_glands():
    tile, segmenters = draw_glands()
    row = extract_row(GlandMorphometry(**segmenters), tile)
    radius, lumen_radius, ring_radius = 0.5 * np.array(GLANDS).T[2:]
    assert row[["count", "lumen_count", "nuclei_mean", "nuclei_std"]].tolist() == [3, 3, 12, 0]
    assert row["area_mean"] == pytest.approx(np.mean(np.pi * radius**2), rel=0.01)
    assert row["area_fraction"] == pytest.approx(np.sum(np.pi * radius**2) / 36000, rel=0.01)
    assert row["lumen_area_mean"] == pytest.approx(np.mean(np.pi * lumen_radius**2), rel=0.04)
    assert row["lumen_share_median"] == pytest.approx(0.25, rel=0.04)
    assert row["thickness_mean"] == pytest.approx(np.mean(ring_radius - lumen_radius), rel=0.04)
    assert row["circularity_mean"] > 0.98
    assert row["eccentricity_mean"] < 0.05


def test_graph_of_a_connected_pair_and_an_isolated_gland():
    tile, segmenters = draw_glands()
    row = extract_row(GlandGraph(max_distance=100, **segmenters), tile)
    assert row[:6].tolist() == pytest.approx([3, 1, 2, 2 / 3, 70, 1.5])
    assert row["shape_similarity"] == pytest.approx((20 - 10) / np.mean([10, 10, 20]), rel=0.04)
    assert row["size_similarity"] == pytest.approx(np.pi * (20**2 - 15**2), rel=0.04)
    joined = extract_row(GlandGraph(max_distance=150, empty_value=-1, **segmenters), tile)
    assert joined[["edge_count", "component_size_mean", "size_similarity"]].tolist() == [2, 3, -1]


def test_border_glands_and_glands_without_lumen():
    tile, segmenters = draw_glands([(30, 70, 60, 20, 50), (300, 120, 60, 0, 50)])
    including_border, excluding_border = (
        extract_row(GlandMorphometry(exclude_border=exclude, empty_value=-1, **segmenters), tile)
        for exclude in (False, True)
    )
    assert including_border[:3].tolist() == [2, 2, 1]
    assert excluding_border[:3].tolist() == [2, 1, 0]
    assert excluding_border["area_mean"] == pytest.approx(np.pi * 30**2, rel=0.01)
    assert excluding_border["thickness_mean"] == excluding_border["lumen_area_mean"] == -1


@pytest.mark.parametrize("cls", [GlandMorphometry, GlandGraph])
def test_no_glands_give_the_empty_value(cls):
    row = extract_row(cls(empty_value=-1), Tile(np.ones((60, 60)), 0.5))
    is_total = row.index.str.contains("count|fraction")
    assert set(row[is_total]) == {0}
    assert set(row[~is_total]) == {-1}


def test_a_feature_set_segments_once():
    tile, segmenters = draw_glands()
    calls, gland_map = [], segmenters["segmenter"](None)
    segmenters["segmenter"] = lambda rgb: calls.append(1) or gland_map
    members = [("shape", GlandMorphometry(**segmenters)), ("graph", GlandGraph(**segmenters))]
    FeatureSet(members).transform([tile])
    assert calls == [1]


@pytest.mark.parametrize("params", [{"max_distance": 0}, {"nucleus_segmenter": "otsu"}])
def test_invalid_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        GlandGraph(**params).fit([])


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    """One synthetic slide at 0.25 µm/px, and its ground truth."""
    directory = tmp_path_factory.mktemp("cohort")
    make_cohort(directory, n_patients=1, n_classes=1, side=600, random_state=5)
    path = next(directory.glob("*.tif"))
    return Tile(cv2.imread(str(path))[..., ::-1], 0.25), read_truth(path)


def test_default_segmenters_recover_a_synthetic_slides_glands(synthetic):
    tile, truth = synthetic
    row = extract_row(GlandMorphometry(), tile)
    area, gland_nuclei = shapely.area(truth.glands), truth.nuclei.query("gland >= 0")
    lumen_distances = shapely.distance(
        truth.lumens[gland_nuclei["gland"]], shapely.points(gland_nuclei[["x", "y"]])
    )
    shapes = regionprops_table(truth.gland_labels((0, 0), (2400, 2400)), None, ["eccentricity"])
    assert row["count"] == len(truth.glands) > 3
    expected = {
        "area_mean": area.mean() / 16,
        "circularity_mean": np.mean(4 * np.pi * area / shapely.length(truth.glands) ** 2),
        "eccentricity_mean": shapes["eccentricity"].mean(),
        "lumen_area_mean": shapely.area(truth.lumens).mean() / 16,
        "nuclei_mean": len(gland_nuclei) / len(truth.glands),
        "thickness_mean": gland_nuclei.assign(gap=lumen_distances / 4)
        .groupby("gland")["gap"]
        .mean()
        .mean(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("cls", [GlandMorphometry, GlandGraph])
def test_means_hardly_change_with_resolution(synthetic, cls):
    fine, coarse = (extract_row(cls(), synthetic[0].at(mpp)) for mpp in (0.25, 0.5))
    np.testing.assert_allclose(*(row.filter(regex="mean|count") for row in (coarse, fine)), 0.05)
