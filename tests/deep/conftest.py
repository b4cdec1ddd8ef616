import cv2
import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_textures():
    """Return a function that draws synthetic tiles with fine or coarse blobs, and their labels."""

    def draw_tiles(tile_count, seed, size=32):
        rng, labels, tiles = np.random.default_rng(seed), np.arange(tile_count) % 2, []
        for label in labels:
            noise = cv2.GaussianBlur(rng.normal(size=(size, size)), (0, 0), (0.8, 3)[label])
            tile = np.where(noise[..., None] > np.median(noise), (90, 50, 140), (225, 160, 200))
            tiles.append(np.clip(tile + rng.normal(0, 8, tile.shape), 0, 255).astype(np.uint8))
        return tiles, np.array(["fine", "coarse"])[labels]

    return draw_tiles


@pytest.fixture(scope="session")
def make_shapes():
    """Return a function that draws synthetic dark disks and rings, and masks of the disks."""

    def draw_images(image_count, seed, height=64, width=64):
        rng, images, masks = np.random.default_rng(seed), [], []
        for _ in range(image_count):
            is_dark, mask = np.zeros((2, height, width), np.uint8)
            for index in range(height * width // 700):
                center, radius = rng.integers((width, height)).tolist(), rng.integers(6, 10)
                cv2.circle(is_dark, center, radius, 1, 3 if index % 2 else -1)
                if not index % 2:
                    cv2.circle(mask, center, radius, 1, -1)
            image = np.where(is_dark[..., None], (90, 50, 140), (225, 160, 200))
            images.append(np.clip(image + rng.normal(0, 8, image.shape), 0, 255).astype("u1"))
            masks.append(mask > 0)
        return images, masks

    return draw_images
