import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from histofeat import metrics
from histofeat._cache import compute_fingerprint
from histofeat.exceptions import ParameterError
from histofeat.features import NucleiMorphometry
from histofeat.io import Tile
from histofeat.segmentation import TrainableSegmenter


@pytest.fixture(scope="module")
def training_data(draw_nuclei):
    """Return three synthetic tiles of six touching pairs of nuclei, and their label maps."""
    tiles = []
    for shift, mpp in enumerate([0.5, 0.25, 0.5]):
        corners = [(x + 3 * shift, y + shift) for x in (10, 40, 70) for y in (20, 55)]
        pairs = [(x + 7 * i, y + shift * i, 4, 3.7, x) for x, y in corners for i in range(2)]
        tiles.append(draw_nuclei(pairs, mpp))
    return tuple(map(list, zip(*tiles, strict=True)))


def make_fast_segmenter(classifier=None, **params):
    return TrainableSegmenter(classifier or LinearDiscriminantAnalysis(), n_samples=9000, **params)


@pytest.mark.slow
@pytest.mark.parametrize(
    "classifier", [None, RandomForestClassifier(10, random_state=0), RidgeClassifier(10)]
)
def test_any_classifier_separates_touching_nuclei(training_data, classifier):
    model = TrainableSegmenter(classifier, n_samples=9000)
    assert cross_val_score(model, *training_data, cv=3).min() > 0.9


def test_semantic_output_keeps_the_classes(training_data):
    tiles, label_maps = training_data
    classes = [np.where(labels > 0, 7, 3) for labels in label_maps]
    model = make_fast_segmenter(output="semantic").fit(tiles[:2], classes[:2])
    assert np.unique(model.transform(tiles[2:])).tolist() == [3, 7]
    assert model.score(tiles[2:], classes[2:]) > 0.99


def test_masks_may_be_binary_files(training_data, tmp_path):
    tile, labels = training_data[0][0], training_data[1][0]
    Image.fromarray(np.uint8(255) * (labels > 0)).save(tmp_path / "mask.png")
    from_file = make_fast_segmenter().fit([tile], [tmp_path / "mask.png"])
    assert compute_fingerprint(from_file) == compute_fingerprint(
        make_fast_segmenter().fit([tile], [labels > 0])
    )


def test_fingerprint_depends_on_fitted_state(training_data):
    model = make_fast_segmenter().fit(*training_data)
    fingerprint = compute_fingerprint(model)
    assert fingerprint is not None
    assert fingerprint == compute_fingerprint(pickle.loads(pickle.dumps(model)))
    assert fingerprint == compute_fingerprint(clone(model).set_params(n_jobs=2).fit(*training_data))
    assert fingerprint != compute_fingerprint(
        clone(model).fit(training_data[0][1:], training_data[1][1:])
    )
    assert fingerprint != compute_fingerprint(model.set_params(min_area=9))


class UserDefinedClassifier(LinearDiscriminantAnalysis):
    pass


def test_user_defined_classifier_is_cached_only_with_version(training_data, monkeypatch):
    model = make_fast_segmenter(make_pipeline(UserDefinedClassifier())).fit(*training_data)
    assert compute_fingerprint(model) is None
    monkeypatch.setattr(UserDefinedClassifier, "version", 1, raising=False)
    fingerprint = compute_fingerprint(model)
    monkeypatch.setattr(UserDefinedClassifier, "version", 2)
    assert None is not fingerprint != compute_fingerprint(model)


def test_extractor_requires_frozen_segmenter(training_data):
    model = make_fast_segmenter().fit(*training_data)
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(NucleiMorphometry(segmenter=model)).fit(training_data[0])
    extractor = clone(NucleiMorphometry(segmenter=FrozenEstimator(model)))
    assert extractor.fit_transform(training_data[0])[:, 0].tolist() == [12, 12, 12]


def test_invalid_masks_raise(training_data):
    tiles, label_maps = training_data
    for masks, message in [
        (None, "3 images and 0 masks"),
        ([label_maps[0]] * 3, "Row 1.*shape"),
        ([labels * 0 for labels in label_maps], "one class"),
    ]:
        with pytest.raises(ParameterError, match=message):
            make_fast_segmenter().fit(tiles, masks)


@pytest.mark.slow
def test_accuracy_on_held_out_glioma_tiles(data):
    index = pd.read_csv(data / "cpm15/index.csv")
    tiles = [Tile(data / "cpm15" / row.path, row.mpp) for row in index.itertuples()]
    label_maps = [np.asarray(Image.open(data / "cpm15" / path)) for path in index["mask"]]
    predicted = TrainableSegmenter().fit(tiles[::2], label_maps[::2]).transform(tiles[1::2])
    assert np.mean(list(map(metrics.dice, label_maps[1::2], predicted, strict=True))) >= 0.83
    assert (
        np.mean(list(map(metrics.aggregated_jaccard, label_maps[1::2], predicted, strict=True)))
        >= 0.58
    )
