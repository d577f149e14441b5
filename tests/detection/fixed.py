"""A detector with fixed output, for tests of the code that uses detections."""

from srrl_app.detection.model import Detection, ScanDetections
from srrl_app.scoring.scorer import Scorer

DEFAULT_MIN_CONFIDENCE = 0.5


def build_detections(points_lps, confidences=None, coverage_warning=None):
    """`confidences` defaults to 0.95, 0.94 and so on."""
    confidences = confidences or [round(0.95 - 0.01 * i, 2) for i in range(len(points_lps))]
    detections = [
        Detection(tuple(map(float, point)), confidence)
        for point, confidence in zip(points_lps, confidences, strict=True)
    ]
    detections.sort(key=lambda detection: detection.confidence, reverse=True)
    return ScanDetections(tuple(detections), coverage_warning)


def patch_detector(monkeypatch, detections):
    """Replace the detector of every `Scorer` in this process.

    `detections` is a `ScanDetections`, or a function that returns one for a scan.
    """
    detect = detections if callable(detections) else lambda scan: detections
    monkeypatch.setattr(Scorer, "has_detector", True)
    monkeypatch.setattr(Scorer, "default_min_confidence", DEFAULT_MIN_CONFIDENCE)
    monkeypatch.setattr(Scorer, "detect_nodules", lambda self, scan: detect(scan))
