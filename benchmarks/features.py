"""Time each feature family beside its peers: public estimator, cache off, one thread each side.

Both sides start from the same RGB arrays. Arguments, if any, select rows by substring.
"""

import sys
from functools import partial

import cv2
import mahotas
import numpy as np
from _common import get_peer, load_real_tiles, print_comparison, print_header, use_one_thread
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from histofeat.features import LBP, PFTAS, ColorHistogram, ColorStats, Gabor, Haralick, Tamura


def convert_to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def run_mahotas_haralick(image, levels):
    return mahotas.features.haralick(
        convert_to_gray(image) // np.uint8(256 // levels), return_mean=True
    )


def run_skimage_haralick(image, levels):
    """Only the seven of the 13 features that scikit-image has."""
    quantized = convert_to_gray(image) // np.uint8(256 // levels)
    matrices = graycomatrix(quantized, [1], np.arange(4) * np.pi / 4, levels, symmetric=True)
    names = ("ASM", "contrast", "correlation", "variance", "homogeneity", "mean", "entropy")
    return [graycoprops(matrices, name) for name in names]


def get_nyxus_peer(features, **options):
    return get_peer("nyxus", "tile", features=tuple(features), **options)


def get_haralick_peers(levels):
    names = "ASM CONTRAST CORRELATION VARIANCE IDM SUMAVERAGE SUMVARIANCE SUMENTROPY ENTROPY DIFVAR"
    names += " DIFENTRO INFOMEAS1 INFOMEAS2"
    return {
        "mahotas": partial(run_mahotas_haralick, levels=levels),
        "scikit-image, 7 of the 13": partial(run_skimage_haralick, levels=levels),
        "Nyxus": get_nyxus_peer(
            [f"GLCM_{name}" for name in names.split()], coarse_gray_depth=levels
        ),
        "HistomicsTK": get_peer("histomicstk", "haralick", levels=levels),
    }


def run_skimage_lbp(image, points, radius):
    codes = local_binary_pattern(convert_to_gray(image), points, radius, "uniform")
    return np.bincount(codes.astype(np.intp).ravel(), minlength=points + 2) / codes.size


def run_numpy_interleaved_color(image):
    pixels = image.reshape(-1, 3)
    return pixels.mean(axis=0), pixels.std(axis=0), np.percentile(pixels, [5, 95], axis=0)


def run_numpy_planar_color(image):
    planes = image.reshape(-1, 3).T.copy()  # faster than reducing interleaved channels
    means = planes.mean(axis=1)
    return means, planes.std(axis=1), np.percentile(planes, [5, 95], axis=1), means[0] / means[2]


def run_numpy_histogram(image):
    return [np.bincount(image[..., channel].ravel() >> 4, minlength=16) for channel in range(3)]


def iter_gabor_kernels():
    """Yield the real and imaginary part of the default bank's kernels, cut off at 3 σ."""
    for frequency in Gabor().frequencies:
        sigma = 0.562 / frequency
        size = (2 * int(np.ceil(3 * sigma)) + 1,) * 2
        for angle in np.arange(8) * np.pi / 8:
            yield [
                cv2.getGaborKernel(size, sigma, angle, 1 / frequency, 1, phase, cv2.CV_32F)
                for phase in (0, np.pi / 2)
            ]


def run_opencv_gabor(image, kernels):
    channel = convert_to_gray(image).astype(np.float32)
    return [
        cv2.meanStdDev(cv2.magnitude(*(cv2.filter2D(channel, -1, part) for part in kernel)))
        for kernel in kernels
    ]


def iter_comparisons():
    for levels in (256, 32):
        yield f"Haralick, {levels} levels", Haralick(levels=levels), get_haralick_peers(levels)
    for points, radius in ((8, 1), (16, 2)):
        peers = {"scikit-image": partial(run_skimage_lbp, points=points, radius=radius)}
        yield f"LBP ({points}, {radius})", LBP(scales=[(points, radius)]), peers
    peers = {"NumPy": run_numpy_interleaved_color, "NumPy, on planes": run_numpy_planar_color}
    peers["Nyxus, one channel"] = get_nyxus_peer(["MEAN", "STANDARD_DEVIATION", "P10", "P90"])
    yield "`ColorStats`", ColorStats(), peers
    yield "`ColorHistogram`", ColorHistogram(), {"NumPy": run_numpy_histogram}
    peers = {"`cv2.filter2D`": partial(run_opencv_gabor, kernels=list(iter_gabor_kernels()))}
    peers["Nyxus, 4 filters"] = get_nyxus_peer(["GABOR"])
    yield "Gabor, 40 filters", Gabor(), peers
    yield (
        "PFTAS",
        PFTAS(),
        {"mahotas": lambda image: mahotas.features.pftas(convert_to_gray(image))},
    )
    yield "Tamura", Tamura(), {}
    yield "Tamura of 38 filters", Tamura(filters=Gabor.bank38()), {}


if __name__ == "__main__":
    use_one_thread()
    sizes = load_real_tiles(150)[::2], load_real_tiles(512)[:6]
    print_header("work", "peer", "150 px: µs", "times faster", "512 px: µs", "times faster")
    for task_name, extractor, peers in iter_comparisons():
        if all(pattern in task_name for pattern in sys.argv[1:]):
            print_comparison(
                task_name, extractor.set_params(cache=False).transform, peers, sizes, 1e-6
            )
