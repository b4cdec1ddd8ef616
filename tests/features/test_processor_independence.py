"""Results must not depend on which SIMD code paths the libraries select.

This file also runs as a script, because the libraries read their variables once, on import.
"""

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from histofeat import features, preprocessing
from histofeat.io import Tile

pytestmark = pytest.mark.slow

VARIANTS = {
    "without_avx512": {
        "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
        "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX",
        "OPENCV_IPP": "avx2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "",
    },
    "without_avx_or_fma": {
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
        "OPENCV_CPU_DISABLE": "AVX,AVX2,FMA3,FP16,AVX512-SKX,AVX512-CLX",
        "OPENCV_IPP": "sse42",
        "OPENBLAS_CORETYPE": "Nehalem",
        "NUMBA_CPU_NAME": "generic",
    },
}
CPU_AVX2, CPU_AVX_512F = 11, 13  # OpenCV's feature ids, which its Python module does not export


def make_tiles():
    """Return synthetic tiles of nuclei and one gland, drawn with integer arithmetic only."""
    rng, tiles = np.random.default_rng(0), []
    for side_length in (157, 160, 171):
        image = np.full((side_length, side_length, 3), (225, 150, 195), np.uint8)
        for center in rng.integers(side_length, size=(40, 2)):
            cv2.circle(image, center, int(rng.integers(4, 8)), (85, 55, 140), -1)
        for radius, color in [(62, (85, 55, 140)), (48, (215, 160, 205)), (24, (240, 240, 240))]:
            cv2.circle(image, (80, 80), radius, color, -1)
        noise = rng.integers(-12, 13, image.shape)
        tiles.append(Tile((image + noise).astype(np.uint8), 0.5))
    return tiles


def compute_normalizer_results():
    tiles, results = make_tiles(), {}
    for step in [
        preprocessing.MacenkoNormalizer(),
        preprocessing.VahadaneNormalizer(),
        preprocessing.ReinhardNormalizer(),
        preprocessing.Augmenter(blur=2),
    ]:
        results[type(step).__name__] = np.concatenate(step.fit_transform(tiles), axis=None)
    for seed in range(8):
        copies = preprocessing.AcquisitionAugmenter(random_state=seed).fit_transform(tiles)
        results[f"acquisition {seed}"] = np.concatenate(copies, axis=None)
    for mpp in (0.25, 0.37, 0.8):
        results[f"{mpp} µm/px"] = np.concatenate([tile.at(mpp) for tile in tiles], axis=None)
    for method in ("macenko", "vahadane"):
        results[method] = np.array([preprocessing.estimate_stains(t, method) for t in tiles])
    return results


def compute_extractor_results():
    tiles = preprocessing.MacenkoNormalizer().transform(make_tiles())
    extractors = [
        features.BlobShape(),
        features.CellGraph(),
        features.ColorCorrelation(),
        features.ColorStats(channels=["lab", "hsv", "hematoxylin"], pyramid=[0, 1]),
        features.ComponentTexture(),
        features.Curvature(pyramid=[0, 1, 2, 3]),
        features.Gabor.bank38(),
        features.GlandMorphometry(),
        features.Haralick(),
        features.LBP(),
        features.NucleiMorphometry(),
        features.PFTAS(),
        features.RunLength(),
        features.SizeZone(),
        features.Tamura(filters=features.Gabor()),
        features.ToneDifference(),
        features.Zoom(features.ColorStats(), size=64),
        preprocessing.TileQuality(),
    ]
    return {type(each).__name__: each.fit_transform(tiles) for each in extractors}


def assert_variant_agrees(compute_results, variant, tolerance, directory):
    if not cv2.checkHardwareSupport(CPU_AVX_512F if variant == "without_avx512" else CPU_AVX2):
        pytest.skip("the processor lacks the instructions that this test disables")
    output_path = directory / "results.npz"
    command = [sys.executable, __file__, compute_results.__name__, output_path]
    subprocess.run(command, env=os.environ | VARIANTS[variant], check=True)
    with np.load(output_path) as actual:
        for name, expected in compute_results().items():
            np.testing.assert_allclose(actual[name], expected, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("variant", VARIANTS)
def test_normalized_pixels_are_identical(variant, tmp_path):
    assert_variant_agrees(compute_normalizer_results, variant, 1e-12, tmp_path)


@pytest.mark.slow  # Every kernel is compiled for a second processor.
@pytest.mark.parametrize("variant", VARIANTS)
def test_features_differ_only_by_float32_rounding(variant, tmp_path):
    assert_variant_agrees(compute_extractor_results, variant, 1e-5, tmp_path)


if __name__ == "__main__":
    functions = {f.__name__: f for f in (compute_normalizer_results, compute_extractor_results)}
    np.savez(sys.argv[2], **functions[sys.argv[1]]())
