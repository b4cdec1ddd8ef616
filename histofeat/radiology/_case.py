"""`MRICase`: a lazy, immutable description of one patient's MRI."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import SimpleITK as sitk

from histofeat._data import BaseCase, as_rows
from histofeat._utils import as_list, check_choice, check_positive
from histofeat.exceptions import HistofeatError, ParameterError

from ._read import Volume, VolumeLike
from ._source import CaseSource
from ._volumes import Volumes, format_missing_sequence


@dataclass(frozen=True, slots=True)
class VolumeStep:
    """A transformation of volumes, which also receives their identity, and its cache key."""

    apply: Callable[[Volumes, bytes | None], Volumes]
    key: bytes | None


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class MRICase(BaseCase):
    """One patient's MRI sequences and masks, which are read only when their voxels are needed.

    Parameters
    ----------
    sequences : dict
        A volume for each name, such as "t1", "t1c", "t2" and "flair". A volume is a ``.nii``,
        ``.nii.gz`` or ``.nrrd`` file, the directory of one DICOM series, a SimpleITK image, or a
        3-D array.
    brain_mask, tumor_mask : volume, optional
        Integer labels, with 0 outside. A mask on another grid than its sequence is resampled in
        physical space. An array must have the shape of its sequence.
    brain_on, tumor_on : str, optional
        The sequence that each mask was drawn on. By default, the sequence with the same grid; if
        there are several or none, "t1c", or else the first.
    spacing : float or (float, float, float), optional
        The voxel size in mm along each axis. It is required if any sequence is an array.
    name : str, optional
        The name of the case in error messages. By default, the path of its first sequence.

    Examples
    --------
    >>> t1c = np.arange(24).reshape(2, 3, 4)
    >>> case = MRICase({"t1c": t1c}, tumor_mask=t1c > 20, spacing=(5, 1, 1), name="P01")
    >>> volumes = case.load()
    >>> volumes["t1c"][volumes.tumor_mask], volumes.spacing
    (array([21., 22., 23.], dtype=float32), (5.0, 1.0, 1.0))
    """

    source: CaseSource
    steps: tuple[VolumeStep, ...]

    def __init__(
        self,
        sequences: Mapping[str, VolumeLike],
        *,
        brain_mask: VolumeLike | None = None,
        tumor_mask: VolumeLike | None = None,
        brain_on: str | None = None,
        tumor_on: str | None = None,
        spacing: float | Iterable[float] | None = None,
        name: str | None = None,
    ) -> None:
        if not (
            isinstance(sequences, Mapping) and sequences and all(map(_is_sequence_name, sequences))
        ):
            raise TypeError(
                "MRICase takes named sequences, as in MRICase({'t1c': 't1c.nii.gz'}, "
                f"tumor_mask='tumor.nii.gz'), not {sequences!r:.60}."
            )
        volumes = {key: _as_volume(key, value) for key, value in sequences.items()}
        for parameter, sequence in (("brain_on", brain_on), ("tumor_on", tumor_on)):
            if sequence is not None:
                check_choice(parameter, sequence, volumes)
        paths = [volume for volume in volumes.values() if isinstance(volume, str)]
        source = CaseSource(
            str(name) if name is not None else paths[0] if paths else "an MRI case in memory",
            tuple(volumes.items()),
            None if brain_mask is None else _as_volume("brain_mask", brain_mask),
            None if tumor_mask is None else _as_volume("tumor_mask", tumor_mask),
            brain_on,
            tumor_on,
            as_spacing(spacing, any(isinstance(volume, np.ndarray) for volume in volumes.values())),
        )
        object.__setattr__(self, "source", source)
        object.__setattr__(self, "steps", ())

    @property
    def name(self) -> str:
        """The name of the case in error messages."""
        return self.source.name

    @property
    def path(self) -> str | None:
        """The path of the first sequence that is a file or directory, or None."""
        return next(
            (volume for _, volume in self.source.sequences if isinstance(volume, str)), None
        )

    @property
    def sequences(self) -> tuple[str, ...]:
        """The names of the sequences."""
        return tuple(name for name, _ in self.source.sequences)

    def with_step(self, step: VolumeStep) -> MRICase:
        """Return a copy with one more step.

        Parameters
        ----------
        step : VolumeStep
            The transformation to apply, after the existing steps, when the case is loaded.

        Returns
        -------
        MRICase
            The copy.
        """
        case = copy.copy(self)
        object.__setattr__(case, "steps", (*self.steps, step))
        return case

    def without_tumor(self) -> MRICase:
        """Return a copy without the provided tumor mask.

        Returns
        -------
        MRICase
            The copy, with the same sequences and steps.
        """
        case = copy.copy(self)
        object.__setattr__(case, "source", replace(self.source, tumor_mask=None, tumor_on=None))
        return case

    def load(self) -> Volumes:
        """Read the voxels, and apply the steps.

        Returns
        -------
        Volumes
            The sequences and masks.
        """
        identities = self._compute_identities() if self.steps else []
        volumes = self.source.read()
        for step, identity in zip(self.steps, identities, strict=False):
            volumes = step.apply(volumes, identity)
        return volumes

    def identity(self) -> bytes | None:
        """Return a digest that changes whenever the voxels or their geometry change.

        Returns
        -------
        bytes or None
            The digest, or None if a step cannot be cached.
        """
        return self._compute_identities()[-1]

    def _compute_identities(self) -> list[bytes | None]:
        """Return the identity of the source, followed by the identity after each step."""
        identities: list[bytes | None] = [self.source.identity()]
        for step in self.steps:
            identities.append(identities[-1] and step.key and identities[-1] + step.key)
        return identities

    def __repr__(self) -> str:
        return f"MRICase({self.name}: {', '.join(self.source.get_volumes())})"


def as_cases(X: object, step: str, sequences: Iterable[str] = ()) -> list[MRICase]:
    """Validate that each row of `X` is an `MRICase` with the required sequences.

    Parameters
    ----------
    X : list, Series or one-column DataFrame
        The input of an estimator.
    step : str
        The name of the estimator, for error messages.
    sequences : iterable of str, optional
        The sequences that each case must have.

    Returns
    -------
    list of MRICase
        The rows, which are not read.

    Examples
    --------
    >>> as_cases([MRICase({"t1c": "t1c.nii.gz"}, name="P01")], "MyStep", ["t1c"])
    [MRICase(P01: t1c)]
    """
    if isinstance(X, MRICase):
        raise TypeError(f"{step} takes a list with one MRICase per row. Pass [case].")
    if isinstance(X, np.ndarray) and X.dtype.kind not in "OU":
        raise TypeError(
            f"{step} takes an MRICase per row, and got a matrix or array of shape {X.shape}. "
            "Wrap each volume, as in MRICase({'t1c': volume}, spacing=...)."
        )
    cases = as_rows(X, step)
    for row, case in enumerate(cases):
        if pd.isna(case) is True:
            raise TypeError(
                f"{step} takes an MRICase per row, and row {row} is {case}. Remove the patients "
                "without MRI, or let LateFusion predict them from their slides."
            )
        if not isinstance(case, MRICase):
            description = (
                repr(case) if isinstance(case, str | os.PathLike) else f"a {type(case).__name__}"
            )
            raise TypeError(
                f"{step} takes an MRICase per row, and row {row} is {description}. Select the "
                "cohort's 'mri' column, or name each volume, as in "
                f"MRICase({{'t1c': 't1c.nii.gz'}})."
            )
    for sequence in sequences:
        for row, case in enumerate(cases):
            if sequence not in case.sequences:
                problem = format_missing_sequence(sequence, case.sequences)
                raise HistofeatError(f"{problem} {step} requires it.", source=case.name, row=row)
    return cases


def _is_sequence_name(name: object) -> bool:
    return isinstance(name, str) and name not in ("", "brain_mask", "tumor_mask")


def _as_volume(name: str, volume: object) -> Volume:
    if isinstance(volume, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(volume))
    if isinstance(volume, np.ndarray | sitk.Image):
        return volume
    raise TypeError(f"{name} must be a path, an array or a SimpleITK image, not {volume!r:.60}.")


def as_spacing(spacing: object, has_arrays: bool) -> tuple[float, ...] | None:
    """Return `spacing` as three voxel sizes, or None. It is required exactly if `has_arrays`."""
    if (spacing is not None) != has_arrays:
        raise ParameterError(
            "An array has no voxel size. Provide spacing=, in mm along each axis."
            if has_arrays
            else "spacing is for arrays: files and images record their own.",
            parameter="spacing",
        )
    if spacing is None:
        return None
    sizes = [check_positive("spacing", size) for size in as_list(spacing)]
    if len(sizes) not in (1, 3):
        raise ParameterError(
            f"spacing must be one number or three, not {spacing!r}.", parameter="spacing"
        )
    return tuple(sizes * (3 // len(sizes)))
