import numpy as np
import pytest

from srrl_app.detection.volume import convert_to_hu, resample_scan
from srrl_app.scan.opening import open_scan
from srrl_app.spatial.affine import build_affine
from tests.detection.scenes import Scene


@pytest.fixture(scope="session")
def chest(data_directory):
    """LIDC-IDRI-0003 at 1 mm. The shipped detector was trained on cubes of its nodules."""
    volume = resample_scan(open_scan(data_directory / "scans/LIDC-IDRI-0003"))
    affine = build_affine(np.eye(3), volume.convert_to_lps(np.zeros(3)))
    return Scene(convert_to_hu(volume.levels).astype(np.int16), affine)
