"""Report which extra to install when an optional dependency is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the install command for `extra` to a `ModuleNotFoundError` raised in the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "histofeat").startswith("histofeat"):
            raise
        raise ModuleNotFoundError(
            f"This requires {error.name}, from histofeat's {extra} extra. In histofeat's source "
            f"directory, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
