"""Time the peers that have no build for histofeat's Python, in an environment of their own.

`_common.get_peer` starts this script. Each pickled request on stdin names a function of this
module; the response on stdout is its result and duration. It must run on Python 3.11.
"""

import logging
import os
import pickle
import sys
import time
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import cv2
import numpy as np


def import_library(name):
    """Import a peer library outside the timed calls. Return whether it is installed."""
    return find_spec(name) is not None and bool(import_module(name))


def convert_to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def quantize_tile(image):
    return convert_to_gray(image) // 8 + 1


@cache
def create_nyxus(features, **options):
    from nyxus import Nyxus

    return Nyxus(list(features), n_feature_calc_threads=1, **options)


def run_nyxus_tile(image, features, **options):
    nyxus = create_nyxus(features, **options)
    nyxus.set_environment_params(**options)  # Instances may share their settings.
    nyxus.featurize(convert_to_gray(image), np.ones(image.shape[:2], np.uint8))


def run_nyxus_nuclei(pair, features):
    create_nyxus(features).featurize(*pair)


def run_nyxus_texture(image, family):
    # In its IBSI mode, Nyxus takes the gray levels as they are.
    nyxus = create_nyxus((f"*ALL_{family.upper()}*",), ibsi=True)
    nyxus.featurize(quantize_tile(image), np.ones(image.shape[:2], np.uint8))


def run_radiomics_texture(image, family):
    """Use one family's class directly, which avoids the extractor's checks."""
    import radiomics
    import SimpleITK as sitk

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    images = map(sitk.GetImageFromArray, (quantize_tile(image), np.ones(image.shape[:2], np.uint8)))
    radiomics.getFeatureClasses()[family](*images, binWidth=1).execute()


@cache
def create_radiomics_extractor():
    import SimpleITK as sitk
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    # Without its diagnostics, which hash the whole image.
    return RadiomicsFeatureExtractor(additionalInfo=False)


def run_radiomics_volume(pair):
    values = create_radiomics_extractor().execute(*pair)
    return {name: float(value) for name, value in values.items()}


def run_histomicstk_haralick(image, levels):
    from histomicstk.features import compute_haralick_features

    channel, offsets = convert_to_gray(image), np.array([(0, 1), (1, 1), (1, 0), (1, -1)])
    compute_haralick_features(np.ones_like(channel), channel, offsets, levels)


def deconvolve_stains(image, stains):
    from histomicstk.preprocessing.color_deconvolution import color_deconvolution

    return color_deconvolution(image, np.vstack([stains[:2], np.zeros(3)]).T).Stains


def run_histomicstk_deconvolution(image, stains):
    deconvolve_stains(image, stains)


def run_histomicstk_detection(image_and_mpp, stains):
    """Use the sizes that its command line has for 0.5 µm/px, without its stain normalization."""
    from histomicstk.segmentation.nuclear import detect_nuclei_kofahi

    image, mpp = image_and_mpp
    stain, zoom = deconvolve_stains(image, stains)[..., 0].astype(float), 0.5 / mpp
    detect_nuclei_kofahi(stain, stain < stain.mean(), 6 * zoom, 20 * zoom, 80 * zoom**2, 10 * zoom)


def run_histomicstk_table(pair, **flags):
    from histomicstk.features import compute_nuclei_features

    compute_nuclei_features(*pair[::-1], fsd_features_flag=False, **flags)


def run_histomicstk_graph(pair):
    from histomicstk.features import compute_global_cell_graph_features
    from skimage.measure import regionprops_table

    centers = np.column_stack([*regionprops_table(pair[1], properties=["centroid"]).values()])
    compute_global_cell_graph_features(centers, (40, 100, 200), (1, 3, 5))


def run_histomicstk_macenko(image):
    from histomicstk.preprocessing.color_normalization import deconvolution_based_normalization

    deconvolution_based_normalization(image)


def run_histomicstk_reinhard(image):
    from histomicstk.preprocessing.color_normalization import reinhard

    reinhard(image, (8.63, -0.115, 0.0387), (0.575, 0.104, 0.0136))  # Its command line's defaults.


def serve_requests():
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library's own output must not corrupt the responses.
    cv2.setNumThreads(1)
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", module="histomicstk")
    while sys.stdin.buffer.peek():
        name, argument, options = pickle.load(sys.stdin.buffer)
        start = time.perf_counter()
        result = globals()[name](argument, **options)
        pickle.dump((result, time.perf_counter() - start), responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests()
