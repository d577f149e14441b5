"""Helpers of the OHIF tests: the installed build, and `srrl score` as the reference."""

import io
import json
import re
import sys
from contextlib import contextmanager, redirect_stdout

import pytest

from srrl_app.cli.main import main
from srrl_app.server.viewer.installation import DIRECTORY_VARIABLE
from tests.server.processes import find_free_port, run_server_process, wait_until

DEMO_COMMAND = (sys.executable, "-m", "srrl_app", "demo")
DETAIL_NAMES = "location", "density", "cancer_risk", "brock"


def get_viewer_environment(system_cache):
    assert (system_cache / "viewer").is_dir(), "run tests/system/setup/ohif.sh"
    return {DIRECTORY_VARIABLE: system_cache / "viewer"}


@contextmanager
def run_demo(temporary_directory, environment=None, demo_command=DEMO_COMMAND):
    """Run `srrl demo` with `temporary_directory` as TMPDIR. Yield the server and its study URL."""
    port = find_free_port()
    command = [*demo_command, "--port", port]
    environment = {"TMPDIR": temporary_directory, **(environment or {})}
    with run_server_process(command, port, temporary_directory / "log", environment) as server:
        wait_until(lambda: "/nodules?" in server.log)
        yield server, re.search(r"http\S+/nodules\S+", server.log)[0]


def format_point(point_lps):
    return ",".join(map(str, point_lps))


def run_score_command(scan, *options):
    with redirect_stdout(io.StringIO()) as output:
        assert main(["score", str(scan), *map(str, options)]) == 0
    return output.getvalue()


def assert_shows_srrl_score(viewer, scan, *options, viewport="default"):
    """Assert that the panel and the image show the CLI's result for the selected nodule."""
    viewer.wait_for_results()
    count = sum(number != "?" for number in viewer.list_numbers())
    point = format_point(viewer.get_displayed_point())
    output = run_score_command(scan, f"--at={point}", f"--nodule-count={count}", "--json", *options)
    response = json.loads(output)
    result = response["nodules"][0] | response["details"][0]
    score, tier = viewer.get_displayed_score()
    tolerance = 0.5 * 10 ** -len(score.partition(".")[2])
    assert float(score) == pytest.approx(result["score"], abs=tolerance + 1e-9)
    assert tier == result["tier"]
    row = viewer.selected_row.inner_text()
    assert result["display"]["size"] in row
    assert f"Lung-RADS {result['lung_rads']}" in row
    for locator in (viewer.get_overlay(viewport), viewer.panel):
        viewer.expect_text(locator, score, "not a probability", *result["display"]["caveat"])
    viewer.expect_text(viewer.detail, *(result["display"][name] for name in DETAIL_NAMES))
    assert "Cancer rate" not in viewer.panel.inner_text()
    return result


def assert_clean(viewer, rejected_request_count=0):
    """Assert that no external host was requested, and that only HTTP 4xx errors were logged."""
    http_errors = [
        error for error in viewer.errors if "the server responded with a status of 4" in error
    ]
    assert viewer.errors == http_errors
    assert len(http_errors) == rejected_request_count
    assert viewer.outside_requests == []
