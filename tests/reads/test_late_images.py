"""Slices that arrive after a read was saved."""

import io
import zipfile

import pydicom
import pytest

from srrl_app.reads.store import ReadStore
from tests.detection.fixed import build_detections, patch_detector
from tests.reads.helpers import Reader, change_one_voxel
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_dicom
from tests.server.client_helpers import get_error
from tests.server.rescans import create_rescanned_volume

LATE_INDICES = (0, 36, 39)  # at each end, and in a gap


def write_slices(directory, omitted_indices=(), volume=None, **tags):
    slices = dict(enumerate(create_dicom_slices(volume, **tags)))
    indices = [k for k in slices if k not in omitted_indices]
    return write_dicom(directory, [slices[k] for k in indices], [f"{k:03}.dcm" for k in indices])


def export_objects(reader, **query):
    """Return the SEG's pixels, and the UIDs of the CT images that each object references."""
    response = reader.client.post(f"{reader.url}/export", params=query)
    assert response.status_code == 200, response.text
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        datasets = [pydicom.dcmread(archive.open(name)) for name in archive.namelist()]
    [seg] = [dataset for dataset in datasets if dataset.Modality == "SEG"]
    return seg.PixelData, {
        dataset.SOPInstanceUID: {
            each.value for each in dataset.iterall() if each.keyword == "ReferencedSOPInstanceUID"
        }
        for dataset in datasets
    }


@pytest.fixture
def reader(serve, tmp_path, monkeypatch):
    patch_detector(monkeypatch, build_detections([]))
    return Reader(serve(studies=write_slices(tmp_path / "studies", LATE_INDICES)), SERIES_UID)


def test_signed_read_is_unchanged_until_an_amendment_reads_the_late_slices(
    reader, tmp_path, monkeypatch
):
    store = ReadStore(tmp_path / "data")
    reader.search_series()
    signed = reader.save_read({"points_lps": [NODULE]}, signed_by="Dr Lee")
    objects = export_objects(reader)

    write_slices(tmp_path / "studies")
    late_point = (NODULE[0] + 8, NODULE[1] - 12, NODULE[2] - 15)
    patch_detector(monkeypatch, build_detections([NODULE, late_point]))
    read = reader.search_series()
    assert read == signed | {"late_image_count": 3, "notices": read["notices"]}
    assert "3 more images arrived after this read was signed" in read["notices"][0]
    assert "suggested 1 candidate" in read["notices"][1]
    assert export_objects(reader) == objects
    summary = store.list_summaries()[SERIES_UID]
    assert (summary.read_status, summary.is_read_outdated) == ("signed", True)
    assert (summary.candidate_count, summary.undecided_count) == (2, 1)
    assert get_error(reader.try_save_read()) == (422, "amendment_required")
    assert get_error(reader.try_save_read(revision=0)) == (409, "stale_revision")
    assert get_error(reader.client.delete(reader.url)) == (409, "read_is_signed")

    read = reader.save_read(amendment_reason="Late images", signed_by="Dr Lee")
    assert (read["status"], read["late_image_count"]) == ("amending", 0)
    assert reader.open_kinds == ["candidate"]
    assert not store.list_summaries()[SERIES_UID].is_read_outdated
    reader.decide_candidate(late_point, "reject", amendment_reason="Late images", signed_by="Dr Li")
    assert [each["signed_by"] for each in reader.read["history"]] == ["Dr Lee", "Dr Li"]
    assert reader.fetch_read(revision=1).json() == signed | {"late_image_count": 3}
    assert export_objects(reader, revision=1) == objects


def test_draft_continues_with_late_slices_but_not_with_changed_ones(reader, tmp_path):
    reader.search_series()
    saved = reader.save_read({"points_lps": [NODULE], "lobe": "RUL"}, comment="Kept")
    write_slices(tmp_path / "studies", volume=change_one_voxel())
    assert get_error(reader.fetch_read()) == (404, "unknown_read")
    searched = Reader(reader.client, SERIES_UID).search_series()
    assert searched["status"] == "searched"
    assert "saved under this id for other images" in searched["notices"][0]
    assert get_error(reader.client.get(f"{reader.url}/report.pdf")) == (404, "unknown_read")

    write_slices(tmp_path / "studies")
    read = reader.open_read()
    assert (read["nodules"], read["late_image_count"]) == (saved["nodules"], 3)
    assert "arrived after the search" in read["notices"][1]
    read = reader.save_read(comment=read["comment"], signed_by="Dr Lee")
    assert (read["status"], read["nodules"][0]["lobe"], read["comment"]) == ("draft", "RUL", "Kept")
    assert "3 more images arrived" in read["notices"][0]
    assert reader.save_read(signed_by="Dr Lee")["status"] == "signed"


def test_rejection_lapses_if_a_late_slice_makes_the_candidate_measurable(
    serve, tmp_path, monkeypatch
):
    patch_detector(monkeypatch, build_detections([NODULE]))
    reader = Reader(serve(studies=write_slices(tmp_path / "studies", [18])), SERIES_UID)
    assert reader.search_series()["candidates"][0]["code"] == "missing_slice"
    saved = reader.decide_candidate(NODULE, "reject")
    write_slices(tmp_path / "studies")
    assert reader.search_series()["decisions"] == {}
    read = reader.save_read(decisions=saved["decisions"])
    assert (read["candidates"][0]["status"], reader.open_kinds) == ("scored", ["candidate"])


def test_signed_prior_with_late_slices_still_carries_its_nodules(reader, tmp_path):
    signed = reader.save_read({"points_lps": [NODULE], "lobe": "RUL"}, signed_by="Dr Lee")
    tags = {"SeriesInstanceUID": "1.2", "StudyDate": "20260102"}
    write_slices(tmp_path / "studies" / "next", volume=create_rescanned_volume(), **tags)
    write_slices(tmp_path / "studies")
    follow_up = Reader(reader.client, "1.2")
    [nodule] = follow_up.save_read({"prior_scan": SERIES_UID})["nodules"]
    assert (nodule["lobe"], nodule["prior_lung_rads"]) == ("RUL", signed["exam"]["lung_rads"])
