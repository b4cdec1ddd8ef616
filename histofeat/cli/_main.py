"""Run a command, and print each error or warning as one line."""

import os
import re
import warnings
from collections.abc import Sequence

import typer

from histofeat import exceptions

from ._app import app
from ._console import log_status

# The library's messages name its own parameters. The key is an error's class and `parameter`,
# where None matches every parameter.
_OPTION_HINTS: dict[tuple[type[exceptions.HistofeatError], str | None], str] = {
    (exceptions.AmbiguousPatientError, "distinct_patients"): "The option is --distinct-patients.",
    (exceptions.CohortError, "columns"): "The option is --column NAME=HEADING.",
    (exceptions.CohortError, "groups"): "Here, use a recipe for tiles.",
    (exceptions.CohortError, "mri"): "Here, use a recipe without MRI.",
    (exceptions.CohortError, "patient"): "The option is --patient.",
    (exceptions.CohortError, "recipe"): "Use --recipe or --tile-size.",
    (exceptions.CohortError, "skip_unreadable"): "To skip them, use --skip-unreadable.",
    (exceptions.ModelFileError, "trusted"): "The option is --trust.",
    (exceptions.ParameterError, "label_map"): "The option is --label-map LABEL=CLASS,CLASS.",
    (exceptions.ParameterError, "tile_size"): "The options are --tile-size and --tile-mpp.",
    (exceptions.ParameterError, "tiling"): (
        "Omit --tile-size, --tile-mpp, --n-tiles and --tile-labels. Set a recipe's parameters as "
        "in --set n_tiles=20."
    ),
    (exceptions.ParameterError, "training"): "The option is --training.",
    (exceptions.ScaleMismatchError, "mpp"): "Here, use --tile-mpp.",
    (exceptions.UnknownScaleError, None): "Here, use --mpp.",
}
# scikit-learn's error for a failed search embeds the tracebacks of its fits, between rules.
_EMBEDDED_TRACEBACK = re.compile(r"-{20,}|Traceback \(most recent call last\):(\n .*)*")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the ``histofeat`` command.

    Parameters
    ----------
    arguments : list of str, optional
        The command line, without the program's name. By default, ``sys.argv[1:]``.

    Returns
    -------
    int
        The exit status: 0 on success, 2 for a malformed command line, and 1 for any other error.

    Examples
    --------
    >>> main(["--version"])  # doctest: +ELLIPSIS
    0...
    0
    """
    logged_warnings: set[str] = set()

    def log_warning(message: Warning | str, *_: object) -> None:
        line = _format_as_line(str(message))
        if line not in logged_warnings:  # every fold may emit the same warning
            logged_warnings.add(line)
            log_status(f"Warning: {line}")

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = log_warning  # type: ignore[assignment]
        try:
            return app(arguments, prog_name="histofeat", standalone_mode=False) or 0
        except typer.TyperException as error:
            message = _format_as_line(error.format_message()).rstrip(".")
            log_status(f"Error: {message}. See histofeat --help.")
            return 2
        except (ValueError, TypeError, OSError, ImportError) as error:
            if os.environ.get("HISTOFEAT_TRACEBACK"):
                raise
            log_status(f"Error: {format_error(error)}")
            return 1


def format_error(error: Exception) -> str:
    """Return an error's message, its notes and any hint at an option, as one line."""
    message = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}."
    hints = [
        hint
        for (error_type, parameter), hint in _OPTION_HINTS.items()
        if isinstance(error, error_type) and parameter in (None, error.parameter)
    ]
    return _format_as_line(" ".join([message, *getattr(error, "__notes__", ()), *hints]))


def _format_as_line(text: str) -> str:
    lines = _EMBEDDED_TRACEBACK.sub("", text).splitlines()
    return " ".join(filter(None, map(str.strip, lines)))
