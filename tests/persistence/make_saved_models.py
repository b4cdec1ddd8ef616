"""Save each recipe, fitted on synthetic images, with its outputs for other images.

These files represent those that users keep. Once a release has written a format version, its
files are never regenerated: a change that breaks them needs a migration.

    python tests/persistence/make_saved_models.py            # add what is missing
    python tests/persistence/make_saved_models.py --replace  # only for an unreleased format
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
from shapely import box
from sklearn.pipeline import Pipeline

import histofeat
from histofeat import recipes
from histofeat._data import is_case
from histofeat.datasets import Cohort
from histofeat.features import ColorStats
from histofeat.io import Slide, Tile
from histofeat.persistence._file import FORMAT_VERSION
from histofeat.preprocessing import TissueMask

# A recipe that has changed gets an additional file. The file of its earlier version remains.
RECIPE_BY_FILE = {name: name for name in recipes.__all__} | {"tissue_texture_2": "tissue_texture"}
RECIPE_BY_FILE["slide_classifier_2"] = "slide_classifier"
RECIPE_BY_FILE["tissue_texture_3"] = "tissue_texture"
RECIPE_BY_FILE["keyed_roster"] = "neuroblastoma_stroma"
# The published key of these files' rosters.
KEY_FILE = Path(__file__).with_name("format2") / "test_roster.key"
TEST_SEEDS = range(100, 104)


def make_recipe(name):
    """Return the recipe `name` with small sizes, so that its file is small and its test quick."""
    # The tests import this module without the extras.
    from torch import nn

    from histofeat.deep import DeepClassifier
    from histofeat.radiology import MRIPreprocessor

    trunk = nn.Sequential(nn.Conv2d(3, 4, 5, stride=2), nn.ReLU())
    network = {"n_tiles": 4, "size": 64, "model": trunk, "weights": None, "epochs": 2}
    recipe_arguments = {
        "glioma_active_branch": network | {"n_rounds": 1},
        "glioma_confidence_fusion": {"slides": "classical"},
        "glioma_dropout_branch": network,
        "glioma_dropout_fusion": {"slides": "classical", "n_samples": 8, "epochs": 2},
        "glioma_grading": network | {"n_tiles": 1, "grades": ["large", "small", "other"]},
        "glioma_outlier_branch": network,
        "glioma_weighted_fusion": {"slides": "classical", "segmenter": "given", "alpha": 0.5},
        "msi_two_stage": network,
        "neuroblastoma_differentiation": {"n_levels": 2},
        "neuroblastoma_stroma": {"n_levels": 2},
        "ovarian_subtypes": {"n_tiles": 2},
        "slide_classifier": {"n_tiles": 2},
    }
    no_correction = {"correct_bias": False, "register": False}
    fusion = {
        "slides__tiles__n_tiles": 2,
        "slides__tiles__size": 128,
        "mri__prepare": "passthrough",
    }
    parameters = {
        "glioma_confidence_fusion": fusion
        | {"mri__prepare": MRIPreprocessor(spacing=4, **no_correction)},
        "glioma_dropout_fusion": fusion | {"mri__network__spacing": 4, "mri__network__size": 24},
        "glioma_weighted_fusion": fusion
        | {"mri__patches__n_patches": 2, "mri__patches__size": 32}
        | {"mri__vote__tile_estimator": DeepClassifier(trunk, weights=None, size=32, epochs=2)},
        # An autoencoder and a feature pyramid take megabytes, whatever their parameters.
        "glioma_outlier_branch": {"outliers__extractor": ColorStats()},
        "msi_two_stage": {"tumor__segmenter": TissueMask("intensity", threshold=200)},
        "ovarian_subtypes": {
            "tiles__size": 128,
            "features__transformer__features__tamura__channels": "gray",
            "features__transformer__features__zoom__size": 128,
            "features__transformer__features__zoom__n_tiles": 1,
        },
        "slide_classifier": {
            "tiles__size": 128,
            "features__transformer__features__curvature__planes": "green",
            "features__transformer__features__curvature__pyramid": [1],
            "features__transformer__features__haralick": "drop",
            "features__transformer__features__lbp__pyramid": [1],
        },
        "tissue_texture": {
            "features__correlation__pyramid": [1],
            "features__haralick__pyramid": [1],
            "features__lbp__pyramid": [1],
            "features__lbp__scales": [(8, 1)],
            "features__curvature__pyramid": [1],
        },
    }
    recipe = getattr(recipes, name)(**recipe_arguments.get(name, {}))
    return recipe.set_params(**parameters.get(name, {}))


def draw_tissue(seed, side_length):
    """Draw nuclei on stroma, larger for odd seeds.

    The stored outputs depend on these exact pixels, so this function uses only integers and
    NumPy's frozen generator, and its result must never change.
    """
    rng = np.random.RandomState(seed)
    y, x = np.mgrid[:side_length, :side_length]
    image = np.full((side_length, side_length, 3), (225, 150, 195)) + rng.randint(-8, 9, 3)
    image += np.abs((x + 2 * y) % 24 - 12)[..., None] * np.array([0, 4, 2]) - (0, 24, 12)
    for _ in range(side_length**2 // 900):
        x0, y0 = rng.randint(side_length, size=2)
        a, b = rng.randint(4, 7, 2) + 3 * (seed % 2)
        inside = (b * (x - x0)) ** 2 + (a * (y - y0)) ** 2 < (a * b) ** 2
        image[inside] = rng.randint(-15, 16) + np.array([85, 55, 140])
    return np.clip(image + rng.randint(-12, 13, image.shape), 0, 255).astype(np.uint8)


def draw_mri_case(seed):
    """Draw a brain with a tumor, larger for odd seeds. Its result must never change."""
    from histofeat.radiology import MRICase

    rng = np.random.RandomState(seed)
    z, y, x = np.mgrid[-12:12, -12:12, -12:12]
    brain = x**2 + y**2 + z**2 < 121
    tumor = (x - rng.randint(-3, 4)) ** 2 + y**2 + z**2 < (4 + 2 * (seed % 2)) ** 2
    sequences = {
        name: brain * (300 + contrast * tumor + rng.randint(-40, 41, brain.shape))
        for name, contrast in [("t1", -100), ("t1c", 200), ("t2", 300), ("flair", 250)]
    }
    return MRICase(sequences, brain_mask=brain, tumor_mask=tumor, spacing=4)


def requires_slides(model):
    return bool({"tiles", "tumor"} & set(getattr(model, "named_steps", ())))


def list_training_seeds(model):
    return np.arange(6 if requires_slides(model) else 12 if hasattr(model, "branches") else 24)


def make_rows(model, seeds):
    """Return tiles, or patients with a slide and optionally an MRI case, as `model` requires."""
    is_fusion = hasattr(model, "branches")
    if not (is_fusion or requires_slides(model)):
        return np.fromiter((Tile(draw_tissue(seed, 96), 0.5) for seed in seeds), object)
    slides = [
        [Slide(draw_tissue(seed, 256), 0.5, {"tumor": box(0, 0, 200, 256)})] for seed in seeds
    ]
    if is_fusion:
        return pd.DataFrame({"slides": slides, "mri": [draw_mri_case(seed) for seed in seeds]})
    return np.fromiter(slides, object)


def compute_outputs(model):
    """Return labels and scores for unseen images, and the input of the pipeline's last step."""
    X = make_rows(model, TEST_SEEDS)
    compute_scores = getattr(model, "decision_function", None) or model.predict_proba
    if hasattr(model, "branches"):
        pipeline, first_row = model.branches_["mri"], X["mri"][:1].tolist()
    else:
        pipeline, first_row = model if isinstance(model, Pipeline) else model.estimators_[-1], X[:1]
    features = pipeline[:-1].transform(first_row)[0]
    if is_case(features):  # the step is a network: use its features
        features = pipeline.transform(first_row)[0]
    if isinstance(features, list):  # tiles: use their mean colors
        features = np.mean(features, axis=(1, 2)).ravel()
    return {
        "labels": model.predict(X).tolist(),
        "scores": np.round(compute_scores(X), 6).tolist(),
        "features": np.round(features, 6).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--replace", action="store_true")
    os.environ["HISTOFEAT_ROSTER_KEY_FILE"] = str(KEY_FILE)
    replace = parser.parse_args().replace
    output_directory = Path(__file__).with_name(f"format{FORMAT_VERSION}")
    output_directory.mkdir(exist_ok=True)
    for stem, name in RECIPE_BY_FILE.items():
        path = output_directory / f"{stem}.histofeat"
        in_earlier_format = (
            any(output_directory.parent.glob(f"format*/{path.name}")) and not path.exists()
        )
        if in_earlier_format or (path.exists() and not replace):
            continue
        model = make_recipe(name)
        seeds = list_training_seeds(model)
        X, y = make_rows(model, seeds), np.where(seeds % 2, "large", "small")
        cohort = Cohort(X, y, seeds.astype(str))
        histofeat.save(model.fit(X, y), path, training=cohort)
        path.with_suffix(".json").write_text(json.dumps(compute_outputs(model)) + "\n")
        print(f"{path.name}: {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
