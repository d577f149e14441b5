"""The interface that every reader returns: geometry, metadata, and HU on demand."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import Note
from srrl_app.scan.geometry import Geometry
from srrl_app.vocabulary import Sex

Hu = NDArray[np.float32]
FULL_SLICE = slice(None)
_PERMANENT_ERROR_CODES = (ErrorCode.NOT_HU, ErrorCode.DUPLICATE_SLICES, ErrorCode.DAMAGED_FILE)


@dataclass(frozen=True)
class ScanMetadata:
    """Values from the headers. None means unknown."""

    age: float | None = None
    sex: Sex | None = None
    patient_id: str | None = None
    patient_name: str | None = None
    study_date: date | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    series_number: int | None = None
    series_description: str | None = None
    accession_number: str | None = None
    kvp: float | None = None
    has_contrast: bool | None = None
    slice_mm: float | None = None
    excluded_slice_count: int = 0  # images of the series outside the stack, such as localizers
    notes: tuple[Note, ...] = ()  # added to every result from this scan

    @property
    def normalized_name(self) -> str:
        """The patient's name with single spaces. Saved reads store it in their fingerprints."""
        return " ".join((self.patient_name or "").replace("^", " ").split())


class Scan(ABC):
    """A thread-safe CT volume whose voxels are read lazily, and validated on the first read."""

    geometry: Geometry
    metadata: ScanMetadata
    memory_bytes: int  # upper bound on the voxel data held in memory, for cache budgets
    is_dicom = False

    def __init__(self) -> None:
        self._validation_lock = threading.Lock()

    def read_slices(
        self, ks: Sequence[int], rows: slice = FULL_SLICE, columns: slice = FULL_SLICE
    ) -> Hu:
        """Return HU in a new array indexed [k, j, i]. Reading part of a slice caches all of it."""
        with self._validation_lock:
            if self._validation_error:
                raise self._validation_error.copy_with()
        return self._read_unvalidated(ks, rows, columns)

    def read_hu(
        self, k0: int, k1: int, rows: slice = FULL_SLICE, columns: slice = FULL_SLICE
    ) -> Hu:
        """Return HU of the slices with `k0` <= k < `k1`."""
        ks = range(max(k0, 0), min(k1, self.geometry.shape_ijk[2]))
        return self.read_slices(ks, rows, columns)

    def get_image_number(self, k: int) -> int | None:
        """Return the number by which a viewer shows slice `k`. A volume file has none."""
        return None

    def read_dicom_headers(self) -> list[Dataset]:
        """Return a dataset without pixel data for each k. The frames of a file share one."""
        message = "This operation requires a DICOM series, but the scan is a volume file."
        raise SrrlError(ErrorCode.NOT_DICOM, f"{message} Provide the DICOM series.")

    @cached_property
    def _validation_error(self) -> SrrlError | None:
        try:
            self._validate_values()
        except SrrlError as error:
            if error.code not in _PERMANENT_ERROR_CODES:
                raise  # a transient error, such as an archive timeout, must not be cached
            return error.copy_with()
        return None

    @abstractmethod
    def _read_unvalidated(self, ks: Sequence[int], rows: slice, columns: slice) -> Hu: ...

    @abstractmethod
    def _validate_values(self) -> None: ...
