"""Candidates in a saved read. The detector's output is fixed, and everything else is real."""

from unittest.mock import ANY

import pytest

from srrl_app.reads.searching import search_series
from srrl_app.reads.store import ReadStore
from srrl_app.reads.summaries import SeriesSummary
from srrl_app.scoring.scorer import Scorer
from tests.detection.fixed import build_detections, patch_detector
from tests.export.pdf_readers import list_missing_lines
from tests.reads.helpers import TAGS, Reader, change_one_voxel, list_points, upload_volume
from tests.scan.builders import NODULE, SERIES_UID
from tests.server.client_helpers import get_error

CLEAR_LUNG = (-54.0, 21.0, -116.0)


@pytest.fixture
def store(tmp_path):
    return ReadStore(tmp_path / "data")


@pytest.fixture
def reader(serve, patient, monkeypatch):
    """The detector reports the follow-up's four nodules, and a point in clear lung."""
    patch_detector(monkeypatch, build_detections([*list_points(patient.follow_up), CLEAR_LUNG]))
    return Reader(serve(studies=patient.directory), patient.follow_up.series_uid)


def test_only_accepted_candidates_count_and_an_undecided_one_blocks_signing(reader, patient, store):
    growing, stable, non_solid, new = list_points(patient.follow_up)
    series_id = patient.follow_up.series_uid
    searched = reader.search_series()
    assert reader.fetch_read().json() == searched
    assert (searched["revision"], searched["status"], searched["decisions"]) == (0, "searched", {})
    assert not {"nodules", "exam"} & searched.keys()
    assert searched["candidates"][0] == reader.find_candidate(growing)
    assert {(c["decision"], c["mark_index"], c["is_new"]) for c in searched["candidates"]} == {
        (None, None, None)
    }
    assert reader.find_candidate(CLEAR_LUNG)["status"] == "no_nodule"
    expected = SeriesSummary(None, True, 5, 5, "high", listed_version=ANY)
    assert store.list_summaries() == {series_id: expected}
    assert get_error(reader.client.get(f"{reader.url}/report.pdf")) == (404, "unknown_read")
    assert get_error(reader.try_save_read(signed_by="Dr Lee")) == (422, "open_items")

    exam = reader.save_read()["exam"]
    assert (exam["nodule_count"], exam["lung_rads"], exam["is_provisional"]) == (0, None, True)
    assert [i["id"] for i in exam["open_items"]] == [c["id"] for c in searched["candidates"]]

    read = reader.decide_candidate(stable, "accept")
    [nodule] = read["nodules"]
    assert read["params"]["points_lps"] == [list(stable)]
    assert (nodule["detection_confidence"], nodule["nodule_count"]) == (0.94, 1)
    assert read["exam"]["lung_rads"] == nodule["lung_rads"]
    assert reader.find_candidate(stable)["mark_index"] == 0
    for point in (growing, non_solid, CLEAR_LUNG):
        reader.decide_candidate(point, "reject")
    response = reader.try_save_read(decisions=reader.read["decisions"], signed_by="Dr Lee")
    assert get_error(response) == (422, "open_items")

    signed = reader.decide_candidate(new, "accept", signed_by="Dr Lee")
    assert (signed["status"], signed["exam"]["nodule_count"]) == ("signed", 2)
    assert [each["nodule_count"] for each in signed["nodules"]] == [2, 2]
    assert "2 nodules." in signed["findings"]
    assert reader.find_candidate(growing)["long_axis_mm"] > max(
        each["long_axis_mm"] for each in signed["nodules"]
    )
    summary = store.list_summaries()[series_id]
    assert (summary.read_status, summary.undecided_count) == ("signed", 0)
    assert summary.lung_rads == signed["exam"]["lung_rads"]
    [(sequence, forwarded)] = store.iter_signed_revisions(0)
    assert (forwarded.revision, sequence) == (
        signed["revision"],
        store.get_last_signature_sequence(),
    )
    assert list(store.iter_signed_revisions(sequence)) == []

    assert reader.client.delete(reader.url, params={"include_signed": True}).status_code == 200
    assert reader.fetch_read().json() == searched
    assert list(store.iter_signed_revisions(0)) == []
    assert reader.client.delete(f"{reader.url}/search").json() == {"deleted": 1}
    assert get_error(reader.fetch_read()) == (404, "unknown_read")
    assert store.list_summaries() == {}


def test_marks_and_decisions_stay_consistent_through_edits_and_undo(reader, patient):
    growing, stable, _, new = list_points(patient.follow_up)
    reader.search_series()
    growing_id, stable_id = (reader.find_candidate(point)["id"] for point in (growing, stable))
    undecided = reader.save_read()
    accepted = reader.decide_candidate(stable, "accept")

    def restore_state(state, params=None):
        return reader.save_read(params or state["params"], decisions=state["decisions"])

    assert reader.decide_candidate(stable, "reject")["nodules"] == []
    assert restore_state(accepted)["nodules"] == accepted["nodules"]
    assert restore_state(accepted, reader.omit_mark(0))["decisions"] == {stable_id: "reject"}
    assert restore_state(accepted)["exam"] == accepted["exam"]
    assert restore_state(undecided)["candidates"] == undecided["candidates"]
    for _ in range(2):  # a client that does not adopt `params` has deleted nothing
        assert restore_state(accepted, {"points_lps": []})["nodules"] == accepted["nodules"]

    # A hand mark accepts a rejected candidate, and a rejection does not remove the reader's mark.
    reader.decide_candidate(growing, "reject")
    click = [growing[0] + 2, growing[1] - 1, growing[2]]
    params = {"points_lps": [stable, click], "nodules": [{}, {"long_axis_mm": 31}]}
    for decision in ("reject", "accept", "reject"):
        read = reader.save_read(params, decisions={stable_id: "accept", growing_id: decision})
        assert read["decisions"] == {growing_id: "accept", stable_id: "accept"}
        assert read["params"]["points_lps"] == [list(stable), click]
        assert bool(read["notices"]) == (decision == "reject")
    candidate = reader.find_candidate(growing)
    assert (candidate["mark_index"], candidate["long_axis_mm"]) == (1, 31)
    assert [each["detection_confidence"] for each in read["nodules"]] == [0.94, None]

    # A candidate with no outline needs the reader's size.
    read = reader.decide_candidate(CLEAR_LUNG, "accept")
    assert (reader.open_kinds.count("no_score"), read["exam"]["nodule_count"]) == (1, 2)
    read = restore_state(read, reader.edit_mark(2, long_axis_mm=6, attenuation="solid"))
    assert (reader.open_kinds, read["exam"]["nodule_count"]) == (["candidate"] * 2, 3)

    for decisions in ({"candidate-0": "accept"}, {reader.find_candidate(new)["id"]: "resolved"}):
        assert get_error(reader.try_save_read(decisions=decisions)) == (422, "bad_value")
    assert reader.fetch_read().json() == read


def test_candidates_follow_the_prior_and_the_person_and_are_not_scored_for_other_edits(
    reader, patient, monkeypatch
):
    growing, stable, non_solid, new = list_points(patient.follow_up)
    service, prior_id = reader.client.app.state.service, patient.baseline.series_uid
    series, prior = map(service.series.open_study, (patient.follow_up.series_uid, prior_id))
    search_series(service.reads, service.scorer, series, prior)
    searched = reader.open_read()
    assert searched["params"]["prior_scan"] == searched["search"]["prior"]["id"] == prior_id
    points = growing, stable, new, CLEAR_LUNG
    assert [reader.find_candidate(p)["is_new"] for p in points] == [False, False, True, None]
    assert reader.find_candidate(new)["display"]["change"] == "New"

    scored_points, score = [], Scorer.score

    def record_queries(self, scan, queries, *arguments):
        scored_points.extend(query.point_lps for query in queries)
        return score(self, scan, queries, *arguments)

    monkeypatch.setattr(Scorer, "score", record_queries)
    assert reader.save_read()["candidates"] == searched["candidates"]
    reader.decide_candidate(CLEAR_LUNG, "reject")
    assert reader.fetch_read().json() == reader.read
    assert scored_points == []
    reader.decide_candidate(new, "accept")
    assert scored_points == [new]

    before = reader.find_candidate(non_solid)
    reader.save_read(reader.params | {"age": 79}, decisions=reader.read["decisions"])
    assert reader.find_candidate(non_solid)["age"] == 79
    assert reader.find_candidate(non_solid)["score"] > before["score"]
    reader.save_read(reader.params | {"prior_scan": None}, decisions=reader.read["decisions"])
    assert reader.read["search"]["prior"] is None
    assert {(c["is_new"], c["display"]["change"]) for c in reader.read["candidates"]} == {
        (None, "")
    }

    # The prior's reader measured a nodule where the model sees none, and one that has resolved.
    baseline = Reader(reader.client, prior_id)
    _, earlier_stable, _, earlier_new = list_points(patient.baseline)
    given = {"long_axis_mm": 4, "attenuation": "solid"}
    baseline.mark_points(earlier_stable, earlier_new, CLEAR_LUNG, nodules=[{}, given, given])
    baseline.save_read(signed_by="Dr Lee")
    reader.client.delete(reader.url)
    assert reader.open_read()["prior"]["is_signed"]  # after the search, which is not repeated
    assert (reader.find_candidate(new)["is_new"], reader.find_candidate(new)["change"]) == (
        False,
        "growing",
    )

    read = reader.decide_candidate(stable, "accept")
    assert (len(read["nodules"]), sorted(reader.numbers.values())) == (2, [1, 2])
    assert reader.numbers[reader.find_candidate(new)["mark_index"]] == 2
    assert reader.find_candidate(new)["decision"] == "accept"
    decisions = {item["id"]: "reject" for item in read["exam"]["open_items"] if item["id"]}
    assert len(decisions) == 4
    read = reader.save_read(decisions=read["decisions"] | decisions | {"prior-3": "resolved"})
    assert (len(read["decisions"]), read["exam"]["open_items"]) == (6, [])


@pytest.fixture
def small_reader(serve, studies, monkeypatch):
    patch_detector(monkeypatch, build_detections([NODULE]))
    return Reader(serve(studies=studies), SERIES_UID)


def test_search_that_finishes_later_blocks_signing_and_never_changes_a_signed_read(
    small_reader, store, monkeypatch
):
    reader, save_read = small_reader, ReadStore.save_read
    override = {"lung_rads": "2", "reason": "Atelectasis"}
    assert reader.save_read(override=override)["exam"]["computed_lung_rads"] == "1"

    def search_and_save(self, *arguments):
        monkeypatch.setattr(ReadStore, "save_read", save_read)
        Reader(reader.client, SERIES_UID).search_series()
        return save_read(self, *arguments)

    monkeypatch.setattr(ReadStore, "save_read", search_and_save)
    response = reader.try_save_read(override=override, signed_by="Dr Lee")
    assert (response.status_code, response.json()["fields"]) == (422, {"kinds": ["candidate"]})
    assert (reader.open_read()["revision"], reader.open_kinds) == (1, ["candidate"])
    summary = store.list_summaries()[SERIES_UID]
    assert (summary.read_status, summary.undecided_count, summary.lung_rads) == ("draft", 1, None)
    assert reader.save_read(override=override)["override"] == override
    assert reader.decide_candidate(NODULE, "accept", override=override)["override"] is None

    reader.client.delete(reader.url)
    reader.client.delete(f"{reader.url}/search")
    reader = Reader(reader.client, SERIES_UID)
    signed = reader.save_read(signed_by="Dr Lee")
    assert reader.search_series() | {"notices": []} == signed
    assert "suggested 1 candidate that this read does not include" in reader.read["notices"][0]
    assert store.list_summaries()[SERIES_UID].undecided_count == 1
    response = reader.try_save_read(amendment_reason="Search", signed_by="Dr Lee")
    assert get_error(response) == (422, "open_items")
    reader.save_read(amendment_reason="Search")
    reader.decide_candidate(NODULE, "accept", amendment_reason="Search", signed_by="Dr Lee")
    assert reader.fetch_read(revision=1).json() == signed


def test_new_bundle_keeps_the_shown_candidates_and_their_rejections(small_reader, monkeypatch):
    reader = small_reader
    reader.search_series()
    saved = reader.decide_candidate(NODULE, "reject")
    newer = saved["model"] | {"version": "99", "sha256": "0" * 64}
    monkeypatch.setattr(Scorer, "model_info", newer)
    assert reader.save_read(decisions=saved["decisions"])["candidates"] == saved["candidates"]
    shifted = (NODULE[0] + 1, *NODULE[1:])
    patch_detector(monkeypatch, build_detections([shifted]))
    [candidate] = reader.search_series()["candidates"]
    assert (candidate["point_lps"], candidate["decision"]) == (list(shifted), "reject")
    # A client that still shows the replaced search keeps its rejection, and can accept.
    read = reader.save_read(decisions=saved["decisions"])
    assert read["decisions"] == {candidate["id"]: "reject"}
    patch_detector(monkeypatch, build_detections([]))
    Reader(reader.client, SERIES_UID).search_series()
    read = reader.decide_candidate(shifted, "accept")
    assert (read["candidates"], read["exam"]["nodule_count"], read["model"]) == ([], 1, newer)


def test_coverage_warning_is_shown_before_signing_and_is_in_the_report(small_reader, monkeypatch):
    reader, warning = small_reader, "The scan omits the top of both lungs."
    patch_detector(monkeypatch, build_detections([], coverage_warning=warning))
    reader.save_read()
    search = Reader(reader.client, SERIES_UID).search_series()["search"]
    assert not search["covers_both_lungs"] and warning in search["display"]
    unsigned = reader.save_read(signed_by="Dr Lee")
    assert (unsigned["status"], unsigned["notices"][0]) == ("draft", warning)
    signed = reader.save_read(signed_by="Dr Lee")
    assert signed["status"] == "signed"
    assert warning in signed["findings"]
    assert "Part of the lungs cannot be assessed" in signed["findings"]
    pdf = reader.client.get(f"{reader.url}/report.pdf").content
    assert not list_missing_lines(pdf, warning)


def test_acceptance_respects_the_point_limit_and_the_values_of_a_single_mark(
    serve, studies, monkeypatch
):
    points = [(NODULE[0] + 8, NODULE[1] - 12, NODULE[2] + z_mm) for z_mm in (-15, 15)]
    patch_detector(monkeypatch, build_detections(points))
    reader = Reader(serve({"points": 2}, studies=studies), SERIES_UID)
    reader.search_series()
    calipers = [[NODULE[0] + x_mm, *NODULE[1:]] for x_mm in (-8, 8)]
    reader.mark_points(NODULE, long_axis_ends_lps=calipers, lobe="RUL")
    marked, accepted = reader.decide_candidate(points[0], "accept")["nodules"]
    assert (marked["long_axis_mm"], marked["lobe"], accepted["lobe"]) == (16, "RUL", None)
    decisions = {candidate["id"]: "accept" for candidate in reader.read["candidates"]}
    assert get_error(reader.try_save_read(decisions=decisions)) == (422, "too_many_points")


def test_search_is_shown_only_on_its_own_scan(small_reader, store, tmp_path):
    client, searched = small_reader.client, small_reader.search_series()
    same_id = upload_volume(client, tmp_path / "same.nrrd", **TAGS)
    assert Reader(client, same_id).fetch_read().json() == searched
    summaries = store.list_summaries()
    for volume, tags in ((change_one_voxel(), TAGS), (None, TAGS | {"PatientID": "OTHER"})):
        other = Reader(client, upload_volume(client, tmp_path / "other.nrrd", volume, **tags))
        assert get_error(other.fetch_read()) == (404, "unknown_read")
        other.search_series()
        other.decide_candidate(NODULE, "reject")
    assert small_reader.fetch_read().json()["candidates"] == searched["candidates"]
    assert store.list_summaries() == summaries


def test_unusable_prior_is_omitted_with_a_notice(small_reader):
    service = small_reader.client.app.state.service
    series, copy = map(service.series.open_study, (SERIES_UID, "small"))
    search_series(service.reads, service.scorer, series, copy)
    read = small_reader.open_read()
    assert (read["search"]["prior"], read["candidates"][0]["status"]) == (None, "scored")
    assert "not compared with the prior" in read["notices"][0]


@pytest.mark.parametrize("has_adopted_params", [False, True])
def test_signing_with_the_last_request_keeps_its_decisions(small_reader, has_adopted_params):
    reader = small_reader
    [candidate] = reader.search_series()["candidates"]
    for decision, has_mark, nodule_count in (
        ("accept", False, 1),
        ("reject", True, 0),
        ("accept", False, 1),
    ):
        params = reader.params if has_adopted_params else {"points_lps": [NODULE] * has_mark}
        body = {"decisions": {candidate["id"]: decision}, "amendment_reason": "Second look"}
        saved = reader.save_read(params, **body)
        signed = reader.save_read(params, **body, signed_by="Dr Lee")
        assert (signed["status"], signed["decisions"]) == ("signed", body["decisions"])
        assert (signed["exam"]["nodule_count"], signed["params"]) == (nodule_count, saved["params"])

    params = reader.omit_mark(0)
    for _ in range(2):
        assert reader.save_read(params, **body)["decisions"] == {candidate["id"]: "reject"}
    # A mark that is newer than the rejection accepts, even at the candidate's own point.
    params = reader.params | {"points_lps": [NODULE], "nodules": [{}]}
    body["decisions"] = reader.read["decisions"]
    for _ in range(2):
        assert reader.save_read(params, **body)["decisions"] == {candidate["id"]: "accept"}
    response = reader.try_save_read({"applied_decisions": ["accept"]}, **body)
    assert get_error(response) == (422, "bad_params")


def test_decisions_without_params_keep_the_displayed_prior(serve, patient, monkeypatch):
    growing, stable, *_ = list_points(patient.follow_up)
    patch_detector(monkeypatch, build_detections([CLEAR_LUNG, stable, growing]))
    reader = Reader(serve(studies=patient.directory), patient.follow_up.series_uid)
    service, prior_id = reader.client.app.state.service, patient.baseline.series_uid
    baseline = Reader(reader.client, prior_id)
    baseline.mark_points(list_points(patient.baseline)[1], spiculated=True)
    baseline.save_read(signed_by="Dr Lee")
    series, prior = map(service.series.open_study, (patient.follow_up.series_uid, prior_id))
    search_series(service.reads, service.scorer, series, prior)
    candidates = reader.open_read()["candidates"]
    assert [tuple(each["point_lps"]) for each in candidates] == [growing, stable, CLEAR_LUNG]
    growing_id, stable_id, clear_id = (each["id"] for each in candidates)

    decisions = {growing_id: "accept", stable_id: "accept", clear_id: "reject"}
    saved = reader.save_read({}, decisions=decisions)
    assert [each["change"] for each in saved["nodules"]] == ["growing", "stable"]
    assert saved["params"]["nodules"][1] == {"spiculated": True}
    signed = reader.save_read({}, decisions=decisions, signed_by="Dr Lee")
    assert (signed["status"], signed["nodules"]) == ("signed", saved["nodules"])
    read = reader.save_read({"prior_scan": None}, decisions=decisions, amendment_reason="No prior")
    assert read["prior"] is None

    # The server marks the prior's nodule, which must not sign an undecided or rejected candidate.
    del decisions[stable_id]
    for stable_decision in ({}, {stable_id: "reject"}):
        reader.client.delete(reader.url, params={"include_signed": True})
        reader.open_read()
        read = reader.save_read(decisions=decisions | stable_decision, signed_by="Dr Lee")
        assert (read["status"], read["decisions"][stable_id]) == ("draft", "accept")
