"""Accuracy of `MaskRCNNNuclei` on cpm15, with images held out, beside `WatershedNuclei`.

With a GPU it trains with the paper's settings, and without one a small network, on one thread. The
argument, if any, is a directory for checkpoints, from which a stopped run resumes.
"""

import copy
import sys
import time
from functools import partial

import numpy as np
import torch
from _common import load_annotated_nuclei, print_header, print_row, use_one_thread

from histofeat import metrics
from histofeat.deep import MaskRCNNNuclei
from histofeat.io import Tile
from histofeat.segmentation import WatershedNuclei

REDUCED = {
    "encoder": "resnet18.a1_in1k",
    "size": 128,
    "mpp": 0.4,
    "width": 64,
    "n_regions": 48,
    "epochs": 20,
    "stages": (0.1, 0.8),
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "batch_size": 4,
}
SCORES = {
    "mask AP, IoU 0.05-0.95": partial(
        metrics.mask_average_precision, thresholds=np.arange(1, 20) / 20
    ),
    "mask AP, IoU 0.5-0.95": metrics.mask_average_precision,
    "challenge score": metrics.challenge_score,
    "Dice": metrics.dice,
    "AJI": metrics.aggregated_jaccard,
}


def print_scores(segmenter, data, maps, predicted):
    table = np.array([list(map(score, maps, predicted, strict=True)) for score in SCORES.values()])
    errors = table.std(axis=1, ddof=1) / np.sqrt(len(maps))
    print_row(
        segmenter, data, *map("{:.3f} ± {:.3f}".format, table.mean(axis=1), errors, strict=True)
    )


def get_member(ensemble, n):
    network = copy.copy(ensemble)
    network.weights_ = ensemble.weights_[n : n + 1]
    return network


def main(checkpoint=None):
    has_gpu = torch.cuda.is_available()
    if not has_gpu:
        use_one_thread()
        torch.set_num_threads(1)
    model = MaskRCNNNuclei(**({} if has_gpu else REDUCED), checkpoint=checkpoint)

    def prepare_tiles(tiles):
        """Drop `mpp` for the default model, which uses both magnifications unscaled."""
        return [Tile(np.asarray(tile)) for tile in tiles] if has_gpu else tiles

    tiles, maps = load_annotated_nuclei("cpm15")
    start = time.process_time()
    model.fit(prepare_tiles(tiles), maps)
    print(f"{model}\nTraining took {(time.process_time() - start) / 60:.1f} min of CPU time.")

    # No network stops early, so its held-out fold does not influence it.
    held_out = {
        row: get_member(model, n).transform(prepare_tiles([tiles[row]]))[0]
        for n, rows in enumerate(model.held_out_)
        for row in rows
    }
    print_header("segmenter (mean over images ± standard error)", "data", *SCORES)
    print_scores("`WatershedNuclei`", "cpm15", maps, WatershedNuclei().transform(tiles))
    print_scores(
        "each network on its own fold", "cpm15", maps, [held_out[n] for n in sorted(held_out)]
    )

    tiles, maps = load_annotated_nuclei("monuseg")
    print_scores("`WatershedNuclei`", "monuseg", maps, WatershedNuclei().transform(tiles))
    print_scores(
        "the first network", "monuseg", maps, get_member(model, 0).transform(prepare_tiles(tiles))
    )
    print_scores("the ensemble", "monuseg", maps, model.transform(prepare_tiles(tiles)))


if __name__ == "__main__":
    main(*sys.argv[1:])
