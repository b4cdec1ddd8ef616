import cv2
import numpy as np
import pandas as pd
import pytest

from histofeat.io import Tile
from histofeat.metrics import dice, object_f1
from histofeat.segmentation import GlandSegmenter

GLASS, CYTOPLASM, NUCLEUS, STROMA = (244, 243, 245), (215, 160, 205), (80, 50, 135), (230, 150, 195)


def segment_glands(image, mpp=1.0, **params):
    return GlandSegmenter(**params).transform([Tile(image, mpp)])[0]


def draw_stroma(nucleus_count):
    """Return 200 µm of synthetic stroma with scattered nuclei, at 1 µm per pixel."""
    image = np.full((200, 200, 3), STROMA, np.uint8)
    for center in np.random.default_rng(0).integers(0, 200, (nucleus_count, 2)):
        cv2.circle(image, center, 3, NUCLEUS, -1)
    return image


def draw_gland(image, center=(100, 100), lumen=GLASS):
    """Draw a gland of radius 40 µm on `image`, with a ring of nuclei of outer radius 38 µm."""
    cv2.circle(image, center, 40, CYTOPLASM, -1)
    cv2.circle(image, center, 20, lumen, -1)
    for angle in range(0, 360, 12):
        direction = np.array([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
        position = np.rint(center + 33 * direction)
        cv2.ellipse(image, position.astype(int), (5, 3), angle, 0, 360, NUCLEUS, -1)
    return image


def draw_disk(center, radius=40):
    return cv2.circle(np.zeros((200, 200), np.uint8), center, radius, 1, -1)


@pytest.mark.parametrize("mpp", [0.25, 1.0, 2.5])
@pytest.mark.parametrize("strength", [0.7, 1, 1.6])
def test_synthetic_gland_is_detected_at_any_scale_and_stain_strength(mpp, strength):
    image = (255 * (draw_gland(draw_stroma(80)) / 255) ** strength).astype(np.uint8)
    image, true = (
        cv2.resize(x, None, fx=1 / mpp, fy=1 / mpp) for x in (image, draw_disk((100, 100)))
    )
    labels = segment_glands(image, mpp)
    assert labels.max() == 1
    assert dice(true, labels) > 0.94


def test_touching_glands_are_separated_and_border_gland_is_detected():
    centers = [(15, 100), (96, 100)]
    labels = segment_glands(draw_gland(draw_gland(draw_stroma(80), centers[0]), centers[1]))
    assert object_f1(draw_disk(centers[0]) + 2 * draw_disk(centers[1]), labels, threshold=0.85) == 1


def test_min_radius_and_min_lining_filter_glands_and_are_validated():
    image = draw_gland(draw_stroma(80))
    assert not segment_glands(image, min_radius=35).any()
    assert not segment_glands(image, min_lining=1).any()
    for name in ("min_radius", "min_lining"):
        with pytest.raises(ValueError, match=name):
            segment_glands(image, **{name: 2})


def test_ring_without_lumen_is_rejected():
    assert not segment_glands(draw_gland(draw_stroma(80), lumen=CYTOPLASM)).any()


@pytest.mark.parametrize("nucleus_count", [0, 100, 400, 1500])
@pytest.mark.parametrize("center", [(100, 100), (0, 0), (100, 0)])
def test_tears_and_glass_are_rejected(nucleus_count, center):
    assert not segment_glands(
        cv2.ellipse(draw_stroma(nucleus_count), center, (60, 30), 20, 0, 360, GLASS, -1)
    ).any()


def test_fat_is_rejected():
    image = draw_stroma(400)
    for center in np.mgrid[25:200:50, 25:200:50].reshape(2, -1).T:
        cv2.circle(image, center, 24, GLASS, -1)
    assert not segment_glands(image).any()


@pytest.mark.parametrize("class_name", ["07_ADIPOSE", "08_EMPTY"])
def test_real_fat_and_glass_have_few_false_positives(data, class_name):
    tiles = [Tile(path, 0.495) for path in (data / "kather2016" / class_name).iterdir()]
    assert np.mean([labels.any() for labels in GlandSegmenter().transform(tiles)]) <= 0.01


def test_dice_on_benign_glas_images(data):
    paths = [
        data / "glas" / path
        for path in pd.read_csv(data / "glas/cohort.csv").query("label == 'benign'")["path"]
    ]
    true_maps = [cv2.imread(str(data / "glas/glands" / f"{path.stem}.png"), -1) for path in paths]
    predicted_maps = GlandSegmenter().transform([Tile(path, 0.62) for path in paths])
    assert np.mean(list(map(dice, true_maps, predicted_maps, strict=True))) >= 0.75
