"""MRIPreprocessor: skull stripping, registration, bias correction and time."""

import numpy as np
import SimpleITK as sitk
from _common import get_data_directory, print_header, print_row, run_benchmarks, time_call
from scipy import ndimage
from scipy.spatial.transform import Rotation

from histofeat.metrics import dice
from histofeat.radiology import MRICase, MRIPreprocessor
from histofeat.radiology._grids import get_corners, resample, to_array, to_image, transform_points
from histofeat.radiology._registration import Registration
from histofeat.radiology._skull import find_brain
from histofeat.radiology._step import _compress_arrays

MRI_DIRECTORY = get_data_directory() / "mri"
GLIOMAS = sorted(MRI_DIRECTORY.glob("brats18/Brats*"))


def read_volume(path):
    return sitk.ReadImage(MRI_DIRECTORY / f"{path}.nii.gz", sitk.sitkFloat32)


def sample_motion(image, rng, degrees, mm):
    """Return a random rotation by `degrees` about the image's center, and a shift by `mm`."""
    axis, direction = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
    motion, center = np.eye(4), get_corners(image).mean(axis=0)
    motion[:3, :3] = Rotation.from_rotvec(axis * degrees, degrees=True).as_matrix()
    motion[:3, 3] = center - motion[:3, :3] @ center + direction * mm
    return motion


def sample_log_bias_field(shape, rng):
    """Return a smooth field whose exponential about doubles across the brain."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")
    direction = rng.normal(size=3)
    return 0.45 * np.stack([z, y, x], -1) @ (direction / np.linalg.norm(direction)) - 0.3 * (
        x**2 + y**2
    )


def degrade_volume(image, mask, rng, bias=False, noise=0.0, degrees=0):
    motion = sample_motion(image, rng, degrees, 0)
    image, mask = resample(image, image, motion), resample(mask, mask, motion, labels=True)
    values = to_array(image)
    sigma = noise * np.median(values[to_array(mask) > 0])
    values = values * np.exp(bias * sample_log_bias_field(values.shape, rng))
    real, imaginary = rng.normal(0, sigma, (2, *values.shape))
    return to_image(np.hypot(values + real, imaginary).astype("f4"), image), mask


def score_skull_stripping():
    print_header("skull stripping, Dice (minimum of 3)", "T1c", "FLAIR")
    for name, degradation in {
        "as scanned": {},
        "bias": {"bias": True},
        "noise of 15%": {"noise": 0.15},
        "rotated by 20°": {"degrees": 20},
        "all three": {"bias": True, "noise": 0.15, "degrees": 20},
    }.items():
        scores = []
        for sequence in ("t1c", "flair"):
            pair = read_volume(f"head/{sequence}"), read_volume(f"head/{sequence}_brain")
            seeds = range(3 if degradation else 1)
            heads = (
                degrade_volume(*pair, np.random.default_rng(seed), **degradation) for seed in seeds
            )
            scores.append(min(dice(to_array(m) > 0, to_array(find_brain(i))) for i, m in heads))
        print_row(name, *(f"{score:.3f}" for score in scores))


def add_synthetic_skull(image):
    """Return a stripped brain within a synthetic skull and scalp, and its mask."""
    image = sitk.ConstantPad(image, [8] * 3, [8] * 3)
    values = to_array(image)
    brain = ndimage.binary_fill_holes(values > 0)
    distance = ndimage.distance_transform_edt(~brain, image.GetSpacing()[::-1])
    shell = np.select([brain, distance < 6, distance < 13], [0, 0.2, 2.0]) * np.median(
        values[brain]
    )
    return to_image((values + ndimage.gaussian_filter(shell, 0.5)).astype("f4"), image), brain


def score_tumor_retention():
    print_header(
        "8 gliomas in a synthetic skull", "minimum Dice", "minimum fraction of tumor retained"
    )
    for sequence in ("t1ce", "flair", "t2"):
        scores = []
        for directory in GLIOMAS:
            image, brain = add_synthetic_skull(read_volume(directory / sequence))
            predicted, tumor = (
                to_array(find_brain(image)),
                np.pad(to_array(read_volume(directory / "seg")), 8),
            )
            scores.append((dice(brain, predicted), predicted[tumor > 0].mean()))
        print_row(sequence, *(f"{score:.3f}" for score in np.min(scores, axis=0)))


def score_registration():
    t1c, flair, *masks = (
        read_volume(f"head/{n}") for n in ("t1c", "flair", "t1c_brain", "flair_brain")
    )
    print_header("brain masks of the head", "Dice")
    for name, motion in ("before", None), ("after", Registration(t1c).estimate_motion(flair)):
        aligned = to_array(resample(masks[1], t1c, motion, labels=True))
        print_row(name, f"{dice(to_array(masks[0]) > 0, aligned > 0):.3f}")

    print_header("known motion of 15 mm and 15°", "trials", "greatest error, mm", "degrees")
    pairs = {"T1c to itself, with skull": [(t1c, t1c)] * 8}
    for name in ("t1", "t2", "flair"):
        pairs[f"glioma {name} to T1c"] = [
            (read_volume(f / "t1ce"), read_volume(f / name)) for f in GLIOMAS
        ]
    rng = np.random.default_rng(0)
    for name, images in pairs.items():
        errors = []
        for fixed, moving in images:
            motion = sample_motion(fixed, rng, 15, 15)
            moving = resample(moving, moving, np.linalg.inv(motion))
            error = np.linalg.inv(motion) @ Registration(fixed).estimate_motion(moving)
            center = get_corners(fixed).mean(axis=0)
            angle = np.degrees(Rotation.from_matrix(error[:3, :3]).magnitude())
            errors.append((np.linalg.norm(transform_points(center, error) - center), angle))
        print_row(name, len(errors), *(f"{error:.2f}" for error in np.max(errors, axis=0)))


def score_bias_correction():
    print_header(
        "added bias, 8 gliomas",
        "its deviation",
        "residual after N4",
        "greatest change of tumor contrast",
    )
    step = MRIPreprocessor(spacing=2, normalize=False)
    for sequence in ("t1ce", "flair"):
        rows = []
        for number, directory in enumerate(GLIOMAS):
            values, tumor = (to_array(read_volume(directory / name)) for name in (sequence, "seg"))
            field = sample_log_bias_field(values.shape, np.random.default_rng(number))
            cases = [
                MRICase({"t1c": each}, tumor_mask=tumor, spacing=2)
                for each in (values, values * np.exp(field))
            ]
            unbiased, biased = (case.load() for case in step.transform(cases))
            fixed, brain = unbiased["t1c"], unbiased["t1c"] > 0
            residual = np.log(biased["t1c"][brain] / fixed[brain]).std()
            contrast = fixed[unbiased.tumor_mask].mean() / fixed[brain].mean()
            before = values[tumor > 0].mean() / values[values > 0].mean()
            rows.append((field[values > 0].std(), residual, abs(contrast / before - 1)))
        added, residual, changes = np.transpose(rows)
        print_row(sequence, f"{added.mean():.3f}", f"{residual.mean():.3f}", f"{changes.max():.0%}")


def time_preprocessing():
    print_header("one case, to 1 mm", "first read, s", "later reads, s", "cached, kB")
    names = {"t1": "t1", "t1c": "t1ce", "t2": "t2", "flair": "flair"}
    cases = {
        "head, 2 sequences": {
            name: MRI_DIRECTORY / f"head/{name}.nii.gz" for name in ("t1c", "flair")
        },
        "glioma, 4 sequences": {k: GLIOMAS[0] / f"{name}.nii.gz" for k, name in names.items()},
    }
    for name, sequences in cases.items():
        step, case = MRIPreprocessor(), MRICase(sequences)
        load = step.transform([case])[0].load
        times = [f"{time_call(load):.2f}" for _ in range(2)]
        print_row(name, *times, _compress_arrays(step.estimate(case.load())).nbytes // 1000)


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    run_benchmarks(
        {
            "stripping": score_skull_stripping,
            "retention": score_tumor_retention,
            "registration": score_registration,
            "bias": score_bias_correction,
            "timing": time_preprocessing,
        }
    )
