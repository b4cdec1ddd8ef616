"""Errors and warnings whose cause a program can read from fields, without parsing a message.

Every error class is a subclass of `ValueError`, and every warning class of `UserWarning`.
"""

from collections.abc import Iterable

__all__ = [
    "AmbiguousPatientError",
    "CohortError",
    "HistofeatError",
    "HistofeatWarning",
    "ImageReadError",
    "ModelFileError",
    "ParameterError",
    "PatientLeakError",
    "ScaleMismatchError",
    "TileShortageWarning",
    "UnknownScaleError",
]


class HistofeatError(ValueError):
    """Base class of histofeat's errors.

    Parameters
    ----------
    reason : str
        The problem and its remedy, without the location.
    source : str, optional
        The path or description of the file, image or MRI case that caused the error.
    row : int, optional
        The index of the row of `X` that caused the error.
    parameter : str, optional
        The name of the parameter that is invalid, or that resolves the error.
    patients : iterable of str, optional
        The patient ids that the error concerns.

    Examples
    --------
    >>> error = ImageReadError("the file is truncated.", source="a.png", row=3)
    >>> str(error), error.row
    ('Row 3 (a.png): the file is truncated.', 3)
    """

    def __init__(
        self,
        reason: str,
        *,
        source: str | None = None,
        row: int | None = None,
        parameter: str | None = None,
        patients: Iterable[str] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.source = source
        self.row = row
        self.parameter = parameter
        self.patients = tuple(patients)

    def __str__(self) -> str:
        if self.row is None:
            return self.reason if self.source is None else f"{self.source}: {self.reason}"
        source = "" if self.source is None else f" ({self.source})"
        return f"Row {self.row}{source}: {self.reason}"


class ParameterError(HistofeatError):
    """The value of `parameter` is invalid, or a required value is missing."""


class ImageReadError(HistofeatError):
    """An image, slide or MRI volume is damaged, unsupported or too large."""


class UnknownScaleError(HistofeatError):
    """A step needs the scale of an image, and none was recorded or provided."""


class ScaleMismatchError(HistofeatError):
    """A step that measures in pixels received images of different scales."""


class CohortError(HistofeatError):
    """A cohort's table or directory is invalid."""


class AmbiguousPatientError(CohortError):
    """The ids in `patients` may not correspond one-to-one to people."""


class PatientLeakError(HistofeatError):
    """A model would be trained and tested on the same patient or image."""


class ModelFileError(HistofeatError):
    """A model cannot be saved, or a model file cannot be loaded."""


class HistofeatWarning(UserWarning):
    """Base class of histofeat's warnings."""


class TileShortageWarning(HistofeatWarning):
    """A slide has fewer usable tiles than `n_tiles`."""
