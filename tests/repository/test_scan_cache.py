import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.arrays import ArrayScan


def create_scan(size_mib=4):
    return ArrayScan(np.zeros((size_mib, 1024, 1024), np.int8), np.eye(4))


def test_scan_cache_over_budget_evicts_least_recently_used():
    cache, opened_keys = ScanCache(25 * 2**20), []
    for key in "abacab":
        cache.get_or_open(key, 1, lambda key=key: opened_keys.append(key) or create_scan(10))
    assert opened_keys == list("abcb")


def test_scan_cache_accepts_scan_larger_than_budget():
    cache = ScanCache(25 * 2**20)
    assert cache.get_or_open("a", 1, lambda: create_scan(30)).memory_bytes == 30 * 2**20


def test_scan_cache_reopens_after_version_change_or_eviction():
    cache, open_scan = ScanCache(), mock.Mock(side_effect=create_scan)
    for version in (1, 1, 2, 2):
        cache.get_or_open("a", version, open_scan)
    assert open_scan.call_count == 2
    cache.evict_entry("a")
    cache.get_or_open("a", 2, open_scan)
    assert open_scan.call_count == 3


def test_scan_cache_does_not_cache_exception():
    cache, scan = ScanCache(), create_scan()
    with pytest.raises(OSError):
        cache.get_or_open("a", 1, mock.Mock(side_effect=OSError))
    assert cache.get_or_open("a", 1, lambda: scan) is scan


def test_scan_cache_concurrent_callers_open_once():
    # The delay makes the calls overlap.
    cache, open_scan = ScanCache(), mock.Mock(side_effect=lambda: time.sleep(0.2) or create_scan())
    with ThreadPoolExecutor(8) as pool:
        scans = set(pool.map(lambda _: cache.get_or_open("a", 1, open_scan), range(8)))
    assert (len(scans), open_scan.call_count) == (1, 1)
