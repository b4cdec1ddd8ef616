"""Reinhard's color transfer in CIELAB."""

import numpy as np

from histofeat._cache import CacheOption
from histofeat._data import ImageLike, as_read_only
from histofeat._utils import float_kernel, kernel, multiply_add

from ._normalizer import MAX_GAIN, Normalizer
from ._stain_estimation import sample_pixels

# CIELAB is linear in f(X), f(Y) and f(Z), where f is the cube root except near zero.
_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_TO_XYZ /= _TO_XYZ.sum(axis=1, keepdims=True)
_RGB_TO_XYZ, _XYZ_TO_RGB = _TO_XYZ.astype(np.float32), np.linalg.inv(_TO_XYZ).astype(np.float32)
_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], float)
_FROM_LAB, _LAB_OFFSET = np.linalg.inv(_TO_LAB), np.array([-16, 0, 0])
_LAB_DELTA = np.float32(6 / 29)
_SLOPE, _INTERCEPT = np.float32(3 * (6 / 29) ** 2), np.float32(4 / 29)

# Square roots vectorize and powers do not, so approximate the cube root from the fourth root.
_FOURTH_ROOTS = np.linspace((6 / 29) ** 0.75, 1, 200)
_CUBE_ROOT_COEFFICIENTS = np.polyfit(_FOURTH_ROOTS, _FOURTH_ROOTS ** (4 / 3), 5).astype(np.float32)

_SRGB = np.arange(256) / 255
_SRGB_TO_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92).astype(
    np.float32
)
_MAX_LINEAR_INDEX = 16383
_LINEAR_TO_SRGB = np.rint(
    np.interp(np.arange(_MAX_LINEAR_INDEX + 1) / _MAX_LINEAR_INDEX, _SRGB_TO_LINEAR, np.arange(256))
).astype(np.uint8)

_BACKGROUND_F_Y, _TISSUE_F_Y = np.float32(0.94), np.float32(0.88)  # f(Y) at L* = 93 and 86
_MIN_TISSUE_DENSITY = 0.3  # the norm of the optical density at L* = 86
_BLOCK_SIZE = 1024

type _Vector3 = tuple[float, float, float]


class ReinhardNormalizer(Normalizer):
    """Match each image's mean and standard deviation of L*, a* and b* to those of a reference.

    An image without tissue is unchanged. Each standard deviation is scaled by a factor from 1/3
    to 3.

    Parameters
    ----------
    reference, per, cache, n_jobs
        See `MacenkoNormalizer`.
    tissue_only : bool, default True
        Measure and change only tissue pixels. If False, as in the original method, the result
        depends on the amount of background in a tile.

    Attributes
    ----------
    target_ : array of shape (2, 3)
        The reference's means (row 0) and standard deviations (row 1) of L*, a* and b*.

    Examples
    --------
    >>> image, reference = (np.full((32, 32, 3), gray, np.uint8) for gray in (150, 100))
    >>> np.asarray(ReinhardNormalizer(reference).fit_transform([image])[0])[0, 0].tolist()
    [100, 100, 100]
    """

    _default_target = np.array([[57.0, 30.0, -14.0], [15.0, 8.0, 7.0]])

    def __init__(
        self,
        reference: ImageLike | None = None,
        *,
        per: str = "tile",
        tissue_only: bool = True,
        cache: CacheOption = True,
        n_jobs: int | None = None,
    ) -> None:
        self.reference = reference
        self.per = per
        self.tissue_only = tissue_only
        self.cache = cache
        self.n_jobs = n_jobs

    def _sample_pixels(self, rgb: np.ndarray) -> np.ndarray:
        tissue_pixels = sample_pixels(rgb, _MIN_TISSUE_DENSITY)
        return (
            tissue_pixels
            if self.tissue_only or not len(tissue_pixels)
            else sample_pixels(rgb, -1.0)
        )

    def _compute_statistics(self, pixels: np.ndarray) -> np.ndarray:
        f_xyz = np.empty((3, len(pixels)), np.float32)
        _convert_to_f_xyz(as_read_only(pixels).reshape(-1), f_xyz)
        return _compute_lab_statistics(f_xyz)

    def _map_colors(self, rgb: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        values = as_read_only(rgb).reshape(-1)
        return _transfer_colors(values, np.array([source, target]), bool(self.tissue_only)).reshape(
            rgb.shape
        )


@kernel
def _convert_to_f_xyz(values: np.ndarray, f_xyz: np.ndarray) -> None:
    """Write f(X), f(Y) and f(Z) of the interleaved RGB `values` to the rows of `f_xyz`."""
    x, y, z = f_xyz[0], f_xyz[1], f_xyz[2]
    for pixel in range(values.size // 3):
        x[pixel], y[pixel], z[pixel] = (
            _SRGB_TO_LINEAR[values[3 * pixel]],
            _SRGB_TO_LINEAR[values[3 * pixel + 1]],
            _SRGB_TO_LINEAR[values[3 * pixel + 2]],
        )
    for pixel in range(values.size // 3):
        linear_x, linear_y, linear_z = _apply_affine(
            _RGB_TO_XYZ, x[pixel], y[pixel], z[pixel], (0.0, 0.0, 0.0)
        )
        x[pixel], y[pixel], z[pixel] = (
            _apply_lab_f(linear_x),
            _apply_lab_f(linear_y),
            _apply_lab_f(linear_z),
        )


@kernel
def _apply_affine(matrix: np.ndarray, x: float, y: float, z: float, offset: _Vector3) -> _Vector3:
    """Return ``matrix[:, :3] @ (x, y, z) + offset``."""
    return (
        multiply_add(
            matrix[0, 2], z, multiply_add(matrix[0, 1], y, multiply_add(matrix[0, 0], x, offset[0]))
        ),
        multiply_add(
            matrix[1, 2], z, multiply_add(matrix[1, 1], y, multiply_add(matrix[1, 0], x, offset[1]))
        ),
        multiply_add(
            matrix[2, 2], z, multiply_add(matrix[2, 1], y, multiply_add(matrix[2, 0], x, offset[2]))
        ),
    )


@kernel
def _convert_to_linear_rgb(x: float, y: float, z: float) -> _Vector3:
    """Return ``_XYZ_TO_RGB @ (x, y, z)``. Saved models depend on the order of the terms."""
    matrix = _XYZ_TO_RGB
    return (
        multiply_add(matrix[0, 2], z, multiply_add(matrix[0, 0], x, matrix[0, 1] * y)),
        multiply_add(matrix[1, 2], z, multiply_add(matrix[1, 1], y, matrix[1, 0] * x)),
        multiply_add(matrix[2, 2], z, multiply_add(matrix[2, 0], x, matrix[2, 1] * y)),
    )


@kernel
def _apply_lab_f(t: float) -> float:
    """Return CIELAB's f(t)."""
    fourth_root, root = np.sqrt(np.sqrt(t)), _CUBE_ROOT_COEFFICIENTS[0]
    for index in range(1, _CUBE_ROOT_COEFFICIENTS.size):
        root = multiply_add(root, fourth_root, _CUBE_ROOT_COEFFICIENTS[index])
    return (
        root
        if t > _LAB_DELTA * _LAB_DELTA * _LAB_DELTA
        else multiply_add(t, 1 / _SLOPE, _INTERCEPT)
    )


@kernel
def _invert_lab_f(f: float) -> float:
    """Return the inverse of CIELAB's function f."""
    return f * f * f if f > _LAB_DELTA else multiply_add(f, _SLOPE, -_INTERCEPT * _SLOPE)


@kernel
def _quantize_intensity(linear: np.float32) -> np.uint16:
    """Return the index in `_LINEAR_TO_SRGB` of a linear intensity."""
    clipped = min(max(linear, np.float32(0)), np.float32(1))
    return np.uint16(np.int32(multiply_add(clipped, _MAX_LINEAR_INDEX, 0.5)))


@float_kernel
def _compute_lab_statistics(f_xyz: np.ndarray) -> np.ndarray:
    # The order of these float64 sums does not matter: `_transfer_colors` rounds to float32.
    """Return the means (row 0) and standard deviations (row 1) of L*, a* and b*."""
    statistics = np.empty((2, 3))
    for channel in range(3):
        mean = sum_of_squares = 0.0
        for pixel in range(f_xyz.shape[1]):
            value = (
                _TO_LAB[channel, 0] * f_xyz[0, pixel]
                + _TO_LAB[channel, 1] * f_xyz[1, pixel]
                + _TO_LAB[channel, 2] * f_xyz[2, pixel]
            )
            mean += value
            sum_of_squares += value * value
        mean /= f_xyz.shape[1]
        statistics[0, channel] = mean + _LAB_OFFSET[channel]
        statistics[1, channel] = np.sqrt(max(sum_of_squares / f_xyz.shape[1] - mean**2, 1e-12))
    return statistics


@kernel
def _transfer_colors(
    values: np.ndarray, statistics: np.ndarray, preserve_background: bool
) -> np.ndarray:
    """Map colors from the means and deviations in ``statistics[0]`` to ``statistics[1]``."""
    affine = np.zeros((3, 4), np.float32)  # the CIELAB map, applied to f(X), f(Y) and f(Z)
    for lab_channel in range(3):
        ratio = statistics[1, 1, lab_channel] / statistics[0, 1, lab_channel]
        gain = min(max(ratio, 1 / MAX_GAIN), MAX_GAIN)
        shift = (
            statistics[1, 0, lab_channel]
            - _LAB_OFFSET[lab_channel]
            - gain * (statistics[0, 0, lab_channel] - _LAB_OFFSET[lab_channel])
        )
        for row in range(3):
            affine[row, 3] += _FROM_LAB[row, lab_channel] * shift
            for column in range(3):
                affine[row, column] += (
                    _FROM_LAB[row, lab_channel] * gain * _TO_LAB[lab_channel, column]
                )
    min_weight, one = np.float32(0 if preserve_background else 1), np.float32(1)
    output = np.empty(values.size, np.uint8)
    f_xyz = np.empty((3, _BLOCK_SIZE), np.float32)
    table_indices = np.empty((3, _BLOCK_SIZE), np.uint16)
    for start in range(0, values.size, 3 * _BLOCK_SIZE):
        block, output_block = values[start : start + 3 * _BLOCK_SIZE], output[start:]
        _convert_to_f_xyz(block, f_xyz)
        for pixel in range(block.size // 3):
            x, y, z = f_xyz[0, pixel], f_xyz[1, pixel], f_xyz[2, pixel]
            weight = min(
                max((_BACKGROUND_F_Y - y) * (one / (_BACKGROUND_F_Y - _TISSUE_F_Y)), min_weight),
                one,
            )
            delta_x, delta_y, delta_z = _apply_affine(affine, x, y, z, (-x, -y, -z))
            red, green, blue = _convert_to_linear_rgb(
                _invert_lab_f(multiply_add(weight, delta_x + affine[0, 3], x)),
                _invert_lab_f(multiply_add(weight, delta_y + affine[1, 3], y)),
                _invert_lab_f(multiply_add(weight, delta_z + affine[2, 3], z)),
            )
            table_indices[0, pixel] = _quantize_intensity(red)
            table_indices[1, pixel] = _quantize_intensity(green)
            table_indices[2, pixel] = _quantize_intensity(blue)
        for pixel in range(block.size // 3):
            for channel in range(3):
                output_block[3 * pixel + channel] = _LINEAR_TO_SRGB[table_indices[channel, pixel]]
    return output
