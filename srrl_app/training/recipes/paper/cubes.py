"""A disk cache of each screen's cube, so that training holds only one batch in memory."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from srrl_app.cohort.model import Cohort, Screen, map_over_scans
from srrl_app.cohort.reader import RowError
from srrl_app.errors import SrrlError
from srrl_app.filesystem import write_atomically
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.opening import open_scan
from srrl_app.scan.sources import compute_fingerprint
from srrl_app.training.config import TrainingSettings

FORMAT_VERSION = 1
_MAX_HU = np.iinfo(np.int16).max


@dataclass(frozen=True)
class CubeCache:
    """A stored cube has a margin for jitter, and an odd size so that a flip keeps its centre."""

    paths: Mapping[Screen, Path]
    voxels: int  # the encoder's input size
    margin_voxels: int

    def load_with_margin(self, screen: Screen) -> NDArray[np.int16]:
        return np.asarray(np.load(self.paths[screen]))

    def load_centred(self, screen: Screen) -> NDArray[np.float32]:
        """Return the cube that scoring cuts at the screen's point, rounded to integer HU."""
        crop = slice(self.margin_voxels, self.margin_voxels + self.voxels)
        return self.load_with_margin(screen)[crop, crop, crop].astype(np.float32)

    def hash_voxels(self) -> str:
        """Unlike the cache keys, this is unchanged by `chmod` or by copying a scan again."""
        digest = hashlib.sha256()
        for path in self.paths.values():
            digest.update(path.read_bytes())
        return digest.hexdigest()


def cache_cubes(
    cohort: Cohort, settings: TrainingSettings, directory: Path, worker_count: int
) -> tuple[CubeCache, list[RowError]]:
    """Cut the cubes that are missing from `directory` or whose scan has changed."""
    sampling = settings.sampling.to_sampling()
    margin_voxels = math.ceil(settings.encoder.jitter_mm / sampling.voxel_mm)
    size = 2 * (sampling.voxels // 2 + margin_voxels) + 1

    def cache_scan(screens: list[Screen]) -> Iterator[Path | RowError]:
        scan_path, series, fingerprint, scan = screens[0].scan, screens[0].series, None, None
        for screen in screens:
            point, cube = screen.point_lps, None
            assert scan_path is not None and point is not None
            try:
                fingerprint = fingerprint or compute_fingerprint(scan_path)
                key = repr((FORMAT_VERSION, fingerprint, series, sampling, size, point))
                path = directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"
                if not path.is_file():
                    scan = scan or open_scan(scan_path, series)
                    cube = cut_cube(scan, point, size, sampling.voxel_mm, sampling.interpolation)
            except (SrrlError, OSError) as error:
                yield RowError.from_cause(screen, error)
                continue
            if cube is not None:  # outside the `try`: a full disk is not an error of the row
                hu = cube.values.round().clip(-_MAX_HU, _MAX_HU).astype(np.int16)
                with write_atomically(path) as temporary_path:
                    np.save(temporary_path, hu)
            yield path

    results = map_over_scans(cache_scan, cohort.screens, worker_count, "Cutting cubes")
    paths = {screen: result for screen, result in results.items() if isinstance(result, Path)}
    errors = [result for result in results.values() if isinstance(result, RowError)]
    return CubeCache(paths, sampling.voxels, margin_voxels), errors
