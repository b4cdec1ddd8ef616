"""Fit a smooth closed contour to the edges around each nucleus candidate, and rasterize contours.

Rays are cast from the candidate's centroid through the ellipse of its second moments. Dynamic
programming selects one radius per ray, so that the stain decreases steeply there and adjacent rays
have similar radii. Points are complex numbers, x + iy.
"""

import numpy as np

from histofeat._utils import float_kernel, kernel

_RAY_COUNT = 24
_DIRECTIONS = np.exp(2j * np.pi * np.arange(_RAY_COUNT) / _RAY_COUNT)
_PADDING_RAY_COUNT = _RAY_COUNT // 4
_RADIUS_STEP = 0.1
_SAMPLE_RADII = 0.3 + _RADIUS_STEP * np.arange(16)  # relative to the ellipse
_RADII = _SAMPLE_RADII[1:-1].copy()
# The second iteration starts from the ellipse of the first contour. Each adds this many px² to the
# ellipse's variances, because a thin candidate is often a fragment of a nucleus.
_ADDED_VARIANCES = 4.0, 1.0
_SMOOTHNESS = 0.02  # the cost per squared radius step between adjacent rays
_HALF_SCORE_GRADIENT = 0.27  # the stain decrease per pixel that has an edge score of 0.5
_REGION_WEIGHT = 0.6
_MAX_OVERLAP = 0.5


@float_kernel
def fit_contours(
    stain: np.ndarray,
    region_score: np.ndarray,
    label_map: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    covariances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the contours of `labels` in `label_map` as [label, ray], and their sharpness scores.

    `region_score` is positive for nuclear pixels, and negative for others.
    """
    contours, scores = np.empty((len(centers), _RAY_COUNT), np.complex128), np.zeros(len(centers))
    edge_scores = np.empty((_RAY_COUNT, _RADII.size), np.float32)
    gains, rays = np.empty_like(edge_scores), np.empty(_RAY_COUNT, np.complex128)
    for i in range(len(centers)):
        center = complex(centers[i, 0], centers[i, 1])
        xx, xy, yy = covariances[i, 0], covariances[i, 1], covariances[i, 2]
        for added_variance in _ADDED_VARIANCES:
            _compute_rays(xx + added_variance, xy, yy + added_variance, rays)
            _score_radii(stain, region_score, center, rays, edge_scores, gains)
            path = _find_best_path(gains)
            score_sum = visible_count = 0.0
            for ray in range(_RAY_COUNT):
                previous, following = path[ray - 1], path[(ray + 1) % _RAY_COUNT]
                radius = (_RADII[previous] + 2 * _RADII[path[ray]] + _RADII[following]) / 4
                contours[i, ray] = center + radius * rays[ray]
                outer_point = center + (radius + _RADIUS_STEP) * rays[ray]
                if _is_edge_visible(label_map, labels[i], outer_point):
                    score_sum += edge_scores[ray, path[ray]]
                    visible_count += 1
            area, center, xx, xy, yy = _compute_polygon_moments(contours[i])
            # Small objects are penalized: noise has sharp edges by chance, and a nucleolus must
            # score lower than its nucleus.
            area_term = 0.05 * np.log(min(area, 400) / 120)
            scores[i] = score_sum / max(visible_count, _RAY_COUNT * 0.6) + area_term
    return contours, scores


@kernel
def _is_edge_visible(label_map: np.ndarray, label: int, point: complex) -> bool:
    """Return whether `point` is inside the image and outside all objects other than `label`."""
    if not (0 < point.real < label_map.shape[1] - 1 and 0 < point.imag < label_map.shape[0] - 1):
        return False
    point_label = label_map[np.uint32(point.imag + 0.5), np.uint32(point.real + 0.5)]
    return point_label == 0 or point_label == label


@float_kernel
def _compute_rays(xx: float, xy: float, yy: float, rays: np.ndarray) -> None:
    """Write to `rays` the unit directions times twice the covariance matrix's square root."""
    root_determinant = np.sqrt(xx * yy - xy * xy)
    scale = 2 / np.sqrt(xx + yy + 2 * root_determinant)
    for ray in range(_RAY_COUNT):
        x, y = _DIRECTIONS[ray].real, _DIRECTIONS[ray].imag
        rays[ray] = scale * complex(
            (xx + root_determinant) * x + xy * y, xy * x + (yy + root_determinant) * y
        )


@float_kernel
def _score_radii(
    stain: np.ndarray,
    region_score: np.ndarray,
    center: complex,
    rays: np.ndarray,
    edge_scores: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Fill `edge_scores` as [ray, radius], and `gains` with them plus the enclosed region score."""
    # Coordinates stay below the last pixel, also in float32, for bilinear interpolation.
    max_y, max_x = 0.999999 * (stain.shape[0] - 1), 0.999999 * (stain.shape[1] - 1)
    half = np.float32(0.5)
    xs, ys = np.empty(_SAMPLE_RADII.size, np.float32), np.empty(_SAMPLE_RADII.size, np.float32)
    stain_profile, region_profile = np.empty_like(xs), np.empty_like(xs)
    for ray in range(_RAY_COUNT):
        dx, dy = rays[ray].real, rays[ray].imag
        for i in range(xs.size):
            xs[i] = min(max(center.real + _SAMPLE_RADII[i] * dx, 0.0), max_x)
            ys[i] = min(max(center.imag + _SAMPLE_RADII[i] * dy, 0.0), max_y)
        for i in range(xs.size):
            x, y = np.uint32(xs[i]), np.uint32(ys[i])
            x_fraction, y_fraction = xs[i] - np.float32(x), ys[i] - np.float32(y)
            x1, y1 = np.uint32(x + 1), np.uint32(y + 1)
            above = stain[y, x] + x_fraction * (stain[y, x1] - stain[y, x])
            below = stain[y1, x] + x_fraction * (stain[y1, x1] - stain[y1, x])
            stain_profile[i] = above + y_fraction * (below - above)
            region_profile[i] = region_score[np.uint32(ys[i] + half), np.uint32(xs[i] + half)]
        ray_length = np.sqrt(dx * dx + dy * dy)
        half_score_decrease = np.float32(_HALF_SCORE_GRADIENT * 2 * _RADIUS_STEP * ray_length)
        enclosed_gain = np.float32(0)
        for i in range(_RADII.size):
            # The score saturates, so that a faint closed edge outscores a strong partial one.
            decrease = stain_profile[i] - stain_profile[i + 2]
            edge_scores[ray, i] = decrease / (half_score_decrease + abs(decrease))
            clipped_score = min(max(region_profile[i + 1], -half), half)
            gain = np.float32(_REGION_WEIGHT * _RADIUS_STEP) * clipped_score
            gains[ray, i] = edge_scores[ray, i] + enclosed_gain + half * gain
            enclosed_gain += gain


@float_kernel
def _find_best_path(gains: np.ndarray) -> np.ndarray:
    """Return the radius index of each ray that maximizes `gains` minus the smoothness cost.

    The Viterbi pass is padded with repeated rays at both ends, which approximates a closed path.
    """
    radius_count = _RADII.size
    one_step_cost, two_step_cost = np.float32(_SMOOTHNESS), np.float32(4 * _SMOOTHNESS)
    stage_count = _RAY_COUNT + 2 * _PADDING_RAY_COUNT
    totals = np.full((stage_count + 1, radius_count + 4), -np.inf, np.float32)
    totals[0, 2:-2] = 0
    for stage in range(len(totals) - 1):
        for i in range(radius_count):
            one_step = max(totals[stage, i + 1], totals[stage, i + 3]) - one_step_cost
            two_step = max(totals[stage, i], totals[stage, i + 4]) - two_step_cost
            best_total = max(totals[stage, i + 2], one_step, two_step)
            totals[stage + 1, i + 2] = best_total + gains[stage % _RAY_COUNT, i]
    path, column = np.empty(_RAY_COUNT, np.int64), totals[-1].argmax()
    for stage in range(len(totals) - 2, _PADDING_RAY_COUNT - 1, -1):
        path[stage % _RAY_COUNT] = column - 2
        max_value, best_column = -np.inf, column
        for step in range(-2, 3):
            value = totals[stage, column + step] - one_step_cost * step * step
            if value > max_value:
                max_value, best_column = value, column + step
        column = best_column
    return path


@float_kernel
def _compute_polygon_moments(contour: np.ndarray) -> tuple[float, complex, float, float, float]:
    """Return a polygon's area, centroid, and xx, xy and yy covariance."""
    area = xx = xy = yy = 0.0
    offset = 0j
    for vertex in range(contour.size):
        # The triangle (0, a, b), relative to the first vertex.
        a, b = contour[vertex - 1] - contour[0], contour[vertex] - contour[0]
        triangle_area, total = (a.real * b.imag - b.real * a.imag) / 2, a + b
        area += triangle_area
        offset += triangle_area * total * (1 / 3)
        xx += triangle_area * (a.real**2 + b.real**2 + total.real**2) / 12
        xy += triangle_area * (a.real * a.imag + b.real * b.imag + total.real * total.imag) / 12
        yy += triangle_area * (a.imag**2 + b.imag**2 + total.imag**2) / 12
    offset *= 1 / area
    x, y = offset.real, offset.imag
    return area, contour[0] + offset, xx / area - x * x, xy / area - x * y, yy / area - y * y


@kernel
def rasterize_contours(
    contours: np.ndarray, seeds: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Return a label map in which contour i has label i + 1, filling the contours in order.

    A pixel in two contours is assigned to the one with the smaller squared centroid distance per
    area. A contour that is mostly labeled already is dropped as a duplicate if its seed pixel is
    labeled too. Otherwise it gets only the unlabeled pixels.
    """
    labels = np.zeros((height, width), np.int32)
    areas, centers = np.empty(len(contours) + 1), np.empty(len(contours) + 1, np.complex128)
    spans = np.empty((height, 2), np.int64)
    for label in range(1, len(contours) + 1):
        contour, seed = contours[label - 1], seeds[label - 1]
        areas[label], centers[label] = _compute_polygon_moments(contour)[:2]
        rows = _compute_row_spans(contour, width, spans)
        pixel_count = labeled_count = 0
        for y in rows:
            for x in range(spans[y, 0], spans[y, 1]):
                pixel_count, labeled_count = pixel_count + 1, labeled_count + (labels[y, x] > 0)
        is_mostly_labeled = labeled_count > _MAX_OVERLAP * pixel_count
        if is_mostly_labeled and labels[int(seed.imag), int(seed.real)]:
            continue
        for y in rows:
            for x in range(spans[y, 0], spans[y, 1]):
                other, point = labels[y, x], complex(x, y)
                if other == 0 or (
                    not is_mostly_labeled
                    and _compute_squared_norm(point - centers[label]) * areas[other]
                    < _compute_squared_norm(point - centers[other]) * areas[label]
                ):
                    labels[y, x] = label
    return labels


@kernel
def _compute_squared_norm(point: complex) -> float:
    return point.real**2 + point.imag**2


@kernel
def _compute_row_spans(contour: np.ndarray, width: int, spans: np.ndarray) -> range:
    """Write each row's start and stop column inside `contour` to `spans`, and return the rows."""
    top = max(int(np.ceil(contour.imag.min())), 0)
    bottom = min(int(np.ceil(contour.imag.max())), len(spans))
    for y in range(top, bottom):
        spans[y, 0], spans[y, 1] = width, 0
    for vertex in range(contour.size):
        a, b = contour[vertex - 1], contour[vertex]
        start, stop = int(np.ceil(min(a.imag, b.imag))), int(np.ceil(max(a.imag, b.imag)))
        for y in range(max(start, top), min(stop, bottom)):
            x = a.real + (y - a.imag) / (b.imag - a.imag) * (b.real - a.real)
            column = min(max(int(np.ceil(x)), 0), width)
            spans[y, 0], spans[y, 1] = min(spans[y, 0], column), max(spans[y, 1], column)
    return range(top, bottom)
