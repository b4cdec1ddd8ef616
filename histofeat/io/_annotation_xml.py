"""Parsers of the annotation files of Aperio ImageScope and ASAP."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from ._annotations import UNCLASSIFIED, Annotation
from ._geometry import is_area, repair_geometry

# ImageScope identifies shapes by number. ASAP and other writers of Aperio XML use names.
_APERIO_SHAPES = {"1": "rectangle", "2": "ellipse", "3": "arrow", "4": "ruler", "5": "pin"}
_LINE_SHAPES = ("arrow", "ruler", "measurement")
_POINT_SHAPES = ("pin", "dot", "pointset")
_ELLIPSE_VERTEX_COUNT = 256
_EXCLUSION_GROUPS = ("_2", "exclusion", "exclusions")
_METASTASIS_GROUPS = ("metastases", "metastasis")


def read_aperio(root: Element, name: str) -> Iterator[Annotation]:
    """Yield the regions of each layer, with the negative regions of that layer subtracted."""
    for layer_number, layer in enumerate(root.iterfind("Annotation"), 1):
        layer_label = re.sub(
            r"^Layer \d+$", "", _get_xml_attribute(layer, "Name")
        ) or _find_class_attribute(layer)
        annotations, negative_regions = [], []
        for region_number, region in enumerate(layer.iterfind("Regions/Region"), 1):
            shape, text = (
                _get_xml_attribute(region, "Type").lower(),
                _get_xml_attribute(region, "Text"),
            )
            geometry = _parse_geometry(
                region.iterfind("Vertices/*"),
                _APERIO_SHAPES.get(shape, shape),
                f"{name}, layer {layer_number}, region {region_number}",
            )
            if _get_xml_attribute(region, "NegativeROA").lower() in ("1", "true"):
                negative_regions.append(geometry)
            else:
                label = layer_label or _find_class_attribute(region) or text or UNCLASSIFIED
                annotations.append(Annotation(geometry, label, text))
        holes = shapely.STRtree(list(filter(is_area, negative_regions)))
        yield from (_subtract_holes(annotation, holes) for annotation in annotations)


def read_asap(root: Element, name: str) -> Iterator[Annotation]:
    """Yield the annotations, with exclusions subtracted as in CAMELYON 16 and 17."""
    annotations = []
    for number, element in enumerate(root.iterfind("Annotations/Annotation"), 1):
        vertices = element.findall("Coordinates/Coordinate")
        if all(_get_xml_attribute(vertex, "Order").isdecimal() for vertex in vertices):
            vertices.sort(key=lambda vertex: float(vertex.attrib["Order"]))
        shape, group = (
            _get_xml_attribute(element, "Type").lower(),
            _get_xml_attribute(element, "PartOfGroup"),
        )
        geometry = _parse_geometry(vertices, shape, f"{name}, annotation {number}")
        label = UNCLASSIFIED if group in ("", "None") else group
        annotations.append(Annotation(geometry, label, _get_xml_attribute(element, "Name")))

    def index_areas(*groups: str) -> shapely.STRtree:
        geometries = (
            annotation.geometry for annotation in annotations if annotation.label.lower() in groups
        )
        return shapely.STRtree(list(filter(is_area, geometries)))

    excluded, not_metastasis = (
        index_areas(*_EXCLUSION_GROUPS),
        index_areas(*_EXCLUSION_GROUPS, "normal"),
    )
    for annotation in annotations:
        if annotation.label.lower() not in _EXCLUSION_GROUPS:
            yield _subtract_holes(
                annotation,
                not_metastasis if annotation.label.lower() in _METASTASIS_GROUPS else excluded,
            )


def _get_xml_attribute(element: Element, key: str) -> str:
    return element.get(key, "").strip()


def _find_class_attribute(element: Element) -> str:
    """Return the first attribute value or, failing that, name. Users enter the class in either."""
    attributes = element.findall("Attributes/Attribute")
    texts = [
        _get_xml_attribute(attribute, key) for key in ("Value", "Name") for attribute in attributes
    ]
    # ImageScope's default attribute names are "Description" and column numbers.
    placeholders = {"", "Description", *filter(str.isdecimal, texts[len(attributes) :])}
    return next((text for text in texts if text not in placeholders), "")


def _parse_geometry(vertices: Iterable[Element], shape: str, location: str) -> shapely.Geometry:
    try:
        # Both programs write decimal commas in locales that use them.
        points = [
            [float(vertex.attrib[axis].replace(",", ".")) for axis in "XY"] for vertex in vertices
        ]
        with np.errstate(all="ignore"):  # `repair_geometry` rejects non-finite coordinates
            return repair_geometry(_build_geometry(np.reshape(points, (-1, 2)), shape))
    except KeyError as error:
        raise ValueError(f"{location}: a vertex has no {error}.") from None
    except (ValueError, shapely.errors.ShapelyError) as error:
        raise ValueError(f"{location}: {error}.") from None


def _build_geometry(points: np.ndarray, shape: str) -> shapely.Geometry:
    if len(points) == 1:
        return shapely.Point(points[0])
    if len(points) == 0 or shape in _POINT_SHAPES:
        return shapely.MultiPoint(points)
    # Some freehand polygons have the type "rectangle", so the vertex count is checked too.
    low, high = points.min(axis=0), points.max(axis=0)
    if shape == "rectangle" and len(points) == 2:
        return shapely.box(*low, *high)
    if shape == "ellipse" and len(points) <= 4:
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return shapely.Polygon((low + high + circle * (high - low)) / 2)
    if len(points) == 2 or shape in _LINE_SHAPES:
        return shapely.LineString(points)
    return shapely.Polygon(points)


def _subtract_holes(annotation: Annotation, holes: shapely.STRtree) -> Annotation:
    candidates = holes.geometries[holes.query(annotation.geometry)]
    if not len(candidates) or not is_area(annotation.geometry):
        return annotation
    return annotation._replace(
        geometry=annotation.geometry.difference(shapely.union_all(candidates))
    )
