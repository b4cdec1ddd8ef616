import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from histofeat.bags import PerTile
from histofeat.exceptions import ScaleMismatchError, UnknownScaleError
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick
from histofeat.io import Tile
from histofeat.preprocessing import Augmenter, ReinhardNormalizer


@pytest.fixture
def tiles(images):
    return [Tile(image, mpp=0.5) for image in images]


@pytest.mark.parametrize(
    "extractor",
    [
        Haralick(),
        FeatureSet([("color", ColorStats()), ("lbp", LBP())]),
        make_pipeline(ReinhardNormalizer(), Augmenter(), Haralick()),
    ],
)
def test_extractor_fitted_at_a_known_scale_rejects_an_unknown_one(extractor, tiles, images):
    assert len(extractor.fit(tiles).transform(tiles)) == len(tiles)
    with pytest.raises(UnknownScaleError, match=r"0.5 µm/px \(the training.*Tile\(image") as error:
        extractor.transform([tiles[0], images[1], images[2]])
    assert (error.value.row, error.value.parameter) == (1, "mpp")


def test_bag_of_unknown_scale_is_rejected(tiles, images):
    with pytest.raises(UnknownScaleError):
        PerTile(Haralick()).fit([tiles]).transform([images])


def test_training_set_cannot_mix_known_and_unknown_scales(tiles, images):
    with pytest.raises(UnknownScaleError, match=r"0.5 µm/px \(row 1") as error:
        Haralick().fit([images[0], *tiles])
    assert error.value.row == 0


def test_scale_is_not_required_if_training_had_none_or_features_ignore_it(tiles, images):
    expected = Haralick().transform(tiles)
    np.testing.assert_array_equal(Haralick().fit(images).transform(tiles), expected)
    np.testing.assert_array_equal(Haralick().fit(tiles).fit(images).transform(images), expected)
    assert len(ColorStats().fit(tiles).transform(images)) == len(images)


@pytest.mark.parametrize(("mpp", "remedy"), [(0.25, r"0.5\) before it\."), (1, "1.*fit again")])
def test_mismatch_advises_a_refit_only_for_coarser_images(mpp, remedy, tiles, images):
    with pytest.raises(ScaleMismatchError, match=rf"Rescale\(mpp={remedy}"):
        Haralick().fit(tiles).transform([Tile(images[0], mpp)])


def test_network_fitted_at_a_known_scale_rejects_an_unknown_one(tiles, images):
    from histofeat.deep import DeepClassifier

    model = DeepClassifier("lenet8", weights=None, size=16, batch_size=8, epochs=1)
    labels = np.arange(len(tiles)) % 2
    with pytest.raises(UnknownScaleError, match=r"\(row 0"):
        model.fit([*tiles[:-1], images[-1]], labels)
    assert len(model.fit(tiles, labels).predict(tiles)) == len(tiles)
    with pytest.raises(UnknownScaleError, match="the training images"):
        model.predict(images)
