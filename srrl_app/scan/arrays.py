"""A scan held in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from srrl_app.scan.base import Hu, Scan, ScanMetadata
from srrl_app.scan.geometry import Geometry


class ArrayScan(Scan):
    def __init__(
        self, hu_kji: NDArray[Any], index_to_lps: ArrayLike, metadata: ScanMetadata | None = None
    ) -> None:
        super().__init__()
        self.geometry = Geometry.from_affine(index_to_lps, hu_kji.shape[::-1])
        self.metadata = metadata or ScanMetadata()
        self.memory_bytes = hu_kji.nbytes
        self._hu_kji = hu_kji

    def _read_unvalidated(self, ks: Sequence[int], rows: slice, columns: slice) -> Hu:
        return self._hu_kji[np.asarray(ks, dtype=int), rows, columns].astype(np.float32, copy=False)

    def _validate_values(self) -> None:
        """The values are trusted to be HU."""
