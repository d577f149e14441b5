"""The fixed detections of the small phantom in `tests.scan.builders`."""

import json
import re
from pathlib import Path

from srrl_app.cli.main import main
from tests.scan.builders import NODULE

EMPTY_POINT = (NODULE[0] + 14, NODULE[1] - 12, NODULE[2] + 18)  # in the lung
POINTS, CONFIDENCES = [NODULE, EMPTY_POINT], [0.9, 0.3]
COVERAGE_WARNING = "The scan does not cover the left lung."
BUNDLE_WITHOUT_DETECTOR = Path(__file__).parents[1] / "regression" / "bundles" / "measurements"


def run_json_command(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_unreviewed(text):
    """The text must not present a candidate as a finding, or the scan as negative."""
    assert "nreviewed" in text
    assert not re.search(r"Nodules?:? \d|Lung-RADS 1\b|marked no nodule|Next CT due|Final", text)
