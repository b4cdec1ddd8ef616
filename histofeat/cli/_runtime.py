"""The threads, cache and cluster that a command runs with."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import joblib

from histofeat._inference import RuntimeOptions
from histofeat._utils import require_extra
from histofeat.exceptions import ParameterError

from ._console import log_status


@contextmanager
def open_runtime(
    n_jobs: int, cache_directory: Path | None, scheduler_address: str | None
) -> Iterator[RuntimeOptions]:
    """Validate the options, and run the block on the Dask cluster if there is an address."""
    if n_jobs == 0:
        raise ParameterError(
            "--jobs must be a number of threads, or -1 for one per core.", parameter="--jobs"
        )
    with nullcontext() if scheduler_address is None else _connect_to_cluster(scheduler_address):
        yield RuntimeOptions(n_jobs, cache_directory)


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[None]:
    with require_extra("cluster"):
        from distributed import Client
    with Client(address) as client, joblib.parallel_config(backend="dask"):
        if not client.nthreads():
            log_status(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
        yield
