"""Marks, numbers, open items, signatures and amendments, through the REST API."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from srrl_app.scoring.scorer import Scorer
from tests.reads.helpers import Reader, list_points
from tests.scan.builders import NODULE, SERIES_UID
from tests.server.client_helpers import get_error, post_inference

CLEAR_LUNG = (-60.0, 30.0, -150.0)


@pytest.fixture
def reader(serve, patient):
    return Reader(serve(studies=patient.directory), patient.follow_up.series_uid)


@pytest.fixture
def points(patient):
    return list_points(patient.follow_up)


def test_read_has_the_results_of_infer_with_the_count_of_its_nodules(reader, points, patient):
    assert get_error(reader.fetch_read()) == (404, "unknown_read")
    repeated = np.add(points[0], 2).tolist()
    read = reader.mark_points(*points, repeated, CLEAR_LUNG, family_history=False)
    params = read["params"] | {"nodule_count": 4}
    stateless = post_inference(reader.client, params, image=patient.follow_up.series_uid).json()
    for saved, expected in zip(read["nodules"], stateless["nodules"], strict=True):
        for name in ("score", "brock_low", "lung_rads", "volume_mm3", "nodule_count", "side"):
            assert saved[name] == expected[name]
    assert read["exam"]["nodule_count"] == 4
    assert sorted(read["exam"]["nodules"][0]["mark_indices"]) == [0, 4]
    assert reader.open_kinds == ["no_score"]
    assert reader.fetch_read().json() == read


def test_numbers_survive_deletion_reordering_and_undo(reader, points):
    reader.mark_points(*points[:3])
    before_deletion = reader.params
    reader.save_read(reader.omit_mark(0))
    assert reader.numbers == {0: 2, 1: 3}
    assert {nodule["nodule_count"] for nodule in reader.read["nodules"]} == {2}
    reader.mark_points(points[3], np.add(points[2], 1.5).tolist(), points[1])
    assert reader.numbers == {0: 4, 1: 3, 2: 2}
    reader.save_read(before_deletion)
    assert reader.numbers == {0: 1, 1: 2, 2: 3}


def test_edit_segments_no_other_nodule_even_after_a_restart(serve, patient, points, monkeypatch):
    reader = Reader(serve(studies=patient.directory), patient.follow_up.series_uid)
    saved = reader.mark_points(*points)
    reader.client, scored_points = serve(studies=patient.directory), []
    score = Scorer.score

    def record_queries(self, scan, queries, *arguments):
        scored_points.extend(query.point_lps for query in queries)
        return score(self, scan, queries, *arguments)

    monkeypatch.setattr(Scorer, "score", record_queries)
    assert reader.fetch_read().json() == saved
    assert reader.client.get(f"{reader.url}/report.pdf").content.startswith(b"%PDF")
    assert scored_points == []
    read = reader.save_read(reader.edit_mark(1, long_axis_mm=16, short_axis_mm=15))
    assert scored_points == [points[1]]
    assert read["nodules"][1]["lung_rads"] == "4B"
    assert read["nodules"][2] == saved["nodules"][2]


def test_moved_mark_keeps_its_corrections_only_on_its_nodule(reader, points):
    reader.mark_points(points[1], nodules=[{"long_axis_mm": 8.5}])
    past_edge = np.add(points[1], (4.5, 0, 0)).tolist()
    read = reader.mark_points(
        past_edge, nodules=[{"long_axis_mm": 8.5, "moved_from_lps": points[1]}]
    )
    assert (read["params"]["nodules"], read["notices"]) == ([{"long_axis_mm": 8.5}], [])
    assert reader.numbers == {0: 1}
    read = reader.mark_points(
        points[0], nodules=[{"long_axis_mm": 8.5, "moved_from_lps": past_edge}]
    )
    assert read["params"]["nodules"] == [{}]
    assert "corrections were removed" in read["notices"][0]
    assert reader.numbers == {0: 2}


def test_signing_requires_a_decision_on_each_click(reader, points):
    assert reader.mark_points(CLEAR_LUNG)["exam"]["is_provisional"]
    assert get_error(reader.try_save_read(signed_by="Dr Lee")) == (422, "open_items")
    assert reader.fetch_read().json()["revision"] == 1
    assert not reader.save_read(reader.edit_mark(0, long_axis_mm=7, attenuation="solid"))["exam"][
        "is_provisional"
    ]
    read = reader.save_read({}, signed_by=" Dr Lee ")
    assert (read["status"], read["signed_by"], read["nodules"]) == ("signed", "Dr Lee", [])
    assert (read["exam"]["lung_rads"], read["exam"]["due_date"]) == ("1", "2026-03-12")


def test_finding_without_a_single_point_describes_the_exam(reader, points):
    assert reader.save_read({"finding": "significant-other"})["exam"]["lung_rads"] == "1S"
    read = reader.mark_points(*points[1:3], finding=["prior-awaited"])
    assert (read["exam"]["lung_rads"], read["exam_findings"]) == ("0", ["prior-awaited"])


def test_signed_read_changes_only_by_amendment_and_keeps_its_history(reader, points):
    reader.mark_points(points[1])
    signed = reader.save_read(signed_by="Dr Lee")
    change = reader.edit_mark(0, long_axis_mm=16, short_axis_mm=15)
    for keys in ({}, {"amendment_reason": "  "}, {"signed_by": "Dr Roe"}):
        assert get_error(reader.try_save_read(change, **keys)) == (422, "amendment_required")
    assert reader.save_read(change, amendment_reason="Remeasured")["status"] == "amending"
    assert reader.read["signed_by"] is None
    assert get_error(reader.try_save_read()) == (422, "amendment_required")
    amended = reader.save_read(amendment_reason="Remeasured", signed_by="Dr Roe")
    assert [(h["revision"], h["signed_by"], h["amendment_reason"]) for h in amended["history"]] == [
        (2, "Dr Lee", None),
        (4, "Dr Roe", "Remeasured"),
    ]
    assert (signed["exam"]["lung_rads"], amended["exam"]["lung_rads"]) == ("3", "4B")
    assert reader.fetch_read(revision=2).json() == signed
    assert get_error(reader.fetch_read(revision=3)) == (409, "stale_revision")
    assert get_error(reader.client.delete(reader.url)) == (409, "read_is_signed")
    assert reader.client.delete(reader.url, params={"include_signed": True}).status_code == 200
    assert get_error(reader.fetch_read(revision=2)) == (404, "unknown_read")
    assert get_error(reader.client.delete(reader.url)) == (404, "unknown_read")


def test_override_does_not_cover_a_worse_nodule_that_is_added_later(reader, points):
    override = {"lung_rads": "2", "reason": "Scar"}
    assert (
        reader.save_read({"points_lps": points[1:2]}, override=override)["exam"]["lung_rads"] == "2"
    )
    assert reader.save_read({"points_lps": points[1:3]}, override=override)["override"] == override
    read = reader.save_read({"points_lps": points[:3]}, override=override, signed_by="Dr Lee")
    assert (read["status"], read["override"], read["exam"]["lung_rads"]) == ("draft", None, "4B")
    assert "override was removed" in read["notices"][0]
    assert reader.save_read(**read | {"override": override})["exam"]["lung_rads"] == "2"


def test_model_change_does_not_alter_what_is_shown_or_signed(serve, studies, monkeypatch):
    reader = Reader(serve(studies=studies), SERIES_UID)
    saved = reader.mark_points(NODULE)
    newer = saved["model"] | {"version": "99", "sha256": "0" * 64}
    monkeypatch.setattr(Scorer, "model_info", newer)
    assert reader.fetch_read().json() == saved | {"is_current_model": False}
    signed = reader.save_read(signed_by="Dr Lee")
    assert (signed["model"], signed["nodules"]) == (saved["model"], saved["nodules"])
    amended = reader.save_read(reader.edit_mark(0, spiculated=True), amendment_reason="Margin")
    assert amended["model"] == newer
    assert "model has changed" in amended["notices"][0]


def test_bad_request_names_its_cause_and_saves_nothing(serve, studies):
    reader = Reader(serve(studies=studies), SERIES_UID)
    saved = reader.mark_points(NODULE)
    for params, keys, code, field in [
        (reader.edit_mark(0, long_axis_mm=999), {}, "bad_value", "long_axis_mm"),
        ({"points_lps": [[0, 0, 0]]}, {}, "outside_scan", None),
        ({"long_axis_mm": 9}, {}, "no_points", "long_axis_mm"),
        ({"prior_scan": SERIES_UID}, {}, "prior_is_same_scan", None),
        ({"points_lps": [NODULE] * 201}, {}, "too_many_points", None),
        (None, {"overide": {}}, "bad_request", "overide"),
        (None, {"revision": "1"}, "bad_request", "revision"),
        (None, {"signed_by": " "}, "bad_request", "signed_by"),
        (None, {"signed_by": "A\nB"}, "bad_request", "signed_by"),
        (None, {"decisions": {"prior-1": "resolved"}}, "bad_value", "decisions"),
        (None, {"override": {"lung_rads": "2", "reason": ""}}, "bad_value", "override"),
        (
            saved["params"] | {"age": 34},
            {"guideline": "fleischner"},
            "guideline_not_applicable",
            None,
        ),
    ]:
        response = reader.try_save_read(params, **keys)
        assert get_error(response) == (422, code)
        assert field is None or response.json()["fields"]["field"] == field
    for content in (b"", b"[]", b"\xff", b'{"revision": 1, "params": {"x": NaN}}', b"[" * 10**5):
        assert reader.client.put(reader.url, content=content).status_code == 422
    assert get_error(reader.client.put(reader.url, content=b" " * 2**25)) == (413, "too_large")
    assert reader.fetch_read().json() == saved


def test_arbitrary_edits_are_saved_whole_or_not_at_all(serve, studies):
    reader = Reader(serve(studies=studies), SERIES_UID)
    statuses = []
    values = st.sampled_from([None, "", 0, 7, True, "x", "1", [], [NODULE], {}, NODULE, {"a": 1}])
    mark_keys = [
        "moved_from_lps",
        "prior_point_lps",
        "long_axis_mm",
        "corrected_outline",
        "finding",
    ]
    params_keys = [
        *mark_keys,
        "points_lps",
        "foreground",
        "nodules",
        "prior_scan",
        "age",
        "override",
    ]
    body_keys = ["decisions", "uid", "guideline", "override", "comment", "exam_findings", "params"]

    def build_entries(keys):
        return st.dictionaries(st.sampled_from(keys), values, max_size=1)

    @settings(max_examples=150)
    @given(build_entries(mark_keys), build_entries(params_keys), build_entries(body_keys))
    def check_edit(mark, params, keys):
        params = {"points_lps": [NODULE], "nodules": [mark]} | params
        body = {"revision": reader.read["revision"], "params": params} | keys
        response = reader.client.put(reader.url, json=body)
        statuses.append(response.status_code)
        assert response.status_code in (200, 404, 422), response.text
        if response.status_code == 200:
            reader.read = response.json() | {"notices": []}
        assert reader.fetch_read().json() == reader.read

    reader.save_read()
    check_edit()
    assert min(statuses.count(200), statuses.count(422)) >= 10
