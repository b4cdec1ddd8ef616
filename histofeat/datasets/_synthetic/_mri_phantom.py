"""A synthetic head with a tumor, in four MRI sequences."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from histofeat._utils import require_extra

from ._morphology import blend_traits

SEQUENCES = ("t1", "t1c", "t2", "flair")
VOLUME_NAMES = (*SEQUENCES, "brain_mask", "tumor_mask")
SPACING = 3.0  # mm
# In mm: from foot to head, front to back, and right to left.
_FIELD_OF_VIEW = np.array([156, 192, 156])
_BRAIN_SEMI_AXES = np.array([54, 70, 56])
_TISSUE_INTENSITIES = {  # in each sequence
    "air": (0, 0, 0, 0),
    "scalp": (950, 1000, 600, 650),
    "bone": (70, 70, 60, 60),
    "fluid": (150, 150, 1000, 100),
    "gray": (420, 440, 540, 500),
    "white": (560, 560, 400, 400),
    "edema": (460, 460, 700, 660),
}
_CORE_INTENSITIES = np.array([360, 380, 700, 560])


class Lesion(NamedTuple):
    """A tumor type. `enhancement` and `fluid` scale its core's intensity in T1c and FLAIR."""

    enhancement: float
    fluid: float
    heterogeneity: float
    elongation: float


_LESIONS = [  # one for each subtype of tissue
    Lesion(1.0, 1.7, 0.03, 1.05),
    Lesion(2.6, 0.9, 0.20, 1.5),
    Lesion(1.0, 0.9, 0.20, 1.05),
    Lesion(2.6, 1.7, 0.03, 1.5),
    Lesion(1.0, 1.7, 0.20, 1.5),
    Lesion(2.6, 0.9, 0.03, 1.05),
]


def generate_head(
    subtype: int, n_classes: int, rng: np.random.Generator, is_informative: bool | None = None
) -> dict[str, np.ndarray]:
    """Return the volumes of one head by name. See `blend_traits` for `is_informative`."""
    traits = blend_traits(np.log(_LESIONS), subtype, n_classes, rng, is_informative)
    lesion = Lesion(*rng.lognormal(traits, Lesion(0.05, 0.04, 0.1, 0.03)))
    shape = (_FIELD_OF_VIEW / SPACING).astype(int)
    points = (np.moveaxis(np.indices(shape), 0, -1) - (shape - 1) / 2) * SPACING

    def generate_noise(length: float) -> np.ndarray:
        smooth = ndimage.gaussian_filter(rng.normal(size=shape), length / SPACING, mode="wrap")
        return (smooth - smooth.mean()) / smooth.std()

    def compute_relative_radius(center: ArrayLike, axes: np.ndarray) -> np.ndarray:
        return np.linalg.norm((points - np.asarray(center)) / axes, axis=-1)

    axes = _BRAIN_SEMI_AXES * rng.uniform(0.94, 1.04, 3)
    depth = (1 - compute_relative_radius(0, axes)) * axes.mean() + generate_noise(12)
    ventricles = [
        compute_relative_radius((4, 0, offset), np.array([8, 24, 6])) < 1 for offset in (-9, 9)
    ]
    center = np.array([rng.uniform(-8, 12), rng.uniform(-22, 22), rng.choice([-24, 24])])
    stretch = rng.permutation([lesion.elongation, 1, 1 / lesion.elongation]) ** 0.7
    tumor_distance = compute_relative_radius(
        center, rng.uniform(17, 22) * stretch
    ) + 0.06 * generate_noise(5)
    brain = depth > 0
    tumor = brain & (tumor_distance < 1)
    core = tumor & (tumor_distance < 0.75)
    layers = {
        "scalp": depth > -14,
        "bone": depth > -8,
        "fluid": depth > -2,
        "gray": brain,
        "white": depth > 8 + 4 * generate_noise(4),
    }
    voxels = np.zeros((*shape, len(SEQUENCES)))
    for tissue, region in [
        *layers.items(),
        ("fluid", np.any(ventricles, axis=0)),
        ("edema", tumor),
    ]:
        voxels[region] = _TISSUE_INTENSITIES[tissue]
    texture = np.exp(lesion.heterogeneity * generate_noise(2.5)[core, None])
    voxels[core] = _CORE_INTENSITIES * (1, lesion.enhancement, 1, lesion.fluid) * texture

    head = {}
    for index, name in enumerate(SEQUENCES):
        gain = rng.lognormal(0, 0.05) * np.exp(points / _FIELD_OF_VIEW @ rng.normal(0, 0.12, 3))
        signal = ndimage.gaussian_filter(voxels[..., index], 0.4) * gain
        real, imaginary = rng.normal(0, 10, (2, *shape))
        head[name] = np.hypot(signal + real, imaginary).round().astype(np.int16)
    # The labels are those of BraTS for edema and for the core.
    labels = (2 * tumor - core).astype(np.uint8)
    return head | {"brain_mask": brain.astype(np.uint8), "tumor_mask": labels}


def get_head_file_names(stem: str) -> dict[str, str]:
    """Return the name of the file for each of the `VOLUME_NAMES`."""
    return {volume_name: f"{stem}_{volume_name}.nii.gz" for volume_name in VOLUME_NAMES}


def write_head(head: dict[str, np.ndarray], directory: Path, stem: str) -> None:
    """Write a head as NIfTI files."""
    with require_extra("radiology"):
        import SimpleITK as sitk

    for volume_name, name in get_head_file_names(stem).items():
        image = sitk.GetImageFromArray(head[volume_name])
        image.SetSpacing([SPACING] * 3)
        sitk.WriteImage(image, str(directory / name))
