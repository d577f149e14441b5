"""Today's outputs against the record in `tests/regression/expected`."""

import json
import sys
from pathlib import Path

import pytest

from tests.regression.comparison import iter_differences
from tests.regression.recording import SECTIONS, Recorder

EXPECTED_DIRECTORY = Path(__file__).parents[1] / "regression" / "expected"


@pytest.mark.parametrize("section", SECTIONS)
def test_outputs_match_the_record(section, data_directory, tmp_path):
    recorder = Recorder(Path(sys.executable).with_name("srrl"), data_directory, tmp_path)
    actual = json.loads(recorder.serialize_section(section))
    expected = json.loads((EXPECTED_DIRECTORY / f"{section}.json").read_text())
    differences = list(iter_differences(actual, expected))
    assert not differences, "\n".join(differences[:50])
