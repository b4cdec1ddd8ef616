"""Optical density, and the standard hematoxylin and eosin stain vectors."""

import numpy as np

from histofeat._utils import kernel

# Beer-Lambert optical density of each 8-bit value. Value 0 is treated as 1, to stay finite.
OPTICAL_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255)

# Rows: hematoxylin and eosin, as unit vectors of RGB optical density (Ruifrok and Johnston, 2001).
STANDARD_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
STANDARD_STAINS /= np.linalg.norm(STANDARD_STAINS, axis=1, keepdims=True)

_FIXED_POINT_SCALE = 1024  # fixed-point steps per unit of concentration
_ABSORPTION_TABLE = np.rint(
    255 * -np.expm1(-np.arange(7 * _FIXED_POINT_SCALE) / _FIXED_POINT_SCALE)
).astype(np.uint8)
_CONCENTRATION_TABLES = np.rint(
    np.linalg.pinv(STANDARD_STAINS).T[..., None] * OPTICAL_DENSITY * _FIXED_POINT_SCALE
)
_CONCENTRATION_TABLES = _CONCENTRATION_TABLES.astype(np.int32, order="C")


def compute_stain_channel(rgb: np.ndarray, stain_index: int) -> np.ndarray:
    """Return 255 (1 − exp(−c)) as uint8, for the concentration c of a standard stain."""
    return _look_up_absorption(
        rgb.reshape(-1), _CONCENTRATION_TABLES[stain_index], _ABSORPTION_TABLE
    ).reshape(rgb.shape[:2])


@kernel
def _look_up_absorption(
    rgb: np.ndarray, concentration_table: np.ndarray, absorption_table: np.ndarray
) -> np.ndarray:
    channel = np.empty(rgb.size // 3, np.uint8)
    for i in range(channel.size):
        concentration = (
            concentration_table[0, rgb[3 * i]]
            + concentration_table[1, rgb[3 * i + 1]]
            + concentration_table[2, rgb[3 * i + 2]]
        )
        channel[i] = absorption_table[min(max(concentration, 0), absorption_table.size - 1)]
    return channel
