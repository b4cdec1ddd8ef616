"""Atomic writes: neither a concurrent reader nor a crash can observe partial output."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write `content` to a temporary file beside `path`, and rename that file to `path`."""
    path = os.path.expanduser(path)
    directory = os.path.dirname(path) or os.curdir
    temporary_path = os.path.join(directory, f".{uuid.uuid4().hex}.part")
    try:
        with open(temporary_path, "wb") as file:
            file.write(content)
        os.replace(temporary_path, path)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary_path)
        # The disk cache writes once per image, so the path is diagnosed only after a failure.
        if isinstance(error, OSError):
            _check_output_path(path, directory)
        raise


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose entries move to `output_directory` if no error is raised.

    Both directories are created on entry, so that an unwritable path fails before any work is done.
    """
    is_new = not output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".histofeat", dir=output_directory) as staging:
            yield Path(staging)
            for entry in sorted(Path(staging).iterdir()):
                entry.replace(output_directory / entry.name)
    finally:
        if is_new and not any(output_directory.iterdir()):
            output_directory.rmdir()


def _check_output_path(path: str, directory: str) -> None:
    if not os.path.isdir(directory):
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {directory}.")
    if os.path.isdir(path or os.curdir):
        raise IsADirectoryError(f"Cannot write {path}: it is a directory. Provide a file name.")
