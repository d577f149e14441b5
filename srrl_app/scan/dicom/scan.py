"""A DICOM series as a scan whose slices are decoded on demand."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cachetools import LRUCache
lazy from pydicom import Dataset

from srrl_app.cores import get_cpu_count
from srrl_app.scan.base import FULL_SLICE, Hu, Scan
from srrl_app.scan.dicom.metadata import parse_integer
from srrl_app.scan.dicom.pixels import Frame
from srrl_app.scan.dicom.slices import Slice
from srrl_app.scan.dicom.stack import Stack, require_identical_slices
from srrl_app.scan.validation import require_hounsfield_units
from srrl_app.spatial.grid import AIR_HU

MAX_CACHED_BYTES = 128 * 2**20  # 256 slices of 512 x 512
_BATCH_SIZE = 64
_MAX_DECODER_THREADS = 8
_WRAPPED_PADDING_THRESHOLD_HU = 50_000  # above any metal: negative padding stored as unsigned


class DicomScan(Scan):
    is_dicom = True

    def __init__(self, stack: Stack, threads: int | None = None) -> None:
        super().__init__()
        self.geometry, self.metadata, self._stack = stack.geometry, stack.metadata, stack
        width, height, slice_count = self.geometry.shape_ijk
        pixel_bytes = 4 if stack.slices[0].tags.get("BitsAllocated") == "32" else 2
        slice_bytes = width * height * pixel_bytes
        capacity = min(slice_count, MAX_CACHED_BYTES // slice_bytes)
        self.memory_bytes = capacity * slice_bytes
        self._cache: LRUCache[int, Frame] = LRUCache(capacity)
        self._thread_count = threads or min(get_cpu_count(), _MAX_DECODER_THREADS)
        self._rescales = stack.rescales.astype(np.float32)
        self._cache_lock = threading.Lock()
        self._decoding_lock = threading.Lock()  # concurrent reads must not decode a slice twice

    def get_image_number(self, k: int) -> int | None:
        image = self._stack.slices[k]
        if (parse_integer(image.tags.get("NumberOfFrames", "")) or 1) > 1:
            return image.frame_index + 1
        return parse_integer(image.tags.get("InstanceNumber", ""))

    def read_dicom_headers(self) -> list[Dataset]:
        return [image.read_header() for image in self._stack.slices]

    def _read_unvalidated(self, ks: Sequence[int], rows: slice, columns: slice) -> Hu:
        width, height, _ = self.geometry.shape_ijk
        hu = np.empty((len(ks), len(range(height)[rows]), len(range(width)[columns])), np.float32)
        for start in range(0, len(ks), _BATCH_SIZE):
            for n, frame in enumerate(self._load_frames(ks[start : start + _BATCH_SIZE]), start):
                hu[n] = frame[rows, columns]
        rescales = self._rescales[np.asarray(ks, dtype=int), :, None, None]
        hu *= rescales[:, 0]
        hu += rescales[:, 1]
        hu[hu > _WRAPPED_PADDING_THRESHOLD_HU] = AIR_HU
        return hu

    def _validate_values(self) -> None:
        sample = self._read_unvalidated([len(self._stack.slices) // 2], FULL_SLICE, FULL_SLICE)
        require_hounsfield_units(sample, self.geometry)
        for k, duplicate in self._stack.duplicates:
            require_identical_slices(self._stack.slices[k], duplicate)

    def _load_frames(self, ks: Sequence[int]) -> list[Frame]:
        frames = self._get_cached_frames(ks)
        if len(frames) < len(set(ks)):
            with self._decoding_lock:
                frames |= self._get_cached_frames(ks)
                uncached_ks = sorted(set(ks) - set(frames))
                decoded = self._decode_slices([self._stack.slices[k] for k in uncached_ks])
                frames |= zip(uncached_ks, decoded, strict=True)
                with self._cache_lock:
                    self._cache.update(frames)
        return [frames[k] for k in ks]

    def _get_cached_frames(self, ks: Sequence[int]) -> dict[int, Frame]:
        with self._cache_lock:
            return {k: self._cache[k] for k in ks if k in self._cache}

    def _decode_slices(self, slices: list[Slice]) -> list[Frame]:
        if len(slices) < 2:
            return [image.decode_pixels() for image in slices]
        pool = ThreadPoolExecutor(self._thread_count)
        try:
            return list(pool.map(Slice.decode_pixels, slices))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # report the first failure immediately
