"""Accuracy, calibration, flags and cost of the default recipes, within and across laboratories."""

from functools import partial

import numpy as np
import pandas as pd
import skimage.data
from _common import (
    format_number,
    get_data_directory,
    load_real_tiles,
    print_header,
    print_row,
    run_benchmarks,
    time_functions,
)
from accuracy import format_score, load_public_cohorts

from histofeat.classifiers import PatientLDA
from histofeat.datasets import load_cohort
from histofeat.evaluation import detect_out_of_distribution, evaluate, fit_by_patient, validate
from histofeat.io import Tile
from histofeat.recipes import slide_classifier, tissue_texture

LABEL_MAP = {
    "epithelium": ["01_TUMOR", "06_MUCOSA"],
    "stroma": "02_STROMA",
    "lymphocytes": "04_LYMPHO",
}
NO_STRUCTURE = {"features__curvature": "drop", "features__blobs": "drop"}
BASELINE = NO_STRUCTURE | {"n_copies": 0, "lda": PatientLDA()}
VARIANTS = {
    "`tissue_texture()`": {},
    "without copies": {"n_copies": 0},
    "without `Curvature` and `BlobShape`": NO_STRUCTURE,
    "without either, and uncalibrated": BASELINE,
}


def compute_calibration_error(result):
    """Return the mean gap between confidence and accuracy, over ten equal-width bins."""
    confidences = result.scores.max(axis=1)
    gaps = confidences - (result.predictions == result.y)
    return np.abs(np.bincount(np.minimum(confidences * 10, 9).astype(int), gaps)).sum() / len(gaps)


def fit_on_kather(model):
    kather = load_public_cohorts()["Kather 2016"]
    return fit_by_patient(model, kather.subset(kather.y != "03_COMPLEX"))


def benchmark_transfer():
    cohort = load_cohort(get_data_directory() / "other_labs/cohort.csv")
    print_header("trained on Kather", "mean recall", "wrong with p > 0.9", "flagged")
    for name, params in VARIANTS.items():
        model = fit_on_kather(tissue_texture().set_params(**params))
        result = validate(model, cohort, label_map=LABEL_MAP)
        is_correct = pd.Series(result.predictions == result.y)
        recalls = is_correct.groupby([result.sites, result.y]).agg(["mean", "size"])
        is_confident = model.predict_proba(cohort.X).max(axis=1) > 0.9
        flags = result.out_of_distribution
        print_row(
            name,
            f"{recalls['mean'][recalls['size'] >= 10].mean():.3f}",
            f"{np.mean(is_confident & ~is_correct):.1%}",
            "" if flags is None else f"{flags.mean():.0%}",
        )


def benchmark_calibration():
    cohorts = load_public_cohorts()
    print_header("accuracy; calibration error; flagged", *cohorts)
    for name, params in VARIANTS.items():
        cells = []
        for cohort in cohorts.values():
            result = evaluate(tissue_texture().set_params(**params), cohort)
            flags = result.out_of_distribution
            cell = f"{result.balanced_accuracy:.3f}; {compute_calibration_error(result):.3f}"
            cells.append(cell if flags is None else f"{cell}; {flags.mean():.0%}")
        print_row(name, *cells)


def benchmark_flags():
    rng, model = np.random.default_rng(1), fit_on_kather(tissue_texture())

    def sample_crops(*names):
        images = [getattr(skimage.data, name)() for name in names for _ in range(20)]
        corners = (rng.integers(np.subtract(image.shape[:2], 150)) for image in images)
        return [im[y : y + 150, x : x + 150] for im, (y, x) in zip(images, corners, strict=True)]

    print_header("images", "flagged", "highest probability")
    for name, images in {
        "white and black": [np.full((150, 150, 3), value, np.uint8) for value in (0, 255)],
        "noise": list(rng.integers(256, size=(10, 150, 150, 3), dtype=np.uint8)),
        "crops of photographs": sample_crops("astronaut", "chelsea", "coffee", "rocket", "brick"),
        "crops of an immunostain": sample_crops("immunohistochemistry"),
    }.items():
        tiles = [Tile(image, 0.495) for image in images]
        count = detect_out_of_distribution(model, tiles).sum()
        print_row(name, f"{count} of {len(tiles)}", f"{model.predict_proba(tiles).max():.2f}")


def benchmark_msi():
    patients = load_cohort(get_data_directory() / "msi/cohort.csv").by_patient()
    print_header("held out", "AUC by patient", "balanced accuracy")
    for name, cv in {"each patient": None, "each hospital": "site"}.items():
        result = evaluate(slide_classifier(), patients, cv=cv)
        print_row(name, format_score(result, f"auc[{result.classes[0]}]"), format_score(result))


def benchmark_cost():
    print_header("ms per tile", "training", "prediction", "times that of the last variant")
    for size, repeat_count in ((150, 8), (512, 4)):
        tiles = load_real_tiles(size) * repeat_count
        y = np.arange(len(tiles)) % 2
        models = [tissue_texture(cache=False).set_params(**params) for params in ({}, BASELINE)]
        times = np.array(
            [
                time_functions(*(partial(model.fit, tiles, y) for model in models), rounds=1),
                time_functions(*(partial(model.predict, tiles) for model in models), rounds=1),
            ]
        )
        ratios = " and ".join(map(format_number, times[:, 0] / times[:, 1]))
        print_row(f"{size} px", *map(format_number, 1000 * times[:, 0] / len(tiles)), ratios)


if __name__ == "__main__":
    run_benchmarks(
        {
            "transfer": benchmark_transfer,
            "calibration": benchmark_calibration,
            "flags": benchmark_flags,
            "msi": benchmark_msi,
            "cost": benchmark_cost,
        }
    )
