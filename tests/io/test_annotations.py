import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

from histofeat._cache import compute_fingerprint
from histofeat.io import Annotation, Annotations, read_annotations, write_geojson


def make_square(low, high):
    return [(low, low), (high, low), (high, high), (low, high)]


def format_region(points, attributes="", child_xml=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
    return f"<Region {attributes}>{child_xml}<Vertices>{vertices}</Vertices></Region>"


def format_layer(*regions, name="", child_xml=""):
    return (
        f'<Annotation Name="{name}">{child_xml}<Regions>{"".join(regions)}</Regions></Annotation>'
    )


def format_attribute(name, value):
    return f'<Attributes><Attribute Name="{name}" Value="{value}"/></Attributes>'


def format_aperio(*layers):
    return f"<Annotations>{''.join(layers)}</Annotations>"


def format_asap(*objects):
    body = ""
    for group, kind, points in objects:
        rows = [f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points)]
        body += f'<Annotation Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        body += "".join(rows[::2] + rows[1::2]) + "</Coordinates></Annotation>"
    return f"<ASAP_Annotations><Annotations>{body}</Annotations></ASAP_Annotations>"


def make_feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def get_areas(annotations):
    return {label: geometry.area for label, geometry in annotations.items()}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "annotations").write_text(text, encoding=encoding)
        return read_annotations(tmp_path / "annotations")

    return read_content


def test_negative_region_is_subtracted_only_from_its_layer(read_content):
    hole = format_region(make_square(2, 4), 'NegativeROA="1"')
    tumor = format_layer(
        hole, format_region(make_square(0, 10)), format_region(make_square(5, 15)), name="tumor"
    )
    annotations = read_content(
        format_aperio(tumor, format_layer(format_region(make_square(0, 10)), name="stroma"))
    )
    assert get_areas(annotations) == {"tumor": 100 + 100 - 25 - 4, "stroma": 100}
    assert annotations.from_canvas


def test_aperio_shapes(read_content):
    corners = [(50, 30), (10, 10)]
    regions = [format_region(corners, f'Type="{kind}"') for kind in range(1, 6)]
    triangle = format_region([(0, 0), (4, 0), (0, "4,5")], 'Type="1"')
    geometries = [
        each.geometry
        for each in read_content(format_aperio(format_layer(*regions, triangle))).objects
    ]
    assert geometries[0].equals(box(10, 10, 50, 30))
    assert geometries[1].area == pytest.approx(np.pi * 20 * 10, rel=1e-3)
    assert geometries[1].bounds == (10, 10, 50, 30)
    assert geometries[2:5] == [shapely.LineString(corners)] * 2 + [shapely.MultiPoint(corners)]
    assert geometries[5].area == 9


def test_aperio_class_names(read_content):
    without_text, with_text = (
        format_region(make_square(0, 1)),
        format_region(make_square(0, 1), 'Text="d"'),
    )
    text = format_aperio(
        format_layer(with_text, name="a"),
        format_layer(without_text, child_xml=format_attribute("b", "")),
        format_layer(format_region(make_square(0, 1), child_xml=format_attribute("1", "c"))),
        format_layer(with_text, name="Layer 4", child_xml=format_attribute("Description", "")),
        format_layer(format_region(make_square(0, 1), child_xml=format_attribute("1", ""))),
    )
    assert list(read_content(text)) == ["a", "b", "c", "d", "unclassified"]
    assert read_content(text).objects[0].name == "d"


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ("_0", "_2", {"_0": 96}),
        ("Tumor", "Exclusion", {"Tumor": 96}),
        ("metastases", "normal", {"metastases": 96, "normal": 4}),
        ("tissue", "normal", {"tissue": 100, "normal": 4}),
        ("None", "Tumor", {"unclassified": 100, "Tumor": 4}),
    ],
)
def test_asap_exclusions(read_content, outer, inner, expected):
    annotations = read_content(
        format_asap((inner, "Spline", make_square(2, 4)), (outer, "Polygon", make_square(0, 10)))
    )
    assert get_areas(annotations) == expected
    assert annotations.from_canvas


def test_points_and_lines_are_objects_without_area(read_content):
    kinds = [("Dot", [(1, 2)]), ("PointSet", make_square(0, 3)), ("Measurement", [(0, 0), (3, 4)])]
    annotations = read_content(format_asap(*(("a", *kind) for kind in kinds), ("a", "Polygon", [])))
    assert not annotations
    types = [each.geometry.geom_type for each in annotations.objects]
    assert types == ["Point", "MultiPoint", "LineString"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_geojson_containers(read_content, encoding):
    shape = shapely.MultiPolygon([box(0, 0, 10, 10) - box(2, 2, 4, 4), box(20, 0, 21, 1)])
    geojson_feature = make_feature(shape, classification={"name": "Tumör"})
    for content in (
        geojson_feature,
        [geojson_feature],
        {"type": "FeatureCollection", "features": [geojson_feature]},
    ):
        assert get_areas(read_content(content, encoding)) == {"Tumör": 97}
    assert get_areas(read_content(geojson_feature["geometry"])) == {"unclassified": 97}
    assert not read_content(geojson_feature).from_canvas


def test_geojson_classes(read_content):
    classes = [{"names": ["Tumor", "Positive"]}, "Stroma", {"name": 0}, None]
    features = [make_feature(box(0, 0, 1, 1), classification=each, name="x") for each in classes]
    assert list(read_content(features)) == ["Tumor: Positive", "Stroma", "0", "unclassified"]


def test_self_intersecting_polygons_retain_the_enclosed_area(read_content):
    bow_tie = [(0, 0), (10, 10), (10, 0), (0, 10)]
    self_overlapping = [(0, 0), (8, 0), (8, 8), (2, 8), (2, 2), (10, 2), (10, 10), (0, 10)]
    text = format_asap(("bow", "Polygon", bow_tie), ("loop", "Polygon", self_overlapping))
    assert get_areas(read_content(text)) == {"bow": 50, "loop": 96}


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 9)] * 2), min_size=3, max_size=12), max_size=4))
def test_any_polygon_is_repaired_within_its_convex_hull(rings):
    annotations = Annotations(Annotation(shapely.Polygon(each), "a") for each in rings)
    hull = shapely.MultiPoint([point for each in rings for point in each]).convex_hull
    for area in annotations.values():
        assert area.is_valid
        assert area.geom_type in ("Polygon", "MultiPolygon")
        assert hull.buffer(1e-9).covers(area)


def test_mapping_behavior():
    annotations = Annotations({"tumor": box(0, 0, 2, 2)}, from_canvas=True)
    with pytest.raises(KeyError, match=r"'Tumor'.*'tumor'"):
        annotations["Tumor"]
    with pytest.raises(AttributeError):
        annotations.from_canvas = False
    copy, translated = pickle.loads(pickle.dumps(annotations)), annotations.shifted(1, -2)
    assert (copy, copy.from_canvas) == (annotations, True)
    assert (translated["tumor"].bounds, translated.from_canvas) == ((1, -2, 3, 0), False)
    assert (
        compute_fingerprint(copy)
        == compute_fingerprint(annotations)
        != compute_fingerprint(translated)
    )
    assert not Annotations().shifted(1, 1)


@pytest.mark.parametrize("objects", ["a.xml", {"a": make_square(0, 1)}, {1: box(0, 0, 1, 1)}, None])
def test_invalid_objects_error_names_the_expected_type(objects):
    with pytest.raises(TypeError, match="class names to shapely geometry"):
        Annotations(objects)


def test_geojson_output_and_round_trip(tmp_path):
    objects = (
        Annotation(box(0, 0, 1 / 3, 9) - box(0.1, 1, 0.2, 2), "Tumör", "first"),
        Annotation(shapely.Point(1, 2)),
    )
    path = tmp_path / "out.geojson"
    write_geojson({"old": box(0, 0, 1, 1)}, path)
    write_geojson(Annotations(objects), path)
    assert read_annotations(path).objects == objects
    assert [each["properties"] for each in json.loads(path.read_text())["features"]] == [
        {"objectType": "annotation", "name": "first", "classification": {"name": "Tumör"}},
        {"objectType": "annotation"},
    ]
    assert list(tmp_path.iterdir()) == [path]


SHUFFLED_VERTICES = np.random.default_rng(0).integers(0, 10**5, (5000, 2))
CONTENT_BY_ERROR = {
    "declares XML entities": '<!DOCTYPE a [<!ENTITY x "y">]><Annotations>&x;</Annotations>',
    "is not XML": format_aperio(format_layer(format_region(make_square(0, 1))))[:-9],
    "is not Aperio XML": "<svg/>",
    "is not Aperio XML, ASAP": "",
    "is not JSON": "[" * 10**6,
    "region 1: coordinates": format_aperio(format_layer(format_region(make_square(0, 1e300)))),
    "annotation 1: coordinates": format_asap(("a", "Polygon", make_square(0, "nan"))),
    "annotation 1: could not convert": format_asap(("a", "Dot", [("left", 0)])),
    "self-intersections": format_asap(("a", "Polygon", SHUFFLED_VERTICES)),
    "object 2: .* is not a GeoJSON": [make_feature(box(0, 0, 1, 1)), {"type": "Polygon"}],
    "object 1: .* is not a GeoJSON": {"shapes": []},
}


@pytest.mark.parametrize("message", CONTENT_BY_ERROR)
def test_invalid_file_error_names_the_file(read_content, message):
    with pytest.raises(ValueError, match=f"annotations.*{message}"):
        read_content(CONTENT_BY_ERROR[message])


def test_oversized_file_raises_before_reading(tmp_path):
    with open(tmp_path / "huge.xml", "wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(ValueError, match="over 256 MB"):
        read_annotations(tmp_path / "huge.xml")


def test_real_files_round_trip(data, tmp_path):
    paths = sorted((data / "annotations").glob("*/*"))
    assert paths
    for path in paths:
        annotations = read_annotations(path)
        assert annotations
        assert all(area.is_valid for area in annotations.values())
        write_geojson(annotations, tmp_path / "copy.geojson")
        assert read_annotations(tmp_path / "copy.geojson").objects == annotations.objects


def test_areas_equal_those_that_imagescope_recorded(data):
    path = data / "annotations/aperio/TCGA-EJ-5518-01Z-00-DX1.xml"
    recorded = [float(each.get("Area")) for each in ElementTree.parse(path).iter("Region")]
    annotations = read_annotations(path)
    actual = np.array([each.geometry.area for each in annotations.objects])
    assert actual[:2] == pytest.approx(recorded[:2], abs=0.05)
    # The other two polygons overlap themselves, and ImageScope counts the overlap twice.
    assert (actual[2:] < recorded[2:]).all()
    assert actual[2:] == pytest.approx(recorded[2:], rel=2e-3)
    assert list(annotations) == ["CaP", "unclassified"]
