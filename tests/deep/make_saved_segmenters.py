"""Save a `DeepSegmenter` and a `VolumeSegmenter`, fitted on synthetic data, with their outputs.

The files in ``format1`` were written by the release that defined format 1, whose 3-D U-Net and
sliding window were MONAI's. They represent users' files, and must not be regenerated.

    python tests/deep/make_saved_segmenters.py OUTPUT_DIRECTORY
"""

import lzma
import sys
from pathlib import Path

import numpy as np
import torch

import histofeat
from histofeat.deep import DeepSegmenter, VolumeSegmenter
from histofeat.io import Tile
from histofeat.radiology import MRICase

MAX_NONZERO_WEIGHTS = 1000


def make_disk(shape, seed):
    """Return a noisy array with a bright disk or ball, and its mask."""
    rng = np.random.RandomState(seed)  # unlike Generator, its stream is fixed across versions
    coordinates = np.moveaxis(np.indices(shape), 0, -1)
    center, radius = rng.uniform(0.35, 0.65, len(shape)) * shape, rng.uniform(0.2, 0.3) * min(shape)
    mask = np.linalg.norm(coordinates - center, axis=-1) < radius
    return rng.normal(100, 15, shape) + 70 * mask, mask


def make_image(shape, seed):
    values, mask = make_disk(shape, seed)
    return np.clip(290 - values[..., None] * (1, 1.4, 0.8), 0, 255).astype(np.uint8), mask


def make_case(shape, seed):
    values, mask = make_disk(shape, seed)
    return MRICase({"flair": np.pad(values, 2)}, tumor_mask=np.pad(mask, 2), spacing=2)


def compute_outputs(model):
    """Return predictions for an input that is shorter than a window along its first axis only."""
    if isinstance(model, VolumeSegmenter):
        return {"mask": model.transform([make_case((17, 33, 42), 100)])[0].load().tumor_mask}
    image, _ = make_image((50, 131), 100)
    probabilities = model.probabilities(Tile(image).load())
    return {"mask": model.transform([image])[0], "probabilities": probabilities}


class SparseTraining:
    """Keeps most weights of each large kernel at zero, so that the saved file compresses well."""

    def __init__(self, model):
        self.train = model._train_network

    def __call__(self, task):
        for parameter in task.network.parameters():
            if (density := MAX_NONZERO_WEIGHTS / parameter.numel()) < 1:
                is_pruned = torch.rand(parameter.shape) >= density
                parameter.data.masked_fill_(is_pruned, 0)
                parameter.register_hook(lambda grad, mask=is_pruned: grad.masked_fill(mask, 0))
        self.train(task)


def main(output_directory):
    torch.manual_seed(0)
    options = {"learning_rate": 0.02, "batch_size": 4, "precision": "full", "device": "cpu"}
    for name, model, data in [
        (
            "deep_segmenter",
            DeepSegmenter(encoder="test_resnet", weights=None, size=64, epochs=12, **options),
            zip(*(make_image((64, 64), seed) for seed in range(8)), strict=True),
        ),
        (
            "volume_segmenter",
            VolumeSegmenter("flair", size=24, epochs=30, **options),
            [[make_case((20, 20, 20), seed) for seed in range(4)]],
        ),
    ]:
        model._train_network = SparseTraining(model)
        model.fit(*map(list, data))
        del model._train_network
        histofeat.save(model, path := output_directory / f"{name}.histofeat")
        path.with_suffix(".histofeat.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()
        np.savez_compressed(output_directory / f"{name}.npz", **compute_outputs(model))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
