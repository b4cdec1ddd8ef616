r"""Classify tiles by their texture, and test on patients that the model has never seen.

python examples/classify_tiles.py                    # small synthetic tiles
python examples/classify_tiles.py cohort.csv         # a table: path, patient, label
python examples/classify_tiles.py tiles/ --patient 'HE-(\d+)'    # a directory per class
"""

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from histofeat.datasets import load_cohort
from histofeat.evaluation import evaluate
from histofeat.recipes import tissue_texture

# The two semi-axes of a nucleus in pixels, and the mean number of nuclei in a tile.
SYNTHETIC_CLASSES = {"round": (4, 4, 40), "large": (6, 5, 25), "spindle": (7, 2, 40)}


def write_synthetic_tiles(directory, n_patients=8, n_tiles=6, size=96):
    """Draw nuclei on pink tissue. Each patient has their own stain and size of nuclei."""
    rng = np.random.default_rng(0)
    for patient in range(n_patients):
        pink, purple = rng.normal([(230, 170, 205), (95, 60, 145)], 12)
        scale = rng.uniform(0.75, 1.25)
        for label, (major, minor, count) in SYNTHETIC_CLASSES.items():
            (directory / label).mkdir(exist_ok=True)
            for index in range(n_tiles):
                tile = np.full((size, size, 3), pink)
                for center in rng.uniform(0, size, (rng.poisson(count), 2)):
                    axes = 2 * scale * rng.uniform(0.7, 1.3, 2) * (major, minor)
                    cv2.ellipse(tile, (center, axes, rng.uniform(0, 180)), purple, cv2.FILLED)
                tile = cv2.GaussianBlur(tile + rng.normal(0, 20, tile.shape), (0, 0), 0.8)
                path = directory / label / f"patient{patient}_{index}.png"
                cv2.imencode(".png", tile[..., ::-1].clip(0, 255).astype(np.uint8))[1].tofile(path)


def evaluate_cohort(source, patient, mpp):
    """Evaluate the recommended pipeline, leaving one patient out, and print the result."""
    cohort = load_cohort(source, patient=patient, mpp=mpp)
    print(cohort, end="\n\n")
    result = evaluate(tissue_texture(n_jobs=-1), cohort.X, cohort.y, groups=cohort.groups)
    print(result, result.confusion_matrix.to_string(), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a cohort table, or a directory per class")
    parser.add_argument("--patient", help="a regular expression that finds the patient in a path")
    parser.add_argument("--mpp", type=float, help="micrometers per pixel")
    arguments = parser.parse_args()
    if arguments.source is None:
        print("No tiles were given, so these are synthetic.")
        with tempfile.TemporaryDirectory() as directory:
            write_synthetic_tiles(Path(directory))
            evaluate_cohort(directory, r"patient(\d+)", None)
    else:
        try:
            evaluate_cohort(arguments.source, arguments.patient, arguments.mpp)
        except (OSError, ValueError) as error:
            sys.exit(str(error))
