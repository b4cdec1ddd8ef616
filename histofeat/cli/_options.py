"""Groups of parsed options."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from histofeat.exceptions import ParameterError


@dataclass(frozen=True)
class CohortOptions:
    """The options that determine how a cohort is read."""

    path: Path
    patient_pattern: str | None
    mpp: float | None
    clinical_path: Path | None
    column_names: Sequence[str] | None
    skip_unreadable: bool
    distinct_patients: bool

    @property
    def input_paths(self) -> dict[str, Path | None]:
        """The files that an output must not replace, by description."""
        return {"cohort": self.path, "clinical table": self.clinical_path}


@dataclass(frozen=True)
class RecipeOptions:
    """The values of ``--recipe`` and ``--set``. A `name` of None selects the default recipe."""

    name: str | None
    params: Sequence[str] | None


def parse_assignments(option: str, texts: Sequence[str] | None) -> dict[str, str]:
    """Parse the values of a repeated ``NAME=VALUE`` option."""
    if invalid := [text for text in texts or () if "=" not in text]:
        raise ParameterError(f"{option} takes NAME=VALUE, not {invalid[0]!r}.", parameter=option)
    return dict(text.split("=", 1) for text in texts or ())


def parse_cv(text: str) -> int | Literal["site"] | None:
    """Convert ``--cv`` to the `cv` argument of `evaluate`."""
    if text.isdecimal():
        return int(text)
    if text not in ("patient", "site"):
        raise ParameterError(
            f"--cv must be patient, site or a number of folds, not {text!r}.", parameter="--cv"
        )
    return None if text == "patient" else "site"
