import tracemalloc

import numpy as np
import pytest
from shapely import Point, box
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from histofeat.bags import BagClassifier, PerTile, TileSplitter, TumorSampler
from histofeat.evaluation import evaluate, map_slide
from histofeat.exceptions import HistofeatWarning, ParameterError
from histofeat.features import ColorStats
from histofeat.io import Slide, Tile
from histofeat.preprocessing import HistogramEqualizer, TileSampler, TissueMask
from histofeat.segmentation import TrainableSegmenter

PINK, PURPLE = (225, 160, 200), (90, 50, 140)


class DarkSegmenter(BaseEstimator):
    """Segments dark pixels, and records the arguments of `fit`."""

    def fit(self, X, y, groups):
        self.fit_arguments_ = X, y, groups
        return self

    def transform(self, X):
        return [np.asarray(tile)[..., 0] < 150 for tile in X]


def make_slide(width=80, seed=0, tumor=PURPLE, **params):
    """Return a 192 × 128 px slide: 96 rows of tissue, whose first `width` columns are tumor."""
    image = np.full((128, 192, 3), 245.0)
    image[:96], image[:96, :width] = PINK, tumor
    image[:96] += np.random.default_rng(seed).normal(0, 3, (96, 192, 3))
    return Slide(image.astype(np.uint8), 1.0, **{"annotations": make_annotations(width)} | params)


def make_annotations(width):
    return {"tumor": box(0, 0, width, 128)}  # includes background


def make_tumor_sampler(**params):
    return TumorSampler(DarkSegmenter(), TileSampler(32), **params)


def test_training_masks_are_annotated_tissue_and_only_training_tiles_overlap():
    step, slide = make_tumor_sampler(overlap=0.5, fill=0), make_slide(84)
    training_tiles = step.fit_transform([slide])[0]
    true_mask = np.zeros((128, 192), bool)
    true_mask[:96, :84] = True
    tiles, masks, _ = step.segmenter_.fit_arguments_
    assert len(tiles) == 11 * 6
    for tile, mask in zip(tiles, masks, strict=True):
        x, y = tile.position
        np.testing.assert_array_equal(mask, true_mask[y : y + 32, x : x + 32])

    # The tumor fraction must exceed `min_share`, which excludes the tiles at y = 80.
    grid = [(x, y) for y in range(0, 80, 16) for x in range(0, 80, 16)]
    assert [tile.position for tile in training_tiles] == grid
    predicted_tiles = step.transform([slide])[0]
    assert [tile.position for tile in predicted_tiles] == [
        (x, y) for x, y in grid if not (x | y) % 32
    ]
    for tile in training_tiles + predicted_tiles:
        x, y = tile.position
        expected = slide.read((x, y), (32, 32)) * true_mask[y : y + 32, x : x + 32, None]
        np.testing.assert_array_equal(tile, expected)
    np.testing.assert_array_equal(step.tumor_mask(slide), true_mask)


def test_masks_are_aligned_on_a_pyramid_at_another_scale(write_slide):
    y, x = np.mgrid[:2048, :2304] + 0.5
    disc = np.hypot(x - 1000, y - 900) < 600
    image = np.where(disc[..., None], PURPLE, PINK).astype(np.uint8)
    slide = Slide(write_slide(image, mpp=0.25), annotations={"t": Point(1000, 900).buffer(600, 64)})
    step = TumorSampler(DarkSegmenter(), TileSampler(64, mpp=0.75), outline="t").fit([slide])
    tiles, masks, _ = step.segmenter_.fit_arguments_
    pairs = zip(masks, DarkSegmenter().transform(tiles), strict=True)
    assert max(np.mean(np.asarray(mask) != dark) for mask, dark in pairs) < 0.015
    stitched = step.tumor_mask(slide)
    assert stitched.shape == TissueMask().transform([slide])[0].shape
    assert np.mean(stitched != disc[2::4, 2::4]) < 0.002


def test_segmenter_receives_the_patient_of_each_tile():
    recorded_groups = []

    class Spy(DarkSegmenter):
        def fit(self, X, y, groups):
            recorded_groups.append(
                {(tile.slide, patient) for tile, patient in zip(X, groups, strict=True)}
            )
            return super().fit(X, y, groups)

    slides, patients = [make_slide(seed=seed) for seed in range(6)], list("aabbcd")
    classifier = BagClassifier(make_pipeline(ColorStats(), GaussianNB()))
    model = make_pipeline(TumorSampler(Spy(), TileSampler(32)), classifier)
    evaluate(model, slides, [0, 0, 1, 1, 0, 1], groups=patients, cv=[([0, 1, 2, 3], [4, 5])])
    assert recorded_groups == [set(zip(slides[:4], patients, strict=False))]


@pytest.mark.slow
def test_works_with_a_classical_segmenter_trained_or_frozen():
    step = TumorSampler(TrainableSegmenter(output="semantic"), TileSampler(32)).fit([make_slide()])
    frozen = TumorSampler(FrozenEstimator(step.segmenter_), TileSampler(32)).fit([make_slide(40)])
    for fitted in (step, frozen):
        table = fitted.report([make_slide(128, seed=1, annotations=None)])
        assert table["is_tumor"].tolist() == (table["x"] < 128).tolist()


@pytest.mark.parametrize(("width", "n_tiles", "max_fraction"), [(0, 18, "0%"), (8, 3, "25%")])
def test_row_without_tumor_warns_and_keeps_its_highest_scoring_tiles(width, n_tiles, max_fraction):
    step, slide = make_tumor_sampler().fit([make_slide()]), make_slide(width, annotations=None)
    with pytest.warns(
        HistofeatWarning, match=f"over 50% tumor: row 1.* has {max_fraction} at most"
    ):
        bag = step.transform([make_slide(), slide])[1]
    assert len(bag) == n_tiles
    np.testing.assert_array_equal(bag[0], slide.read((0, 0), (32, 32)))
    assert not step.report([slide])["is_tumor"].any()


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (None, r"row 1, Slide.* has no annotations\. Provide Slide\(path, annotations="),
        ({"Tumor": box(0, 0, 9, 9)}, r"row 1, .* has only \['Tumor'\].*outline="),
        ({"tumor": box(0, 100, 90, 128)}, "No tissue tile intersects.* in row 1"),
    ],
)
def test_training_slide_without_a_usable_annotation_is_named(annotations, message):
    with pytest.raises(ParameterError, match=message):
        make_tumor_sampler().fit([make_slide(), make_slide(annotations=annotations)])


def test_patient_may_have_a_slide_without_tumor():
    slides = [make_slide(64), make_slide(0, annotations={"normal": box(0, 0, 9, 9)})]
    assert [tile.slide for tile in make_tumor_sampler().fit_transform([slides])[0]] == [
        slides[0]
    ] * 6


def test_sampler_that_reads_test_annotations_is_rejected():
    with pytest.raises(ParameterError) as caught:
        TumorSampler(DarkSegmenter(), TileSampler(32, within="tumor")).fit([make_slide()])
    assert caught.value.parameter == "sampler"


def test_masked_tile_uses_less_memory_than_an_uncompressed_mask():
    # Each tile spans 4 of the slide's pixels, and its mask would take 50 kB.
    step = TumorSampler(DarkSegmenter(), TileSampler(224, mpp=4 / 224, n_tiles=300))
    slide = make_slide(190)
    step.fit([slide]).transform([slide])
    tracemalloc.start()
    bags = step.fit_transform([slide]) + step.transform([slide])
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated_bytes / sum(map(len, bags)) < 2000


@pytest.mark.parametrize("split", [False, True])
def test_map_shows_votes_and_normal_tissue(split):
    slides = [make_slide(seed=seed, tumor=(90, 50 + 40 * (seed % 2), 140)) for seed in range(4)]
    steps = [TileSplitter(8)] * split + [PerTile(ColorStats()), BagClassifier(GaussianNB())]
    model = make_pipeline(TumorSampler(DarkSegmenter(), TileSampler(16, mpp=2, n_tiles=12)), *steps)
    slide_map = map_slide(
        model.fit(slides, [0, 1, 0, 1]), make_slide(64, 9, (90, 90, 140), annotations=None)
    )
    table, tile_size = slide_map.to_frame(), 16 if split else 32
    assert (slide_map.extent, len(table)) == (tile_size, 96 * 192 // tile_size**2)
    assert table["label"].tolist() == np.where(table["x"] < 64, "1", "normal").tolist()
    assert table["p_normal"].tolist() == (table["x"] >= 64).tolist()
    assert slide_map.to_annotations()["1"].equals(box(0, 0, 64, 96))
    assert slide_map.overlay().shape == (128, 192, 3)
    with pytest.warns(HistofeatWarning, match="No tile is over"):
        assert set(map_slide(model, make_slide(0, annotations=None)).labels) == {"normal"}
    with pytest.raises(ValueError, match="has its own tile sampler"):
        map_slide(model, slides[0], size=32)


def test_split_tiles_reassemble_to_the_original(make_image):
    slide = Slide(make_image(0, 100, 140), 0.5)
    unmodified = slide.tile((40, 20), (32, 32), mpp=1)
    for tile in (
        unmodified,
        HistogramEqualizer().transform([unmodified])[0],
        Tile(np.asarray(unmodified)),
    ):
        squares = TileSplitter(16).transform([[tile]])[0]
        np.testing.assert_array_equal(
            np.vstack([np.hstack(squares[:2]), np.hstack(squares[2:])]), tile
        )
        assert {square.mpp for square in squares} == {tile.mpp}
        assert squares[3].position == ((72, 52) if tile.slide else (16, 16))
    with pytest.raises(ParameterError) as caught:
        TileSplitter(33).transform([[unmodified]])
    assert (caught.value.row, caught.value.parameter) == (0, "size")
