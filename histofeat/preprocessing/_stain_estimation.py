"""Estimate hematoxylin and eosin stain vectors, and transform images in optical density space."""

import numpy as np

from histofeat._data import OPTICAL_DENSITY, ImageLike, Tile, as_read_only
from histofeat._utils import check_choice, kernel, multiply_add

from ._reproducible import compute_dot_product

# Rows: hematoxylin and eosin of a well-stained slide, and their 99th-percentile concentrations.
# These are the customary targets for Macenko's method.
REFERENCE_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
REFERENCE_CONCENTRATIONS = np.array([1.9705, 1.0308])

_SAMPLE_SIZE = 8192
_MIN_DENSITY = 0.4  # a paler pixel is background, or its direction is dominated by noise
_MAX_STAIN_COSINE = np.cos(np.radians(10))
_SPARSITY = 0.002  # a higher penalty biases the vectors toward each other where stains are mixed
# The output blends into the input as a pixel's minimum channel rises from 200 to 232.
_BLEND_START, _BLEND_WIDTH = 200, 32
_FIXED_POINT_SCALE = 2048  # fixed-point steps per unit of optical density
_DENSITY_TO_INTENSITY = np.rint(
    255 * np.exp(-np.arange(7 * _FIXED_POINT_SCALE) / _FIXED_POINT_SCALE)
).astype(np.uint8)


def estimate_stains(image: ImageLike, method: str = "macenko") -> np.ndarray:
    """Estimate the optical density vectors of an image's hematoxylin and eosin.

    A stain that is absent from the image gets the vector of the built-in reference.

    Parameters
    ----------
    image : array, path or Tile
        An RGB image of H&E-stained tissue.
    method : {"macenko", "vahadane"}, default "macenko"
        "macenko" takes the extreme angles in the principal plane of the optical densities.
        "vahadane" refines those by sparse non-negative matrix factorization.

    Returns
    -------
    array of shape (2, 3)
        Unit vectors over red, green and blue: hematoxylin, then eosin.

    References
    ----------
    Macenko et al. (2009), A method for normalizing histology slides for quantitative
    analysis.

    Vahadane et al. (2016), Structure-preserving color normalization and sparse stain
    separation for histological images.

    Examples
    --------
    >>> stains = np.array([[0.6, 0.7, 0.4], [0.2, 0.9, 0.4]])
    >>> concentrations = np.random.default_rng(0).random((64, 64, 2))
    >>> estimate_stains(np.exp(-concentrations @ stains)).round(1).tolist()
    [[0.6, 0.7, 0.4], [0.2, 0.9, 0.4]]
    """
    check_choice("method", method, ("macenko", "vahadane"))
    pixels = sample_pixels(np.asarray(Tile(image)))
    return (
        compute_stain_statistics(pixels, method == "vahadane")[:, :3]
        if len(pixels)
        else REFERENCE_STAINS.copy()
    )


def sample_pixels(rgb: np.ndarray, min_density: float = _MIN_DENSITY) -> np.ndarray:
    """Return a stratified sample of the pixels whose optical density exceeds `min_density`.

    The result is empty if under 1% of the sampled pixels, or fewer than 16, qualify.
    """
    return _sample_dense_pixels(as_read_only(rgb).reshape(-1, 3), min_density)


@kernel
def _sample_dense_pixels(pixels: np.ndarray, min_density: float) -> np.ndarray:
    sample_size = min(len(pixels), _SAMPLE_SIZE)
    sample, count = np.empty((sample_size, 3), np.uint8), 0
    for stratum in range(sample_size):
        # Golden-ratio offsets within the strata avoid aliasing with periodic patterns.
        index = (
            int((stratum + stratum * 0.6180339887498949 % 1) * (len(pixels) / sample_size))
            if sample_size < len(pixels)
            else stratum
        )
        squared_norm = 0.0
        for channel in range(3):
            sample[count, channel] = pixels[index, channel]
            squared_norm += OPTICAL_DENSITY[pixels[index, channel]] ** 2
        count += np.sqrt(squared_norm) > min_density
    return sample[: count if count >= max(sample_size // 100, 16) else 0]


def compute_stain_statistics(pixels: np.ndarray, is_sparse: bool) -> np.ndarray:
    """Return one row per stain: its vector, and its 99th-percentile concentration or NaN."""
    density, moments = _compute_densities(pixels)
    plane = np.linalg.eigh(moments)[1][:, :0:-1].T
    plane[0] = np.abs(plane[0])
    slopes = _compute_slopes(density, plane)
    extremes = _compute_quantiles(slopes, (0.01, 0.99, 0.002, 0.998))
    stains = _normalize_vectors(plane[0] + extremes[:2, None] * plane[1])
    if is_sparse and stains[0] @ stains[1] < _MAX_STAIN_COSINE:
        # Exclude extreme angles, because least squares is sensitive to outliers.
        is_inlier = (extremes[2] <= slopes) & (slopes <= extremes[3])
        stains = _factorize_densities(density.compress(is_inlier, axis=1), stains)
    # Hematoxylin absorbs more red than eosin does.
    stains, absent_index = stains[np.argsort(-stains[:, 0])], None
    # With a single stain, alone or with blood, the two extremes are nearly parallel, or are both
    # nearest to the same reference stain.
    nearest_references = (stains @ REFERENCE_STAINS.T).argmax(axis=1)
    if stains[0] @ stains[1] >= _MAX_STAIN_COSINE or nearest_references[0] == nearest_references[1]:
        absent_index = np.argmin(REFERENCE_STAINS @ plane[0])
        stains[:] = plane[0]
        stains[absent_index] = REFERENCE_STAINS[absent_index]
    concentrations = _project_densities(
        density, np.ascontiguousarray(compute_unmixing_matrix(stains).T)
    )
    max_concentrations = [
        np.nan if index == absent_index else _compute_quantiles(concentrations[index], (0.99,))[0]
        for index in (0, 1)
    ]
    return np.column_stack([stains, max_concentrations])


def compute_unmixing_matrix(stains: np.ndarray) -> np.ndarray:
    """Return the (3, 2) matrix from optical density to least-squares concentrations."""
    (first_squared_norm, dot_product), (_, second_squared_norm) = stains @ stains.T
    adjugate = np.array([[second_squared_norm, -dot_product], [-dot_product, first_squared_norm]])
    determinant = first_squared_norm * second_squared_norm - dot_product * dot_product
    return stains.T @ adjugate / determinant


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    vectors = np.maximum(vectors, 1e-6)
    return vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True))


def _compute_quantiles(values: np.ndarray, quantiles: tuple[float, ...]) -> np.ndarray:
    indices = [round(quantile * (len(values) - 1)) for quantile in quantiles]
    return np.sort(values)[indices].astype(float)


@kernel
def _compute_densities(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the optical densities as [channel, pixel], and their second moments."""
    density = np.empty((3, len(pixels)), np.float32)
    for channel in range(3):
        for pixel in range(len(pixels)):
            density[channel, pixel] = OPTICAL_DENSITY[pixels[pixel, channel]]
    return density, _compute_gram_matrix(density)


@kernel
def _compute_gram_matrix(vectors: np.ndarray) -> np.ndarray:
    gram = np.empty((len(vectors), len(vectors)))
    for row in range(len(vectors)):
        for column in range(row + 1):
            gram[row, column] = gram[column, row] = compute_dot_product(
                vectors[row], vectors[column]
            )
    return gram


@kernel
def _project_densities(density: np.ndarray, directions: np.ndarray) -> np.ndarray:
    projections = np.empty((2, density.shape[1]), np.float32)
    for index in range(2):
        red, green, blue = (
            np.float32(directions[index, 0]),
            np.float32(directions[index, 1]),
            np.float32(directions[index, 2]),
        )
        for pixel in range(density.shape[1]):
            red_and_green = multiply_add(green, density[1, pixel], red * density[0, pixel])
            projections[index, pixel] = multiply_add(blue, density[2, pixel], red_and_green)
    return projections


def _compute_slopes(density: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Return the tangent of each pixel's angle in `plane`, which is monotonic in the angle."""
    first_component, second_component = _project_densities(density, np.ascontiguousarray(plane))
    return second_component / np.maximum(first_component, 1e-6)


@kernel
def _factorize_densities(density: np.ndarray, stains: np.ndarray) -> np.ndarray:
    """Minimize ½‖V − CW‖² + λ‖C‖₁ over non-negative C and non-negative unit rows of W."""
    stains = stains.copy()
    for _ in range(100):
        # With two stains, each pixel's non-negative lasso has a closed form.
        concentrations = _project_densities(density, stains)
        cosine = np.float32((stains[0] * stains[1]).sum())
        scale, zero = np.float32(1 / max(1 - float(cosine) ** 2, 1e-6)), np.float32(0)
        for pixel in range(concentrations.shape[1]):
            first_alone = concentrations[0, pixel] - np.float32(_SPARSITY)
            second_alone = concentrations[1, pixel] - np.float32(_SPARSITY)
            first = multiply_add(-cosine, second_alone, first_alone) * scale
            second = multiply_add(-cosine, first_alone, second_alone) * scale
            concentrations[0, pixel] = (
                max(first if second > 0 else first_alone, zero)
                if first > 0 or first_alone > second_alone
                else zero
            )
            concentrations[1, pixel] = (
                max(second if first > 0 else second_alone, zero)
                if second > 0 or second_alone > first_alone
                else zero
            )
        cross_term = np.float64(compute_dot_product(concentrations[0], concentrations[1]))
        total_change = 0.0
        for stain in range(2):
            vector = -cross_term * stains[1 - stain]
            for channel in range(3):
                vector[channel] += compute_dot_product(concentrations[stain], density[channel])
            vector = np.maximum(vector, 0)
            if vector.sum() > 0:
                vector /= np.sqrt((vector**2).sum())
                total_change += np.abs(vector - stains[stain]).sum()
                stains[stain] = vector
        if total_change < 1e-4:
            break
    return stains


def transform_optical_density(
    rgb: np.ndarray, matrix: np.ndarray, preserve_background: bool = False
) -> np.ndarray:
    """Return the image whose optical densities are those of `rgb` times the 3 × 3 `matrix`."""
    return _transform_densities(
        as_read_only(rgb).reshape(-1), np.ascontiguousarray(matrix), preserve_background
    ).reshape(rgb.shape)


@kernel
def _transform_densities(
    values: np.ndarray, matrix: np.ndarray, preserve_background: bool
) -> np.ndarray:
    # Each 64-bit table entry packs three 21-bit terms, so one sum gives all three densities.
    packed_terms, bias, limit = np.zeros((3, 256), np.int64), 2**20, 2**20 // 3 - 1
    for source in range(3):
        for value in range(256):
            for target in range(3):
                term = round(OPTICAL_DENSITY[value] * matrix[source, target] * _FIXED_POINT_SCALE)
                packed_terms[source, value] += (
                    min(max(term, -limit), limit) + bias * (source == 0) << 21 * target
                )
    output = np.empty(values.size, np.uint8)
    for pixel in range(values.size // 3):
        packed = (
            packed_terms[0, values[3 * pixel]]
            + packed_terms[1, values[3 * pixel + 1]]
            + packed_terms[2, values[3 * pixel + 2]]
        )
        for target in range(3):
            density = (packed >> 21 * target & 2**21 - 1) - bias
            output[3 * pixel + target] = _DENSITY_TO_INTENSITY[
                min(max(density, 0), _DENSITY_TO_INTENSITY.size - 1)
            ]
    for pixel in range(values.size // 3 if preserve_background else 0):
        min_channel = min(values[3 * pixel], values[3 * pixel + 1], values[3 * pixel + 2])
        if min_channel > _BLEND_START:
            weight = min(min_channel - _BLEND_START, _BLEND_WIDTH)
            for index in range(3 * pixel, 3 * pixel + 3):
                output[index] = (
                    weight * values[index]
                    + (_BLEND_WIDTH - weight) * output[index]
                    + _BLEND_WIDTH // 2
                ) // _BLEND_WIDTH
    return output
