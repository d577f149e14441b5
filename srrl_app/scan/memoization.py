"""Cache the values computed from a scan, since a viewer scores each click again after an edit."""

import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import wraps
from typing import Any, Concatenate

import numpy as np
from cachetools import LRUCache

from srrl_app.scan.base import Scan
from srrl_app.spatial.grid import Cube

MAX_ENTRIES_PER_SCAN = 128  # 17 MB of segmentations, which are the largest values


def memoize_by_scan[**P, T](
    function: Callable[Concatenate[Scan, P], T],
) -> Callable[Concatenate[Scan, P], T]:
    """Cache by positional arguments. A scan's entries are freed with it. Thread-safe.

    `function` must not return a reference to a scan. An exception is not cached.
    """
    caches = weakref.WeakKeyDictionary[Scan, LRUCache[Hashable, T]]()
    lock = threading.Lock()

    @wraps(function)
    def call_memoized(scan: Scan, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = _build_key((*args, *kwargs.items()))
        with lock, suppress(KeyError):
            return caches[scan][key]
        value = function(scan, *args, **kwargs)
        with lock:
            caches.setdefault(scan, LRUCache(MAX_ENTRIES_PER_SCAN))[key] = value
        return value

    return call_memoized


def _build_key(value: Any) -> Any:
    if isinstance(value, float | int | None):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_build_key, value))
    if isinstance(value, Scan):
        return weakref.ref(value)  # unlike an id, it never matches a later scan
    if isinstance(value, Cube):
        return value.fingerprint
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return _build_key([*vars(value).values()]) if is_dataclass(value) else value
