"""Speed and accuracy of nucleus segmentation and measurement: cache off, one thread each side.

Arguments, if any, select the tables: speed, scaling, accuracy.
"""

from functools import partial

import numpy as np
import pandas as pd
from _common import (
    format_number,
    get_peer,
    list_tile_files,
    load_annotated_nuclei,
    print_comparison,
    print_header,
    print_row,
    run_benchmarks,
    time_functions,
)
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.filters import gaussian, threshold_otsu
from skimage.measure import regionprops_table
from skimage.segmentation import watershed

from histofeat import metrics
from histofeat._data import STANDARD_STAINS
from histofeat.features import CellGraph, nucleus_table
from histofeat.io import Tile
from histofeat.segmentation import HysteresisNuclei, TrainableSegmenter, WatershedNuclei, mask_nms

SCORES = {
    "Dice": metrics.dice,
    "AJI": metrics.aggregated_jaccard,
    "PQ": metrics.panoptic_quality,
    "challenge score": metrics.challenge_score,
}


def run_otsu_watershed(tile):
    """Segment as scikit-image's gallery does, on red: it is faster than gray, and better."""
    red = gaussian(np.asarray(tile)[..., 0], 0.5 / tile.mpp)
    mask = red < threshold_otsu(red)
    distance = ndimage.distance_transform_edt(mask)
    peaks = peak_local_max(distance, round(2.5 / tile.mpp), exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return watershed(-distance, markers, mask=mask)


def compute_nucleus_tables(columns, pairs):
    return [nucleus_table(*pair, mpp=0.25, columns=columns, channel="gray") for pair in pairs]


def compute_cell_graphs(pairs):
    for gray, labels in pairs:
        CellGraph(segmenter=lambda _, labels=labels: labels, cache=False).transform(
            [Tile(gray, 0.25)]
        )


def time_measurements():
    tiles, maps = (each[::4] for each in load_annotated_nuclei("monuseg"))
    large = [(t.load().channel("gray").copy(), m) for t, m in zip(tiles, maps, strict=True)]
    sizes = [tuple(plane[:250, :250].copy() for plane in pair) for pair in large], large
    print_header(
        "given the masks", "peer", "250 px: ms", "times faster", "1,000 px: ms", "times faster"
    )
    shape = ["AREA_PIXELS_COUNT", "MAJOR_AXIS_LENGTH", "MINOR_AXIS_LENGTH", "ECCENTRICITY"]
    nyxus = get_peer("nyxus", "nuclei", features=(*shape, "PERIMETER", "SOLIDITY", "MEAN"))
    properties = ["area", "axis_major_length", "axis_minor_length", "eccentricity", "perimeter"]
    regionprops = partial(regionprops_table, properties=[*properties, "solidity", "intensity_mean"])
    shape_flags = {"gradient_features_flag": False, "haralick_features_flag": False}
    peers = {
        "Nyxus": nyxus,
        "`regionprops_table`": lambda pair: regionprops(*pair[::-1]),
        "HistomicsTK, which has more columns": get_peer("histomicstk", "table", **shape_flags),
    }
    print_comparison(
        "Shape and intensity", partial(compute_nucleus_tables, ["shape", "intensity"]), peers, sizes
    )
    texture_flags = {"morphometry_features_flag": False, "intensity_features_flag": False}
    peers = {"HistomicsTK": get_peer("histomicstk", "table", **texture_flags)}
    print_comparison(
        "Gradient and texture",
        partial(compute_nucleus_tables, ["gradient", "texture"]),
        peers,
        sizes,
    )
    print_comparison(
        "`CellGraph`", compute_cell_graphs, {"HistomicsTK": get_peer("histomicstk", "graph")}, sizes
    )

    print_header("`WatershedNuclei`", "peer", "ms", "times faster")
    detect = get_peer("histomicstk", "detection", stains=STANDARD_STAINS)
    peers = {
        "scikit-image Otsu + watershed": run_otsu_watershed,
        "HistomicsTK": detect and (lambda tile: detect((np.asarray(tile), tile.mpp))),
    }
    for name, images in {
        "1,000 px at 0.25 µm/px": tiles,
        "About 550 px at 0.5 µm/px": [
            tile for tile in load_annotated_nuclei("cpm15")[0] if tile.mpp == 0.5
        ],
        "150 px at 0.495 µm/px": [
            Tile(np.asarray(Tile(p)), 0.495) for p in list_tile_files()[::25]
        ],
    }.items():
        print_comparison(name, WatershedNuclei(cache=False).transform, peers, [images])


def build_synthetic_tasks(grid_size):
    """Return the tasks on `grid_size`² synthetic nuclei, in a jittered grid."""
    cells = np.zeros((grid_size, 10, grid_size, 10), np.int32)
    rows, columns = np.indices((grid_size, grid_size))
    top, left = np.random.default_rng(0).integers(0, 4, (2, grid_size, grid_size))
    for y, x in np.ndindex(6, 6):
        cells[rows, top + y, columns, left + x] = 1 + rows * grid_size + columns
    labels = cells.reshape(10 * grid_size, -1)
    shifted = np.roll(labels, 1, axis=1)
    tile = Tile(np.uint8(np.where(labels[..., None], (90, 50, 140), (225, 160, 200))), 0.7)
    graph = CellGraph(segmenter=lambda rgb: labels, cache=False)
    return {
        "`WatershedNuclei`": partial(WatershedNuclei(cache=False).transform, [tile]),
        "`nucleus_table`": partial(nucleus_table, tile, labels),
        "`CellGraph`": partial(graph.transform, [tile]),
        "`mask_nms`": partial(mask_nms, [labels, shifted]),
        "`aggregated_jaccard`": partial(metrics.aggregated_jaccard, labels, shifted),
        "`mask_average_precision`": partial(metrics.mask_average_precision, labels, shifted),
    }


def time_scaling():
    grid_sizes = 100, 317
    print_header(
        "µs per synthetic nucleus", *(f"{grid_size**2:,} nuclei" for grid_size in grid_sizes)
    )
    tasks = [build_synthetic_tasks(grid_size) for grid_size in grid_sizes]
    for name in tasks[0]:
        times = time_functions(*(each[name] for each in tasks), rounds=1)
        print_row(name, *map(format_number, np.array(times) * 1e6 / np.square(grid_sizes)))


def predict_held_out(tiles, maps, folds=5):
    predicted = [None] * len(tiles)
    for fold in range(folds):
        train = [i for i in range(len(tiles)) if i % folds != fold]
        model = TrainableSegmenter().fit([tiles[i] for i in train], [maps[i] for i in train])
        predicted[fold::folds] = model.transform(tiles[fold::folds])
    return predicted


def score_segmenters():
    print_header("segmenter", "data", *SCORES)
    sets = {name: load_annotated_nuclei(name) for name in ("cpm15", "monuseg")}
    for (name, (tiles, maps)), other in zip(sets.items(), reversed(sets), strict=True):
        trained = TrainableSegmenter().fit(*sets[other])
        for segmenter, predicted in {
            "scikit-image Otsu + watershed": list(map(run_otsu_watershed, tiles)),
            "`HysteresisNuclei`": HysteresisNuclei().transform(tiles),
            "`WatershedNuclei`": WatershedNuclei().transform(tiles),
            "`TrainableSegmenter`, 5 folds of images": predict_held_out(tiles, maps),
            f"`TrainableSegmenter`, trained on {other}": trained.transform(tiles),
        }.items():
            means = [
                np.mean(list(map(score, maps, predicted, strict=True))) for score in SCORES.values()
            ]
            print_row(segmenter, name, *(f"{mean:.3f}" for mean in means))

    print_header("colorectal tiles", "nuclei per tile, mean", "tiles with none")
    paths = list_tile_files()
    label_maps = WatershedNuclei().transform([Tile(path, 0.495) for path in paths])
    counts = pd.Series(
        [labels.max() for labels in label_maps], [path.parent.name for path in paths]
    )
    for name, each in counts.groupby(level=0):
        print_row(name, f"{each.mean():.1f}", f"{(each == 0).mean():.0%}")


if __name__ == "__main__":
    run_benchmarks(
        {"speed": time_measurements, "scaling": time_scaling, "accuracy": score_segmenters}
    )
