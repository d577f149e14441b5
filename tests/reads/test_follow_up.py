"""The signed read of one year as the prior of the next."""

import numpy as np
import pytest

from srrl_app.reads.store import ReadStore
from tests.reads.helpers import Reader, list_points
from tests.scan.builders import NODULE, create_clean_volume, create_dicom_slices, write_dicom
from tests.server.client_helpers import get_error
from tests.server.rescans import add_noise

RESOLVED_POINT = (-54.0, 21.0, -116.0)  # clear lung on both scans


@pytest.fixture
def readers(serve, patient):
    """The baseline has nodules 1 (stable), 2 (grows), 3 (non-solid) and 4 (resolves)."""
    client = serve(studies=patient.directory)
    baseline = Reader(client, patient.baseline.series_uid)
    growing, stable, non_solid, _ = list_points(patient.baseline)
    values = [
        {"lobe": "LLL"},
        {"long_axis_mm": 9.5, "short_axis_mm": 8.5},
        {},
        {"long_axis_mm": 6.5, "attenuation": "solid"},
    ]
    baseline.mark_points(
        stable, growing, non_solid, RESOLVED_POINT, nodules=values, family_history=True
    )
    baseline.save_read(signed_by="Dr Lee")
    return baseline, Reader(client, patient.follow_up.series_uid)


def start_yearly_readers(serve, directory):
    """Three simulated rescans of the small phantom, with the series UIDs 1.0, 1.1 and 1.2."""
    volume = create_clean_volume()
    for year in range(3):
        tags = {"SeriesInstanceUID": f"1.{year}", "StudyDate": f"202{year}0101"}
        slices = create_dicom_slices(volume.replace_values(add_noise(volume.hu, year)), **tags)
        write_dicom(directory / "studies" / str(year), slices)
    client = serve(studies=directory / "studies")
    return [Reader(client, f"1.{year}") for year in range(3)]


def get_nodules_by_number(reader):
    return {number: reader.read["nodules"][index] for index, number in reader.numbers.items()}


def test_signed_nodules_are_found_again_and_the_missing_one_is_listed(readers, patient):
    baseline, reader = readers
    [offered] = reader.client.get(f"/studies/{patient.follow_up.series_uid}/priors").json()
    assert offered["signed_read"]["signed_by"] == "Dr Lee"
    assert offered["signed_read"]["lung_rads"] == baseline.read["exam"]["lung_rads"] == "4A"

    read = reader.save_read({"prior_scan": offered["image"]})
    nodules, earlier = get_nodules_by_number(reader), get_nodules_by_number(baseline)
    growing, stable, non_solid, new = list_points(patient.follow_up)
    for number, point in {1: stable, 2: growing, 3: non_solid}.items():
        assert nodules[number]["centre_lps"] == pytest.approx(point, abs=2)
        assert nodules[number]["prior_lung_rads"] == earlier[number]["lung_rads"]
    assert (nodules[1]["lobe"], nodules[1]["change"], nodules[1]["lung_rads"]) == (
        "LLL",
        "stable",
        "2",
    )
    assert (nodules[2]["prior_long_axis_mm"], nodules[2]["prior_short_axis_mm"]) == (9.5, 8.5)
    assert (nodules[2]["change"], nodules[2]["family_history"]) == ("growing", True)
    [missing] = read["exam"]["missing_nodules"]
    assert (missing["number"], missing["long_axis_mm"]) == (4, 6.5)
    assert get_error(reader.try_save_read(signed_by="Dr Roe")) == (422, "open_items")

    params = reader.params
    reader.save_read(params | {"points_lps": [*params["points_lps"], new], "nodules": [{}] * 4})
    assert (reader.numbers[3], reader.read["nodules"][3]["change"]) == (5, "new")
    with_all_marks = reader.params
    reader.mark_points(
        *params["points_lps"], np.add(stable, 1).tolist(), prior_scan=offered["image"]
    )
    reader.save_read(
        reader.edit_mark(0, lobe="LUL")
    )  # a second mark must not keep the carried lobe
    assert (get_nodules_by_number(reader)[1]["lobe"], reader.open_kinds) == (
        "LUL",
        ["prior_nodule"],
    )
    reader.save_read(with_all_marks)
    reader.save_read(reader.omit_mark(0))
    assert [nodule["number"] for nodule in reader.read["exam"]["missing_nodules"]] == [1, 4]
    signed = reader.save_read(
        with_all_marks, decisions={missing["id"]: "resolved"}, signed_by="Dr Roe"
    )
    assert (signed["exam"]["lung_rads"], signed["exam"]["is_provisional"]) == ("4B", False)

    service = reader.client.app.state.service
    first, second = (
        ReadStore(service.settings.data_directory).find_read(
            service.series.open_study(s.series_uid).record
        )
        for s in (patient.baseline, patient.follow_up)
    )
    track = second.assessment.tracks[2]
    assert track.tracking_uid == first.assessment.tracks[2].tracking_uid
    assert [(str(s.study_date), s.long_axis_mm) for s in track.earlier_sizes] == [
        ("2024-03-12", 9.5)
    ]
    assert len({track.tracking_uid for track in second.assessment.tracks.values()}) == 4


def test_marks_made_before_the_prior_was_chosen_take_its_numbers(readers, patient):
    baseline, reader = readers
    baseline.save_read(baseline.omit_mark(0), amendment_reason="Unsigned, so it does not count")
    growing, _, _, new = list_points(patient.follow_up)
    reader.mark_points(new, growing)
    read = reader.save_read(reader.params | {"prior_scan": patient.baseline.series_uid})
    assert reader.numbers == {0: 5, 1: 2, 2: 1, 3: 3}
    assert any("renumbered" in notice for notice in read["notices"])


def test_readers_descriptions_are_kept_unless_they_would_reassure_about_growth(serve, patient):
    client = serve(studies=patient.directory)
    values = [
        {"calcified": True, "finding": ["airway-segmental"]},  # it grows
        {"calcified": True},
        {"attenuation": "part-solid", "solid_part_mm": 7},  # the model sees no solid part
    ]
    params = {"points_lps": list_points(patient.baseline)[:3], "nodules": values}
    Reader(client, patient.baseline.series_uid).save_read(params, signed_by="Dr Lee")
    reader = Reader(client, patient.follow_up.series_uid)
    read = reader.save_read({"prior_scan": patient.baseline.series_uid})
    assert read["params"]["nodules"] == [
        {"finding": ["airway-segmental"]},
        {"calcified": True},
        {"attenuation": "part-solid"},
    ]
    assert [nodule["lung_rads"] for nodule in read["nodules"][:2]] == ["4B", "1"]
    assert read["nodules"][2]["change"] != "smaller"
    assert [item["number"] for item in read["exam"]["open_items"]] == [3]  # its solid part
    assert "description was kept" in read["notices"][-1]


def test_finding_and_uncovered_nodule_stay_open_in_later_exams(serve, tmp_path):
    cyst = {"points_lps": [np.add(NODULE, (24, 0, 0)).tolist()], "finding": "thick-walled-cyst"}
    first, second, third = start_yearly_readers(serve, tmp_path)
    first.save_read(
        {
            "points_lps": [NODULE, *cyst["points_lps"]],
            "nodules": [{}, {"finding": cyst["finding"]}],
        },
        signed_by="Dr Lee",
    )
    second.save_read({"prior_scan": "1.0"})
    read = second.save_read({"prior_scan": "1.0"})  # without the nodule's mark
    assert [each["id"] for each in read["exam"]["missing_nodules"]] == [
        "prior-1",
        "prior-finding-1",
    ]
    assert "thick walled cyst" in read["exam_display"]["missing"]["prior-finding-1"]
    decisions = {"prior-1": "not-covered", "prior-finding-1": "accept"}
    assert get_error(second.try_save_read(decisions=decisions)) == (422, "bad_value")
    second.save_read({"prior_scan": "1.0"} | cyst, decisions=decisions, signed_by="Dr Lee")

    read = third.save_read({"prior_scan": "1.1"})
    assert [item["id"] for item in read["exam"]["open_items"]] == [
        "prior-finding-1",
        "earlier-prior-1",
    ]
    assert "Nodule 1 of an earlier exam" in read["findings"]


def test_entries_about_one_prior_lapse_when_another_is_chosen(serve, tmp_path):
    *_, reader = start_yearly_readers(serve, tmp_path)
    values = {"spiculated": False, "prior_lung_rads": "3", "prior_not_covered": True}
    read = reader.mark_points(NODULE, nodules=[values], prior_scan="1.0")
    assert read["nodules"][0]["prior_match"] == "not_covered"
    read = reader.save_read(reader.params | {"prior_scan": "1.1"})
    assert read["params"]["nodules"] == [{"spiculated": False}]
    assert "prior changed" in read["notices"][0]


def test_growth_over_several_exams_needs_a_decision(serve, tmp_path):
    readers = start_yearly_readers(serve, tmp_path)
    for year, reader in enumerate(readers):
        sizes = {"long_axis_mm": 13.5 + year, "short_axis_mm": 11 + year}
        prior = {"prior_scan": f"1.{year - 1}", "prior_point_lps": NODULE} if year else {}
        reader.mark_points(NODULE, prior_point_confirmed=True, **sizes, **prior)
        if year < 2:
            reader.save_read(signed_by="Dr Lee")
    assert reader.open_kinds == ["slow_growth"]
    exam = reader.save_read(reader.edit_mark(0, finding=["slow-growth"]))["exam"]
    assert (exam["lung_rads"], exam["is_provisional"]) == ("4B", False)


def test_downward_override_caps_the_prior_category_of_every_nodule(serve, patient):
    client = serve(studies=patient.directory)
    baseline = Reader(client, patient.baseline.series_uid)
    baseline.mark_points(*list_points(patient.baseline)[:2])
    baseline.save_read(
        override={"lung_rads": "2", "reason": "Stable for years"}, signed_by="Dr Lee"
    )
    reader = Reader(client, patient.follow_up.series_uid)
    read = reader.save_read({"prior_scan": patient.baseline.series_uid})
    assert [(n["prior_lung_rads"], n["lung_rads"]) for n in read["nodules"]] == [
        ("2", "4B"),
        ("2", "2"),
    ]
    client.delete(baseline.url, params={"include_signed": True})
    assert "was deleted" in reader.save_read(reader.params | {"age": 64})["notices"][0]


def test_override_is_the_prior_category_of_the_leading_nodule(serve, patient):
    client = serve(studies=patient.directory)
    baseline = Reader(client, patient.baseline.series_uid)
    baseline.mark_points(list_points(patient.baseline)[1])
    baseline.save_read(override={"lung_rads": "4A", "reason": "Morphology"}, signed_by="Dr Lee")
    reader = Reader(client, patient.follow_up.series_uid)
    [nodule] = reader.save_read({"prior_scan": patient.baseline.series_uid})["nodules"]
    assert (nodule["prior_lung_rads"], nodule["lung_rads"]) == ("4A", "3")


def test_unlikely_prior_point_needs_confirmation_and_lapses_with_its_prior(serve, patient):
    reader = Reader(serve(studies=patient.directory), patient.follow_up.series_uid)
    earlier = list_points(patient.baseline)
    reader.mark_points(*list_points(patient.follow_up)[:2], prior_scan=patient.baseline.series_uid)
    for point, cause in ((earlier[0], "already matched"), (RESOLVED_POINT, "mm from where")):
        response = reader.try_save_read(reader.edit_mark(1, prior_point_lps=point))
        assert get_error(response) == (422, "confirmation_required")
        assert cause in response.json()["detail"]
    reader.save_read(reader.edit_mark(1, prior_point_lps=np.add(earlier[1], 1).tolist()))
    values = {"prior_point_lps": earlier[2], "prior_point_confirmed": True, "spiculated": False}
    assert reader.save_read(reader.edit_mark(1, **values))["nodules"][1]["prior_match"] == "given"

    with_prior = reader.params
    read = reader.save_read(with_prior | {"prior_scan": None})
    assert read["params"]["nodules"] == [{}, {"spiculated": False}]
    assert "prior changed" in read["notices"][0]
    assert reader.save_read(with_prior)["params"] == with_prior


def test_other_patients_read_is_refused_as_a_prior_without_any_mark(serve, patient, tmp_path):
    studies = tmp_path / "studies"
    patient.baseline.directory.copy_into(studies.mkdir() or studies)
    write_dicom(studies / "other")
    client = serve(studies=studies)
    [other_id] = set(client.get("/datastore/").json()["objects"]) - {patient.baseline.series_uid}
    response = Reader(client, patient.baseline.series_uid).try_save_read({"prior_scan": other_id})
    assert get_error(response) == (422, "prior_other_patient")


def test_prior_that_is_signed_meanwhile_is_reviewed_before_signing(serve, patient):
    client = serve(studies=patient.directory)
    reader = Reader(client, patient.follow_up.series_uid)
    assert reader.save_read({"prior_scan": patient.baseline.series_uid})["exam"]["lung_rads"] == "1"
    baseline = Reader(client, patient.baseline.series_uid)
    baseline.save_read({"points_lps": list_points(patient.baseline)[:1]}, signed_by="Dr Lee")
    read = reader.save_read(signed_by="Dr Roe")
    assert (read["status"], read["exam"]["lung_rads"]) == ("draft", "4B")
    assert "sign again" in read["notices"][-1]
    assert reader.save_read(signed_by="Dr Roe")["status"] == "signed"
