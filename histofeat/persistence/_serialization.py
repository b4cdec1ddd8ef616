"""Convert between a model and the members of a skops archive."""

import io
import json
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import BinaryIO
from zipfile import ZipFile

import skops.io
from sklearn.base import BaseEstimator
from sklearn.exceptions import InconsistentVersionWarning
from skops.io.exceptions import UntrustedTypesFoundException

from ._errors import RestoreError, UntrustedNamesError
from ._node_migrations import BUILDER_NAMES, migrate_node
from ._registry import EXTRAS, get_registry
from ._schema import SCHEMA_MEMBER, Node, get_node_name, parse_schema, rename_node


def serialize_model(model: object) -> tuple[Iterator[tuple[str, bytes]], tuple[str, ...]]:
    """Return the names and contents of the archive's members, and the extras that `model` uses."""
    archive = ZipFile(io.BytesIO(skops.io.dumps(model)))
    text = archive.read(SCHEMA_MEMBER)
    extras = tuple(name for name in EXTRAS if f'"histofeat.{name}.'.encode() in text)
    stored_names = get_registry(extras).stored_names

    def use_stored_name(node: Node) -> Node:
        name = get_node_name(node)
        return rename_node(node, stored_names.get(name, name))

    return _iter_members(archive, parse_schema(text, use_stored_name)), extras


def deserialize_model(
    file: BinaryIO, extras: tuple[str, ...], is_trusted: Callable[[str], bool]
) -> BaseEstimator:
    """Construct the model in the archive `file`, which uses the packages `extras`.

    Raise UntrustedNamesError, before importing or constructing anything, if it uses a name that
    neither the registry nor `is_trusted` accepts. Raise ImportError if a trusted name is missing.
    """
    registry = get_registry(extras)
    used_names: set[str] = set()
    is_rewritten = False

    def update_node(node: Node) -> Node:
        nonlocal is_rewritten
        updated = migrate_node(node)
        updated = rename_node(updated, registry.resolve_name(get_node_name(updated)))
        is_rewritten |= updated is not node
        used_names.add(name := get_node_name(updated))
        if updated["__loader__"] == "MethodNode":
            used_names.add(f"{name}.{updated['content']['func']}")
        return updated

    with ZipFile(file) as archive:
        schema = parse_schema(archive.read(SCHEMA_MEMBER), update_node)
        if is_rewritten:
            file = io.BytesIO()
            with ZipFile(file, "w") as rewritten:
                for name, content in _iter_members(archive, schema):
                    rewritten.writestr(name, content)
    del schema
    # skops copies the list for every node, so it gets only the names that occur.
    builtin_names = registry.trusted_names | BUILDER_NAMES
    trusted = [name for name in used_names if name in builtin_names or is_trusted(name)]
    try:
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            return skops.io.load(file, trusted=trusted)
    except UntrustedTypesFoundException:
        untrusted = sorted(set(skops.io.get_untrusted_types(file=file)) - set(trusted))
        if removed := next(filter(_is_removed, untrusted), None):
            raise RestoreError(removed, "scikit-learn does not define it") from None
        raise UntrustedNamesError(untrusted) from None
    except Exception as error:
        is_missing = isinstance(error, AttributeError) and isinstance(error.obj, ModuleType)
        if is_missing or isinstance(error, ImportError):
            raise ImportError(error) from error
        if (class_name := _find_failed_class(error)) is None:
            raise
        raise RestoreError(class_name, error) from error


def _find_failed_class(error: Exception) -> str | None:
    """Return the full name of the innermost class that skops was constructing at `error`."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    nodes = [frame.f_locals["self"] for frame in frames if frame.f_code.co_name == "_construct"]
    return f"{nodes[-1].module_name}.{nodes[-1].class_name}" if nodes else None


def _is_removed(name: str) -> bool:
    """Return whether `name` is in scikit-learn, whose modules skops imports, and is undefined."""
    module, _, attribute = name.rpartition(".")
    return name.startswith("sklearn.") and not hasattr(sys.modules.get(module), attribute)


def _iter_members(archive: ZipFile, schema: Node) -> Iterator[tuple[str, bytes]]:
    """Yield the members of `archive`, with `schema` in place of its own."""
    for name in archive.namelist():
        yield name, json.dumps(schema).encode() if name == SCHEMA_MEMBER else archive.read(name)
