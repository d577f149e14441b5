"""The `srrl` command with a fixed detector, which suggests the same points in every scan."""

import sys

import pytest

from srrl_app.cli.main import main
from tests.detection.fixed import build_detections, patch_detector

# Three nodules of LIDC-IDRI-0003, and a point in its clear lung.
CANDIDATE_POINTS = [
    (72.3, 76.9, -190.5),
    (-47.4, -30.2, -169.6),
    (23.5, -47.6, -172.3),
    (-70.0, 10.0, -169.6),
]
COVERAGE_WARNING = "The scan does not cover both lungs."


def detect_fixed_points(scan):
    """Return the points between the first and last slice, with a warning if any is omitted."""
    geometry = scan.geometry
    points = [
        p for p in CANDIDATE_POINTS if 0 <= geometry.lps_to_index(p)[2] < geometry.shape_ijk[2]
    ]
    return build_detections(points, None, None if points == CANDIDATE_POINTS else COVERAGE_WARNING)


if __name__ == "__main__":
    patch_detector(pytest.MonkeyPatch(), detect_fixed_points)
    sys.exit(main())
