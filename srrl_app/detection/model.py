"""The output of the detector."""

from dataclasses import dataclass

from srrl_app.vocabulary import Point


@dataclass(frozen=True)
class Detection:
    point_lps: Point
    confidence: float  # from 0 to 1


@dataclass(frozen=True)
class ScanDetections:
    detections: tuple[Detection, ...]  # all that were considered, the most confident first
    coverage_warning: str | None  # None if the scan covers both lungs completely
