"""Create a model from a recipe's name, or load it from a file."""

import ast
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from sklearn.base import BaseEstimator

from histofeat import recipes
from histofeat._inference import RuntimeOptions, set_runtime_params
from histofeat.exceptions import ParameterError
from histofeat.persistence import load

from ._options import parse_assignments


def create_model(
    recipe_name: str, assignments: Sequence[str] | None, runtime: RuntimeOptions
) -> BaseEstimator:
    """Call a recipe with the ``--set`` values that it accepts, and set the others on its steps."""
    texts = parse_assignments("--set", assignments)
    params = {name: _parse_literal(text) for name, text in texts.items()}
    recipe = _find_recipe(recipe_name)
    accepted = inspect.signature(recipe).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    names = [name for name in params if name in accepted or (has_kwargs and "__" not in name)]
    try:
        model = recipe(**{name: params.pop(name) for name in names})
    except ImportError:  # its message names the extra to install
        raise
    except Exception as error:
        raise ParameterError(
            f"The recipe {recipe_name} failed: {type(error).__name__}: {error}",
            parameter="--recipe",
        ) from error
    if not hasattr(model, "fit") or not hasattr(model, "get_params"):
        raise TypeError(f"The recipe {recipe_name} must return an estimator, not {model!r:.60}.")
    if unknown_names := sorted(params.keys() - model.get_params()):
        raise ParameterError(
            f"--set {unknown_names[0]}: {recipe_name} takes {', '.join(accepted) or 'no arguments'}"
            ", and its steps' parameters as STEP__NAME.",
            parameter="--set",
        )
    set_runtime_params(model.set_params(**params), runtime)
    return model


def load_model(
    path: Path, trusted_names: Sequence[str] | None, runtime: RuntimeOptions
) -> BaseEstimator:
    """Load a saved model, and apply `runtime` to its steps."""
    if trusted_names:
        _add_import_path(Path.cwd())
    model = load(path, trusted=trusted_names or ())
    set_runtime_params(model, runtime)
    return model


def _find_recipe(name: str) -> Callable[..., BaseEstimator]:
    if name in recipes.__all__:
        return getattr(recipes, name)
    module_name, _, function_name = name.rpartition(":")
    if not module_name:
        raise ParameterError(
            f"There is no recipe {name!r}. Choose from {', '.join(recipes.__all__)}, or name a "
            "custom one as module:function.",
            parameter="--recipe",
        )
    path = Path(module_name).expanduser().absolute() if module_name.endswith(".py") else None
    _add_import_path(path.parent if path else Path.cwd())
    try:
        recipe = getattr(import_module(path.stem if path else module_name), function_name)
    except Exception as error:
        raise ParameterError(
            f"Cannot import {name}: {type(error).__name__}: {error}", parameter="--recipe"
        ) from error
    if not callable(recipe):
        raise TypeError(f"The recipe {name} must be a function that returns an estimator.")
    return recipe


def _add_import_path(directory: Path) -> None:
    """Prepend `directory` to `sys.path`. Unlike ``python -m``, a console script does not."""
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))


def _parse_literal(text: str) -> object:
    """Return the Python literal in `text`, or else `text` itself."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text
