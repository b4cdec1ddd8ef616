"""`make_cohort`: synthetic patients, written as real slide files."""

import json
import os
from hashlib import file_digest
from pathlib import Path

import numpy as np

from histofeat._utils import (
    check_integer,
    check_number,
    check_seed,
    format_truncated_list,
    stage_directory,
)
from histofeat.exceptions import ParameterError
from histofeat.io import write_geojson

from .._cohort import Cohort
from .._load import load_cohort
from ._layout import FiberField, generate_layout
from ._morphology import SUBTYPES, Patient, sample_patient
from ._mri_phantom import generate_head, get_head_file_names, write_head
from ._pyramid import write_pyramid
from ._render import SlideRenderer
from ._truth import TRUTH_SUFFIX, write_truth

_TABLE_NAME, _MANIFEST_NAME = "cohort.csv", "synthetic.json"
_MAX_SIDE_PIXELS = 100_000
_HEAD_STREAM = 1000  # the random stream of the MRI; slides use the lower ones


def make_cohort(
    folder: str | os.PathLike[str],
    *,
    n_patients: int = 12,
    n_classes: int = 2,
    slides_per_patient: int = 1,
    side: float = 1100.0,
    mpp: float = 0.25,
    mri: bool | str = False,
    random_state: int = 0,
) -> Cohort:
    """Write a synthetic H&E cohort of pyramidal TIFFs, whose content `read_truth` gives exactly.

    Each slide has normal tissue and a tumor. Classes differ in the tumor's morphology, and
    overlap; stain varies by patient, independently of the class.

    Parameters
    ----------
    folder : path
        The output directory, created if needed. Only unmodified files that this function wrote
        are replaced.
    n_patients : int, default 12
        The number of patients. They are assigned to the classes in rotation.
    n_classes : int, default 2
        The number of classes, from 1 to 6.
    slides_per_patient : int, default 1
        The number of slides of each patient. They share their morphology and stain.
    side : float, default 1100
        The width and height of a slide in µm, from 100 to 25,000, and at most 100,000 pixels.
    mpp : float, default 0.25
        Micrometers per pixel, from 0.1 to 8. It changes the resolution, but not the tissue.
    mri : bool or "complementary", default False
        Also generate each patient's head, with 3 mm voxels: T1, T1c, T2 and FLAIR, and masks of the
        brain and the tumor. Classes differ in the tumor's enhancement, texture and shape. With
        "complementary", the class shows only in the slides of half of each class's patients, and
        only in the MRI of the others. It needs the ``radiology`` extra.
    random_state : int, default 0
        The seed. Adding patients or slides does not change the earlier ones.

    Returns
    -------
    Cohort
        One row per slide and per MRI, loaded from the ``cohort.csv`` in `folder`.

    See Also
    --------
    read_truth : Read the exact content of a slide.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     make_cohort(directory, n_patients=2, side=100, mpp=2)
    Cohort of 2 rows from 2 patients: glandular (1), solid (1)
    """
    n_classes = check_integer("n_classes", n_classes, 1, len(SUBTYPES))
    n_patients = check_integer("n_patients", n_patients, n_classes, 9999)
    slides_per_patient = check_integer("slides_per_patient", slides_per_patient, 1, 99)
    mpp, seed = check_number("mpp", mpp, 0.1, 8), check_seed(random_state)
    side = check_number("side (in µm)", side, 100, min(25_000, _MAX_SIDE_PIXELS * mpp))
    if mri not in (False, True, "complementary"):
        raise ParameterError(
            f"mri must be True, False or 'complementary', not {mri!r}.", parameter="mri"
        )
    directory = Path(folder).expanduser()
    slides = {
        f"synthetic{patient:03}_{slide}": (patient, slide)
        for patient in range(n_patients)
        for slide in range(slides_per_patient)
    }
    names = [stem + suffix for stem in slides for suffix in (".tif", ".geojson", TRUTH_SUFFIX)]
    heads = [
        get_head_file_names(f"synthetic{number:03}") if mri else {} for number in range(n_patients)
    ]
    names += [*(name for head in heads for name in head.values()), _TABLE_NAME]
    checksums = _check_replaceable(directory, names)
    with stage_directory(directory) as temporary_directory:
        lines = [
            ",".join(["path,patient,label,mpp,annotations", *(f"mri_{name}" for name in heads[0])])
        ]
        for stem, (number, slide) in slides.items():
            subtype, name = number % n_classes, f"synthetic{number:03}"
            slides_informative, mri_informative = _select_informative_modalities(
                mri, number // n_classes
            )
            if mri and not slide:
                rng = np.random.default_rng([number, _HEAD_STREAM, seed])
                write_head(
                    generate_head(subtype, n_classes, rng, mri_informative),
                    temporary_directory,
                    name,
                )
            rng = np.random.default_rng([number, 0, seed])
            patient = sample_patient(subtype, n_classes, rng, slides_informative)
            rng = np.random.default_rng([number, slide + 1, seed])
            _write_slide(temporary_directory / f"{stem}.tif", patient, side, mpp, rng)
            label = list(SUBTYPES)[subtype]
            line = f"{stem}.tif,{name},{label},{mpp},{stem}.geojson"
            lines.append(",".join([line, *heads[number].values()]))
        (temporary_directory / _TABLE_NAME).write_text("\n".join(lines) + "\n", encoding="utf-8")
        checksums |= {name: _compute_checksum(temporary_directory / name) for name in names}
        manifest = json.dumps({"made_by_histofeat": checksums}, indent=1)
        (temporary_directory / _MANIFEST_NAME).write_text(manifest, encoding="utf-8")
        # Move the manifest first, so that it covers every file even after an interruption.
        (temporary_directory / _MANIFEST_NAME).replace(directory / _MANIFEST_NAME)
    return load_cohort(directory / _TABLE_NAME)


def _select_informative_modalities(
    mri: bool | str, index_in_class: int
) -> tuple[bool | None, bool | None]:
    """Return whether a patient's slides and MRI show the class, if they are complementary."""
    return (
        (index_in_class % 2 == 0, index_in_class % 2 == 1)
        if mri == "complementary"
        else (None, None)
    )


def _write_slide(
    path: Path, patient: Patient, side: float, mpp: float, rng: np.random.Generator
) -> None:
    fiber_field = FiberField(rng)
    truth = generate_layout(patient, fiber_field, side, mpp, rng)
    write_truth(truth, path)
    regions = {"tumor": truth.tumor, "normal": truth.tissue - truth.tumor}
    write_geojson(regions, path.with_suffix(".geojson"))
    side_pixels = round(side / mpp)
    write_pyramid(
        path,
        SlideRenderer(truth, patient.strengths, fiber_field, rng).iter_strips(side_pixels),
        side_pixels,
        mpp,
    )


def _check_replaceable(directory: Path, names: list[str]) -> dict[str, str]:
    """Return the manifest's checksums. Raise `FileExistsError` if a name is a user's file."""
    try:
        checksums = dict(json.loads((directory / _MANIFEST_NAME).read_bytes())["made_by_histofeat"])
    except OSError, ValueError, LookupError, TypeError:
        checksums, names = {}, [*names, _MANIFEST_NAME]
    if user_files := [
        name
        for name in names
        if os.path.lexists(path := directory / name)
        and not (path.is_file() and checksums.get(name) == _compute_checksum(path))
    ]:
        raise FileExistsError(
            f"{directory} has files that make_cohort did not write, or that were changed since: "
            f"{format_truncated_list(user_files)}. Choose another directory, or move them."
        )
    return checksums


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
