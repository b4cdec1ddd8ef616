"""Parse untrusted XML."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree


def parse_xml(data: bytes, name: str) -> Element:
    """Return the root element of `data`. `name` identifies its origin in error messages."""
    try:
        return ElementTree.fromstring(data)
    except DefusedXmlException:
        raise ValueError(
            f"{name} declares XML entities, which can expand without limit. Remove its DOCTYPE."
        ) from None
    except (ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{name} is damaged, or is not XML: {error}.") from error
