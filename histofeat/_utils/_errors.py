"""Record the source and row of an error in its fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from histofeat.exceptions import HistofeatError


def raise_with_context(
    error: Exception,
    source: object,
    *,
    row: int | None = None,
    prefix: str = "",
    error_type: type[HistofeatError] = HistofeatError,
) -> NoReturn:
    """Raise `error` with its `source` and `row` fields set, and `prefix` before its `reason`.

    A source that is already recorded is more specific, and is retained. A plain `ValueError` is
    converted to `error_type`. An `OSError` retains its class, and gains the three fields. Any
    other exception is raised as it is, with a note if `row` is provided.
    """
    if isinstance(error, HistofeatError):
        error.reason = prefix + error.reason
        error.source = error.source or str(source)
        error.row = error.row if row is None else row
        error.args = (error.reason,)
        raise error
    if type(error) is ValueError:
        raise error_type(f"{prefix}{error}", source=str(source), row=row) from error
    if isinstance(error, OSError) and (error.strerror or hasattr(error, "reason")):
        reason = f"{error.strerror}." if error.strerror else vars(error)["reason"]
        context = HistofeatError(prefix + reason, source=str(source), row=row)
        os_error = type(error)(str(context))
        vars(os_error).update(reason=context.reason, source=context.source, row=row)
        raise os_error from error
    if row is not None:
        error.add_note(f"Row {row} ({source}) was being processed.")
    raise error


@contextmanager
def add_error_context(
    source: object, prefix: str = "", error_type: type[HistofeatError] = HistofeatError
) -> Iterator[None]:
    """Apply `raise_with_context` to any `ValueError` or `OSError` raised in the block."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise_with_context(error, source, prefix=prefix, error_type=error_type)
