import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import settings

from histofeat.datasets import make_cohort
from histofeat.features import clear_cache
from histofeat.io import Tile

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _clear_cache():
    clear_cache()


@pytest.fixture(scope="session")
def data():
    if "HISTOFEAT_DATA" not in os.environ:
        pytest.skip("no data: set HISTOFEAT_DATA to the directory that data/README.md describes")
    return Path(os.environ["HISTOFEAT_DATA"]).resolve()


@pytest.fixture(scope="session")
def real_tiles(data):
    """Two colorectal tiles of each class, as RGB arrays."""
    paths = sorted((data / "kather2016").glob("*/*.webp"))[::100]
    return [cv2.imread(str(path))[..., ::-1].copy() for path in paths]


@pytest.fixture(scope="session")
def make_image():
    """Return a function that draws a synthetic H&E-like image: purple blobs on noisy pink."""

    def generate_image(seed, height=48, width=56):
        rng = np.random.default_rng(seed)
        blobs = cv2.GaussianBlur(rng.normal(size=(height, width)), (0, 0), 2) > 0.08
        image = np.where(blobs[..., None], (90, 50, 140), (225, 160, 200)) + rng.normal(0, 8, 3)
        return np.clip(image + rng.normal(0, 10, image.shape), 0, 255).astype(np.uint8)

    return generate_image


@pytest.fixture
def images(make_image):
    return [make_image(seed) for seed in range(8)]


@pytest.fixture
def files(images, tmp_path):
    paths = [tmp_path / f"tile{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        cv2.imwrite(str(path), image[..., ::-1])
    return paths


@pytest.fixture
def reads(monkeypatch):
    """Record the path of every image file that is decoded."""
    from histofeat._data import _sources

    paths, read_image = [], _sources.read_image
    monkeypatch.setattr(_sources, "read_image", lambda path: paths.append(path) or read_image(path))
    return paths


@pytest.fixture
def write_slide(tmp_path):
    """Return a function that saves an RGB array as a tiled, pyramidal TIFF."""
    import pyvips

    def write_tiff(image, name="slide.tif", mpp=0.5, **options):
        options = {"tile": True, "pyramid": True, "compression": "deflate"} | options
        vips_image = pyvips.Image.new_from_array(image, interpretation="srgb")
        vips_image.tiffsave(str(tmp_path / name), xres=1000 / mpp, yres=1000 / mpp, **options)
        return tmp_path / name

    return write_tiff


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    """Twelve small synthetic patients of two classes, a slide each."""
    directory = tmp_path_factory.mktemp("synthetic")
    return make_cohort(directory, n_patients=12, n_classes=2, side=600, mpp=0.5)


@pytest.fixture(scope="session")
def draw_nuclei():
    """Return a function that draws synthetic nuclei, given as (x, y, a, b, angle) in µm.

    It returns a `Tile` of 100 × 80 µm, and its label map.
    """

    def draw_ellipses(ellipses, mpp=0.5, nucleus=(90, 50, 140), stroma=(225, 160, 200)):
        y, x = (np.mgrid[: round(80 / mpp), : round(100 / mpp)] + 0.5) * mpp
        labels = np.zeros(x.shape, np.int32)
        for label, (x0, y0, a, b, angle) in enumerate(ellipses, 1):
            z = (x - x0 + 1j * (y - y0)) * np.exp(-1j * angle)
            labels[np.hypot(z.real / a, z.imag / b) < 1] = label
        image = np.where(labels[..., None], nucleus, stroma)
        image = image + np.random.default_rng(0).normal(0, 4, image.shape)
        return Tile(np.clip(image, 0, 255).astype(np.uint8), mpp), labels

    return draw_ellipses
