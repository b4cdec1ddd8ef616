"""`Cohort`: rows of images, with their labels and patients."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from histofeat._compose import check_index_order
from histofeat._data import Tile, is_case
from histofeat._utils import as_list, check_choice, format_truncated_list
from histofeat.exceptions import CohortError, HistofeatWarning
from histofeat.io import Slide
from histofeat.preprocessing import TileSampler, label_tiles

from ._cohort_table import STANDARD_COLUMNS
from ._file_problems import PROBLEM_COLUMNS, FileRow, find_file_problems
from ._image_kinds import ImageKindCache


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """Images with their labels and patients. `load_cohort` returns one.

    Parameters
    ----------
    X : array-like or DataFrame
        From `load_cohort`, a 1-D object array: each row is a lazy `Tile`, a `Slide` if it has
        annotations, or a patient's `MRICase`. After `by_patient`, each row is a list of the first
        two, or `X` is a DataFrame. A feature matrix is accepted too.
    y : array of shape (n_rows,) or None
        The labels.
    groups : array of shape (n_rows,)
        The patient ids.
    table : DataFrame, optional
        Every column of the source tables, with a row for each row of `X`.
    excluded : DataFrame, optional
        The ``path``, ``patient`` and ``problem`` of everything that has been excluded.
    distinct_patients : bool, default False
        Confirm that different ids denote different people, even if they are similar (``P007`` and
        ``P7``) or are the file names of many tiles. Derived cohorts keep this setting.
    label_source : {"patient", "annotations"}, default "patient"
        Whether the labels come from the table, or from the slides' annotations. `tiles` sets it.

    See Also
    --------
    load_cohort, make_cohort

    Examples
    --------
    >>> cohort = Cohort(["a.png", "b.png", "c.png"], ["x", "x", "y"], ["P1", "P1", "P2"])
    >>> cohort.by_patient()
    Cohort of 2 rows from 2 patients: x (1), y (1)
    """

    X: Any
    y: Any
    groups: np.ndarray
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    excluded: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=PROBLEM_COLUMNS))
    _: KW_ONLY
    distinct_patients: bool = False
    label_source: str = "patient"
    _kinds: ImageKindCache = field(default_factory=ImageKindCache)

    def __post_init__(self) -> None:
        check_index_order(X=self.X, y=self.y, groups=self.groups)
        if self.table.empty:
            index = self.y.index if isinstance(self.y, pd.Series) else None
            table = pd.DataFrame({"patient": self.groups})
            object.__setattr__(self, "table", table if index is None else table.set_axis(index))
        check_index_order(table=self.table, y=self.y, groups=self.groups)

    @property
    def sites(self) -> np.ndarray | None:
        """Each row's hospital, or None if the tables have no ``site`` column."""
        return self.table["site"].to_numpy(str) if "site" in self.table else None

    @property
    def image_kinds(self) -> np.ndarray:
        """Each row's kind: ``"tile"``, ``"slide"``, ``"mri"``, or None for an unreadable file.

        A file's header is read once, on first use, by `histofeat.io.detect_image_kind`. A file
        with annotations is a slide. Each row must be one file, so use this before `by_patient`.
        """
        return np.fromiter(map(self._kinds.detect_row_kind, self._list_files()), object)

    def subset(self, rows: ArrayLike | slice) -> Self:
        """Return a cohort of some of the rows.

        Parameters
        ----------
        rows : array of int, array of bool, or slice
            The indices of the rows, or a mask.

        Returns
        -------
        Cohort
        """
        indices = np.arange(len(self))[rows]  # type: ignore[index]
        return replace(
            self,
            X=_safe_indexing(self.X, indices),
            y=None if self.y is None else np.asarray(self.y)[indices],
            groups=np.asarray(self.groups)[indices],
            table=self.table.iloc[indices].reset_index(drop=True),
        )

    def check(
        self, sampler: TileSampler | None = None, *, n_jobs: int | None = None
    ) -> pd.DataFrame:
        """List every file that cannot be used.

        Parameters
        ----------
        sampler : TileSampler, optional
            Without one, each tile is decoded and each slide is opened. With one, slides that lack
            a scale that it needs, or that yield no tile, are listed too, and its work is cached.
        n_jobs : int, optional
            The number of threads. By default, that of `sampler`.

        Returns
        -------
        DataFrame
            The ``path``, ``patient`` and ``problem`` of each unusable file. An MRI case is read
            completely, and is listed under the path of its first sequence.
        """
        get_kind = self._kinds.detect_row_kind
        return find_file_problems(self._list_files(), self.groups, get_kind, sampler, n_jobs)

    def without(self, problems: pd.DataFrame) -> Self:
        """Return a cohort without the given files, which are added to `excluded`.

        Parameters
        ----------
        problems : DataFrame
            The result of `check`.

        Returns
        -------
        Cohort
        """
        paths = pd.Series([image.path for image in self._list_files()], dtype=object)
        remaining = self.subset(~paths.isin(problems["path"]).to_numpy())
        if not len(remaining):
            raise CohortError(f"No file is left. The first problem: {problems['problem'].iloc[0]}")
        return remaining._add_exclusions(problems)

    def by_patient(self, clinical: bool | Sequence[str] = False) -> Self:
        """Return a cohort with one row per patient, in order of first appearance.

        Parameters
        ----------
        clinical : bool or list of str, default False
            The columns of `table` to include in `X`. True selects all non-standard columns that
            have one value per patient.

        Returns
        -------
        Cohort
            Each row of `X` is a patient's list of images. With `clinical` or MRI, `X` is a
            DataFrame for a `ColumnTransformer`, with the columns ``slides``, ``mri`` and the
            clinical ones. ``slides`` and ``mri`` hold None for a patient who lacks them, and are
            absent if all patients do.
        """
        codes, patients = pd.factorize(np.asarray(self.groups))
        table = self.table if self.y is None else self.table.assign(label=np.asarray(self.y))
        is_varying = table.groupby(codes).nunique() > 1
        clinical_columns = [] if isinstance(clinical, bool) else as_list(clinical)
        if unknown_columns := [name for name in clinical_columns if name not in table]:
            raise CohortError(
                f"There is no column {unknown_columns[0]!r}, only {table.columns.tolist()}.",
                parameter="clinical",
            )
        constant_columns = [*([] if self.y is None else ["label"]), "site", *clinical_columns]
        for name in table.columns.intersection(constant_columns):
            _check_one_value_per_patient(table[name], is_varying[name], codes, patients)
        image_columns = _group_images(self.X, codes, patients)
        varying_columns = table.columns[is_varying.any()].union(["path", "annotations", "mpp"])
        table = table.drop(columns=varying_columns, errors="ignore").groupby(codes).first()
        if clinical is True:
            clinical_columns = [
                name
                for name in table
                if name.casefold().removesuffix(" (other)") not in STANDARD_COLUMNS
            ]
            if omitted_columns := varying_columns.difference(STANDARD_COLUMNS).tolist():
                message = f"Omitted the columns that vary within a patient: {omitted_columns}."
                warnings.warn(message, HistofeatWarning, stacklevel=2)
        if reserved_columns := [name for name in image_columns if name in clinical_columns]:
            raise CohortError(
                f"The column name {reserved_columns[0]!r} is reserved for the images. Rename the "
                "table's column."
            )
        if clinical is False and "mri" not in image_columns:
            X = image_columns["slides"]
        else:
            X = pd.concat([pd.DataFrame(image_columns), table[clinical_columns]], axis=1)
        first_rows = np.unique(codes, return_index=True)[1]
        y = None if self.y is None else np.asarray(self.y)[first_rows]
        return replace(self, X=X, y=y, groups=np.asarray(self.groups)[first_rows], table=table)

    def tiles(
        self,
        size: int = 512,
        *,
        labels: str = "annotations",
        min_share: float = 0.5,
        outside: str | None = None,
        **sampling: Any,
    ) -> Self:
        """Cut the slides into a cohort of labeled tiles, each with its patient.

        Parameters
        ----------
        size : int, default 512
            The side length of a tile, in pixels.
        labels : {"annotations", "patient"}, default "annotations"
            Label each tile with `label_tiles`, or with its slide's label. Tiles that get no label
            are counted in `excluded`.
        min_share : float, default 0.5
            The fraction of a tile that a class must cover. See `label_tiles`.
        outside : str, optional
            The label of tiles outside all annotations. See `label_tiles`.
        **sampling
            Parameters of `TileSampler`, such as `mpp`, `n_tiles` (per patient) or `within`.

        Returns
        -------
        Cohort
            Its `table` has each tile's position as ``x`` and ``y``.
        """
        check_choice("labels", labels, ("annotations", "patient"))
        is_mri = np.array([is_case(row) for row in self._list_files()], bool)
        if is_mri.all():
            raise CohortError("This cohort has only MRI, and no slides to cut tiles from.")
        cohort = self
        if is_mri.any():
            cohort = self.subset(~is_mri)
            cohort = cohort._add_exclusions(list_mri_only_patients(self.groups, cohort.groups))
        slides = [row if isinstance(row, Slide) else Slide(row) for row in cohort.X]
        bags: dict[str, list[Slide]] = {}
        for patient, slide in zip(cohort.groups, slides, strict=True):
            bags.setdefault(patient, []).append(slide)
        tile_bags = TileSampler(size, **sampling).transform(list(bags.values()))
        tiles = [tile for bag in tile_bags for tile in bag]
        slide_indices = {slide: index for index, slide in enumerate(slides)}
        cohort = cohort.subset([slide_indices[tile.slide] for tile in tiles])
        x, y = np.transpose([tile.position for tile in tiles])
        cohort = replace(cohort, X=np.fromiter(tiles, object), table=cohort.table.assign(x=x, y=y))
        if labels == "patient":
            return cohort
        tile_labels = label_tiles(
            tiles, min_share=min_share, outside=outside, tissue=sampling.get("tissue")
        )
        is_labeled = pd.notna(tile_labels)
        origins = pd.DataFrame({"path": [tile.path for tile in tiles], "patient": cohort.groups})
        counts = origins[~is_labeled].value_counts(sort=False, dropna=False)
        problems = counts.map("{} tiles have no dominant class".format).rename("problem")
        table = cohort.table.assign(label=tile_labels)
        cohort = replace(cohort, y=tile_labels.astype(str), table=table, label_source=labels)
        return cohort.subset(is_labeled)._add_exclusions(problems.reset_index())

    def _list_files(self) -> list[FileRow]:
        if isinstance(self.X, pd.DataFrame) or any(isinstance(row, list) for row in self.X):
            raise CohortError("This needs a row per file, so call it before by_patient().")
        return [
            row if isinstance(row, Tile | Slide) or is_case(row) else Tile(row) for row in self.X
        ]

    def _add_exclusions(self, problems: pd.DataFrame) -> Self:
        tables = [self.excluded, problems[PROBLEM_COLUMNS].astype(object)]
        return replace(self, excluded=pd.concat(tables, ignore_index=True))

    def __len__(self) -> int:
        return len(self.groups)

    def __repr__(self) -> str:
        text = f"Cohort of {len(self)} rows from {len(set(self.groups))} patients"
        if self.y is not None:
            counts = zip(*np.unique(self.y, return_counts=True), strict=True)
            text += ": " + format_truncated_list(f"{label} ({count})" for label, count in counts)
        return text + (f"; {len(self.excluded)} exclusions" if len(self.excluded) else "")


def list_mri_only_patients(patients: ArrayLike, remaining_patients: ArrayLike) -> pd.DataFrame:
    """Return the rows of `Cohort.excluded` for the patients who are lost by ignoring MRI."""
    lost_patients = np.setdiff1d(np.asarray(patients, str), np.asarray(remaining_patients, str))
    rows = [(None, str(patient), "has only MRI") for patient in lost_patients]
    return pd.DataFrame(rows, columns=PROBLEM_COLUMNS, dtype=object)


def _check_one_value_per_patient(
    column: pd.Series, is_varying: pd.Series, codes: np.ndarray, patients: np.ndarray
) -> None:
    if not len(varying_codes := np.flatnonzero(is_varying)):
        return
    values = column.dropna().astype(str).groupby(codes[column.notna()]).unique()
    descriptions = (f"{patients[code]} ({', '.join(values[code])})" for code in varying_codes)
    raise CohortError(
        f"by_patient needs one {column.name} per patient, and these patients have more: "
        f"{format_truncated_list(descriptions)}. Correct the table, or keep images as rows and "
        "give groups= to evaluate.",
        parameter="groups",
        patients=map(str, patients[varying_codes]),
    )


def _group_images(
    X: Sequence[object] | pd.DataFrame, codes: np.ndarray, patients: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each patient's list of ``slides`` and their ``mri``, if any patient has them."""
    bags: list[list[object]] = [[] for _ in patients]
    cases = np.full(len(patients), None)
    columns = (
        [X[name] for name in ("slides", "mri") if name in X] if isinstance(X, pd.DataFrame) else [X]
    )
    for column in columns:
        for code, row in zip(codes, column, strict=True):
            if is_case(row):
                if cases[code] not in (None, row):
                    raise CohortError(
                        f"Patient {patients[code]} has two MRI cases. Keep one.",
                        patients=[str(patients[code])],
                    )
                cases[code] = row
            elif row is not None and getattr(column, "name", None) != "mri":
                bags[code] += row if isinstance(row, list) else [row]
    image_columns = {"slides": np.fromiter((bag or None for bag in bags), object), "mri": cases}
    if not any(cases):
        del image_columns["mri"]
    elif not any(bags):
        del image_columns["slides"]
    return image_columns
