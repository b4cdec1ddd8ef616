"""Base classes that identify the row types which are defined in higher packages."""


class BaseSlide:
    """Base class of `histofeat.io.Slide`."""

    __slots__ = ()


class BaseCase:
    """Base class of `histofeat.radiology.MRICase`. Importing it does not import SimpleITK."""

    __slots__ = ()


class BaseVolumes:
    """Base class of the arrays that `MRICase.load` returns."""

    __slots__ = ()


def is_slide(row: object) -> bool:
    """Return whether `row` is a `Slide`."""
    return isinstance(row, BaseSlide)


def is_case(row: object) -> bool:
    """Return whether `row` is an `MRICase`."""
    return isinstance(row, BaseCase)
