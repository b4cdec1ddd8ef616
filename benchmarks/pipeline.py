"""Measure the overhead of threads, caches, memory, and the first call in a process."""

import subprocess
import sys
import tempfile
import tracemalloc

from _common import list_tile_files, print_header, print_row, time_functions, use_one_thread

from histofeat.features import LBP, ColorStats, FeatureSet, Haralick

FIRST_CALL = """
import sys, time
start = time.perf_counter()
from histofeat.recipes import tissue_texture
imported = time.perf_counter()
tissue_texture()[0].transform([sys.argv[1]])
print(f"{imported - start:.2f} s + {time.perf_counter() - imported:.2f} s")
"""


def build_feature_set(**params):
    return FeatureSet([("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())], **params)


def measure_memory_overhead(files):
    tracemalloc.start()
    table = build_feature_set(cache=False).transform(files)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{(peak - table.nbytes) / 1e6:.1f} MB"


if __name__ == "__main__":
    use_one_thread()
    files = list_tile_files()
    print_header("work", "measured")
    one, two = time_functions(
        *(lambda n=n: build_feature_set(cache=False, n_jobs=n).transform(files) for n in (1, 2))
    )
    print_row(
        "color + Haralick + LBP from files, one thread", f"{one / len(files) * 1e6:.0f} µs each"
    )
    print_row("the same, two threads", f"{one / two:.2f}x")
    with tempfile.TemporaryDirectory() as directory:
        for name, extractor in [
            ("memory cache hit, `Haralick`", Haralick()),
            ("memory cache hit, all three", build_feature_set()),
            ("disk cache hit, `Haralick`", Haralick(cache=directory)),
        ]:
            duration = time_functions(lambda extractor=extractor: extractor.transform(files))[0]
            print_row(name, f"{duration / len(files) * 1e6:.1f} µs each")
    for copies in (1, 10):
        print_row(
            f"memory beyond the result, {copies * len(files):,} files",
            measure_memory_overhead(files * copies),
        )
    command = [sys.executable, "-c", FIRST_CALL, files[0]]
    outputs = [subprocess.check_output(command, text=True).strip() for _ in range(2)]
    print_row("new process: import + first tile", outputs[-1])
