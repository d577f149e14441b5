"""Generated requests cause no server error, and the valid ones are scored."""

import subprocess
import sys

import httpx2
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from srrl_app.errors import SrrlError
from srrl_app.parsing import parse_case
from srrl_app.protocol.requests import OPTION_SPECS
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query
from srrl_app.vocabulary import FIELD_SPECS
from tests.scan.builders import NODULE, SERIES_UID, write_dicom
from tests.server.client_helpers import get_error, post_inference

KEYS = [*FIELD_SPECS, *OPTION_SPECS, "points_lps", "foreground", "nodules", "prior_scan", "series"]
CHOICES = [choice for spec in FIELD_SPECS.values() for choice in spec.choices]
ARBITRARY_VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(0, 40),
        st.integers(),
        st.floats(),
        st.text(st.characters(codec=None), max_size=8),
        st.sampled_from([*CHOICES, NODULE, SERIES_UID, 10**400, "\ud800"]),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)


def build_value_strategy(spec):
    if spec.json_type in ("number", "integer"):
        numbers = st.floats(spec.minimum, spec.maximum) | st.integers(1, 30)
        return numbers.map(round) if spec.json_type == "integer" else numbers
    if spec.choices:
        return st.sampled_from(spec.choices)
    return st.booleans() if spec.json_type == "boolean" else st.just(NODULE)


IN_RANGE_ITEMS = st.one_of(
    st.tuples(st.just(name), build_value_strategy(spec)) for name, spec in FIELD_SPECS.items()
)


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory):
    return write_dicom(tmp_path_factory.mktemp("series"))


@pytest.fixture(scope="module")
def server(start_server, series_directory, tmp_path_factory):
    label_directory = tmp_path_factory.mktemp("labels")
    return start_server("--studies", series_directory, "--labels", label_directory)


@pytest.fixture(scope="module")
def client(server):
    with httpx2.Client(base_url=server.url, timeout=120) as client:
        yield client


@pytest.mark.parametrize("has_real_ids", [False, True])
def test_schemathesis_finds_no_server_error(server, tmp_path, has_real_ids):
    ids = f'[parameters]\nimage = "{SERIES_UID}"\nmodel = "srrl"\nsession_id = ""\n'
    (tmp_path / "schemathesis.toml").write_text(ids if has_real_ids else "")
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as run; run()"]
    command += ["run", f"{server.url}/openapi.json", "--checks", "not_a_server_error"]
    command += ["--seed", "1", "--max-examples", "25", "--request-timeout", "60"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert not has_real_ids or "POST /infer/{model} status=200" in server.log
    assert "ERROR" not in server.log


def test_infer_with_arbitrary_params_returns_result_or_input_error(server, client):
    statuses = []

    @settings(max_examples=200)
    @given(
        overrides=st.dictionaries(st.sampled_from(KEYS), ARBITRARY_VALUES, max_size=2),
        valid_params=st.sampled_from([{"points_lps": [NODULE]}, {"long_axis_mm": 9}]),
        output=st.sampled_from(["json", "all"]),
    )
    def check_response(overrides, valid_params, output):
        response = post_inference(client, valid_params | overrides, image=SERIES_UID, output=output)
        if response.status_code != 200:
            assert overrides and get_error(response)[0] in (404, 422), server.log[-1500:]
        if overrides:
            statuses.append(response.status_code)

    check_response()
    assert min(statuses.count(200), statuses.count(422)) >= 5


@settings(max_examples=100)
@given(
    values=st.lists(IN_RANGE_ITEMS, max_size=6).map(dict),
    offset_mm=st.sampled_from([0, 12, 24]),
    route=st.sampled_from(["infer"] * 4 + ["report", "export"]),
)
@example(values={"age": 63}, offset_mm=0, route="infer")
@example(values={"age": 63}, offset_mm=0, route="report")
@example(values={"age": 63}, offset_mm=0, route="export")
def test_routes_with_in_range_values_reject_only_what_scorer_rejects(
    server, client, scorer, series_directory, values, offset_mm, route
):
    point = (NODULE[0] + offset_mm, *NODULE[1:])
    try:
        [result] = scorer.score(open_scan(series_directory), [Query(point, parse_case(values))])
        expected_code = result.code if result.error else None
    except SrrlError as error:
        expected_code = error.code
    response = post_inference(client, {"points_lps": [point]} | values, route, image=SERIES_UID)
    if expected_code:
        assert get_error(response) == (422, expected_code)
    elif route == "export" and result.outline is None and response.status_code != 200:
        assert get_error(response) == (422, "nothing_to_export")
    else:
        assert response.status_code == 200, response.text + server.log[-1500:]
        assert route != "infer" or response.json()["nodules"][0]["score"] == result.score
