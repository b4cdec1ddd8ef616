"""Find every unusable file of a cohort before any long computation starts."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.base import clone

from histofeat._data import Tile
from histofeat._utils import parallel_map
from histofeat.io import Slide
from histofeat.preprocessing import TileSampler

if TYPE_CHECKING:
    from histofeat.radiology import MRICase

PROBLEM_COLUMNS = ["path", "patient", "problem"]

type FileRow = Tile | Slide | MRICase


def find_file_problems(
    images: Sequence[FileRow],
    patients: np.ndarray,
    get_kind: Callable[[FileRow], str | None],
    sampler: TileSampler | None,
    n_jobs: int | None,
) -> pd.DataFrame:
    """Return a row for each image that cannot be read, or that makes `sampler` raise."""
    if sampler is not None:
        sampler.fit([])  # raises once for an invalid parameter, instead of once per slide
        n_jobs = sampler.n_jobs if n_jobs is None else n_jobs
        # One usable tile is enough. The masks and positions are cached for the real sampling.
        sampler = clone(sampler).set_params(n_jobs=1, n_tiles=None if sampler.overlap else 1)
    describe_problem = partial(_describe_problem, get_kind, sampler)
    problems = parallel_map(
        describe_problem, images, n_jobs=n_jobs, description="Checking", unit="file"
    )
    results = list(zip(images, patients, problems, strict=True))
    patients_with_tiles = {
        patient
        for image, patient, (problem, _) in results
        if not problem and isinstance(image, Tile | Slide)
    }
    rows = [
        (image.path, patient, problem)
        for image, patient, (problem, can_skip) in results
        if problem and not (can_skip and patient in patients_with_tiles)
    ]
    return pd.DataFrame(rows, columns=PROBLEM_COLUMNS, dtype=object)


def _describe_problem(
    get_kind: Callable[[FileRow], str | None], sampler: TileSampler | None, image: FileRow
) -> tuple[str, bool]:
    """Return why `image` cannot be used, or "", and whether `sampler` can skip it."""
    try:
        if sampler is not None and isinstance(image, Tile | Slide):
            return sampler.report([image])["problem"][0], sampler.can_skip(Slide(image))
        if isinstance(image, Slide):
            _ = image.annotations, image.thumbnail(8)
        elif isinstance(image, Tile) and get_kind(image) == "slide":
            Slide(image).thumbnail(8)
        else:
            image.load()
    except OSError as error:
        if not isinstance(image, Tile | Slide):
            return getattr(error, "reason", str(error)), False  # it names the MRI sequence
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        reason = cause.strerror or str(error)
        # The failure may concern another file, such as the annotations.
        if cause.filename not in (None, image.path):
            reason = f"{reason}: {cause.filename}"
        return reason, False
    except ValueError as error:
        return getattr(error, "reason", str(error)), False
    return "", False
