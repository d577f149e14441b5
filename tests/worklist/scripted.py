"""A scorer whose detector follows the series description, also in a worker process.

`python -m tests.worklist.scripted serve ...` is `srrl serve` with this scorer.
"""

import os
import signal
import sys
import time
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scoring.scorer import Scorer
from tests.detection.fixed import DEFAULT_MIN_CONFIDENCE, build_detections

NODULE = (-87.3, 91.1, -613.4)  # as in tests.scan.builders, which is slow to import
PARTIAL_COVERAGE = "This scan does not cover both lungs."
# The search of a series "blocks" waits while this file exists, and writes its process id to it.
BLOCK_FILE_VARIABLE = "SRRL_TEST_BLOCK_FILE"


class ScriptedScorer(Scorer):
    has_detector = True
    default_min_confidence = DEFAULT_MIN_CONFIDENCE

    def detect_nodules(self, scan):
        match scan.metadata.series_description:
            case "head":
                raise SrrlError(ErrorCode.NO_LUNGS, "The scan shows no aerated lung.")
            case "partial":
                return build_detections([], coverage_warning=PARTIAL_COVERAGE)
            case "nodule":
                return build_detections([NODULE])
            case "raises":
                raise ValueError(scan.metadata.patient_name)
            case "crashes":
                os.kill(os.getpid(), signal.SIGKILL)
            case "blocks":
                path = Path(os.environ[BLOCK_FILE_VARIABLE])
                if path.exists():
                    path.write_text(str(os.getpid()))
                while path.exists():
                    time.sleep(0.05)
                return build_detections([NODULE])
        return build_detections([])

    def describe_coverage(self, scan):
        return self.detect_nodules(scan).coverage_warning


class ScorerWithoutDetector(Scorer):
    has_detector = False

    def detect_nodules(self, scan):
        raise SrrlError(ErrorCode.NO_DETECTOR, "This model has no detector.")


if __name__ == "__main__":
    from srrl_app.cli.main import main
    from srrl_app.server import service
    from tests.worklist import scripted  # the worker cannot unpickle a class of `__main__`

    service.Scorer = scripted.ScriptedScorer
    sys.exit(main())
