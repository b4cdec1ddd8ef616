"""The experiments of the two-stage MSI paper, on annotated slides or on synthetic patients.

    python examples/predict_msi.py [OUTPUT_DIRECTORY] [--cohort slides.csv] [--outline CLASS]

With a cohort, the networks and their training are the paper's, which needs a GPU. With an output
directory, a held-out slide's heat map is saved there.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

from histofeat.datasets import load_cohort, make_cohort
from histofeat.evaluation import fit_by_patient, map_slide
from histofeat.preprocessing import label_tiles
from histofeat.recipes import msi_two_stage


def sample_labeled_tiles(patients, step, overlap):
    """Return tiles, their patients, and the patient's label for tumor or "normal" for the rest."""
    sampler = clone(step.sampler).set_params(overlap=0 if step.sampler.n_tiles else overlap)
    bags = sampler.transform(patients.X)
    bag_indices = np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])
    tiles = np.fromiter((tile for bag in bags for tile in bag), object)
    is_tumor = label_tiles(tiles, tissue=sampler.tissue) == step.outline
    labels = np.where(is_tumor, patients.y[bag_indices].astype(str), "normal")
    return tiles, patients.groups[bag_indices], labels


def predict_one_stage(model, train, test):
    """Classify tiles as normal or either tumor class with one network. Tumor tiles vote."""
    tiles, groups, labels = sample_labeled_tiles(train, model["tumor"], overlap=0.5)
    network = fit_by_patient(model["vote"].tile_estimator, tiles, labels, groups=groups)
    classes, bags = np.unique(train.y), model["tumor"].sampler.transform(test.X)
    votes = [(network.predict(bag)[:, None] == classes.astype(str)).sum(axis=0) for bag in bags]
    return classes[np.argmax(votes, axis=1)]


def run_experiments(patients, output_directory, n_test, segmenter, **params):
    """Print the paper's two tables."""
    rows = train_test_split(
        np.arange(len(patients)), test_size=n_test, stratify=patients.y, random_state=0
    )
    train, test = map(patients.subset, rows)
    print(f"Mean F1 of the classes, for {len(test)} held-out patients\n      two stages  one stage")
    for name, mpp in {"10x": 1.0, "20x": 0.5}.items():
        model = msi_two_stage(mpp=mpp, **params)
        model["tumor"].segmenter.set_params(**segmenter)
        model = fit_by_patient(model, train)
        predictions = model.predict(test.X), predict_one_stage(model, train, test)
        two_stage_f1, one_stage_f1 = (
            f1_score(test.y, labels, average="macro") for labels in predictions
        )
        print(f"  {name} {two_stage_f1:10.2f} {one_stage_f1:10.2f}")

    heat_map = map_slide(model, test.X[0][0])
    print(heat_map)
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
        heat_map.plot().figure_.savefig(output_directory / "msi.png")

    print("Mean F1 of the classes, for those patients' tiles of tumor at 20x")
    tiles, groups, labels = sample_labeled_tiles(train, model["tumor"], overlap=0.5)
    test_tiles, _, test_labels = sample_labeled_tiles(test, model["tumor"], overlap=0)
    is_training_tumor, is_test_tumor = labels != "normal", test_labels != "normal"
    network = clone(model["vote"].tile_estimator)
    periods = {"step": max(1, network.epochs // 4), "cosine": max(1, network.epochs // 5)}
    for schedule, optimizer in product(periods, ("rmsprop", "adam")):
        network.set_params(optimizer=optimizer, schedule=schedule, period=periods[schedule])
        fitted = fit_by_patient(
            network,
            tiles[is_training_tumor],
            labels[is_training_tumor],
            groups=groups[is_training_tumor],
        )
        predictions = fitted.predict(test_tiles[is_test_tumor])
        score = f1_score(test_labels[is_test_tumor], predictions, average="macro")
        print(f"  {schedule:<8}{optimizer:<9}{score:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("output", nargs="?", type=Path)
    parser.add_argument("--cohort")
    parser.add_argument("--outline", default="tumor")
    options = parser.parse_args()
    if options.cohort:
        patients = load_cohort(options.cohort).by_patient()
        run_experiments(patients, options.output, 0.2, {}, outline=options.outline, n_jobs=-1)
    else:
        print("These patients are synthetic and the networks tiny: the scores do not apply to MSI.")
        network_params = {
            "model": "test_resnet",
            "encoder": "test_resnet",
            "weights": None,
            "size": 64,
        }
        training_params = {"epochs": 3, "batch_size": 8, "learning_rate": 1e-3, "validation": 0}
        with tempfile.TemporaryDirectory() as directory:
            patients = make_cohort(directory, n_patients=20, side=320, mpp=0.5).by_patient()
            segmenter = {"epochs": 1, "learning_rate": 3e-4}
            run_experiments(
                patients,
                options.output,
                8,
                segmenter,
                n_tiles=8,
                augment=True,
                **network_params,
                **training_params,
            )
