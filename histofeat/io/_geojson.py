"""Read and write QuPath's dialect of GeoJSON."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping, shape

from histofeat._utils import write_atomically

from ._annotations import UNCLASSIFIED, Annotation, Annotations
from ._geometry import repair_geometry


def read_geojson(data: bytes, name: str) -> Iterator[Annotation]:
    """Yield the objects of a FeatureCollection, of one Feature or geometry, or of a list."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged, or is not JSON in UTF-8: {error}.") from None
    if isinstance(content, dict):
        content = content.get("features", [content])
    for number, feature in enumerate(content if isinstance(content, list) else [content], 1):
        try:
            yield _read_feature(feature)
        except ValueError as error:
            raise ValueError(f"{name}, object {number}: {error}.") from None


def _read_feature(feature: Any) -> Annotation:
    try:
        geometry_json, properties = (
            feature.get("geometry", feature),
            feature.get("properties") or {},
        )
        label, name = (
            _parse_class_name(properties.get("classification")),
            properties.get("name") or "",
        )
        with np.errstate(all="ignore"):  # `repair_geometry` rejects non-finite coordinates
            geometry = shapely.Point() if geometry_json is None else shape(geometry_json)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        shapely.errors.ShapelyError,
    ):
        raise ValueError(f"{feature!r:.80} is not a GeoJSON feature or geometry") from None
    return Annotation(repair_geometry(geometry), label, str(name))


def _parse_class_name(classification: object) -> str:
    if isinstance(classification, dict):
        # A derived class is a list of names, which QuPath shows as "Tumor: Positive".
        classification = classification.get("name", classification.get("names"))
    names = classification if isinstance(classification, list) else [classification]
    return ": ".join(str(name) for name in names if name is not None).strip() or UNCLASSIFIED


def write_geojson(
    annotations: Mapping[str, shapely.Geometry], path: str | os.PathLike[str]
) -> None:
    """Write annotations for QuPath's *File > Import objects*. `path` is replaced atomically.

    Parameters
    ----------
    annotations : Annotations, or a mapping from class name to shapely geometry
        The objects, in level-0 pixels. Each becomes one GeoJSON feature.
    path : path
        The output file, usually with the suffix ``.geojson``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_geojson({"tumor": shapely.box(0, 0, 20, 10)}, f"{directory}/slide.geojson")
    ...     os.listdir(directory)
    ['slide.geojson']
    """
    features = [_build_feature(annotation) for annotation in Annotations(annotations).objects]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    write_atomically(path, f"{text}\n".encode())


def _build_feature(annotation: Annotation) -> dict[str, Any]:
    properties: dict[str, Any] = {"objectType": "annotation"}
    if annotation.name:
        properties["name"] = annotation.name
    if annotation.label != UNCLASSIFIED:
        properties["classification"] = {"name": annotation.label}
    return {"type": "Feature", "geometry": mapping(annotation.geometry), "properties": properties}
