"""The 3-D networks with their default settings, on cases that they have not seen."""

import tempfile
import time

import numpy as np
import torch
from _common import get_data_directory, get_peak_megabytes, print_header, print_row
from sklearn.model_selection import KFold

from histofeat.datasets import make_cohort
from histofeat.deep import VolumeClassifier, VolumeSegmenter
from histofeat.radiology import MRICase

FILES = {"t1": "t1", "t1c": "t1ce", "t2": "t2", "flair": "flair"}


def read_case(directory):
    sequences = {name: directory / f"{stem}.nii.gz" for name, stem in FILES.items()}
    return MRICase(sequences, tumor_mask=directory / "seg.nii.gz", name=directory.name)


def segment_brats():
    cases = [
        read_case(directory)
        for directory in sorted(get_data_directory().glob("mri/brats18/Brats*"))
    ]
    print_header("held-out case", "whole-tumor Dice", "training, CPU s", "segmenting, CPU s")
    scores = []
    for train, test in KFold(4, shuffle=True, random_state=0).split(cases):
        start = time.process_time()
        segmenter = VolumeSegmenter().fit([cases[row] for row in train])
        training = time.process_time() - start
        for row in test:
            start = time.process_time()
            scores.append(segmenter.score([cases[row]]))
            duration = time.process_time() - start
            print_row(cases[row].name, f"{scores[-1]:.3f}", f"{training:.0f}", f"{duration:.1f}")
    print_row("mean", f"{np.mean(scores):.3f}", "", "")


def classify_synthetic_heads():
    with tempfile.TemporaryDirectory() as directory:
        patients = make_cohort(directory, n_patients=48, side=100, mpp=4, mri=True).by_patient()
        cases, labels = patients.X["mri"], patients.y
        start = time.process_time()
        classifier = VolumeClassifier().fit(cases[:24], labels[:24])
        training = time.process_time() - start
        accuracy = classifier.score(cases[24:], labels[24:])
        start = time.process_time()
        classifier.sample_features(cases[:1], 1000)
        sampling = time.process_time() - start
    print_header("accuracy, 24 synthetic heads", "training on 24, CPU s", "1,000 samples, CPU s")
    print_row(f"{accuracy:.2f}", f"{training:.0f}", f"{sampling:.0f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    segment_brats()
    classify_synthetic_heads()
    print(f"\nPeak memory: {get_peak_megabytes():.0f} MB")
