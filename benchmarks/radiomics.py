"""Time the radiomic features beside PyRadiomics and Nyxus, one thread each, and compare values.

A peer is omitted unless install_peers.sh has installed it.
The arguments `volumes` and `tiles` select one table.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
import SimpleITK as sitk
from _common import (
    get_data_directory,
    get_peer,
    load_real_tiles,
    print_header,
    print_row,
    time_functions,
    use_one_thread,
)

from histofeat.features import RunLength, SizeZone, ToneDifference
from histofeat.radiology import radiomics


def resample_to_1mm(image, interpolator):
    size = [round(n * mm) for n, mm in zip(image.GetSize(), image.GetSpacing(), strict=True)]
    geometry = image.GetOrigin(), (1, 1, 1), image.GetDirection()
    return sitk.Resample(image, size, sitk.Transform(), interpolator, *geometry)


def read_brats_case(name):
    directory = get_data_directory() / f"mri/brats18/Brats18_{name}"
    return [sitk.ReadImage(directory / f"{stem}.nii.gz") for stem in ("t1ce", "seg")]


def iter_tumors():
    """Yield a name, an image and a mask."""
    directory = get_data_directory() / "mri"
    brain1 = (
        sitk.ReadImage(directory / f"pyradiomics/brain1_{x}.nrrd") for x in ("image", "label")
    )
    yield "`brain1`", *brain1
    image, labels = read_brats_case("TCIA10_637_1")
    yield "BraTS, a small enhancing part, 2 mm", image, labels == 4
    image, labels = read_brats_case("2013_11_1")
    yield "BraTS, a ragged enhancing part, 2 mm", image, labels == 4
    yield "BraTS, whole tumor, 2 mm", image, labels != 0
    image = resample_to_1mm(image, sitk.sitkLinear)
    labels = resample_to_1mm(labels, sitk.sitkNearestNeighbor)
    yield "BraTS, core, 1 mm", image, (labels == 1) | (labels == 4)
    yield "BraTS, whole tumor, 1 mm", image, labels != 0


def measure_peak_allocation(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compute_max_differences(actual, expected):
    """Return the greatest relative difference among the shape features, and among the others."""
    expected = {name.replace("_", "").lower(): value for name, value in expected.items()}
    errors = np.array(
        [v / expected["original" + k.replace("_", "")] - 1 for k, v in actual.items()]
    )
    is_shape = np.array([name.startswith("shape") for name in actual])
    return [f"{np.abs(errors[selected]).max():.0e}" for selected in (is_shape, ~is_shape)]


def time_volumes():
    peer = get_peer("radiomics", "volume")
    print_header(
        *("tumor", "voxels", "peak MB", "ms", "PyRadiomics ms", "ratio"),
        *("difference: shape", "others"),
    )
    for name, image, mask in iter_tumors():
        arrays = [sitk.GetArrayFromImage(each) for each in (image, mask)]
        histofeat_call = partial(radiomics, *arrays, spacing=image.GetSpacing()[::-1])
        values = histofeat_call()
        cells = [
            name,
            f"{np.count_nonzero(arrays[1]):,}",
            f"{measure_peak_allocation(histofeat_call) / 1e6:.1f}",
        ]
        if peer is None:
            print_row(*cells, f"{time_functions(histofeat_call)[0] * 1e3:.1f}", "", "", "", "")
            continue
        peer_call = partial(peer, (image, mask))
        times = np.array(time_functions(histofeat_call, peer_call, rounds=2)) * 1e3
        cells += [f"{times[0]:.1f}", f"{times[1]:,.0f}", f"{times[1] / times[0]:.0f}x"]
        print_row(*cells, *compute_max_differences(values, peer_call()))


def time_extractor(extractor, peer, tiles):
    histofeat_call = partial(extractor.transform, tiles)
    times = np.array(
        time_functions(histofeat_call, lambda: [peer(tile) for tile in tiles], rounds=2)
    )
    times *= 1e6 / len(tiles)
    return f"{times[0]:,.0f}", f"{times[1]:,.0f}", f"{times[1] / times[0]:.1f}x"


def time_tiles():
    sizes = load_real_tiles(150)[::4], load_real_tiles(512)[:2]
    print_header("work", "peer", "150 px: µs", "peer µs", "ratio", "512 px: µs", "peer µs", "ratio")
    for family, name in ((RunLength, "glrlm"), (SizeZone, "glszm"), (ToneDifference, "ngtdm")):
        for peer_name, library in {"Nyxus": "nyxus", "PyRadiomics": "radiomics"}.items():
            if peer := get_peer(library, "texture", family=name):
                cells = (
                    c for tiles in sizes for c in time_extractor(family(cache=False), peer, tiles)
                )
                print_row(family.__name__, peer_name, *cells)


if __name__ == "__main__":
    use_one_thread()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    for table, function in {"volumes": time_volumes, "tiles": time_tiles}.items():
        if table in (sys.argv[1:] or [table]):
            function()
