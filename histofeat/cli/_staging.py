"""Atomic output: a command writes all of its files or none, and never replaces an input."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from histofeat._utils import stage_directory
from histofeat.exceptions import ParameterError

from ._console import log_status

type InputPaths = Mapping[str, Path | None]


@contextmanager
def stage_output_directory(directory: Path, input_paths: InputPaths) -> Iterator[Path]:
    """Yield a temporary directory, whose files are moved into `directory` on success."""
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"--out needs the directory {directory}, which is a file.")
    with stage_directory(directory) as temporary_directory:
        yield temporary_directory
        output_paths = [directory / path.name for path in sorted(temporary_directory.iterdir())]
        for path in output_paths:
            _check_output_path(path, input_paths)
    for path in output_paths:
        log_status(f"Wrote {path}")


@contextmanager
def stage_output_file(path: Path, input_paths: InputPaths) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` on success, as does its list of exclusions."""
    _check_output_path(path, input_paths)
    with stage_output_directory(path.parent, input_paths) as temporary_directory:
        temporary_path = temporary_directory / path.name
        yield temporary_path
        has_exclusions = get_exclusions_path(temporary_path).exists()
    if not has_exclusions:  # the list from an earlier run is stale
        get_exclusions_path(path).unlink(missing_ok=True)


def get_exclusions_path(output_path: Path) -> Path:
    """Return the path of the list of excluded files that accompanies `output_path`."""
    return output_path.with_name(f"{output_path.name}.excluded.csv")


def _check_output_path(path: Path, input_paths: InputPaths) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a directory.")
    for name, input_path in input_paths.items():
        if input_path and input_path.exists() and path.exists() and path.samefile(input_path):
            raise ParameterError(
                f"{path} is the input {name}. Choose another --out.", parameter="--out"
            )
