"""Time and score the component and gland segmenters: cache off, one thread each side.

Arguments, if any, select the tables: speed, components, glands.
"""

import cv2
import numpy as np
import pandas as pd
from _common import (
    format_number,
    get_data_directory,
    list_tile_files,
    load_real_tiles,
    print_header,
    print_row,
    run_benchmarks,
    time_functions,
)
from _tissue_peers import compute_potts_energy, run_pymaxflow_expansion, run_sklearn_emlda
from maxflow.fastmin import aexpansion_grid

from histofeat._data import Pixels
from histofeat.io import Tile
from histofeat.metrics import dice, object_f1
from histofeat.segmentation import Component, EMLDASegmenter, GlandSegmenter, GraphCutSegmenter
from histofeat.segmentation._components import initialize_components, make_palette


def time_segmenters():
    """Peers receive their initial labels or energy, which histofeat's time includes."""
    images = load_real_tiles(500)[:3]
    print_header("500 px tile", "peer", "ms", "times faster", "agreement")

    def compare_times(segmenter, peer_name, peer, agreement):
        duration, peer_duration = time_functions(
            lambda: segmenter.transform(images), peer, rounds=2
        )
        cells = (
            format_number(1000 * duration / len(images)),
            format_number(peer_duration / duration),
        )
        note = agreement(segmenter.transform(images), peer())
        print_row(f"`{type(segmenter).__name__}`", peer_name, *cells, note)

    starts = []
    for colors, counts, index in (make_palette(Pixels(image)) for image in images):
        by_color = colors.astype(float), *initialize_components(colors, counts)
        starts.append([array[index.ravel()] for array in by_color])
    compare_times(
        EMLDASegmenter(cache=False),
        "scikit-learn's LDA",
        lambda: [run_sklearn_emlda(*start) for start in starts],
        lambda actual, expected: f"{np.mean(np.ravel(actual) == np.ravel(expected)):.2%} of pixels",
    )

    cut = GraphCutSegmenter(cache=False)
    energies = [cut._build_energy(Pixels(image)) for image in images]

    def format_max_excess(*results):
        actual, expected = (
            np.array(list(map(compute_potts_energy, energies, maps, strict=True)))
            for maps in results
        )
        return f"energy at most {np.max(actual / expected - 1):+.3%}"

    compare_times(
        cut,
        "PyMaxflow",
        lambda: [run_pymaxflow_expansion(energy, cut.n_cycles) for energy in energies],
        format_max_excess,
    )
    unary = [
        np.moveaxis(costs[:, index], 0, -1).astype(float, order="C")
        for costs, index, _, _ in energies
    ]
    potts = (1 - np.eye(4)) * energies[0].right_weights.mean()
    compare_times(
        cut,
        "PyMaxflow's `aexpansion_grid`",
        lambda: [aexpansion_grid(costs, potts, cut.n_cycles) for costs in unary],
        lambda *_: "the peer ignores contrast",
    )


def iter_annotated_images(directory, masks):
    for path in sorted((get_data_directory() / directory / "images").iterdir()):
        yield path, cv2.imread(str(path.parents[1] / masks / f"{path.stem}.png"), -1)


def score_components():
    """Only nuclei have reference masks. The color rules were tuned on cpm15."""
    print_header("Dice of the nuclei component", "cpm15", "monuseg")
    for segmenter in (EMLDASegmenter(), GraphCutSegmenter()):
        scores = [
            [
                dice(true, segmenter.transform([path])[0] == Component.NUCLEI)
                for path, true in iter_annotated_images(directory, "nuclei")
            ]
            for directory in ("cpm15", "monuseg")
        ]
        print_row(type(segmenter).__name__, *(f"{np.mean(each):.3f}" for each in scores))


def score_glands():
    """Score by patient group: the rules were tuned on patients 1 to 9."""
    directory = get_data_directory() / "glas"
    cohort = pd.read_csv(directory / "cohort.csv", index_col="path")
    for path, true in iter_annotated_images("glas", "glands"):
        row = f"images/{path.name}"
        predicted = GlandSegmenter().transform([Tile(path, cohort.loc[row, "mpp"])])[0]
        cohort.loc[row, ["dice", "f1"]] = dice(true, predicted), object_f1(true, predicted)
    print_header("GlaS", "patients", "images", "pixel Dice", "object F1")
    for label, images in cohort.groupby("label"):
        for first, last in ((1, 9), (10, 16), (1, 16)):
            scores = images.loc[images["patient"].between(first, last), ["dice", "f1"]]
            means = (f"{mean:.3f}" for mean in scores.mean())
            print_row(label, f"{first} to {last}", len(scores), *means)

    print_header("images without glands", "images", "with a false gland")
    scales = pd.read_csv(get_data_directory() / "cpm15/index.csv")["mpp"]
    glioma = [path for path, _ in iter_annotated_images("cpm15", "nuclei")]
    groups = {"cpm15": list(map(Tile, glioma, scales, strict=True))}
    for name in ("02_STROMA", "04_LYMPHO", "07_ADIPOSE", "08_EMPTY"):
        groups[name] = [Tile(path, 0.495) for path in list_tile_files() if path.parent.name == name]
    for name, tiles in groups.items():
        print_row(name, len(tiles), sum(each.any() for each in GlandSegmenter().transform(tiles)))


if __name__ == "__main__":
    run_benchmarks(
        {"speed": time_segmenters, "components": score_components, "glands": score_glands}
    )
