"""Detect patient ids that may not correspond one-to-one to people."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from histofeat._utils import format_truncated_list
from histofeat.exceptions import AmbiguousPatientError

from ._content import has_image_suffix
from ._image_kinds import ImageKindCache, get_file_path

# Below this count, one image per patient is as plausible as one id per image.
_MIN_TILE_COUNT = 100
_MIN_UNIQUE_FRACTION = 0.9
_MAX_PADDED_WIDTH = 12
_SCIENTIFIC_NUMBER = re.compile(r"\d(?:[.,](\d+)e\+?|e\+)(\d\d?)", re.ASCII | re.IGNORECASE)
# The participant's part of a specimen barcode, after separators have become "-".
_BARCODE = re.compile(
    r"(?<![^-])(tcga-\w\w-\w{4}|target-\d\d-[a-z]{6}|gtex-\w{4,5}|c3[ln]-\d{5})(?![^-])"
)
# A pathology accession number that is followed by a block, as in "S21-1234-A1".
_ACCESSION = re.compile(r"[a-z]{1,3}-?\d\d-\d{4,6}(?=-?[a-z]\d)")


class IdForms(NamedTuple):
    """The normalized forms of an id.

    Two ids are variants if the `canonical` form of one is the `canonical` form or an alias of
    the other. A shared alias is not enough: ``1-12`` and ``11-2`` both have the alias ``112``.
    """

    canonical: str
    aliases: frozenset[str]


def normalize_patient_id(patient_id: str) -> IdForms:
    """Return the forms of an id that ignore case, padding, separators and specimen suffixes."""
    text = _normalize_separators(patient_id)
    fields = text.split("-")
    canonical = _remove_padding(text) or patient_id
    aliases = {_remove_padding("".join(fields))}
    for field_count in range(1, len(fields)):
        prefix = "-".join(fields[:field_count])
        # "S21-1234" may be the patient of "S21-1234-A1", but "1" and "case" identify nobody.
        if re.search(r"\d{4}|[^\d-].*\d", prefix):
            aliases.add(_remove_padding(prefix))
    if barcode := _BARCODE.search(text):
        aliases.add(canonical)
        canonical = barcode[0].replace("-", "")
    elif accession := _ACCESSION.match(text):
        aliases.add(canonical)
        canonical = _remove_padding(accession[0])
    return IdForms(canonical, frozenset(aliases - {canonical, ""}))


def _normalize_separators(patient_id: str) -> str:
    """Return an id in lower case, without accents or a number format, and with "-" separators."""
    text = unicodedata.normalize("NFKD", patient_id).casefold().strip()
    if _SCIENTIFIC_NUMBER.fullmatch(text):
        text = f"{Decimal(text.replace(',', '.')):f}"
    text = re.sub(r"(?<=\d)[.,]0{1,2}$|[\u0300-\u036f]", "", text)
    return re.sub(r"-+", "-", "".join(map(_normalize_character, text))).strip("-")


def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Cf":  # zero-width characters and the byte order mark
        return ""
    if category == "Nd":
        return str(int(character))
    return "-" if category[0] in "CPZ" or character == "\N{MINUS SIGN}" else character


def _remove_padding(text: str) -> str:
    """Remove leading zeros, and all separators but those between two numbers."""
    return re.sub(r"(?<!\d)-|-(?!\d)", "", re.sub(r"(?<!\d)0+(?=\d)", "", text))


def generate_id_spellings(patient_id: str) -> Iterator[str]:
    """Yield common spellings of an id, to look up in a roster that has no normalized forms."""
    text = _normalize_separators(patient_id)
    if barcode := _BARCODE.search(text):
        text = barcode[0]
    spellings = {text}
    if match := re.fullmatch(r"(.*?)-?(\d+)", text):
        prefix, number = match[1], match[2].lstrip("0")
        joints = ["-"] if prefix[-1:].isdigit() else ["", "-"] if prefix else [""]
        spellings.update(
            prefix + joint + number.zfill(width)
            for joint in joints
            for width in range(1, _MAX_PADDED_WIDTH + 1)
        )
        spellings.add(f"{prefix}{number}.0")
    for spelling in spellings:
        yield from {spelling.replace("-", separator) for separator in ("-", "_", ".", "")}


def find_id_variants(patient_ids: Iterable[str]) -> list[tuple[str, str]]:
    """Return pairs of different ids that may denote one person, covering every such id."""
    forms = {patient_id: normalize_patient_id(patient_id) for patient_id in patient_ids}
    ids_by_form: dict[str, list[str]] = defaultdict(list)
    for patient_id, (canonical, _) in forms.items():
        ids_by_form[canonical].append(patient_id)
    pairs = [(first, other) for first, *others in ids_by_form.values() for other in others]
    for patient_id, (_, aliases) in forms.items():
        pairs += [
            (ids_by_form[form][0], patient_id) for form in sorted(aliases) if form in ids_by_form
        ]
    return pairs


def make_ambiguity_error(
    problem: str,
    patient_ids: Iterable[str],
    *,
    source: object = None,
    target: str = "load_cohort or Cohort",
) -> AmbiguousPatientError:
    """Return the error for `problem`, with instructions to confirm the ids in `target`."""
    return AmbiguousPatientError(
        f"{problem} If they are different people, pass distinct_patients=True to {target}.",
        source=None if source is None else str(source),
        parameter="distinct_patients",
        patients=dict.fromkeys(patient_ids),
    )


def check_patient_ids(groups: ArrayLike, X: object = None) -> None:
    """Raise `AmbiguousPatientError` if one person may have several ids in `groups`.

    `groups` has the id of each row, and is always accepted if it is numeric. If `X` is a sequence
    of tile files, ids that are their file names are rejected too.
    """
    values = np.asarray(groups).ravel()
    if values.dtype.kind not in "OUST":
        return
    row_ids = [
        os.fsdecode(value) if isinstance(value, bytes) else str(value) for value in values.tolist()
    ]
    check_id_spellings(row_ids)
    if isinstance(X, list | tuple | pd.Series) or (isinstance(X, np.ndarray) and X.ndim == 1):
        check_not_one_id_per_tile(row_ids, X, ImageKindCache())


def check_id_spellings(
    patient_ids: Iterable[str], *, source: object = None, locations: Mapping[str, str] | None = None
) -> None:
    """Raise `AmbiguousPatientError` if two ids are variants, or if an id is a rounded number.

    The error names the table or directory `source`, and the `locations` of the ids in it.
    """
    unique_ids = list(dict.fromkeys(patient_ids))

    def describe_id(patient_id: str) -> str:
        location = (locations or {}).get(patient_id)
        return f"{patient_id!r} ({location})" if location else repr(patient_id)

    if pairs := find_id_variants(unique_ids) + _find_rounded_pairs(unique_ids):
        order = {patient_id: index for index, patient_id in enumerate(unique_ids)}
        names = format_truncated_list(
            " and ".join(map(describe_id, sorted(pair, key=order.__getitem__))) for pair in pairs
        )
        raise make_ambiguity_error(
            f"These patient ids may denote the same person: {names}. Use one id per person.",
            (patient_id for pair in pairs for patient_id in pair),
            source=source,
        )
    if rounded_ids := list(filter(_is_rounded_number, unique_ids)):
        raise make_ambiguity_error(
            "These patient ids lost digits to scientific notation: "
            f"{format_truncated_list(map(describe_id, rounded_ids))}. Export the column as text.",
            rounded_ids,
            source=source,
        )


def _is_rounded_number(patient_id: str) -> bool:
    match = _SCIENTIFIC_NUMBER.fullmatch(patient_id)
    return bool(match and match[1] and len(match[1]) < int(match[2]))


def _find_rounded_pairs(patient_ids: list[str]) -> list[tuple[str, str]]:
    """Pair each id in scientific notation with an integer id that rounds to it."""
    ids_by_precision: dict[int, dict[Decimal, str]] = defaultdict(dict)
    for patient_id in filter(_is_rounded_number, patient_ids):
        number = Decimal(patient_id.replace(",", "."))
        ids_by_precision[len(number.as_tuple().digits) - 1][number] = patient_id
    return [
        (patient_id, rounded_id)
        for precision, rounded_ids in ids_by_precision.items()
        for patient_id in filter(str.isdecimal, patient_ids)
        if (rounded_id := rounded_ids.get(Decimal(f"{Decimal(patient_id):.{precision}e}")))
    ]


def check_not_one_id_per_tile(
    row_ids: list[str],
    rows: Iterable[object],
    kinds: ImageKindCache,
    *,
    source: object = None,
    from_pattern: bool = False,
) -> None:
    """Raise `AmbiguousPatientError` if many tile files each have their own name as patient id.

    Ids `from_pattern` are parts of the paths. They are rejected if nearly every file has its own.
    """
    if len(set(row_ids)) < _MIN_TILE_COUNT:
        return
    ids_by_path = dict(zip(map(get_file_path, rows), row_ids, strict=False))
    file_counts = Counter(ids_by_path.values())
    candidates = {
        path: patient_id
        for path, patient_id in ids_by_path.items()
        if path and file_counts[patient_id] == 1 and has_image_suffix(path)
    }
    if not (from_pattern and len(candidates) > _MIN_UNIQUE_FRACTION * len(ids_by_path)):
        candidates = {path: each for path, each in candidates.items() if _is_file_name(each, path)}
    if len(candidates) < _MIN_TILE_COUNT:
        return
    tile_ids = [each for path, each in candidates.items() if kinds.detect_file_kind(path) == "tile"]
    if len(tile_ids) >= _MIN_TILE_COUNT:
        raise make_ambiguity_error(
            f"{len(tile_ids)} tiles each have a patient id of their own, taken from the file name: "
            f"{format_truncated_list(map(repr, tile_ids))}. Tiles of one person would be split "
            "between training and testing. Give each tile the id of its patient.",
            tile_ids,
            source=source,
        )


def _is_file_name(patient_id: str, path: str) -> bool:
    """Return whether `patient_id` is the end of `path`, with or without the suffix."""
    path, name = (f"/{text.replace('\\', '/').casefold()}" for text in (path, patient_id))
    return path.endswith(name) or os.path.splitext(path)[0].endswith(name)
