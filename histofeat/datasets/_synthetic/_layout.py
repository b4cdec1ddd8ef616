"""Generate the geometry of a synthetic section in µm: tissue, tumor, glands and nuclei."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.random import Generator

from ._ellipses import select_non_overlapping
from ._morphology import NORMAL, Morphology, Patient
from ._truth import NUCLEUS_KINDS, SyntheticTruth, make_nucleus_table

_EPITHELIAL, _TUMOR, _STROMAL, _LYMPHOCYTE = range(len(NUCLEUS_KINDS))
_FIBROBLAST_SHAPE = NORMAL._replace(nucleus_radius=2.7, elongation=2.8, pleomorphism=0.12)
_LYMPHOCYTE_SHAPE = NORMAL._replace(nucleus_radius=2.5, elongation=1.1)
_GLAND_GAP, _NUCLEUS_GAP = 7.0, 0.4
_GLAND_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_REGION_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)


class FiberField:
    """The orientation of the fibers, which follow the level lines of a distance function."""

    def __init__(self, rng: Generator) -> None:
        angle = rng.uniform(0, np.pi)
        self.normal = np.array([np.cos(angle), np.sin(angle)])
        self._wavelengths = np.array([520, 170, 37]) * rng.uniform(0.8, 1.2, (2, 3))
        self._phases = rng.uniform(0, 2 * np.pi, (2, 3))

    def compute_distance_term(self, axis: int, position: np.ndarray) -> np.ndarray:
        """Return the term for x (`axis` 0) or y (`axis` 1) of the distance across the fibers."""
        wavelengths = self._wavelengths[axis]
        waves = np.sin(2 * np.pi * position[:, None] / wavelengths + self._phases[axis])
        return self.normal[axis] * position + waves @ (wavelengths * (0.06, 0.04, 0.025))

    def compute_angles(self, points: np.ndarray) -> np.ndarray:
        """Return the fibers' angle at each point."""
        dx, dy = (
            self.compute_distance_term(i, values + 1) - self.compute_distance_term(i, values)
            for i, values in enumerate(points.T)
        )
        return np.arctan2(dx, -dy)


class _Nuclei(NamedTuple):
    ellipses: np.ndarray
    kinds: np.ndarray
    glands: np.ndarray


def generate_layout(
    patient: Patient, fiber_field: FiberField, side_length: float, mpp: float, rng: Generator
) -> SyntheticTruth:
    """Generate a square section of `side_length` µm. `mpp` only scales the result to pixels."""
    tissue, tumor = _generate_regions(side_length, rng)
    zones = [(tissue - tumor, NORMAL, _EPITHELIAL), (tumor, patient.tumor, _TUMOR)]
    glands: list[shapely.Polygon] = []
    lumens: list[shapely.Polygon] = []
    groups = []
    for region, morphology, kind in zones:
        zone_glands, zone_lumens = _generate_glands(region, morphology, rng)
        gland_nuclei, gland_indices = _generate_gland_nuclei(
            zone_glands, zone_lumens, morphology, rng
        )
        groups.append(
            _Nuclei(gland_nuclei, np.full(len(gland_nuclei), kind), gland_indices + len(glands))
        )
        glands, lumens = [*glands, *zone_glands], [*lumens, *zone_lumens]
        interstitium = region - shapely.MultiPolygon(list(zone_glands))
        for nucleus_kind, shape, density in [
            (_LYMPHOCYTE, _LYMPHOCYTE_SHAPE, morphology.lymphocyte_density),
            (_TUMOR, morphology, morphology.cell_density)
            if kind == _TUMOR
            else (_STROMAL, _FIBROBLAST_SHAPE, morphology.cell_density),
        ]:
            nuclei = _generate_interstitial_nuclei(interstitium, shape, density, fiber_field, rng)
            groups.append(
                _Nuclei(nuclei, np.full(len(nuclei), nucleus_kind), np.full(len(nuclei), -1))
            )
    cells = _Nuclei(*map(np.concatenate, zip(*groups, strict=True)))
    rows = np.flatnonzero(select_non_overlapping(cells.ellipses, _NUCLEUS_GAP))
    rows = rows[np.argsort(cells.ellipses[rows, 1])]
    ellipses = cells.ellipses[rows] / (mpp, mpp, mpp, mpp, 1)
    nuclei = make_nucleus_table(ellipses, cells.kinds[rows], cells.glands[rows])
    shapes = [
        shapely.transform(values, lambda xy: xy / mpp) for values in (glands, lumens, tissue, tumor)
    ]
    return SyntheticTruth(mpp, patient.stains, nuclei, *shapes)


def _generate_periodic_noise(
    angles: np.ndarray, curve_count: int, harmonic_count: int, rng: Generator
) -> np.ndarray:
    """Return `curve_count` smooth periodic curves that span 0..1."""
    orders = np.arange(2, 2 + harmonic_count)
    weights = rng.normal(size=(curve_count, harmonic_count, 2)) @ (1, 1j) / orders
    curves = (weights @ np.exp(1j * orders[:, None] * angles)).real
    return (curves - curves.min(axis=1, keepdims=True)) / np.ptp(curves, axis=1, keepdims=True)


def _make_radial_polygons(centers: np.ndarray, radii: np.ndarray, angles: np.ndarray) -> np.ndarray:
    offsets = radii[..., None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.polygons(centers[:, None] + offsets)


def _generate_regions(
    side_length: float, rng: Generator
) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Return a rounded square of tissue, and a tumor that covers about 60% of it."""
    angles, center = _REGION_ANGLES, np.full((1, 2), side_length / 2)
    square = (np.cos(angles) ** 4 + np.sin(angles) ** 4) ** -0.25
    radii = side_length * square * (0.44 + 0.04 * _generate_periodic_noise(angles, 1, 14, rng))
    tissue = _make_radial_polygons(center, radii, angles)[0]
    tumor_direction = rng.uniform(0, 2 * np.pi)
    center = center + side_length * 0.27 * np.array(
        [np.cos(tumor_direction), np.sin(tumor_direction)]
    )
    tumor = _make_radial_polygons(
        center, side_length * (0.40 + 0.16 * _generate_periodic_noise(angles, 1, 8, rng)), angles
    )[0]
    # The union shares its vertices with the tumor, so subtracting the tumor leaves no sliver.
    return (tissue - tumor) | (tissue & tumor), tissue & tumor


def _sample_poisson_points(region: shapely.Geometry, density: float, rng: Generator) -> np.ndarray:
    """Return Poisson points in a region."""
    if region.is_empty:
        return np.empty((0, 2))
    low, high = np.reshape(region.bounds, (2, 2))
    points = rng.uniform(low, high, (rng.poisson(density * np.prod(high - low) / 1e6), 2))
    return points[shapely.contains_xy(region, points)]


def _sample_ellipses(
    centers: np.ndarray,
    angles: np.ndarray,
    radius: float,
    elongation: float,
    spread: float,
    rng: Generator,
) -> np.ndarray:
    size, stretch = np.exp(rng.normal(size=(2, len(centers))).clip(-2, 2) * [[spread], [0.12]])
    ratio = np.sqrt(np.maximum(elongation * stretch, 1))
    return np.column_stack([centers, radius * size * ratio, radius * size / ratio, angles % np.pi])


def _generate_glands(
    region: shapely.Geometry, morphology: Morphology, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return disjoint gland polygons that lie entirely within `region`, and their lumens."""
    centers = _sample_poisson_points(region, 2 * morphology.gland_density, rng)
    angles = rng.uniform(0, np.pi, len(centers))
    bounds = _sample_ellipses(centers, angles, morphology.gland_radius, 1.3, 0.14, rng)
    bounds = bounds[shapely.distance(region.boundary, shapely.points(centers)) > bounds[:, 2] + 4]
    bounds = bounds[select_non_overlapping(bounds, _GLAND_GAP)]
    major, minor, angle = bounds[:, 2:].T[..., None]
    relative_angles = _GLAND_ANGLES - angle
    radii = (
        major * minor / np.hypot(minor * np.cos(relative_angles), major * np.sin(relative_angles))
    )
    radii *= 1 - morphology.gland_irregularity * _generate_periodic_noise(
        _GLAND_ANGLES, len(bounds), 4, rng
    )
    wall = (
        2 * morphology.nucleus_radius
        + 14
        + 4 * _generate_periodic_noise(_GLAND_ANGLES, len(bounds), 8, rng)
    )
    lumen_radii = np.maximum(radii - wall, 0.2 * radii)
    centers = bounds[:, :2]
    return _make_radial_polygons(centers, radii, _GLAND_ANGLES), _make_radial_polygons(
        centers, lumen_radii, _GLAND_ANGLES
    )


def _generate_gland_nuclei(
    glands: np.ndarray, lumens: np.ndarray, morphology: Morphology, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return nuclei along the basal edge of each gland, and the gland index of each."""
    # Oversample, then drop each nucleus that overlaps an earlier one, to pack the edge densely.
    gland_indices = np.repeat(np.arange(len(glands)), (shapely.length(glands) / 1.2).astype(int))
    edges = shapely.get_exterior_ring(glands)[gland_indices]
    arc_lengths = (
        np.arange(len(gland_indices)) - np.searchsorted(gland_indices, gland_indices)
    ) * 1.2
    base, next_point = (
        shapely.get_coordinates(shapely.line_interpolate_point(edges, arc_lengths + step))
        for step in (0, 1)
    )
    inward_angles = np.arctan2(*(next_point - base).T[::-1]) + np.pi / 2
    radius, elongation, spread = morphology[:3]
    angles = inward_angles + rng.normal(0, 0.1, len(gland_indices))
    nuclei = _sample_ellipses(base, angles, radius, min(elongation, 2), spread, rng)
    depth = nuclei[:, 2] + 1 + rng.exponential(10 * spread, len(gland_indices))
    nuclei[:, :2] += depth[:, None] * np.column_stack(
        [np.cos(inward_angles), np.sin(inward_angles)]
    )
    rows = np.flatnonzero(select_non_overlapping(nuclei, _NUCLEUS_GAP))
    nuclei, gland_indices = nuclei[rows], gland_indices[rows]
    walls, centers = (
        shapely.difference(glands, lumens)[gland_indices],
        shapely.points(nuclei[:, :2]),
    )
    is_in_wall = shapely.contains(walls, centers)
    is_in_wall &= ~shapely.dwithin(lumens[gland_indices], centers, nuclei[:, 2])
    is_in_wall &= ~shapely.dwithin(edges[rows], centers, nuclei[:, 2])
    return nuclei[is_in_wall], gland_indices[is_in_wall]


def _generate_interstitial_nuclei(
    region: shapely.Geometry,
    shape: Morphology,
    density: float,
    fiber_field: FiberField,
    rng: Generator,
) -> np.ndarray:
    """Return nuclei within `region`. More elongated ones align more closely with the fibers."""
    centers = _sample_poisson_points(region, density, rng)
    angles = fiber_field.compute_angles(centers) + rng.normal(
        0, 1.5 / shape.elongation**2, len(centers)
    )
    nuclei = _sample_ellipses(centers, angles, *shape[:3], rng)
    edge = region.boundary
    shapely.prepare(edge)
    return nuclei[~shapely.dwithin(edge, shapely.points(centers), nuclei[:, 2])]
