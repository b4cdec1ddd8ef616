"""Per-image result caching: stores, fingerprints and the cached map over images."""

from ._fingerprint import compute_fingerprint, hash_array, hash_file_status, hash_values
from ._measurements import (
    BatchedStep,
    Measurement,
    compute_measurements,
    compute_per_row,
    raise_for_row,
)
from ._stores import CacheOption, MemoryStore, clear_cache, open_store
