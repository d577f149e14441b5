"""An LRU cache of open scans, with one memory budget for the whole server."""

import threading
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from srrl_app.scan.base import Scan

_MIN_ENTRY_BYTES = 4 * 2**20  # bounds the number of entries too
_HEADER_BYTES_PER_SLICE = 8 * 2**10


class ScanCache:
    def __init__(self, max_bytes: int = 448 * 2**20) -> None:
        self._entries = LRUCache[Hashable, tuple[Scan, Hashable]](
            max_bytes, lambda entry: min(_estimate_bytes(entry[0]), max_bytes)
        )
        self._lock = threading.Lock()
        self._key_locks = WeakValueDictionary[Hashable, threading.Lock]()

    def get_or_open(self, key: Hashable, version: Hashable, open_scan: Callable[[], Scan]) -> Scan:
        """Concurrent callers share one call of `open_scan`. An exception is not cached."""
        with self._lock:
            key_lock = self._key_locks.setdefault(key, threading.Lock())
        with key_lock:
            with self._lock:
                entry = self._entries.get(key)
            if entry is None or entry[1] != version:
                self.evict_entry(key)
                entry = open_scan(), version
                with self._lock:
                    self._entries[key] = entry
            return entry[0]

    def evict_entry(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)


def _estimate_bytes(scan: Scan) -> int:
    header_bytes = scan.geometry.shape_ijk[2] * _HEADER_BYTES_PER_SLICE
    return max(scan.memory_bytes + header_bytes, _MIN_ENTRY_BYTES)
