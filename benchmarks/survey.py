"""Time every estimator and command at several sizes, to reveal superlinear costs.

Arguments select tables (sizes, counts, routes, rows, commands, demo); any others select
estimators or commands by substring. The networks and radiology have their own scripts.
"""

import ctypes
import gc
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pyvips
import typer
from _common import (
    format_number,
    get_data_directory,
    get_peak_megabytes,
    print_header,
    print_row,
    use_one_thread,
)
from shapely import box
from sklearn.base import clone, is_classifier

from histofeat.bags import Bag
from histofeat.base import RowStep, Segmenter
from histofeat.cli._app import app
from histofeat.datasets import make_cohort
from histofeat.features import ColorStats, clear_cache
from histofeat.io import Slide, Tile

# test_contracts lists every public estimator, with its required arguments.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import test_contracts as contracts

MPP = 0.46  # differs from every default, so that steps resample
MAX_RUN_SECONDS = 4  # a run that is predicted to take longer is skipped
FIRST_CALLS = """
import os, pickle, sys, time, numpy
steps, tiles = pickle.load(sys.stdin.buffer)
for step in steps:
    if os.fork() == 0:  # a process that has imported everything, and run nothing
        start = time.process_time()
        numpy.asarray(step.transform(tiles)[0])
        print(time.process_time() - start, flush=True)
        os._exit(0)
    os.wait()
"""
COMMAND = """
import atexit, pathlib, re, sys
from histofeat.cli import main
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
sys.exit(main())
"""


def is_selected(name):
    patterns = [pattern for pattern in sys.argv[1:] if pattern not in BENCHMARKS]
    return not patterns or any(pattern in name for pattern in patterns)


def iter_selected_estimators(estimators):
    for each in estimators:
        name, package = type(each).__name__, type(each).__module__.split(".")[1]
        if (
            each in contracts.DEFAULT_ESTIMATORS
            and is_selected(name)
            and package not in ("deep", "radiology")
        ):
            yield f"`{name}`", clone(each)


@cache
def build_mosaic():
    """Return 4,096 px of breast tissue, from images on which nothing was tuned for speed."""
    paths = sorted((get_data_directory() / "breakhis/images").iterdir())
    images = [np.asarray(Tile(path))[:456, :700] for path in paths[::2][:54]]
    return np.vstack([np.hstack(images[row::9]) for row in range(9)])[:4096, :4096].copy()


def sample_crops(image, size, count, seed=0):
    corners = np.random.default_rng(seed).integers(0, len(image) + 1 - size, (count, 2))
    return [image[y : y + size, x : x + size].copy() for y, x in corners]


def sample_tiles(size, count, seed=0):
    return [Tile(image, MPP) for image in sample_crops(build_mosaic(), size, count, seed)]


def build_lymphocyte_mosaic(size):
    """Return a mosaic of lymphocytes."""
    paths = sorted((get_data_directory() / "kather2016/04_LYMPHO").iterdir())[::4][:49]
    images = [np.asarray(Tile(path)) for path in paths]
    return np.vstack([np.hstack(images[row::7]) for row in range(7)])[:size, :size].copy()


def iter_image_steps():
    """Yield each step on images, fitted, compiled, and with its cache off."""
    tiles = sample_tiles(128, 8)
    masks = [np.asarray(tile)[..., 0] < 150 for tile in tiles]
    for name, step in iter_selected_estimators(contracts.IMAGE_TRANSFORMERS):
        y = masks if isinstance(step, Segmenter) else [0, 1] * 4
        apply_step(contracts.set_supported_params(step, cache=False).fit(tiles, y), tiles)
        yield name, step


def apply_step(step, tiles, n_jobs=1):
    """Transform, and force the evaluation of lazy results."""
    if isinstance(step, RowStep) and not isinstance(step, Segmenter):
        return ColorStats(cache=False, n_jobs=n_jobs).transform(step.transform(tiles))
    return contracts.set_supported_params(step, n_jobs=n_jobs).transform(tiles)


def measure_time(function, clock=time.process_time):
    """Return the seconds that a call takes: the best of up to five, if it is short."""
    times = []
    while len(times) < 5 and sum(times) < 0.05:
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def measure_time_and_memory(function):
    """Also return by how much the call raises the resident memory, on Linux."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = get_peak_megabytes()
    return measure_time(function), (get_peak_megabytes() - before) * 2**20


def measure_scaling(build_task, item_counts):
    """Return the µs per item at each count within MAX_RUN_SECONDS, and the last kB per item."""
    cells, each = [], 0
    for count in item_counts:
        if each * count <= MAX_RUN_SECONDS:
            each, memory = np.divide(measure_time_and_memory(build_task(count)), count)
            cells.append(format_number(each * 1e6))
    return *cells, *[""] * (len(item_counts) - len(cells)), format_number(memory / 1000)


def time_image_sizes():
    inputs = {f"{size:,} px": sample_tiles(size, n) for size, n in [(50, 40), (257, 8), (1001, 2)]}
    inputs["blank"] = [Tile(np.full((1001, 1001, 3), 240, np.uint8), MPP)]
    inputs["crowded"] = [Tile(build_lymphocyte_mosaic(1001), MPP)]
    print_header("ns a pixel", *inputs, "4,096 px", "of which system", "its bytes a pixel")
    for name, step in iter_image_steps():
        times = [
            measure_time(partial(apply_step, step, tiles))
            / len(tiles)
            / tiles[0].source.array[..., 0].size
            for tiles in inputs.values()
        ]
        before = os.times()
        duration, memory = measure_time_and_memory(
            partial(apply_step, step, [Tile(build_mosaic(), MPP)])
        )
        user, system = np.subtract(os.times(), before)[:2]
        times += duration / 4096**2, duration * system / (user + system) / 4096**2
        print_row(
            name, *(format_number(each * 1e9) for each in times), format_number(memory / 4096**2)
        )


def time_image_counts():
    tiles, numbers = sample_tiles(50, 1000), (10, 1000, 10_000, 100_000)

    def build_task(step, count):
        return partial(apply_step, step, list(itertools.islice(itertools.cycle(tiles), count)))

    print_header("µs an image of 50 px", *(f"{n:,} images" for n in numbers), "kB an image")
    for name, step in iter_image_steps():
        print_row(name, *measure_scaling(partial(build_task, step), numbers))


def time_sources():
    with tempfile.TemporaryDirectory() as directory:
        path, size = f"{directory}/slide.tif", (301, 301)
        options = {"tile_width": 256, "tile_height": 256, "compression": "jpeg", "Q": 80}
        pyvips.Image.new_from_array(build_mosaic()).tiffsave(
            path, tile=True, pyramid=True, **options
        )
        # More than the reader keeps decoded from one round to the next.
        slide_tiles = [
            Slide(path, MPP).tile((301 * x, 301 * y), size) for y, x in np.ndindex(3, 13)
        ]
        arrays = [Tile(np.asarray(tile), MPP) for tile in slide_tiles]
        files = [Tile(f"{directory}/{index}.jpg", MPP) for index in range(len(slide_tiles))]
        for array, file in zip(arrays, files, strict=True):
            cv2.imwrite(file.path, np.asarray(array)[..., ::-1])
        columns = "arrays", "JPEG files", "a slide", "two threads: times as fast", "first call"
        print_header("ms a tile of 301 px", *columns)
        steps = dict(iter_image_steps())
        task = pickle.dumps((list(steps.values()), files[:1]))
        first_call_times = subprocess.check_output(
            [sys.executable, "-c", FIRST_CALLS], input=task
        ).split()
        for (name, step), first in zip(steps.items(), first_call_times, strict=True):
            times = [
                measure_time(partial(apply_step, step, X)) / len(X)
                for X in (arrays, files, slide_tiles)
            ]
            repeated_files = files * int(
                1 + 0.3 / len(files) / times[1]
            )  # a pool takes 10 ms to start
            speedup = (
                times[1]
                * len(repeated_files)
                / measure_time(partial(apply_step, step, repeated_files, 2), time.perf_counter)
            )
            cells = *(1000 * each for each in times), speedup, 1000 * float(first)
            print_row(name, *map(format_number, cells))


def time_row_counts():
    """Fit and apply the other estimators: to 50 features, images of 50 px, or bags of ten."""
    numbers = 20, 200, 2000, 20_000

    def build_task(step, count):
        y = np.resize(list("abc" if hasattr(step, "tree") else "ab"), count)
        rng = np.random.default_rng(0)
        if step in on_matrices:
            X = rng.normal(size=(count, 50))
        elif type(step).__name__ in ("BagPooling", "BagDissimilarity"):
            X = list(map(Bag, rng.normal(size=(count, 10, 50))))
        elif type(step).__name__ == "TumorSampler":
            annotations = {"tumor": box(0, 0, 72, 72)}
            X = [
                Slide(image, MPP, annotations)
                for image in sample_crops(build_lymphocyte_mosaic(1001), 72, count)
            ]
        elif type(step).__name__ in on_patients:
            X = [sample_tiles(50, 10, seed) for seed in range(count)]
        else:
            X = sample_tiles(50, count)
        return partial(fit_and_apply, step, X, y)

    steps = dict(
        iter_selected_estimators(contracts.MATRIX_ESTIMATORS + contracts.COMPOSITE_ESTIMATORS)
    )
    on_matrices = [
        step for step in steps.values() if contracts.get_tags(step).input_tags.two_d_array
    ]
    on_patients = {type(each).__name__ for each in contracts.BAG_ESTIMATORS}
    print_header("µs a row, to fit and apply", *(f"{n:,} rows" for n in numbers), "kB a row")
    for name, step in steps.items():
        build_task(
            contracts.set_supported_params(step, min_tissue=0, sampler__min_tissue=0), numbers[0]
        )()
        print_row(name, *measure_scaling(partial(build_task, step), numbers))


def fit_and_apply(step, X, y):
    clear_cache()
    return step.fit(X, y).predict(X) if is_classifier(step) else step.fit_transform(X, y)


def run_command(arguments, directory, **variables):
    start = time.perf_counter()
    command = [sys.executable, "-c", COMMAND, *arguments.split()]
    process = subprocess.run(
        command, cwd=directory, env=os.environ | variables, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"histofeat {arguments} failed: {process.stderr}")
    return format_number(time.perf_counter() - start), format_number(
        int(process.stdout.split()[-1]) / 1024
    )


def time_commands():
    """Take ten times the tiles from the same synthetic slides, which are slow to draw."""
    tiling = "--recipe tissue_texture --tile-size 64 --n-tiles {n}"
    arguments = {
        "fit": f"training.csv --out {{n}}.histofeat {tiling}",
        "evaluate": f"training.csv --out results {tiling}",
        "extract": f"training.csv --out table.csv {tiling}",
        "predict": "{n}.histofeat new.csv --out table.csv --n-tiles {n}",
        "validate": "{n}.histofeat new.csv --out results --n-tiles {n}",
        "map": "{n}.histofeat {slide} --out results --tile-size {side}",
        "inspect": "{slide} --out tissue.png --tile-size 64 --n-tiles {n}",
    }
    if missing := typer.main.get_command(app).commands.keys() - {*arguments, "demo"}:
        sys.exit(f"Add survey arguments for these commands: {', '.join(missing)}.")
    print_header("command", "s", "peak MB", "ten times the tiles: s", "peak MB")
    with tempfile.TemporaryDirectory() as directory:
        slide = make_cohort(directory, n_patients=16, mpp=0.5).X[-1].path
        table = pd.read_csv(f"{directory}/cohort.csv")
        table[:8].to_csv(f"{directory}/training.csv", index=False)
        table[8:].to_csv(f"{directory}/new.csv", index=False)
        for name, text in arguments.items():
            if is_selected(name) or name == "fit":
                runs = [text.format(n=n, side=s, slide=slide) for n, s in [(20, 100), (200, 32)]]
                cells = (cell for run in runs for cell in run_command(f"{name} {run}", directory))
                print_row(f"`{name}`", *cells)


def time_demo():
    print_header("`histofeat demo`", "s", "peak MB")
    with tempfile.TemporaryDirectory() as directory:
        for index, name in enumerate(("With no kernel compiled, as after an install", "Again")):
            cells = run_command(
                f"demo --out {index}", directory, NUMBA_CACHE_DIR=f"{directory}/kernels"
            )
            print_row(name, *cells)


BENCHMARKS = {
    "sizes": time_image_sizes,
    "counts": time_image_counts,
    "routes": time_sources,
    "rows": time_row_counts,
    "commands": time_commands,
    "demo": time_demo,
}

if __name__ == "__main__":
    use_one_thread()
    gc.freeze()  # otherwise garbage collections traverse all of torch's objects
    warnings.simplefilter("ignore", UserWarning)  # small tiles and random labels cause many
    for name in [name for name in sys.argv[1:] if name in BENCHMARKS] or BENCHMARKS:
        BENCHMARKS[name]()
