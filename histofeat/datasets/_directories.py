"""List the images in class directories as a cohort table."""

import os
import re
import warnings
from pathlib import Path

import pandas as pd

from histofeat._utils import format_truncated_list
from histofeat.exceptions import CohortError, HistofeatWarning

from ._content import has_image_suffix

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def make_single_image_table(path: Path, labeled: bool) -> pd.DataFrame:
    """Return the table of one image, whose patient id is its file name."""
    if labeled:
        raise CohortError(
            f"{path} is one image, without a label. Pass a table with the columns path, patient "
            "and label, or a directory with a subdirectory per class."
        )
    return pd.DataFrame({"path": path.name, "patient": path.stem}, [path.name], dtype=object)


def read_class_directories(
    root: Path, patient: str | re.Pattern[str] | None, labeled: bool
) -> pd.DataFrame:
    """Return ``path``, ``patient`` and ``label`` for each image, indexed by its relative path."""
    pattern = _compile_patient_pattern(root, patient)
    group = "patient" if "patient" in pattern.groupindex else min(pattern.groups, 1)
    paths = _list_image_paths(root)
    unlabeled_paths = [path for path in paths if "/" not in path]
    if unlabeled_paths and labeled:
        raise CohortError(
            f"{root} has images outside any class directory: "
            f"{format_truncated_list(unlabeled_paths)}."
        )
    patients = [(match := pattern.search(path)) and match[group] for path in paths]
    table = pd.DataFrame({"path": paths, "patient": patients}, paths, dtype=object)
    if unmatched_paths := table.index[~table["patient"].astype(bool)].tolist():
        raise CohortError(
            f"patient={pattern.pattern!r} finds no patient in "
            f"{format_truncated_list(unmatched_paths)}.",
            parameter="patient",
        )
    if unlabeled_paths:
        return table
    labels = [path.partition("/")[0] for path in paths]
    class_count, pair_count = len(set(labels)), len(set(zip(labels, patients, strict=True)))
    if labeled and 1 < class_count == len(set(patients)) == pair_count:
        warnings.warn(
            f"patient={pattern.pattern!r} finds one patient per class in {len(paths)} images, "
            f"such as {patients[0]!r} in {paths[0]}. Check that it matches the patient id.",
            HistofeatWarning,
            stacklevel=3,
        )
    return table.assign(label=pd.Series(labels, paths, dtype=object))


def _compile_patient_pattern(root: Path, patient: str | re.Pattern[str] | None) -> re.Pattern[str]:
    if patient is None:
        raise CohortError(
            f"{root} is a directory, so give patient=, a regular expression that finds the "
            r"patient id in each path, such as r'case(\d+)'. Without patient ids, scores would "
            "be overestimated.",
            parameter="patient",
        )
    try:
        return re.compile(patient)
    except re.error as error:
        raise CohortError(
            f"patient={patient!r} is not a regular expression: {error}.", parameter="patient"
        ) from None


def _list_image_paths(root: Path) -> list[str]:
    """Return the image paths relative to `root`, and warn of other files in class directories."""

    def is_visible(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in _SYSTEM_FILES

    def raise_error(error: OSError) -> None:
        raise error

    image_paths, skipped_paths = [], []
    for directory, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        # A MIRAX slide stores its data in a directory of the same name.
        subdirectories[:] = [
            name for name in subdirectories if is_visible(name) and f"{name}.mrxs" not in names
        ]
        components = Path(directory).relative_to(root).parts
        visible_names = list(filter(is_visible, names))
        if len(components) == 1 and not visible_names and not subdirectories:
            skipped_paths.append(f"{components[0]}/ (empty)")
        for name in visible_names:
            if has_image_suffix(name):
                image_paths.append("/".join((*components, name)))
            elif components:
                skipped_paths.append("/".join((*components, name)))
    if skipped_paths:
        warnings.warn(
            "These paths are not images, and are omitted from the cohort: "
            f"{format_truncated_list(sorted(skipped_paths))}.",
            HistofeatWarning,
            stacklevel=4,
        )
    return sorted(image_paths)
