"""`Annotations`: the annotated geometry of a slide, by class."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import shapely

from histofeat._cache import hash_values

from ._geometry import is_area, repair_geometry, split_collection

UNCLASSIFIED = "unclassified"


class Annotation(NamedTuple):
    """One annotated object: an area, a line or points.

    Parameters
    ----------
    geometry : shapely geometry
        The shape, in level-0 pixels.
    label : str, default "unclassified"
        The class of the object.
    name : str, default ""
        The name of the individual object.

    Examples
    --------
    >>> Annotation(shapely.box(0, 0, 20, 10), "tumor").geometry.area
    200.0
    """

    geometry: shapely.Geometry
    label: str = UNCLASSIFIED
    name: str = ""


class Annotations(Mapping[str, shapely.Geometry]):
    """An immutable mapping from each class to the union of its areas, in level-0 pixels.

    Parameters
    ----------
    objects : mapping from class name to shapely geometry, or iterable of Annotation
        The annotated objects. Invalid polygons are repaired. A class with no area is not a key.
    from_canvas : bool, default False
        Whether (0, 0) is the corner of the slide's canvas, not that of its scanned bounds.

    Examples
    --------
    >>> from shapely import box
    >>> Annotations({"tumor": box(0, 0, 20, 10)}).shifted(5, 0)["tumor"].bounds
    (5.0, 0.0, 25.0, 10.0)
    """

    __slots__ = ("_areas", "_from_canvas", "_objects", "_unions")

    def __init__(
        self,
        objects: Mapping[str, shapely.Geometry] | Iterable[Annotation] = (),
        *,
        from_canvas: bool = False,
    ) -> None:
        if isinstance(objects, Annotations):
            from_canvas = from_canvas or objects.from_canvas
            objects = objects.objects
        elif isinstance(objects, Mapping):
            objects = [Annotation(geometry, label) for label, geometry in objects.items()]
        elif not isinstance(objects, Iterable):
            objects = [objects]  # `_validate_and_split` raises the TypeError
        self._objects = tuple(
            component for annotation in objects for component in _validate_and_split(annotation)
        )
        self._from_canvas = bool(from_canvas)
        self._areas: dict[str, list[shapely.Geometry]] = {}
        for geometry, label, _ in self._objects:
            if is_area(geometry):
                self._areas.setdefault(label, []).append(geometry)
        # Unions are computed lazily, because a file may contain thousands of unused cells.
        self._unions: dict[str, shapely.Geometry] = {}

    @property
    def objects(self) -> tuple[Annotation, ...]:
        """All objects, including points and lines, in file order."""
        return self._objects

    @property
    def from_canvas(self) -> bool:
        """Whether (0, 0) is the corner of the slide's canvas, not that of its scanned bounds."""
        return self._from_canvas

    def shifted(self, dx: float, dy: float) -> Annotations:
        """Return a translated copy.

        Parameters
        ----------
        dx, dy : float
            The offset, in level-0 pixels.

        Returns
        -------
        Annotations
            The copy, whose `from_canvas` is False.
        """
        translated = shapely.transform(
            self._get_geometries(), lambda points: np.add(points, (dx, dy))
        )
        return Annotations(
            annotation._replace(geometry=geometry)
            for annotation, geometry in zip(self._objects, translated, strict=True)
        )

    def identity(self) -> bytes:
        """Return a digest of the content, for cache keys.

        Returns
        -------
        bytes
            The digest of the geometry, the labels and `from_canvas`.
        """
        labels = [annotation.label for annotation in self._objects]
        return hash_values(self._from_canvas, labels, list(shapely.to_wkb(self._get_geometries())))

    def _get_geometries(self) -> list[shapely.Geometry]:
        return [annotation.geometry for annotation in self._objects]

    def __getitem__(self, label: str) -> shapely.Geometry:
        if label not in self._areas:
            classes = ", ".join(map(repr, self)) or "none"
            raise KeyError(f"No area is annotated as {label!r}. Classes with areas: {classes}.")
        if label not in self._unions:
            self._unions[label] = shapely.disjoint_subset_union_all(self._areas[label])
        return self._unions[label]

    def __contains__(self, label: object) -> bool:
        return label in self._areas

    def __iter__(self) -> Iterator[str]:
        return iter(self._areas)

    def __len__(self) -> int:
        return len(self._areas)

    def __hash__(self) -> int:
        return hash(frozenset(self._areas))

    def __repr__(self) -> str:
        return f"Annotations({len(self._objects)} objects, classes={list(self)})"


def _validate_and_split(annotation: object) -> list[Annotation]:
    if not (
        isinstance(annotation, Annotation)
        and isinstance(annotation.geometry, shapely.Geometry)
        and isinstance(annotation.label, str)
    ):
        raise TypeError(
            "Annotations map class names to shapely geometry, as in {'tumor': polygon}, and got "
            f"{annotation!r:.200}. For a file, use read_annotations."
        )
    try:
        return [
            annotation._replace(geometry=component)
            for component in split_collection(repair_geometry(annotation.geometry))
        ]
    except ValueError as error:
        raise ValueError(f"In class {annotation.label!r}, {error}.") from None
