"""Train a small Mask R-CNN on annotated nuclei, and measure the nuclei of other images.

    python examples/outline_nuclei.py [TABLE]

The table has the columns path, mask and mpp, and a row for each of at least four patients. Without
one, the tiles are synthetic, and a far smaller network trains for a few seconds.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split

from histofeat.datasets import make_cohort, read_truth
from histofeat.deep import MaskRCNNNuclei
from histofeat.features import NucleiMorphometry
from histofeat.io import Slide, Tile

model = MaskRCNNNuclei("resnet18", n_folds=1, size=128, mpp=0.4, width=64, n_regions=48)
model.set_params(epochs=20, stages=(0.1, 0.8), optimizer="adam", learning_rate=1e-3, batch_size=4)

if len(sys.argv) > 1:
    table, directory = pd.read_csv(sys.argv[1]), Path(sys.argv[1]).parent
    tiles = [Tile(directory / path, mpp) for path, mpp in zip(table.path, table.mpp, strict=True)]
    masks = [directory / path for path in table["mask"]]
else:
    print("These tiles are synthetic.")
    model.set_params(encoder="test_resnet", weights=None, size=64, width=16, n_regions=32)
    model.set_params(mpp=0.5, epochs=6, learning_rate=4e-3, batch_size=2)
    with tempfile.TemporaryDirectory() as temporary_directory:
        make_cohort(temporary_directory, n_patients=4, n_classes=2, side=300, mpp=0.5)
        slides, region = sorted(Path(temporary_directory).glob("*.tif")), ((172, 172), (256, 256))
        tiles = [Tile(Slide(path).read(*region), 0.5) for path in slides]
        masks = [read_truth(path).nucleus_labels(*region) for path in slides]

training_tiles, test_tiles, training_masks, test_masks = train_test_split(
    tiles, masks, random_state=0
)
model.fit(training_tiles, training_masks)
print(f"Aggregated Jaccard index on held-out images: {model.score(test_tiles, test_masks):.2f}")

labels, scores = model.detect(test_tiles[:1])[0]
print(f"The first has {labels.max()} nuclei, {(scores > 0.9).sum()} of them scored above 0.9.")

morphometry = NucleiMorphometry(segmenter=FrozenEstimator(model)).set_output(transform="pandas")
print(morphometry.fit_transform(test_tiles)[["count", "area_mean", "eccentricity_mean"]])
