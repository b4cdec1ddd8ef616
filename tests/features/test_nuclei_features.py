import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import ndimage, stats
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import Voronoi
from scipy.spatial.distance import cdist
from skimage.feature import graycomatrix, graycoprops

from histofeat.datasets import read_truth
from histofeat.features import CellGraph, FeatureSet, NucleiMorphometry, nucleus_table
from histofeat.io import Slide, Tile
from histofeat.segmentation import SHAPE_COLUMNS

ELLIPSES = [(15 + 23 * i, 15 + 25 * j, 5 + j / 2, 3.5, i + j) for i in range(4) for j in range(3)]


def extract_row(extractor, tile):
    return pd.Series(extractor.transform([tile])[0], extractor.get_feature_names_out())


def test_pixel_columns_agree_with_references(make_image):
    import mahotas

    image = make_image(0)
    gray = Tile(image).load().channel("gray")
    labels = 3 * ndimage.label(gray < 130)[0]
    groups = ["intensity", "gradient", "texture", "zernike"]
    table = nucleus_table(image, labels, mpp=0.5, columns=groups, channel="gray")
    gradient = np.hypot(*np.gradient(gray.astype(float), 0.5))
    large = table[table.chromatin_pairs > 9]
    assert len(large) > 5
    for label, row in large.iterrows():
        mask = labels == label
        values = gray[mask].astype(float)
        expected = [values.mean(), values.std(), values.min(), values.max(), stats.skew(values)]
        assert row.filter(like="intensity").tolist() == pytest.approx(expected)
        expected = [gradient[mask].mean(), gradient[mask].std()]
        assert row.filter(like="gradient").tolist() == pytest.approx(expected)

        levels = np.where(mask, gray // 8, 32)
        matrix = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, 33, symmetric=True)
        matrix = matrix[:32, :32].sum(axis=3, keepdims=True)
        names = "ASM", "contrast", "correlation", "homogeneity", "entropy"
        expected = [matrix.sum() / 2, *(graycoprops(matrix, name).item() for name in names)]
        expected[-1] /= np.log(2)
        assert row.filter(like="chromatin").tolist() == pytest.approx(expected)

        radius = np.hypot(*(np.argwhere(mask) - (row.y, row.x)).T).max()
        expected = mahotas.features.zernike_moments(mask, radius + 1e-9, 8)[2:]
        assert row.filter(like="zernike").tolist() == pytest.approx(expected, abs=1e-6)


def test_cytoplasm_is_the_tissue_around_a_nucleus(draw_nuclei):
    tile, labels = draw_nuclei([(20, 20, 4, 4, 0), (70, 20, 4, 4, 0), (50, 60, 4, 4, 0)], 0.25)
    image = np.asarray(tile)
    image[:, 200:] = 250
    table = nucleus_table(image, labels, mpp=0.25, empty_value=-1)
    ring = np.pi * (7**2 - 4**2)
    assert table.cytoplasm_area.tolist() == pytest.approx([ring, 0, ring / 2], rel=0.05)
    assert table.nucleus_cytoplasm_ratio.tolist() == pytest.approx([16 / 33, -1, 32 / 33], rel=0.05)


def test_table_of_no_nuclei_and_of_one_pixel():
    image = np.ones((3, 3))
    assert nucleus_table(image, np.zeros((3, 3)), mpp=1).shape == (0, 26)
    tile = Tile(image, 1, position=(100, 200))
    (row,) = nucleus_table(tile, np.pad([[True]], 1), empty_value=-1).itertuples()
    assert (row.x, row.y, row.area, row.chromatin_pairs, row.chromatin_energy) == (
        101,
        201,
        1,
        0,
        -1,
    )


def test_table_names_invalid_input():
    image, labels = np.ones((3, 3)), np.ones((3, 3), int)
    for options, message in [
        ({}, "never guessed"),
        ({"mpp": 1, "columns": "size"}, "columns must be one of"),
        ({"mpp": 1, "channel": "rgb"}, "one channel"),
    ]:
        with pytest.raises(ValueError, match=message):
            nucleus_table(image, labels, **options)
    with pytest.raises(ValueError, match="shape"):
        nucleus_table(image, labels[1:], mpp=1)


def test_morphometry_recovers_drawn_ellipses_at_either_scale(draw_nuclei):
    fine, coarse = (
        extract_row(NucleiMorphometry(), draw_nuclei(ELLIPSES, m)[0]) for m in (0.25, 0.5)
    )
    expected = {
        "count": 12,
        "density": 12 / 0.008,
        "area_mean": np.pi * 5.5 * 3.5,
        "major_axis_median": 11,
        "minor_axis_mean": 7,
        "eccentricity_median": np.sqrt(1 - (3.5 / 5.5) ** 2),
        "perimeter_mean": 28.63,
        "solidity_mean": 1,
    }
    assert fine[list(expected)].to_dict() == pytest.approx(expected, rel=0.05)
    assert coarse[list(expected)].to_dict() == pytest.approx(
        fine[list(expected)].to_dict(), rel=0.05
    )


def test_morphometry_recovers_a_synthetic_slide(synthetic):
    slide = Slide(synthetic.X[0].path)
    tile, truth = slide.tile((300, 300), (500, 500)), read_truth(slide.path)
    true_labels = truth.nucleus_labels((300, 300), (500, 500))
    actual, expected = (
        extract_row(NucleiMorphometry(segmenter=s), tile) for s in (None, lambda _: true_labels)
    )
    names = ["count", *(f"{name}_mean" for name in SHAPE_COLUMNS)]
    assert actual[names].to_dict() == pytest.approx(expected[names].to_dict(), rel=0.05)


def test_positions_are_level_0_pixels(synthetic):
    slide = Slide(synthetic.X[0].path)
    truth, region = read_truth(slide.path), ((300, 200), (200, 200), 1.0)
    table = nucleus_table(slide.tile(*region), truth.nucleus_labels(*region))
    table = table[~table.touches_border]
    # Ground-truth coordinates refer to pixel corners, and the table's to pixel centers.
    errors = table[["x", "y"]] + 0.5 - truth.nuclei.loc[table.index - 1, ["x", "y"]].to_numpy()
    assert errors.abs().mean().max() < 0.3


@pytest.mark.parametrize(
    "as_mask", [np.asarray, lambda m: m > 0, lambda m: np.uint8(255) * (m > 0)]
)
def test_border_nuclei_are_counted_but_not_measured(draw_nuclei, as_mask):
    tile, labels = draw_nuclei([*ELLIPSES, (0, 3, 3, 3, 0)])
    row = extract_row(NucleiMorphometry(segmenter=lambda rgb: as_mask(labels)), tile)
    areas = nucleus_table(tile, labels).area[:12]
    assert row[["count", "measured_count"]].tolist() == [13, 12]
    expected = [areas.mean(), areas.std(ddof=0), areas.median()]
    assert row["area_mean":"area_median"].tolist() == pytest.approx(expected)


def test_no_nuclei_give_the_empty_value():
    glass = Tile(np.ones((30, 30)), 0.5)
    for extractor in (NucleiMorphometry(empty_value=-1), CellGraph(empty_value=-1)):
        row = extract_row(extractor, glass)
        assert (row[:3] == 0).all()
        assert (row[3:] == -1).all()


def test_members_of_a_set_share_one_segmentation(draw_nuclei):
    tile, labels = draw_nuclei(ELLIPSES)
    calls = []

    def segment(rgb):
        calls.append(rgb)
        return labels

    members = [
        ("shape", NucleiMorphometry(segmenter=segment)),
        ("graph", CellGraph(segmenter=segment)),
    ]
    FeatureSet(members).fit_transform([tile])
    assert len(calls) == 1


def extract_graph_features(points, side_length=200):
    labels = np.zeros((side_length, side_length), int)
    for label, (x, y) in enumerate(points, 1):
        labels[y, x] = label
    extractor = CellGraph(segmenter=lambda rgb: labels, empty_value=-1)
    return extract_row(extractor, Tile(np.ones((side_length, side_length)), 0.5))


@pytest.mark.parametrize("seed", range(3))
def test_graph_agrees_with_references(seed):
    pixels = np.unique(np.random.default_rng(seed).integers(0, 200, (60, 2)), axis=0)
    row, points = extract_graph_features(pixels), (pixels + 0.5) / 2
    voronoi = Voronoi(points)
    regions = [voronoi.regions[i] for i in voronoi.point_region]
    cells = [shapely.Polygon(voronoi.vertices[region]) for region in regions if -1 not in region]
    cells = [cell for cell in cells if shapely.box(0, 0, 100, 100).covers(cell)]
    inside = np.append(((voronoi.vertices >= 0) & (voronoi.vertices <= 100)).all(axis=1), False)
    distances = cdist(points, points)
    edges = voronoi.ridge_points[inside[voronoi.ridge_vertices].any(axis=1)]
    assert row.voronoi_count == len(cells)
    for name, values in {
        "voronoi_area": shapely.area(cells),
        "voronoi_perimeter": shapely.length(cells),
        "delaunay_edge": distances[tuple(edges.T)],
        "tree_edge": minimum_spanning_tree(distances).data,
        "neighbor3_distance": np.sort(distances)[:, 3],
        "neighbors_within25": (distances <= 25).sum(axis=1) - 1,
    }.items():
        expected = [values.mean(), values.std(), np.median(values)]
        assert row[f"{name}_mean" : f"{name}_median"].tolist() == pytest.approx(expected)


def test_graph_of_a_square_lattice():
    row = extract_graph_features([(x, y) for x in range(10, 200, 20) for y in range(10, 200, 20)])
    assert row[:4].tolist() == pytest.approx([100, 162, 64, 2])
    names = ["delaunay_area_mean", "voronoi_area_mean", "voronoi_perimeter_mean", "tree_edge_mean"]
    assert row[names].tolist() == pytest.approx([50, 100, 40, 10])


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_graph_of_collinear_nuclei(n):
    row = extract_graph_features([(100 - 6 * i, 8 * i) for i in range(n)])
    assert row[["count", "delaunay_count", "voronoi_area_mean"]].tolist() == [n, 0, -1]
    assert row.tree_edge_mean == row.neighbor1_distance_mean == (5 if n > 1 else -1)


@pytest.mark.parametrize("radius", [1e-12, 0.5, 2.5, 1e9])
def test_neighbors_at_exactly_the_radius_are_within_it(radius):
    pixels = np.unique(np.random.default_rng(0).integers(0, 30, (300, 2)), axis=0)
    labels = np.zeros((30, 30), int)
    labels[tuple(pixels.T)] = np.arange(1, len(pixels) + 1)
    graph = CellGraph(segmenter=lambda rgb: labels, radii=radius)
    counts = (cdist(pixels, pixels) / 2 <= radius).sum(axis=1) - 1
    expected = [counts.mean(), counts.std(), np.median(counts)]
    assert graph.transform([Tile(np.ones((30, 30)), 0.5)])[0, -3:] == pytest.approx(expected)
