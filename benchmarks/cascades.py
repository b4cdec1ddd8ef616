"""Time the coarse-to-fine recipes, a map of a very large slide, and a Dask cluster.

The slides are synthetic. The large one repeats a patch of one, and needs 2 GB of disk space.
Arguments, if any, select the tables: levels, cluster.
"""

import itertools
import logging
import tempfile

import cv2
import features
import joblib
import numpy as np
import openslide
import tifffile
from _common import print_header, print_row, run_benchmarks, time_call, time_functions
from distributed import Client, LocalCluster

from histofeat.datasets import make_cohort
from histofeat.evaluation import map_slide
from histofeat.features import ComponentTexture
from histofeat.preprocessing import TileSampler
from histofeat.recipes import neuroblastoma_differentiation, neuroblastoma_stroma


def write_repeated_slide(path, patch, side_length):
    """Write a JPEG pyramid with a level for each halving, by repeating a patch's encoded tiles."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for level in range(7):
            image = cv2.resize(
                patch, None, fx=0.5**level, fy=0.5**level, interpolation=cv2.INTER_AREA
            )
            image = np.tile(image[..., ::-1], (max(1, 256 // len(image)),) * 2 + (1,))
            period, length = len(image) // 256, side_length >> level
            tiles = image.reshape(period, 256, period, 256, 3).swapaxes(1, 2)
            encoded = [
                [cv2.imencode(".jpg", t, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes() for t in row]
                for row in tiles
            ]
            cells = itertools.product(range(-(-length // 256)), repeat=2)
            tiff.write(
                (encoded[y % period][x % period] for y, x in cells),
                shape=(length, length, 3),
                dtype=np.uint8,
                tile=(256, 256),
                photometric="ycbcr",
                subfiletype=int(level > 0),
                resolution=(4e4 / 2**level,) * 2,
                resolutionunit="centimeter",
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+b") as tiff:  # tifffile has no JPEG encoder to name
        for page in tiff.pages:
            page.tags["Compression"].overwrite(7)
            page.tags["YCbCrSubSampling"].overwrite((2, 2))


def run_reference_script(path, corners):
    """Extract features with other libraries, without tissue detection or classification."""
    with openslide.OpenSlide(path) as slide:
        for corner in corners:
            tile = np.asarray(slide.read_region(corner, 0, (896, 896)).convert("RGB"))
            features.run_mahotas_haralick(tile, 32)
            features.run_skimage_lbp(tile, 8, 1)
            features.run_skimage_lbp(tile, 16, 2)


def time_cascade(recipe, size, training, test):
    tiles, test_tiles = (cohort.tiles(size, min_share=0.8) for cohort in (training, test))
    models = [recipe(n_levels=n, cache=False).fit(tiles.X, tiles.y) for n in (4, 1)]
    times = time_functions(
        *(lambda m=m: [map_slide(m, slide, size=size) for slide in test.X] for m in models),
        rounds=2,
    )
    scores = [model.score(test_tiles.X, test_tiles.y) for model in models]
    result = (
        f"{1 - times[0] / times[1]:.0%} less time; accuracy {scores[0]:.2f} against {scores[1]:.2f}"
    )
    print_row(f"`{recipe.__name__}` against its finest level alone", result)
    return models[0]


def time_large_map(model, patch, directory):
    path = f"{directory}/large.tif"
    write_repeated_slide(path, patch, 103 * 896)
    slide_maps = []
    duration = time_call(lambda: slide_maps.append(map_slide(model, path, size=896, mpp=0.25)))
    corners = slide_maps[0].positions[::250].tolist()
    peer = (
        time_functions(lambda: run_reference_script(path, corners), rounds=1)[0]
        / len(corners)
        * len(slide_maps[0].labels)
    )
    finest = f"{np.mean(slide_maps[0].levels == 0):.0%} reach level 0"
    print_row(
        f"a map of {len(slide_maps[0].labels):,} tiles of 896 px",
        f"{duration:.0f} s, {peer / duration:.0f}x the script; {finest}",
    )


def compare_workers(slides):
    tiles = [tile for bag in TileSampler(512, overlap=256).transform(slides) for tile in bag]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    times = []
    for n_workers in (1, 2):
        with (
            LocalCluster(n_workers=n_workers, silence_logs=logging.ERROR, **options) as pool,
            Client(pool) as client,
        ):
            client.run(cv2.setNumThreads, 1)
            with joblib.parallel_config(backend="dask"):
                # joblib runs a single worker's tasks in this process, which favors it.
                times += time_functions(
                    lambda: ComponentTexture(cache=False, n_jobs=2).transform(tiles), rounds=1
                )
                empty = [joblib.delayed(abs)(n) for n in range(1000)]
                per_task = time_call(lambda empty=empty: joblib.Parallel(2, batch_size=1)(empty))
    print_row(f"Dask, {len(tiles):,} tiles: two workers against one", f"{times[0] / times[1]:.2f}x")
    print_row("Dask, an empty task", f"{per_task:.1f} ms")


def make_slides(directory, n_patients):
    return make_cohort(directory, n_patients=n_patients, n_classes=1, side=1400)


def time_levels():
    print_header("work", "measured")
    with tempfile.TemporaryDirectory() as directory:
        cohort = make_slides(directory, 11)
        training, test = cohort.subset(slice(8)), cohort.subset(slice(8, None))
        stroma = time_cascade(neuroblastoma_stroma, 896, training, test)
        time_cascade(neuroblastoma_differentiation, 512, training, test)
        time_large_map(stroma, test.X[0].read((800, 800), (4096, 4096)), directory)


def time_cluster():
    print_header("work", "measured")
    with tempfile.TemporaryDirectory() as directory:
        compare_workers(make_slides(directory, 3).X)


if __name__ == "__main__":
    run_benchmarks({"levels": time_levels, "cluster": time_cluster})
