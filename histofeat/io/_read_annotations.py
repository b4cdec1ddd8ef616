"""`read_annotations`: detect the format of an annotation file, and parse it."""

import os
from pathlib import Path

from ._annotation_xml import read_aperio, read_asap
from ._annotations import Annotations
from ._geojson import read_geojson
from ._xml import parse_xml

_MAX_FILE_BYTES = 2**28
_WHITESPACE_AND_BYTE_ORDER_MARKS = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"
_XML_READERS = {"Annotations": read_aperio, "ASAP_Annotations": read_asap}


def read_annotations(path: str | os.PathLike[str]) -> Annotations:
    """Read Aperio XML, ASAP XML or QuPath GeoJSON. The format is detected from the content.

    Parameters
    ----------
    path : path
        A file of up to 256 MB.

    Returns
    -------
    Annotations
        The area of each class in level-0 pixels. Negative regions and exclusions are subtracted,
        and self-intersecting polygons are repaired. Objects without a class are ``"unclassified"``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "slide.geojson")
    ...     _ = path.write_text('{"type": "Polygon", "coordinates": [[[0, 0], [4, 0], [0, 4]]]}')
    ...     read_annotations(path)["unclassified"].area
    8.0
    """
    path = Path(path).expanduser()
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(
            f"{path} is over {_MAX_FILE_BYTES // 2**20} MB, too large for annotations. "
            "Export the regions without their cell detections."
        )
    data = path.read_bytes()
    first_byte = data.lstrip(_WHITESPACE_AND_BYTE_ORDER_MARKS)[:1]
    if first_byte in (b"{", b"["):
        return Annotations(read_geojson(data, str(path)))
    if first_byte == b"<" and (root := parse_xml(data, str(path))).tag in _XML_READERS:
        return Annotations(_XML_READERS[root.tag](root, str(path)), from_canvas=True)
    raise ValueError(
        f"{path} is not Aperio XML, ASAP XML or GeoJSON. "
        "Export the annotations in one of these formats, uncompressed."
    )
