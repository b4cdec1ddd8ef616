import io

import numpy as np
import pytest
import shapely
from matplotlib.figure import Figure
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histofeat import plotting
from histofeat.bags import Bag, BagDissimilarity
from histofeat.classifiers import BalancedLDA, PatientLDA
from histofeat.exceptions import ParameterError
from histofeat.features import CellGraph, ColorStats, GlandGraph
from histofeat.io import Slide, Tile
from histofeat.preprocessing import StainSeparator, TileSampler
from histofeat.segmentation import EMLDASegmenter
from histofeat.selection import FisherSelector, fisher_score

PINK, INVALID_MATHTEXT = (225, 160, 200), r"$\no_such_symbol$"


@pytest.fixture
def ax():
    """Yield axes, then render them, which fails if a label is parsed as mathtext."""
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO(), dpi=30)


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_tissue_and_tiles_are_in_level_0_pixels(write_slide, ax):
    image = np.full((1024, 2048, 3), 243, np.uint8)
    image[256:768, 512:1024] = PINK
    slide = Slide(write_slide(image), annotations={INVALID_MATHTEXT: shapely.box(0, 0, 50, 50)})
    plotting.TissueDisplay.from_estimator(TileSampler(128, mpp=1), slide, ax=ax)
    contour, tiles, _ = ax.collections
    box = contour.get_paths()[0].get_extents().extents
    np.testing.assert_allclose(box, [512, 256, 1024, 768], atol=4)
    assert tiles.get_paths()[-1].get_extents().extents.tolist() == [768, 512, 1024, 768]
    assert get_legend_texts(ax)[:2] == ["tissue (12%)", "tiles (4)"]
    (bar,) = ax.artists
    assert bar.txt_label.get_text() == "200 µm"
    assert bar.size_bar.get_children()[0].get_width() == pytest.approx(400)


def test_slide_without_tissue_is_drawn(ax):
    background = np.full((200, 200, 3), 243, np.uint8)
    plotting.TissueDisplay.from_estimator(TileSampler(64), background, ax=ax)
    assert get_legend_texts(ax) == ["tissue (0%)", "tiles (0)"]
    assert not ax.artists  # no scale, so no scale bar


def test_stain_display_has_inputs_above_outputs(make_image, ax):
    images, step = [make_image(0, 256, 256), make_image(1, 20, 40)], StainSeparator()
    rendered = plotting.StainDisplay.from_estimator(step, images, ax=ax).picture()
    np.testing.assert_array_equal(rendered[:256, :256], images[0])
    np.testing.assert_array_equal(rendered[-256:, :256], step.transform(images)[0])
    with pytest.raises(ValueError, match="not 2 and 1"):
        plotting.StainDisplay(images, images[:1]).picture()


def test_touching_objects_have_separate_contours(ax):
    image, labels = np.full((12, 20, 3), PINK, np.uint8), np.zeros((12, 20), int)
    labels[2:8, 2:8], labels[2:8, 8:14] = 1, 2
    is_changed = (plotting.SegmentationDisplay(image, labels).plot(ax).picture() != PINK).any(
        axis=2
    )
    assert np.flatnonzero(is_changed[4]).tolist() == [2, 7, 8, 13]
    assert (image == PINK).all()
    with pytest.raises(ParameterError) as error:
        plotting.SegmentationDisplay(image, labels.T).picture()
    assert error.value.parameter == "labels"


def test_components_are_tinted_and_named(make_image, ax):
    display = plotting.SegmentationDisplay.from_estimator(EMLDASegmenter(), make_image(0), ax=ax)
    is_changed = (display.picture() != make_image(0)).any(axis=2)
    np.testing.assert_array_equal(is_changed, display.labels != 0)
    assert get_legend_texts(ax) == ["nuclei", "cytoplasm", "stroma"]


@pytest.mark.parametrize(
    ("graph", "column"), [(CellGraph(), "delaunay_edge_mean"), (GlandGraph(), "edge_length_mean")]
)
def test_drawn_graph_matches_extracted_features(graph, column, synthetic, ax):
    tile = Slide(synthetic.X[0].path).whole(1)
    features = dict(zip(graph.feature_names(), graph.transform([tile])[0], strict=True))
    display = plotting.GraphDisplay.from_estimator(graph, tile, ax=ax)
    lengths = np.linalg.norm(np.diff(display.nodes[display.edges], axis=1), axis=2) * tile.mpp
    assert len(display.nodes) == features["count"] > 2
    assert lengths.mean() == pytest.approx(features[column])


@pytest.mark.parametrize("graph", [CellGraph(), GlandGraph()])
def test_blank_image_has_empty_graph(graph, ax):
    display = plotting.GraphDisplay.from_estimator(graph, Tile(np.ones((64, 64)), 0.5), ax=ax)
    assert display.nodes.shape == display.edges.shape == (0, 2)


def test_dissimilarities_are_sorted_by_class(ax):
    bags, y = [Bag([[0]]), Bag([[10]]), Bag([[1]])], ["b", INVALID_MATHTEXT, "b"]
    plotting.DissimilarityDisplay.from_estimator(BagDissimilarity(), bags, y, ax=ax)
    actual = ax.images[0].get_array().filled(-1)
    np.testing.assert_allclose(actual, [[-1, 10, 9], [10, -1, 1], [9, 1, -1]])
    assert ax.get_yticks().tolist() == [0, 1.5]


@pytest.mark.parametrize("rows", [slice(None), slice(100)], ids=["three classes", "two"])
def test_projection_equals_that_of_the_eigen_solver(rows, ax):
    X, y = (array[rows] for array in load_iris(return_X_y=True))
    actual, expected = (
        plotting.ProjectionDisplay.from_estimator(
            make_pipeline(StandardScaler(), lda).fit(X, y), X, y, ax=ax
        ).coordinates
        for lda in (BalancedLDA(0), LinearDiscriminantAnalysis("eigen"))
    )
    np.testing.assert_allclose(abs(actual), abs(expected))  # the sign of an axis is arbitrary


@pytest.mark.parametrize("rows", [slice(None), slice(100)], ids=["three classes", "two"])
def test_projection_of_patient_lda_equals_that_of_the_eigen_solver(rows, ax):
    X, y = (array[rows] for array in load_iris(return_X_y=True))
    actual, expected = (
        plotting.ProjectionDisplay.from_estimator(lda.fit(X, y), X, y, ax=ax).coordinates
        for lda in (PatientLDA(0.001), LinearDiscriminantAnalysis("eigen"))
    )
    np.testing.assert_allclose(abs(actual), abs(expected - expected.mean(axis=0)), atol=0.05)


def test_fisher_bars_are_labeled_with_feature_names(images, ax):
    y, features = [0, 1] * 4, ColorStats()
    model = make_pipeline(features, StandardScaler(), FisherSelector(2)).fit(images, y)
    plotting.FisherScoreDisplay.from_estimator(model, n_features=3, ax=ax)
    scores = fisher_score(features.transform(images), y)
    top_indices = np.argsort(-scores)[:3]
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == features.get_feature_names_out()[top_indices].tolist()
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], scores[top_indices])
    assert get_legend_texts(ax) == ["selected", "rejected"]
