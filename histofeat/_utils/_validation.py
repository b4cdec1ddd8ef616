"""Checks of parameter values, with messages that name the parameter."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any, NoReturn, TypeGuard

import numpy as np

from histofeat.exceptions import ParameterError

# The placeholder in a saved model for a parameter that contains paths or patient ids.
NOT_SAVED = "<not saved with the model: set it again>"


def check_integer(name: str, value: object, low: int, high: float = math.inf) -> int:
    """Return `value` if it is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        _raise_invalid(name, f"be an integer {_format_range(low, high)}", value)
    return int(value)


def check_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    """Return `value` if it is a finite number from `low` to `high`."""
    if not (_is_finite(value) and low <= value <= high):
        _raise_invalid(name, f"be a number {_format_range(low, high)}", value)
    return float(value)


def check_positive(name: str, value: object) -> float:
    """Return `value` if it is a finite number above zero."""
    if not (_is_finite(value) and value > 0):
        _raise_invalid(name, "be a number above 0", value)
    return float(value)


def check_seed(random_state: object) -> int:
    """Return `random_state`, which must be an integer so that each row's result is reproducible."""
    return check_integer("random_state", random_state, 0)


def check_empty_value(value: object) -> None:
    """Raise ParameterError if `empty_value` is not a number. NaN is allowed."""
    if not isinstance(value, Real):
        _raise_invalid("empty_value", "be a number", value)


def check_flag(name: str, value: object) -> None:
    """Raise ParameterError unless `value` is a bool: a string such as "no" would be truthy."""
    if not isinstance(value, bool | np.bool_):
        _raise_invalid(name, "be True or False", value)


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        _raise_invalid(name, f"be one of {', '.join(map(repr, choices))}", value)
    return value


def as_list(value: Any) -> list[Any]:
    """Return the items of a collection, or a single value, as a list."""
    return list(value) if hasattr(value, "__len__") and not isinstance(value, str) else [value]


def check_distinct_values(name: str, value: object) -> list[Any]:
    """Return one value, or several distinct values, as a list."""
    values = as_list(value)
    if not values or len(set(map(repr, values))) < len(values):
        _raise_invalid(name, "contain at least one value, without duplicates", value)
    return values


def format_truncated_list(items: Iterable[str], separator: str = ", ") -> str:
    """Join the first ten `items` for a message, and append the count of the others."""
    items = list(items)
    return separator.join(items[:10]) + (f" and {len(items) - 10} more" if len(items) > 10 else "")


def _is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _format_range(low: float, high: float) -> str:
    return f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"


def _raise_invalid(name: str, requirement: str, value: object) -> NoReturn:
    """Raise a `ParameterError`. A qualifier may follow the name, as in ``"spacing (in mm)"``."""
    parameter = name.partition(" (")[0]
    raise ParameterError(f"{name} must {requirement}, not {value!r}.", parameter=parameter)
