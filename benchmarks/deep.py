"""The networks' speed beside a plain loop, and their accuracy on held-out patients.

python benchmarks/deep.py [speed] [embeddings] [glands]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from _common import get_data_directory, list_tile_files, print_header, print_row, time_functions
from accuracy import score_model
from PIL import Image
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from histofeat.classifiers import BalancedLDA
from histofeat.datasets import load_cohort
from histofeat.deep import DeepFeatures, DeepSegmenter
from histofeat.features import FeatureSet
from histofeat.io import Tile
from histofeat.recipes import tissue_texture

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class ImageFiles(torch.utils.data.Dataset):
    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def build_reference_loop(name, weights, paths):
    """Return a float32 DataLoader loop, as in timm's documentation."""
    network = timm.create_model(name, pretrained=bool(weights), num_classes=0).to(DEVICE).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    workers = 8 if DEVICE == "cuda" else 0
    loader = torch.utils.data.DataLoader(ImageFiles(paths, transform), 32, num_workers=workers)

    @torch.no_grad()
    def embed_images():
        return torch.cat([network(batch.to(DEVICE)).cpu() for batch in loader])

    return embed_images


def time_embeddings():
    paths = list_tile_files() * 4 if DEVICE == "cuda" else list_tile_files()[::25]
    print_header(f"on {DEVICE}, ms a file", "plain loop", "`DeepFeatures`", "in half precision")
    for name, weights in (
        ("resnet18", "pretrained"),
        ("resnet50", "pretrained"),
        ("densenet161", None),
    ):
        steps = [
            DeepFeatures(name, weights=weights, cache=False, precision=p) for p in ("auto", "half")
        ]
        runs = [lambda step=step: step.transform(paths) for step in steps]
        reference, *durations = np.array(
            time_functions(build_reference_loop(name, weights, paths), *runs, rounds=1)
        ) / len(paths)
        print_row(
            name,
            f"{1000 * reference:.1f}",
            *(f"{1000 * t:.1f} ({reference / t:.1f}x)" for t in durations),
        )


def score_embeddings():
    kather = load_cohort(get_data_directory() / "kather2016", patient=r"HE-(\d+)", mpp=0.495)
    classical, *later_steps = tissue_texture()
    print_header("Kather 2016", "alone, shrinkage LDA", "joined with `tissue_texture()`'s features")
    for name in ("resnet18", "resnet50"):
        deep_only = make_pipeline(DeepFeatures(name), StandardScaler(), BalancedLDA())
        combined = FeatureSet([("deep", DeepFeatures(name)), ("classical", classical)])
        print_row(
            name,
            score_model(deep_only, kather),
            score_model(make_pipeline(combined, *later_steps), kather),
        )


def score_glands():
    directory = get_data_directory() / "glas"
    table = pd.read_csv(directory / "cohort.csv")
    tiles = np.fromiter((Tile(directory / path, 0.62) for path in table.path), object)
    masks = np.array([directory / "glands" / f"{Path(path).stem}.png" for path in table.path])
    # At a third of the size, which a CPU can train on, an epoch has few windows.
    model = DeepSegmenter(mpp=1.86, size=160, epochs=80)
    for train, test in GroupKFold(3).split(table, groups=table.patient):
        model.fit(tiles[train], masks[train])
        table.loc[test, "dice"] = [model.score([tiles[n]], [masks[n]]) for n in test]
        print(f"A fold of {len(test)} images: {table.dice[test].mean():.3f}", flush=True)
    print_header("GlaS", "images", "Dice")
    for name, rows in [("all", table), *table.groupby("label")]:
        print_row(name, len(rows), f"{rows.dice.mean():.3f}")


if __name__ == "__main__":
    benchmarks = {"speed": time_embeddings, "embeddings": score_embeddings, "glands": score_glands}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
