"""Write data/example: synthetic tiles of tumor and of normal tissue, from eight patients."""

import shutil
import tempfile
from pathlib import Path

from histofeat.datasets import make_cohort
from histofeat.io import write_tiles

OUTPUT_DIRECTORY = Path(__file__).with_name("example")

with tempfile.TemporaryDirectory() as temporary_directory:
    slides = make_cohort(temporary_directory, n_patients=8, side=600, mpp=0.5)
    tiles = slides.tiles(128, min_share=0.9, min_tissue=0.9)
    tiles = tiles.subset(tiles.table.groupby(["patient", "label"]).head(3).index)
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    index = write_tiles(tiles.X, OUTPUT_DIRECTORY, format="jpg")

(OUTPUT_DIRECTORY / "tiles.csv").unlink()
table = index[["path", "mpp"]].assign(patient=tiles.groups, label=tiles.y)
table.to_csv(OUTPUT_DIRECTORY / "cohort.csv", index=False)
