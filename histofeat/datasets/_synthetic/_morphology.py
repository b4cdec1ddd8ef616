"""The parameters of one synthetic patient: tumor morphology and stain."""

from typing import NamedTuple

import numpy as np


class Morphology(NamedTuple):
    """A tissue type. Lengths are µm. Densities are per mm², before overlaps are dropped."""

    nucleus_radius: float
    elongation: float
    pleomorphism: float
    cell_density: float
    lymphocyte_density: float
    gland_radius: float
    gland_density: float
    gland_irregularity: float


NORMAL = Morphology(2.9, 1.6, 0.07, 1600, 700, 44, 260, 0.08)
SUBTYPES = {
    "glandular": Morphology(3.4, 1.7, 0.10, 3000, 400, 56, 220, 0.25),
    "solid": Morphology(4.4, 1.25, 0.12, 9000, 400, 36, 15, 0.25),
    "spindle": Morphology(3.4, 2.9, 0.10, 9000, 400, 40, 15, 0.2),
    "small_cell": Morphology(2.7, 1.2, 0.07, 20000, 300, 34, 25, 0.15),
    "inflamed": Morphology(3.8, 1.4, 0.12, 3000, 7000, 42, 60, 0.2),
    "pleomorphic": Morphology(4.6, 1.6, 0.30, 3500, 800, 60, 30, 0.35),
}
_STAINS = np.array([[0.60, 0.75, 0.29], [0.15, 0.92, 0.36]])


class Patient(NamedTuple):
    """A tumor, two unit stain vectors, and the strength of each stain."""

    tumor: Morphology
    stains: np.ndarray
    strengths: np.ndarray


def blend_traits(
    traits: np.ndarray,
    subtype: int,
    n_classes: int,
    rng: np.random.Generator,
    is_informative: bool | None,
) -> np.ndarray:
    """Return a class's row of traits, moved up to halfway toward another class's row.

    If `is_informative` is True, return the row unchanged. If False, return the mean of all classes.
    """
    if is_informative is not None:
        return traits[subtype] if is_informative else traits[:n_classes].mean(axis=0)
    other_subtype = (subtype + rng.integers(1, max(n_classes, 2))) % n_classes
    return traits[subtype] + rng.uniform(0, 0.5) * (traits[other_subtype] - traits[subtype])


def sample_patient(
    subtype: int, n_classes: int, rng: np.random.Generator, is_informative: bool | None = None
) -> Patient:
    """Sample a patient of one class. See `blend_traits` for `is_informative`."""
    stains = np.maximum(_STAINS + rng.normal(0, 0.04, (2, 3)), 0.03)
    strengths = rng.lognormal(0, 0.16, 2)
    log_means = blend_traits(
        np.log(list(SUBTYPES.values())), subtype, n_classes, rng, is_informative
    )
    log_deviations = Morphology(0.06, 0.06, 0.15, 0.2, 0.3, 0.08, 0.3, 0.1)
    tumor = Morphology(*rng.lognormal(log_means, log_deviations))
    return Patient(tumor, stains / np.linalg.norm(stains, axis=1, keepdims=True), strengths)
