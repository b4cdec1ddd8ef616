"""The model file: a skops archive with two more members, a header and the training roster."""

import io
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import sklearn
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from histofeat._utils import get_library_versions, write_atomically
from histofeat.datasets import Cohort, Roster, TrainingRecord
from histofeat.exceptions import HistofeatWarning, ModelFileError

from ._errors import RestoreError, UntrustedNamesError
from ._migrations import TESTED_VERSIONS, parse_version
from ._registry import EXTRAS, get_full_name, get_registry, is_library_name
from ._restore import restore_model
from ._sanitize import sanitize_model
from ._serialization import deserialize_model, serialize_model
from ._training_record import (
    export_training_records,
    import_training_records,
    parse_roster,
    prepare_training_record,
)

FORMAT_VERSION = 2
MAX_BYTES = 2**33  # uncompressed
MAX_TEXT_BYTES = 2**27  # of each JSON member, which takes several times as much once parsed

_HEADER, _ROSTER = "histofeat.json", "roster.json"
# The libraries that define the layout of stored objects.
_LAYOUT_LIBRARIES = {
    "histofeat": "histofeat",
    "sklearn": "scikit-learn",
    "numpy": "NumPy",
    "scipy": "SciPy",
    "skops": "skops",
}

type Definition = str | Callable[..., object]  # a class or function, or its full name


def save(
    model: BaseEstimator, path: str | os.PathLike[str], *, training: Cohort | Roster | None = None
) -> None:
    """Write a fitted model to a file, replacing `path` atomically. The model is not changed.

    The file contains no code, training pixels, patient ids or paths. So cache directories, a
    normalizer's reference image, explicit folds and scikit-learn's callbacks are omitted: none
    is needed to predict.

    Parameters
    ----------
    model : estimator
        A fitted estimator, pipeline or search.
    path : str or path-like
        The file to write, usually ending in ``.histofeat``.
    training : Cohort or Roster, optional
        What the model was fitted on. It is stored as keyed hashes, by which
        `histofeat.evaluation.validate` recognizes these patients and images. It is added to the
        model's own `TrainingRecord`, if that is still valid.

    Raises
    ------
    histofeat.exceptions.ModelFileError
        If the model contains a value that cannot be stored, or that `load` would reject. An
        existing file at `path` is then unchanged.
    sklearn.exceptions.NotFittedError
        If `model` is not fitted.

    See Also
    --------
    load : Read a model file.

    Examples
    --------
    >>> import pathlib, tempfile, histofeat
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     histofeat.save(model, pathlib.Path(directory, "grade.histofeat"))
    ...     [path.name for path in pathlib.Path(directory).iterdir()]
    ['grade.histofeat']
    """
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"save(model, path) needs a fitted estimator first, not {model!r:.60}.")
    check_is_fitted(model, msg="This %(name)s is not fitted. Call fit before saving it.")
    try:
        record = prepare_training_record(model, training)
    except RecursionError:
        with _translate_save_errors():
            sanitize_model(model)  # reports the location of a circular reference
            raise
    with _translate_save_errors():
        content, extras = _build_archive(sanitize_model(model), record)
        # Only user-defined and third-party names may need `trusted` when the file is loaded.
        copy = deserialize_model(io.BytesIO(content), extras, lambda n: not is_library_name(n))
        restore_model(copy, parse_version(sklearn.__version__))
    write_atomically(path, content)


def load(
    path: str | os.PathLike[str], *, trusted: Definition | Iterable[Definition] = ()
) -> BaseEstimator:
    """Read a model that `save` wrote, without running any code from the file.

    A model that was saved with an earlier scikit-learn is migrated to the installed version.

    Parameters
    ----------
    path : str or path-like
        The model file.
    trusted : list of classes, functions or their full names, optional
        The user-defined and third-party classes and functions that the model may use. By default,
        it may use only histofeat's and scikit-learn's estimators, and a fixed list of components.

    Returns
    -------
    estimator
        With the attribute ``training_roster_``, if the file holds a roster.

    Raises
    ------
    histofeat.exceptions.ModelFileError
        If the file is damaged, too large, of a newer format or cannot be migrated, or uses a name
        that is not installed or not trusted. In the last case, its `parameter` is ``"trusted"``.

    Warns
    -----
    histofeat.exceptions.HistofeatWarning
        If the migration from the file's scikit-learn version to the installed one is untested.

    See Also
    --------
    save : Write a model file.

    Examples
    --------
    >>> import pathlib, tempfile, histofeat
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [1], [5], [6]], ["low", "low", "high", "high"])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "grade.histofeat")
    ...     histofeat.save(model, path)
    ...     histofeat.load(path).predict([[4]]).tolist()
    ['high']
    """
    trusted_names = _get_trusted_names(trusted)
    with open(Path(path).expanduser(), "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise ModelFileError(f"Cannot load {path}: {_describe_size_limit()}")
        versions, extras, roster = _read_header(file, path)
        with _translate_load_errors(path, versions):
            stored_names = get_registry(extras).stored_names
            trusted_names |= {stored_names.get(name, name) for name in trusted_names}
            model = deserialize_model(file, extras, trusted_names.__contains__)
            restore_model(model, parse_version(versions["sklearn"]))
            import_training_records(model, roster)
    if not _is_migration_tested(versions["sklearn"], sklearn.__version__):
        warnings.warn(
            f"{path} was saved with scikit-learn {versions['sklearn']}, and histofeat has no "
            f"tested migration from it to {sklearn.__version__}. Check the model's predictions on "
            "images with known results, or install that version.",
            HistofeatWarning,
            stacklevel=2,
        )
    return model


def _is_migration_tested(saved_version: str, installed_version: str) -> bool:
    saved, installed = parse_version(saved_version), parse_version(installed_version)
    return saved == installed or (saved < installed and {saved, installed} <= {*TESTED_VERSIONS})


def _build_archive(
    model: BaseEstimator, record: TrainingRecord | None
) -> tuple[bytes, tuple[str, ...]]:
    """Return the content of the model file, and the extras that `model` uses."""
    roster = export_training_records(model, record)
    members, extras = serialize_model(model)
    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        header = {"format": FORMAT_VERSION, "versions": get_library_versions(), "extras": extras}
        archive.writestr(_HEADER, json.dumps(header))
        if roster is not None:
            archive.writestr(_ROSTER, roster)
        for name, content in members:
            # Deflating a network's weights takes seconds, and saves a few percent.
            archive.writestr(name, content, ZIP_STORED if "deep" in extras else None)
        if _is_too_large(archive):
            raise ValueError(_describe_size_limit())
    return buffer.getvalue(), extras


def _get_trusted_names(trusted: Definition | Iterable[Definition]) -> set[str]:
    if isinstance(trusted, str | type) or not isinstance(trusted, Iterable):
        trusted = [trusted]
    names = set()
    for item in trusted:
        if not (isinstance(item, str) or hasattr(item, "__name__")):
            raise TypeError(f"trusted must list classes, functions or names, not {item!r:.60}.")
        names.add(item if isinstance(item, str) else get_full_name(item))
    return names


def _read_header(
    file: BinaryIO, path: str | os.PathLike[str]
) -> tuple[dict[str, str], tuple[str, ...], Roster | None]:
    """Check the size, format and checksums, and return the versions, extras and roster."""
    with _translate_load_errors(path), ZipFile(file) as archive:
        if _is_too_large(archive):
            raise ModelFileError(f"Cannot load {path}: {_describe_size_limit()}")
        header = json.loads(archive.read(_HEADER))
        if header["format"] > FORMAT_VERSION:
            raise ModelFileError(
                f"Cannot load {path}: it has format version {header['format']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade histofeat."
            )
        # Damage to the archive's index could hide the roster, and so disable the overlap check.
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        roster = None
        if _ROSTER in archive.namelist():
            roster = parse_roster(archive.read(_ROSTER))
        extras = tuple(name for name in EXTRAS if name in header.get("extras", ()))
        return dict(header["versions"]), extras, roster


def _is_too_large(archive: ZipFile) -> bool:
    members = archive.infolist()
    return sum(member.file_size for member in members) > MAX_BYTES or any(
        member.file_size > MAX_TEXT_BYTES for member in members if member.filename.endswith(".json")
    )


def _describe_size_limit() -> str:
    return (
        f"it is too large. A model file holds at most {MAX_BYTES >> 20} MiB uncompressed, and "
        f"{MAX_TEXT_BYTES >> 20} MiB in each JSON member."
    )


def _describe_versions(versions: dict[str, str]) -> str:
    names = (name for name in _LAYOUT_LIBRARIES if name in versions)
    return ", ".join(f"{_LAYOUT_LIBRARIES[name]} {versions[name]}" for name in names)


@contextmanager
def _translate_save_errors() -> Iterator[None]:
    """Convert what sanitizing, serializing or reading back a model raises into ModelFileError."""
    try:
        yield
    except UntrustedNamesError as error:
        raise ModelFileError(
            f"Cannot save this model: it uses {error}, which load does not trust. Replace a "
            "value by an array or a built-in container, and wrap a function or method in a "
            "function of your own module."
        ) from None
    except Exception as error:
        raise ModelFileError(f"Cannot save this model: {error}") from error


@contextmanager
def _translate_load_errors(
    path: str | os.PathLike[str], saved_versions: dict[str, str] | None = None
) -> Iterator[None]:
    """Convert what zipfile, json, NumPy, skops or a migration raises into ModelFileError."""
    try:
        yield
    except ModelFileError:
        raise
    except UntrustedNamesError as error:
        raise ModelFileError(
            f"Cannot load {path}: it uses {error}, which histofeat does not trust. If you trust "
            f"that code and the file's author, pass trusted={error.names}.",
            parameter="trusted",
        ) from None
    except RestoreError as error:
        raise ModelFileError(
            f"Cannot load {path}: {error}. It was saved with "
            f"{_describe_versions(saved_versions or {})}, and this environment has "
            f"{_describe_versions(get_library_versions())}. Install the versions that saved it, "
            "or fit the model again."
        ) from error
    except ImportError as error:
        raise ModelFileError(
            f"Cannot load {path}: it uses code that cannot be imported ({error}). Install or "
            "define that code first."
        ) from error
    except Exception as error:
        raise ModelFileError(
            f"Cannot load {path}: it is damaged, or was not written by histofeat.save "
            f"({error!s:.100})."
        ) from error
