"""Validate and repair hand-drawn geometry."""

import numpy as np
import shapely

MAX_COORDINATE = 10**8
MAX_INTERSECTION_COUNT = 20_000
_SAMPLED_EDGE_COUNT = 64


def repair_geometry(geometry: shapely.Geometry) -> shapely.Geometry:
    """Return valid 2-D geometry. A self-intersecting polygon retains all the area it encloses."""
    if not (np.abs(shapely.get_coordinates(geometry)) <= MAX_COORDINATE).all():
        raise ValueError(f"coordinates must be finite and within ±{MAX_COORDINATE:,} pixels")
    geometry = shapely.force_2d(geometry)
    if geometry.is_valid:
        return geometry
    if _estimate_intersection_count(geometry) > MAX_INTERSECTION_COUNT:
        raise ValueError(
            f"the polygon has over {MAX_INTERSECTION_COUNT:,} self-intersections; check the "
            "vertex order"
        )
    return shapely.make_valid(geometry, method="structure", keep_collapsed=True)


def split_collection(geometry: shapely.Geometry) -> list[shapely.Geometry]:
    """Flatten a GeometryCollection into its non-empty members. Wrap other geometry in a list."""
    if isinstance(geometry, shapely.GeometryCollection):
        return [component for member in geometry.geoms for component in split_collection(member)]
    return [] if geometry.is_empty else [geometry]


def is_area(geometry: shapely.Geometry) -> bool:
    """Return whether `geometry` is a Polygon or MultiPolygon."""
    return isinstance(geometry, shapely.Polygon | shapely.MultiPolygon)


def _estimate_intersection_count(geometry: shapely.Geometry) -> float:
    """Estimate the number of self-intersections from a sample of edges.

    Shuffled vertices produce so many that `shapely.make_valid` would take hours.
    """
    rings = shapely.get_rings(shapely.get_parts(split_collection(geometry) or [geometry]))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    edges = shapely.linestrings(
        np.stack([points[:-1], points[1:]], axis=1)[ring_indices[:-1] == ring_indices[1:]]
    )
    step = max(len(edges) // _SAMPLED_EDGE_COUNT, 1)
    return shapely.STRtree(edges).query(edges[::step], "crosses").shape[1] * step / 2
