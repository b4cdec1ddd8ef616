"""The Typer declarations of the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

CohortPath = Annotated[
    Path,
    Argument(
        metavar="COHORT",
        help="A CSV or Excel table with path, patient and label; or a directory with a "
        "subdirectory per class.",
    ),
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file that 'fit' wrote.")]
SlidePath = Annotated[Path, Argument(metavar="SLIDE", help="A whole-slide image.")]
OutputDirectory = Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")]
OutputTable = Annotated[
    Path, Option("--out", metavar="FILE", help="The .csv, .xlsx or .parquet file to write.")
]

Recipe = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="By default slide_classifier for slides, and tissue_texture for tiles. Also "
        "neuroblastoma_differentiation, neuroblastoma_stroma, ovarian_subtypes. With the deep "
        "extra: glioma_grading, msi_two_stage, glioma_active_branch, glioma_dropout_branch, "
        "glioma_outlier_branch. With MRI: glioma_confidence_fusion, glioma_dropout_fusion, "
        "glioma_weighted_fusion. Or a custom recipe, as module:function.",
    ),
]
RecipeParams = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A parameter of the recipe (n_tiles=20) or of a step (select__k=10). Repeatable.",
    ),
]
TrustedNames = Annotated[
    list[str] | None,
    Option(
        "--trust",
        metavar="MODULE.NAME",
        help="A custom class or function that the model file may load. Repeatable.",
    ),
]

PatientPattern = Annotated[
    str | None,
    Option("--patient", metavar="REGEX", help="For a directory: matches the patient id in a path."),
]
DefaultMpp = Annotated[
    float | None, Option(metavar="µm", help="Micrometers per pixel, for images that record none.")
]
SlideMpp = Annotated[
    float | None, Option(metavar="µm", help="Micrometers per pixel. Overrides the slide's value.")
]
ClinicalPath = Annotated[
    Path | None,
    Option("--clinical", metavar="FILE", help="A second table, with a row per patient."),
]
ColumnNames = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="NAME=HEADING",
        help="The heading of a standard column, as in label=Diagnosis. Repeatable.",
    ),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Exclude unusable files, and list them in the results.")
]
DistinctPatients = Annotated[
    bool,
    Option(
        "--distinct-patients",
        help="Confirm that different ids, such as P007 and P7, always denote different people.",
    ),
]

TileSize = Annotated[
    int | None,
    Option(metavar="PIXELS", min=1, help="For a model of tiles: the side length of a tile."),
]
TileMpp = Annotated[
    float | None, Option(metavar="µm", help="The micrometers per pixel at which tiles are read.")
]
TileCount = Annotated[
    int | None,
    Option(metavar="N", min=1, help="The number of tiles to sample per patient; by default all."),
]
TileLabels = Annotated[
    Literal["patient", "annotations"] | None,
    Option(help="Label each tile by its patient (the default), or by the enclosing annotation."),
]
AnnotationsPath = Annotated[
    Path | None, Option("--annotations", metavar="FILE", help="The slide's annotations.")
]
Within = Annotated[
    list[str] | None,
    Option(metavar="CLASS", help="Use only tiles within annotations of this class. Repeatable."),
]

JobCount = Annotated[
    int, Option("--jobs", metavar="N", help="The number of threads; -1 is one per core.")
]
CacheDirectory = Annotated[
    Path | None,
    Option("--cache", metavar="DIR", help="Store features here, to reuse them or to resume a run."),
]
SchedulerAddress = Annotated[
    str | None,
    Option(
        "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, as in tcp://host:8786."
    ),
]
