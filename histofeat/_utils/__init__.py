"""General helpers with no knowledge of images: validation, parallelism, JIT and files."""

from ._allocator import release_aligned_buffers
from ._arithmetic import multiply_add, round_to_uint8
from ._errors import add_error_context, raise_with_context
from ._filesystem import stage_directory, write_atomically
from ._jit import float_kernel, kernel
from ._optional_imports import require_extra
from ._parallel import parallel_map
from ._validation import (
    NOT_SAVED,
    as_list,
    check_choice,
    check_distinct_values,
    check_empty_value,
    check_flag,
    check_integer,
    check_number,
    check_positive,
    check_seed,
    format_truncated_list,
)
from ._versions import get_library_versions
