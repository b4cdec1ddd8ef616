"""The parallel map, with a progress bar, that all of histofeat uses."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from joblib import effective_n_jobs
from joblib.parallel import MultiprocessingBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from ._allocator import restore_malloc_thresholds

_CHUNK_SECONDS = 0.25  # amortizes scheduling, and bounds the work lost on interruption
_SECONDS_PER_WORKER = 0.02  # longer chunks for many workers, which would saturate the scheduler
_CHUNKS_PER_WORKER = 4
_PROGRESS_DELAY = 2  # seconds


def parallel_map[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    n_jobs: int | None,
    description: str,
    unit: str = "image",
    fills_cache: bool = False,
    prefetch_count: int | None = None,
) -> Iterator[Result]:
    """Yield ``function(item)`` for each item, in order, with a progress bar if it takes long.

    Workers are threads, unless `joblib.parallel_config` selects another backend. If `fills_cache`
    is True, the work stays in this process, and the first item runs before the others so that they
    hit the cache entries that it creates. `prefetch_count` bounds the number of results that are
    buffered for a slow consumer.
    """
    if not items:
        return
    serial_count = int(fills_cache)
    worker_count = min(
        effective_n_jobs((n_jobs or 1) if fills_cache else n_jobs), len(items) - serial_count
    )
    # Starting a pool costs milliseconds, so a single worker runs without one.
    results: Iterator[Result] = map(function, items)
    if worker_count > 1:
        block_size = prefetch_count or len(items)
        pool_results = chain.from_iterable(
            _map_in_pool(
                function, items[start : start + block_size], worker_count, in_process=fills_cache
            )
            for start in range(serial_count, len(items), block_size)
        )
        results = chain(islice(results, serial_count), pool_results)
    yield from tqdm(
        results,
        total=len(items),
        desc=description,
        unit=unit,
        delay=_PROGRESS_DELAY,
        leave=False,
        disable=True if os.environ.get("TQDM_DISABLE") else None,
    )


def _map_in_pool[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int, in_process: bool
) -> Iterator[Result]:
    chunk_size, target_seconds = 1, max(_CHUNK_SECONDS, _SECONDS_PER_WORKER * worker_count)

    def iter_chunks() -> Iterator[Sequence[Item]]:
        """Yield chunks on demand, smaller near the end so that workers finish together."""
        start = 0
        while start < len(items):
            stop = start + min(
                chunk_size, 1 + (len(items) - start) // (_CHUNKS_PER_WORKER * worker_count)
            )
            yield items[start:stop]
            start = stop

    # The multiprocessing backend forks, and libvips deadlocks after a fork.
    backend_forks = isinstance(get_active_backend()[0], MultiprocessingBackend)
    pool = Parallel(
        worker_count,
        backend="threading" if backend_forks or in_process else None,
        prefer="threads",
        return_as="generator",
        batch_size=1,
    )
    for results, seconds in pool(delayed(_map_chunk)(function, chunk) for chunk in iter_chunks()):
        chunk_size = max(1, int(target_seconds * len(results) / max(seconds, 1e-6)))
        yield from results


def _map_chunk[Item, Result](
    function: Callable[[Item], Result], chunk: Sequence[Item]
) -> tuple[list[Result], float]:
    restore_malloc_thresholds()
    start = time.perf_counter()
    return [function(item) for item in chunk], time.perf_counter() - start
