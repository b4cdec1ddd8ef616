"""The patients and images that a model was trained on, as hashes."""

import hashlib
import json
import secrets
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from histofeat.exceptions import HistofeatWarning

from ._cohort import Cohort
from ._patient_ids import find_id_variants, generate_id_spellings, normalize_patient_id
from ._roster_key import KEY_FILE_VARIABLE, RosterKey, find_key, get_key_path, load_or_create_key
from ._row_digests import hash_rows

# Prefixes that keep the kinds of hashed text apart. Format 1 has none.
_EXACT, _CANONICAL, _ALIAS = "\0exact:", "\0canonical:", "\0alias:"


@dataclass(frozen=True)
class Roster:
    """Hashes of a cohort's patient ids and images, by which `validate` recognizes them.

    Create one with `Roster.of`. The patient hashes are keyed with a secret that stays in the
    user's key file, so a roster alone does not let anyone test a guessed id.

    Parameters
    ----------
    salt : str
        The salt of all hashes.
    patients : tuple of str
        A hash of each patient id.
    images : tuple of str
        Hashes of each image's file and pixels. They need no key.
    patient_variants : tuple of str, default ()
        Hashes of the normalized forms of the ids, to recognize other spellings.
    key_id : str, optional
        The id of the key. None means that the patient hashes are only salted, as in model files
        of format 1.
    merged : tuple of Roster, default ()
        The rosters of further training cohorts.

    Examples
    --------
    >>> roster = Roster.of(Cohort([[0], [1]], None, ["P1", "P2"]))
    >>> roster.overlap(Cohort([[2], [3]], None, ["P2", "P3"]))
    (['P2'], [])
    """

    salt: str
    patients: tuple[str, ...] = field(repr=False)
    images: tuple[str, ...] = field(repr=False)
    patient_variants: tuple[str, ...] = field(default=(), repr=False)
    key_id: str | None = None
    merged: tuple[Roster, ...] = ()

    @classmethod
    def of(cls, cohort: Cohort, *, n_jobs: int | None = None) -> Self:
        """Return the roster of a cohort, and create the user's key file if there is none.

        Parameters
        ----------
        cohort : Cohort
            The training cohort. Each of its images is read.
        n_jobs : int, optional
            The number of threads that read images.

        Returns
        -------
        Roster
        """
        key = load_or_create_key()
        # Equal cohorts get equal rosters, and the hashes of different cohorts cannot be linked.
        salt = key.sign(json.dumps(_list_patient_ids(cohort)))
        return cls(salt, *_hash_cohort(cohort, salt, n_jobs))._apply_key(key)

    def overlap(self, cohort: Cohort) -> tuple[list[str], list[str]]:
        """Return the patients and the images of a cohort that are in this roster.

        Parameters
        ----------
        cohort : Cohort
            The cohort to look up.

        Returns
        -------
        patients : list of str
            The ids that are in the roster, in the same or another spelling. Without the roster's
            key, a warning is issued and none is found.
        images : list of str
            The paths of the images that are in the roster.
        """
        patients, variants, images = find_overlap([self], cohort)
        return sorted([*patients, *variants]), list(images)

    def _apply_key(self, key: RosterKey) -> Self:
        return replace(
            self,
            patients=tuple(sorted(map(key.sign, self.patients))),
            patient_variants=tuple(sorted(map(key.sign, self.patient_variants))),
            key_id=key.id,
        )


class Overlap(NamedTuple):
    """What a cohort shares with the training data."""

    patients: list[str]
    variants: dict[str, str | None]  # ids in another spelling, with the training id if it is known
    images: dict[str, str]  # paths, with their patient ids


def find_overlap(training: Sequence[Roster | Cohort], cohort: Cohort) -> Overlap:
    """Return what `cohort` shares with any of `training`. Warn of each key that is unavailable."""
    rosters = list(_flatten_rosters(map(_as_roster, training)))
    patient_ids = _list_patient_ids(cohort)
    image_digests = hash_rows(cohort.X) if any(roster.images for roster in rosters) else []
    patients: set[str] = set()
    variants: set[str] = set()
    images: dict[str, str] = {}
    groups = np.asarray(cohort.groups)
    missing_key_ids = set()
    for roster in rosters:
        image_hashes = set(roster.images)
        for name, row, digests in image_digests:
            if any(_hash_bytes(roster.salt, digest) in image_hashes for digest in digests):
                images[name] = str(groups[row])
        key = find_key(roster.key_id) if roster.key_id else None
        if roster.key_id and key is None:
            missing_key_ids.add(roster.key_id)
            continue
        for patient_id, is_exact in _match_patient_ids(roster, key, patient_ids):
            (patients if is_exact else variants).add(patient_id)
    for key_id in sorted(missing_key_ids):
        warnings.warn(
            "Patient ids could not be checked against the model's roster, only images: its key "
            f"(id {key_id}) is not in {get_key_path()}. Set {KEY_FILE_VARIABLE} to the key file "
            "of whoever trained the model, or check the ids against the training cohort with "
            "training=, which needs no key.",
            HistofeatWarning,
            stacklevel=3,
        )
    originals: dict[str, str | None] = dict.fromkeys(sorted(variants - patients))
    for source in training:
        if originals and isinstance(source, Cohort):
            training_ids = set(_list_patient_ids(source))
            for pair in find_id_variants([*sorted(training_ids), *originals]):
                for variant, original in (pair, pair[::-1]):
                    if variant in originals and original in training_ids:
                        originals[variant] = original
    return Overlap(sorted(patients), originals, images)


def merge_rosters(*rosters: Roster | None) -> Roster | None:
    """Return one roster that recognizes whatever any of `rosters` does."""
    distinct_rosters = list(_flatten_rosters(filter(None, rosters)))
    if not distinct_rosters:
        return None
    return replace(distinct_rosters[0], merged=tuple(distinct_rosters[1:]))


def apply_roster_key(roster: Roster | None) -> Roster | None:
    """Return `roster` with the user's key applied to all patient hashes that have none."""
    return merge_rosters(
        *(
            member if member.key_id else member._apply_key(load_or_create_key())
            for member in _flatten_rosters([roster] if roster else [])
        )
    )


def _flatten_rosters(rosters: Iterable[Roster]) -> Iterator[Roster]:
    members: dict[Roster, None] = {}
    for roster in rosters:
        members |= dict.fromkeys([replace(roster, merged=()), *_flatten_rosters(roster.merged)])
    return iter(members)


def _as_roster(training: Roster | Cohort) -> Roster:
    """Return a roster for a comparison in memory, which needs no key."""
    if isinstance(training, Roster):
        return training
    salt = secrets.token_hex(16)
    return Roster(salt, *_hash_cohort(training, salt, None))


def _hash_cohort(
    cohort: Cohort, salt: str, n_jobs: int | None
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Return the salted hashes of the patient ids, the images and the ids' normalized forms."""

    def hash_all(values: Iterable[bytes]) -> tuple[str, ...]:
        return tuple(sorted({_hash_bytes(salt, value) for value in values}))

    patient_ids = _list_patient_ids(cohort)
    forms = []
    for canonical, aliases in map(normalize_patient_id, patient_ids):
        forms += [_CANONICAL + canonical, *(_ALIAS + alias for alias in aliases)]
    return (
        hash_all(_encode_text(_EXACT + patient_id) for patient_id in patient_ids),
        hash_all(digest for image in hash_rows(cohort.X, n_jobs) for digest in image.digests),
        hash_all(map(_encode_text, forms)),
    )


def _match_patient_ids(
    roster: Roster, key: RosterKey | None, patient_ids: list[str]
) -> Iterator[tuple[str, bool]]:
    """Yield each id that is in `roster`, with whether it matches exactly."""
    hashes = {*roster.patients, *roster.patient_variants}

    def contains_any(texts: Iterable[str]) -> bool:
        salted = (_hash_bytes(roster.salt, _encode_text(text)) for text in texts)
        return not hashes.isdisjoint(map(key.sign, salted) if key else salted)

    for patient_id in patient_ids:
        variants: Iterable[str]
        if roster.patient_variants:
            exact = _EXACT + patient_id
            canonical, aliases = normalize_patient_id(patient_id)
            variants = [_ALIAS + canonical, *(_CANONICAL + form for form in (canonical, *aliases))]
        else:  # format 1 hashed each id in lower case and without whitespace
            exact = "".join(patient_id.casefold().split())
            variants = generate_id_spellings(patient_id)
        if (is_exact := contains_any([exact])) or contains_any(variants):
            yield patient_id, is_exact


def _list_patient_ids(cohort: Cohort) -> list[str]:
    return sorted(set(np.asarray(cohort.groups).astype(str).tolist()))


def _encode_text(text: str) -> bytes:
    if text.startswith(_EXACT):
        text = unicodedata.normalize("NFC", text)
    return text.encode(errors="surrogateescape")


def _hash_bytes(salt: str, content: bytes) -> str:
    return hashlib.blake2b(content, key=salt.encode(), digest_size=12).hexdigest()
