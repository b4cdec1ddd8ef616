"""Time slide reading and stain normalization beside their peers, one thread each side.

The large slides are synthetic: a strip of real tissue, repeated. Arguments, if any, select the
tables: reading, stains, quality, and huge, which needs 1 GB of temporary disk space.
"""

import subprocess
import sys
import tempfile
from functools import partial

import cv2
import features
import numpy as np
import openslide
import pyvips
from _common import (
    format_number,
    get_data_directory,
    get_peer,
    load_real_tiles,
    print_comparison,
    print_header,
    print_row,
    run_benchmarks,
    time_functions,
)
from skimage.color import rgb2hed
from torchstain import normalizers

from histofeat._data import STANDARD_STAINS
from histofeat.features import LBP, ColorStats, FeatureSet, Haralick
from histofeat.io import Slide
from histofeat.preprocessing import (
    MacenkoNormalizer,
    ReinhardNormalizer,
    StainSeparator,
    TileQuality,
    TileSampler,
    VahadaneNormalizer,
)

WHOLE_SLIDE = """
import sys, time, cv2
from _common import get_peak_megabytes
from histofeat.features import *
from histofeat.preprocessing import TileSampler
cv2.setNumThreads(1)
features = FeatureSet([("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())])
start = time.perf_counter()
n = len(features.transform(TileSampler(512).transform([sys.argv[1]])[0]))
print(f"{n:,} | {(time.perf_counter() - start) / n * 1e3:.2f} | {get_peak_megabytes():.0f}")
"""


def write_slide(path, side_length, pyramid=True):
    strip = pyvips.Image.new_from_array(Slide(get_real_slide_path()).read((700, 700), (900, 2000)))
    image = strip.replicate(side_length // 900 + 1, side_length // 2000 + 1).crop(
        0, 0, side_length, side_length
    )
    options = {"tile_width": 256, "tile_height": 256, "xres": 2000, "yres": 2000, "bigtiff": True}
    image.tiffsave(path, tile=True, pyramid=pyramid, compression="jpeg", Q=80, **options)
    return path


def get_real_slide_path():
    return get_data_directory() / "slides/CMU-1-Small-Region.svs"


def compare_times(task_name, peer, n, function, peer_function):
    times = np.array(time_functions(function, peer_function, rounds=3)) / n * 1e3
    print_row(task_name, peer, format_number(times[0]), format_number(times[1] / times[0]))


def iter_openslide_tiles(path, corners):
    with openslide.OpenSlide(path) as slide:
        for corner in corners:
            yield np.asarray(slide.read_region(corner, 0, (512, 512)).convert("RGB"))


def compare_reading(name, path, corners):
    slide = Slide(path)
    compare_times(
        f"Reading 512 px tiles {name}",
        "OpenSlide",
        len(corners),
        lambda: [slide.read(corner, (512, 512)).shape for corner in corners],
        lambda: [tile.shape for tile in iter_openslide_tiles(path, corners)],
    )


def compute_reference_table(path):
    with openslide.OpenSlide(path) as slide:
        width, height = slide.dimensions
        small = np.asarray(slide.get_thumbnail((width // 32, height // 32)))
    tissue = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) < 220
    grid = [(x, y) for y in range(0, height - 511, 512) for x in range(0, width - 511, 512)]
    corners = [(x, y) for x, y in grid if tissue[y // 32 :, x // 32 :][:16, :16].mean() >= 0.5]
    return [
        (
            features.run_numpy_planar_color(tile),
            features.run_mahotas_haralick(tile, 32),
            features.run_skimage_lbp(tile, 8, 1),
            features.run_skimage_lbp(tile, 16, 2),
        )
        for tile in iter_openslide_tiles(path, corners)
    ]


def compute_feature_table(path):
    members = [("color", ColorStats()), ("haralick", Haralick()), ("lbp", LBP())]
    tiles = TileSampler(512, cache=False).transform([path])[0]
    return FeatureSet(members, cache=False).transform(tiles)


def time_reading():
    print_header("work", "peer", "ms a tile", "times faster")
    with tempfile.TemporaryDirectory() as directory:
        path = write_slide(f"{directory}/medium.tif", 6000)
        compare_reading("in rows", path, [(x * 512, y * 512) for y, x in np.ndindex(11, 11)])
        rows = [(x * 512, y * 512) for y, x in np.ndindex(5, 4)]
        compare_reading("in rows, from a real SVS", get_real_slide_path(), rows)
        scattered = np.random.default_rng(0).integers(0, 15_000, (100, 2)).tolist()
        large = write_slide(f"{directory}/large.tif", 15_811)
        compare_reading("scattered, each across nine JPEG tiles", large, scattered)
        for name, slide in [
            ("A 6,000 px slide", path),
            ("A small real SVS", get_real_slide_path()),
        ]:
            functions = (
                partial(table, slide) for table in (compute_feature_table, compute_reference_table)
            )
            compare_times(
                f"{name} to a table", "the script", len(compute_feature_table(slide)), *functions
            )


def get_torchstain_peer(normalizer, reference):
    peer = normalizer(backend="numpy")
    peer.fit(reference)
    return peer.normalize


def apply_step(step, tiles):
    for tile in step.transform(tiles):
        np.asarray(tile)


def time_stain_steps():
    sizes = (
        load_real_tiles(150)[:48:2],
        load_real_tiles(512)[:6],
    )  # the peers fail on the last, blank tiles
    print_header("work", "peer", "150 px: µs", "times faster", "512 px: µs", "times faster")
    macenko = get_torchstain_peer(normalizers.MacenkoNormalizer, sizes[1][0])
    reinhard = get_torchstain_peer(normalizers.ReinhardNormalizer, sizes[1][0])
    for step, peers in {
        MacenkoNormalizer: {
            "torchstain": macenko,
            "HistomicsTK": get_peer("histomicstk", "macenko"),
        },
        VahadaneNormalizer: {"torchstain's Macenko": macenko},
        ReinhardNormalizer: {
            "torchstain": reinhard,
            "HistomicsTK": get_peer("histomicstk", "reinhard"),
        },
        StainSeparator: {
            "scikit-image": rgb2hed,
            "HistomicsTK": get_peer("histomicstk", "deconvolution", stains=STANDARD_STAINS),
        },
    }.items():
        print_comparison(f"`{step.__name__}`", partial(apply_step, step()), peers, sizes, 1e-6)


def score_quality_filter():
    """Degrade real tiles in known ways, and count those that are rejected."""
    tiles = load_real_tiles(150)[:48] + [tile[:256, :256] for tile in load_real_tiles(512)]

    def modify_top_third(modify):
        return [
            np.vstack([modify(t)[: len(t) // 3], t[len(t) // 3 :]]).astype(np.uint8) for t in tiles
        ]

    print_header("tiles", "rejected by `TileQuality()`")
    for name, degraded in {
        "as they are": tiles,
        "blurred, σ = 2 px": [cv2.GaussianBlur(tile, (0, 0), 2) for tile in tiles],
        "a third under green ink": modify_top_third(lambda tile: tile * (0.2, 0.9, 0.6)),
        "a third under a second layer of tissue": modify_top_third(
            lambda tile: tile / 255 * tile[::-1]
        ),
    }.items():
        print_row(name, f"{np.mean(TileQuality().faults(degraded) != ''):.0%} of {len(tiles)}")


def time_huge_slides():
    print_header("slide to a table", "tiles", "ms a tile", "peak MB")
    with tempfile.TemporaryDirectory() as directory:
        for side_length, pyramid in [(15_811, True), (50_000, True), (50_000, False)]:
            path = write_slide(f"{directory}/huge.tif", side_length, pyramid)
            cells = subprocess.check_output(
                [sys.executable, "-c", WHOLE_SLIDE, path], text=True, cwd=sys.path[0]
            )
            print_row(f"{side_length:,} px, {'pyramid' if pyramid else 'one level'}", cells.strip())


if __name__ == "__main__":
    run_benchmarks(
        {
            "reading": time_reading,
            "stains": time_stain_steps,
            "quality": score_quality_filter,
            "huge": time_huge_slides,
        }
    )
