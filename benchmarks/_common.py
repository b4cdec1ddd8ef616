"""Timing, data loading and table output for the benchmarks."""

import os
import pickle
import re
import subprocess
import sys
import time
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from threadpoolctl import threadpool_limits

from histofeat.io import Tile


class PeerWorker:
    """The client of `_peer_worker.py`, which runs in the environment of `install_peers.sh`."""

    def __init__(self, python):
        self.python, self.transfer_seconds = python, 0.0

    @cached_property
    def process(self):
        # With -I, radiomics.py in this directory does not shadow PyRadiomics.
        command = [self.python, "-I", Path(__file__).with_name("_peer_worker.py")]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)

    def call_function(self, name, argument, **options):
        start = time.perf_counter()
        pickle.dump((name, argument, options), self.process.stdin)
        self.process.stdin.flush()
        result, duration = pickle.load(self.process.stdout)
        self.transfer_seconds += time.perf_counter() - start - duration
        return result


PEER_WORKER = PeerWorker(Path(__file__).resolve().parents[1] / ".venv-peers/bin/python")


def get_peer(library, task, **options):
    """Return the worker's ``run_<library>_<task>`` of one item, or None if it is not installed."""
    if PEER_WORKER.python.exists() and PEER_WORKER.call_function("import_library", library):
        return partial(PEER_WORKER.call_function, f"run_{library}_{task}", **options)
    return None


def use_one_thread():
    cv2.setNumThreads(1)
    threadpool_limits(1)


def get_data_directory():
    if "HISTOFEAT_DATA" not in os.environ:
        sys.exit("Set HISTOFEAT_DATA to the directory of public data (see data/README.md).")
    return Path(os.environ["HISTOFEAT_DATA"])


def list_tile_files():
    return sorted((get_data_directory() / "kather2016").glob("*/*.webp"))


def load_real_tiles(size):
    """Return RGB arrays: colorectal tiles of 150 px, or larger crops of GlaS images."""
    if size == 150:
        return [np.asarray(Tile(path)) for path in list_tile_files()[::25]]
    images = (
        np.asarray(Tile(path)) for path in sorted((get_data_directory() / "glas/images").iterdir())
    )
    return [image[:size, :size].copy() for image in images if min(image.shape[:2]) >= size][::7]


def load_annotated_nuclei(name):
    """Return a data set's tiles, decoded, and their label maps."""
    directory = get_data_directory() / name
    paths = sorted((directory / "images").iterdir())
    scales = pd.read_csv(directory / "index.csv").mpp if name == "cpm15" else [0.25] * len(paths)
    tiles = [Tile(np.asarray(Tile(path)), mpp) for path, mpp in zip(paths, scales, strict=True)]
    return tiles, [np.asarray(Image.open(directory / f"nuclei/{path.stem}.png")) for path in paths]


def time_functions(*functions, rounds=5):
    """Return each function's best time in seconds. Calls are interleaved, so drift affects all."""
    best = [np.inf] * len(functions)
    for _ in range(rounds + 1):
        for index, function in enumerate(functions):
            best[index] = min(best[index], time_call(function))
    return best


def time_call(function):
    """Return the duration of a call, excluding any transfer to and from the peers' process."""
    start = time.perf_counter() - PEER_WORKER.transfer_seconds
    function()
    return time.perf_counter() - PEER_WORKER.transfer_seconds - start


def get_peak_megabytes():
    """Return this process's peak resident memory, as Linux records it."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def format_number(value):
    """Format a timing with two or three significant digits."""
    digits = 0 if value >= 10 else 1 if value >= 1 else 2
    return f"{float(f'{value:.3g}'):,.{digits}f}"


def print_comparison(task_name, transform, peers, inputs, unit=1e-3):
    """Print the time per item for each of `inputs`, and the speedup over each peer.

    `transform` takes a list of items, and a peer takes one. A slow peer is timed on a sample.
    """
    installed_peers = {name: peer for name, peer in peers.items() if peer}
    rows = {name: [] for name in peers or ["none"]}
    for items in inputs:
        samples = [_subsample_items(peer, items) for peer in installed_peers.values()]
        runs = [
            partial(_call_on_each, *pair)
            for pair in zip(installed_peers.values(), samples, strict=True)
        ]
        times = np.divide(
            time_functions(partial(transform, items), *runs, rounds=2),
            [*map(len, [items, *samples])],
        )
        speedups = dict(zip(installed_peers, map(format_number, times[1:] / times[0]), strict=True))
        for index, (name, row) in enumerate(rows.items()):
            speedup = speedups.get(name, "not installed" if peers else "")
            row += "" if index else format_number(times[0] / unit), speedup
    for index, (name, row) in enumerate(rows.items()):
        print_row("" if index else task_name, name, *row)


def _subsample_items(peer, items, limit=0.3):
    return items[:: 1 + int(len(items) * time_call(partial(peer, items[0])) / limit)]


def _call_on_each(function, items):
    for item in items:
        function(item)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))


def run_benchmarks(benchmarks):
    """Run the `benchmarks` whose keys are in ``sys.argv``, or else all, on one thread."""
    if not benchmarks.keys() >= set(sys.argv[1:]):
        sys.exit(f"The benchmarks are {', '.join(benchmarks)}.")
    use_one_thread()
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
