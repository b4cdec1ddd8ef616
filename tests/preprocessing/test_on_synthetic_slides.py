import numpy as np
import pytest
import shapely

from histofeat.datasets import read_truth
from histofeat.io import Slide
from histofeat.preprocessing import TileSampler, estimate_stains, label_tiles


@pytest.mark.parametrize("method", ["macenko", "vahadane"])
def test_stains_are_recovered_after_jpeg_compression(synthetic, method):
    for image in synthetic.X:
        actual = estimate_stains(image.path, method)
        angle_errors = np.degrees(np.arccos((actual * read_truth(image.path).stains).sum(axis=1)))
        assert angle_errors.max() < 3


def test_tiles_and_labels_match_ground_truth(synthetic):
    path = synthetic.X[0].path
    slide, truth = Slide(path, annotations=path.replace(".tif", ".geojson")), read_truth(path)
    tiles = TileSampler(100).transform([slide])[0]
    boxes = np.array([shapely.box(*tile.position, *np.add(tile.position, 100)) for tile in tiles])
    tissue, tumor = (shapely.area(boxes & area) / 100**2 for area in (truth.tissue, truth.tumor))
    assert tissue.min() > 0.45
    assert tissue.sum() > 0.85 * truth.tissue.area / 100**2
    labels = label_tiles(tiles)
    assert set(labels[tumor > 0.7 * tissue]) == {"tumor"}
    assert set(labels[tumor < 0.3 * tissue]) == {"normal"}
