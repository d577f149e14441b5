"""The CPU count for sizing worker pools."""

import os
from collections.abc import Callable, Iterable
lazy from concurrent.futures import ThreadPoolExecutor

_MAX_THREAD_COUNT = 8


def get_cpu_count() -> int:
    """The CPUs available to this process, which SLURM or taskset may restrict."""
    return os.process_cpu_count() or 1


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(min(get_cpu_count(), _MAX_THREAD_COUNT)) as pool:
        return list(pool.map(function, items))
