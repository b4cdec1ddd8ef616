"""Apply cached measurements to rows. Each row is loaded at most once, and only on a cache miss."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

from histofeat._utils import parallel_map, raise_with_context

from ._stores import Store

_MAX_PREFETCH_COUNT = 2048  # maximum number of prepared images buffered for a `BatchedStep`
# The functions of the measurements that missed the cache for a row, by measurement index.
type _Task = dict[int, Callable[[Any], np.ndarray]]
type _IndexedResult = tuple[int, int, np.ndarray]  # measurement index, row index, result


class LazyRow(Protocol):
    """A row that is loaded on demand: a `Tile` or an `MRICase`."""

    @property
    def source(self) -> object:
        """The object whose `str` identifies the row in error messages."""

    def identity(self) -> bytes | None:
        """Return a digest that changes with the result of `load`, or None if uncacheable."""

    def load(self) -> Any:
        """Return the input of a measurement: `Pixels` or `Volumes`."""


@dataclass(frozen=True)
class BatchedStep:
    """The second stage of a measurement, such as a network, for batches of up to `size` images."""

    finish: Callable[[Sequence[np.ndarray]], np.ndarray]
    size: int


@dataclass(frozen=True)
class Measurement:
    """A function of one loaded row, its cache key, and the store for its results."""

    compute: Callable[[Any], np.ndarray]
    key: bytes | None
    store: Store | None
    batched: BatchedStep | None = None


def compute_measurements(
    measurements: Sequence[Measurement],
    rows: Sequence[LazyRow],
    *,
    n_jobs: int | None,
    description: str,
) -> Iterator[_IndexedResult]:
    """Apply every measurement to every row. Yield (measurement index, row index, result)."""
    return _run_plans([measurements] * len(rows), rows, n_jobs, description)


def compute_per_row(
    measurements: Sequence[Measurement],
    rows: Sequence[LazyRow],
    *,
    n_jobs: int | None,
    description: str,
) -> list[np.ndarray]:
    """Return the result of ``measurements[i]`` on ``rows[i]``, for each index i."""
    results = _run_plans([[measurement] for measurement in measurements], rows, n_jobs, description)
    results_by_row = {row: result for _, row, result in results}
    return [results_by_row[row] for row in range(len(rows))]


def _run_plans(
    plans: Sequence[Sequence[Measurement]],
    rows: Sequence[LazyRow],
    n_jobs: int | None,
    description: str,
) -> Iterator[_IndexedResult]:
    is_cached = any(measurement.store and measurement.key for plan in plans for measurement in plan)
    identities = _get_identities(rows) if is_cached else [None] * len(rows)
    work_items = []
    tasks: dict[tuple[int, ...], _Task] = {}
    for row, (plan, identity) in enumerate(zip(plans, identities, strict=True)):
        missing_indices = []
        for index, measurement in enumerate(plan):
            store, key = measurement.store, measurement.key
            result = store.get(key + identity) if store and key and identity else None
            if result is None:
                missing_indices.append(index)
            else:
                yield index, row, result
        if missing_indices:
            # Rows with the same cache misses share one task object.
            task = tasks.setdefault(
                (id(plan), *missing_indices), {i: plan[i].compute for i in missing_indices}
            )
            work_items.append((row, rows[row], task))

    has_batches = any(
        measurement.batched for row, _, _ in work_items[:1] for measurement in plans[row]
    )
    prefetch_count = _MAX_PREFETCH_COUNT if has_batches else None
    row_results = parallel_map(
        _run_task, work_items, n_jobs=n_jobs, description=description, prefetch_count=prefetch_count
    )
    computed = (
        (index, row, result)
        for results, (row, _, task) in zip(row_results, work_items, strict=True)
        for index, result in zip(task, results, strict=True)
    )
    for index, row, result in _apply_batched_steps(computed, plans[0]) if has_batches else computed:
        measurement, identity = plans[row][index], identities[row]
        if measurement.store and measurement.key and identity:
            measurement.store.put(measurement.key + identity, result)
        yield index, row, result


def _apply_batched_steps(
    computed: Iterator[_IndexedResult], plan: Sequence[Measurement]
) -> Iterator[_IndexedResult]:
    """Yield unbatched results directly, and the others when their batch is full."""
    steps = {
        index: measurement.batched for index, measurement in enumerate(plan) if measurement.batched
    }
    pending: dict[int, dict[int, np.ndarray]] = {}

    def flush_batch(index: int) -> Iterator[_IndexedResult]:
        batch = pending.pop(index)
        results = steps[index].finish(list(batch.values()))
        return ((index, row, result) for row, result in zip(batch, results, strict=True))

    for index, row, result in computed:
        if index not in steps:
            yield index, row, result
            continue
        pending.setdefault(index, {})[row] = result
        if len(pending[index]) == steps[index].size:
            yield from flush_batch(index)
    for index in list(pending):
        yield from flush_batch(index)


def _get_identities(rows: Sequence[LazyRow]) -> list[bytes | None]:
    identities: list[bytes | None] = []
    try:
        for lazy_row in rows:
            identities.append(lazy_row.identity())
    except Exception as error:
        raise_for_row(error, len(identities), lazy_row.source)
    return identities


def _run_task(work_item: tuple[int, LazyRow, _Task]) -> list[np.ndarray]:
    row, lazy_row, task = work_item
    try:
        loaded = lazy_row.load()
        return [function(loaded) for function in task.values()]
    except Exception as error:
        raise_for_row(error, row, lazy_row.source)


def raise_for_row(error: Exception, row: int, source: object) -> NoReturn:
    """Raise `error` with its `row` and `source` fields set."""
    raise_with_context(error, source, row=row)
