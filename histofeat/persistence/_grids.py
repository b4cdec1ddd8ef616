"""Apply a migration to parameter values that a search or cascade stores for another estimator."""

from collections.abc import Iterable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import ParameterGrid

from ._migrations import Migration, State

# Attributes that map parameter paths to sequences of values.
SEARCH_GRID_ATTRIBUTES = ("param_grid", "param_distributions")
GRID_ATTRIBUTES = (*SEARCH_GRID_ATTRIBUTES, "level_params")
RESULT_ATTRIBUTES = ("cv_results_", "all_cv_results_")


def migrate_grids(parent: BaseEstimator, migration: Migration) -> None:
    """Convert the grids and results of `parent`, before its `estimator` itself is converted."""
    state = vars(parent)
    estimator = state.get("estimator")
    if not (migration.replacements and isinstance(estimator, BaseEstimator)):
        return
    for name in state.keys() & SEARCH_GRID_ATTRIBUTES:
        if not state[name]:
            continue
        is_single = isinstance(state[name], dict)
        grids = [state[name]] if is_single else state[name]
        grids = [new for grid in grids for new in _convert_grid(grid, estimator, migration)]
        state[name] = grids[0] if is_single and len(grids) == 1 else grids
    if grid := state.get("level_params"):
        levels = [dict(zip(grid, row, strict=True)) for row in zip(*grid.values(), strict=False)]
        if (converted := _convert_all(levels, estimator, migration)) is not levels:
            state["level_params"] = _transpose_candidates(converted) or grid
    if "best_params_" in state:
        state["best_params_"] = _convert_candidate(state["best_params_"], estimator, migration)
    for name in state.keys() & RESULT_ATTRIBUTES:
        candidates = state[name].get("params", [])
        if (converted := _convert_all(candidates, estimator, migration)) is not candidates:
            state[name] = _replace_candidates(state[name], converted)


def _convert_all(
    candidates: list[State], estimator: BaseEstimator, migration: Migration
) -> list[State]:
    """Return the converted candidates, or `candidates` itself if none is affected."""
    converted = [_convert_candidate(candidate, estimator, migration) for candidate in candidates]
    is_unchanged = all(new is old for new, old in zip(converted, candidates, strict=True))
    return candidates if is_unchanged else converted


def _convert_candidate(candidate: State, estimator: BaseEstimator, migration: Migration) -> State:
    """Convert arguments for ``estimator.set_params``, or return `candidate` if not affected."""
    converted = candidate
    for prefix in _find_prefixes(candidate, migration):
        old = migration.get_old_parameters(_find_target(prefix, candidate, estimator))
        if old is None:
            continue
        overrides = {name: candidate[prefix + name] for name in old if prefix + name in candidate}
        new = migration.convert_parameters(old | overrides)
        old_paths = {prefix + name for name in overrides}
        converted = {path: value for path, value in converted.items() if path not in old_paths}
        for old_name in overrides:
            converted |= {prefix + name: new[name] for name in migration.replacements[old_name]}
    return converted


def _find_prefixes(paths: Iterable[str], migration: Migration) -> list[str]:
    """Return prefixes such as ``"step__"`` of the paths that end in a replaced parameter."""
    splits = (path.rpartition("__") for path in paths)
    return sorted({head + mark for head, mark, name in splits if name in migration.replacements})


def _find_target(prefix: str, candidate: State, estimator: BaseEstimator) -> object:
    """Return the estimator at `prefix`, after `candidate` has replaced any on the path to it."""
    target: object = estimator
    names = prefix.split("__")[:-1]
    for depth, name in enumerate(names, 1):
        child = target.get_params().get(name) if hasattr(target, "get_params") else None
        target = candidate.get("__".join(names[:depth]), child)
    return target


def _convert_grid(grid: State, estimator: BaseEstimator, migration: Migration) -> list[State]:
    """Return grids that together hold the converted candidates of `grid`."""
    prefixes = _find_prefixes(grid, migration)
    # These paths set a replaced parameter, or choose the estimator that it belongs to.
    affected = {
        path: list(values)
        for path, values in grid.items()
        if _find_prefixes([path], migration) or any(p.startswith(f"{path}__") for p in prefixes)
    }
    candidates = list(ParameterGrid(affected))
    if (converted := _convert_all(candidates, estimator, migration)) is candidates:
        return [grid]
    unaffected = {path: values for path, values in grid.items() if path not in affected}
    if (columns := _transpose_candidates(converted)) is not None:
        varying = [path for path, values in columns.items() if len(set(map(id, values))) > 1]
        if len(varying) <= 1:  # the converted candidates still form one Cartesian product
            columns = {p: values if p in varying else values[:1] for p, values in columns.items()}
            return [unaffected | columns]
    return [unaffected | {path: [value] for path, value in row.items()} for row in converted]


def _transpose_candidates(candidates: list[State]) -> State | None:
    """Return the list of values for each path, or None if the candidates differ in their paths."""
    if any(candidate.keys() != candidates[0].keys() for candidate in candidates):
        return None
    return {path: [candidate[path] for candidate in candidates] for path in candidates[0]}


def _replace_candidates(results: State, candidates: list[State]) -> State:
    """Return `results` with the column ``params`` and each ``param_*`` built from `candidates`."""
    results = {name: column for name, column in results.items() if not name.startswith("param_")}
    for path in sorted({path for candidate in candidates for path in candidate}):
        values = [candidate.get(path, 0.0) for candidate in candidates]
        dtype = float if all(isinstance(value, float) for value in values) else object
        mask = [path not in candidate for candidate in candidates]
        results[f"param_{path}"] = np.ma.MaskedArray(np.fromiter(values, dtype), mask)
    return results | {"params": candidates}
