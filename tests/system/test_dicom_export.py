"""Export scored nodules and signed reads to a real Orthanc, and retrieve the objects."""

import json
import subprocess
from typing import NamedTuple

import httpx2
import numpy as np
import pytest
from dicomweb_client import DICOMwebClient

from benchmarks.simulated_pairs import SIMULATED_CHANGES, Simulator
from srrl_app.protocol.outlines import serialize_outline
from srrl_app.scan.opening import open_scan
from tests.export import dicom_readers, pdf_readers
from tests.export.dicom_readers import (
    get_exam_category_codes,
    get_exam_values,
    get_group_values,
    get_measurement_groups,
    get_tracking_ids,
)
from tests.export.samples import compute_radius, create_ellipsoid
from tests.reads.helpers import Reader
from tests.scan import builders

ROOT_UID = "1.2.826.0.1.3680043.8.498.8"
SLICE_COUNT = 60


class Study(NamedTuple):
    study_uid: str
    series_uid: str
    points: list


class Site(NamedTuple):
    client: httpx2.Client
    archive: DICOMwebClient
    studies: list[Study]

    def retrieve_objects(self, response):
        assert response.status_code == 200, response.text
        return [
            self.archive.retrieve_instance(
                each["study_uid"], each["series_uid"], each["instance_uid"]
            )
            for each in response.json()["stored"]
        ]


def write_earlier_study(directory, scan, point_lps, ct, number, study_date):
    """Write the slices around `point_lps` as a study of the patient of `ct`. Return its UIDs."""
    first_k = round(scan.geometry.lps_to_index(point_lps)[2]) - SLICE_COUNT // 2
    hu, affine = scan.read_hu(first_k, first_k + SLICE_COUNT), scan.geometry.affine.copy()
    affine[:3, 3] = scan.geometry.index_to_lps((0, 0, first_k))
    uids = f"{ROOT_UID}{number}", f"{ROOT_UID}{number}.1"
    slices = builders.create_dicom_slices(
        builders.Volume(hu.round().astype(np.int16), affine),
        PatientID=ct.PatientID,
        PatientName=ct.PatientName,
        StudyDate=study_date,
        StudyInstanceUID=uids[0],
        SeriesInstanceUID=uids[1],
    )
    builders.write_dicom(directory, slices)
    return uids


@pytest.fixture(scope="module")
def site(
    start_orthanc,
    start_server,
    tmp_path_factory,
    data_directory,
    lidc_directory,
    lidc_header,
    scorer,
):
    """A server whose archive has three time points: two simulated, then the real scan."""
    directory = tmp_path_factory.mktemp("earlier")
    simulator = Simulator(data_directory, "LIDC-IDRI-0003", scorer.segment_nodule)
    studies = []
    for seed, study_date in enumerate(("19980101", "19990101")):
        _, prior, sites = simulator.simulate_pair(
            seed, implant_count=0, real_changes=SIMULATED_CHANGES
        )
        centre = sites[1].prior_point_lps
        uids = write_earlier_study(
            directory / study_date, prior, centre, lidc_header, seed, study_date
        )
        studies.append(Study(*uids, [site.prior_point_lps for site in sites[:2]]))
    current_uids = lidc_header.StudyInstanceUID, lidc_header.SeriesInstanceUID
    studies.append(Study(*current_uids, [site.point_lps for site in sites]))

    orthanc = start_orthanc()
    orthanc.load(directory)
    orthanc.load(lidc_directory)
    server = start_server("--studies", orthanc.dicomweb_url)
    with httpx2.Client(base_url=server.url, timeout=300) as client:
        yield Site(client, DICOMwebClient(orthanc.dicomweb_url), studies)


@pytest.fixture(scope="module")
def exports(site):
    """The results and objects of each time point, from the stateless route."""
    saved, prior = [], {}
    for _, series_uid, points in site.studies:
        response = site.client.post(
            "/export/srrl",
            params={"image": series_uid},
            data={"params": json.dumps({"points_lps": points, **prior})},
        )
        objects = site.retrieve_objects(response)
        saved.append((response.json()["nodules"], objects))
        prior = {"prior_scan": series_uid}
    return saved


def list_dciodvfy_errors(datasets, directory):
    errors = []
    for dataset in datasets:
        dataset.save_as(directory / "object.dcm")
        process = subprocess.run(
            ["dciodvfy", directory / "object.dcm"], capture_output=True, text=True
        )
        lines = process.stderr.splitlines()
        assert {"Segmentation", "ComprehensiveSR", "EncapsulatedPDF", "SCImage"} & set(lines)
        errors += [line for line in lines if "Error" in line]
    return errors


def test_export_reports_match_response(exports):
    nodules, (_, *reports) = exports[-1]
    assert [nodule["change"] for nodule in nodules] == ["stable", "growing", "new"]
    assert [nodule["lung_rads"] for nodule in nodules] == ["4B"] * 3
    codes = {"103339001": "long_axis_mm", "103340004": "short_axis_mm", "118565006": "volume_mm3"}
    for report in reports:
        for nodule, group in zip(nodules, get_measurement_groups(report), strict=True):
            values = get_group_values(group)
            for code, name in (codes | {"SCORE": "score"}).items():
                assert values[code] == pytest.approx(nodule[name], abs=1e-4)
            assert values["RID50134"] == "RID50140"
            assert (values["TIER"], values["CHANGE"], values["INTERVAL"]) == (
                nodule["tier"].upper(),
                nodule["change"].upper(),
                365,
            )
    growing = get_group_values(get_measurement_groups(reports[1])[1])
    assert growing["PRIOR_LONG_AXIS"] == nodules[1]["prior_long_axis_mm"]
    assert growing["DOUBLING_TIME"] == nodules[1]["doubling_days"]


def test_export_seg_covers_nodule_voxels(exports, lidc_directory):
    nodules, (seg, *_) = exports[-1]
    scan = open_scan(lidc_directory)
    hu = scan.read_hu(0, scan.geometry.shape_ijk[2])
    for number, nodule in enumerate(nodules, 1):
        points = dicom_readers.compute_segment_points_lps(seg, number)
        indices = scan.geometry.lps_to_index(points)
        np.testing.assert_allclose(indices, indices.round(), atol=0.01)
        assert points.mean(axis=0) == pytest.approx(nodule["centre_lps"], abs=0.6)
        volume_mm3 = len(points) * np.prod(scan.geometry.spacing_mm)
        assert volume_mm3 == pytest.approx(nodule["volume_mm3"], rel=0.15)
        assert (hu[tuple(indices.round().astype(int).T[::-1])] > -700).mean() > 0.9
    positions = {ct.SOPInstanceUID: ct.ImagePositionPatient for ct in scan.read_dicom_headers()}
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source_uid = dicom_readers.get_frame_source(frame).ReferencedSOPInstanceUID
        assert dicom_readers.get_frame_position(frame) == positions[source_uid]


def test_export_three_time_points_share_tracking_ids(exports):
    first, second, third = (get_tracking_ids(objects[-1]) for _, objects in exports)
    assert first == second == third[:2]
    assert len(set(third)) == 3
    seg, volumetric, _ = exports[-1][1]
    segments = [(segment.TrackingUID, segment.TrackingID) for segment in seg.SegmentSequence]
    assert segments == get_tracking_ids(volumetric) == third


def test_export_objects_pass_dciodvfy(exports, tmp_path):
    assert list_dciodvfy_errors(exports[-1][1], tmp_path) == []


def test_export_corrected_read_text_pdf_seg_and_sr_agree(site, tmp_path):
    _, earlier, current = site.studies
    baseline, reader = (Reader(site.client, study.series_uid) for study in (earlier, current))
    baseline.save_read({"points_lps": earlier.points}, signed_by="Dr First")
    reader.mark_points(*current.points[::-1], prior_scan=earlier.series_uid)
    reader.save_read(signed_by="Dr First")
    assert reader.numbers == {2: 1, 1: 2, 0: 3}

    outlined_centre = np.add(reader.read["nodules"][0]["centre_lps"], (1, 0, 0))
    outline = serialize_outline(create_ellipsoid(outlined_centre, (8, 6, 7)))
    params = reader.edit_mark(0, corrected_outline=outline)
    x, y, z = reader.read["nodules"][1]["centre_lps"]
    params["nodules"][1] |= {"long_axis_ends_lps": [[x - 8, y, z], [x + 8, y, z]], "lobe": "RUL"}
    read = reader.save_read(
        params,
        exam_findings=["significant-other"],
        comment="Coronary calcification <severe>",
        amendment_reason="Measured again",
        signed_by="Jörg Müller",
    )
    assert (read["exam"]["lung_rads"], read["nodules"][1]["long_axis_mm"]) == ("4BS", 16)
    assert read["nodules"][0]["volume_mm3"] == pytest.approx(4 / 3 * np.pi * 8 * 6 * 7, rel=0.05)

    objects = site.retrieve_objects(site.client.post(f"{reader.url}/export"))
    seg, volumetric, planar, document, *key_images = objects
    assert list_dciodvfy_errors(objects, tmp_path) == []
    assert all(each.SeriesDescription.endswith("amendment 1: Lung-RADS 4BS") for each in objects)
    pdf = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    assert pdf_readers.list_missing_lines(pdf, read["findings"]) == []
    assert len(pdf_readers.read_images(pdf)) == 9
    segments = [(segment.TrackingUID, segment.SegmentLabel) for segment in seg.SegmentSequence]
    assert [label for _, label in segments] == ["Nodule 1", "Nodule 2", "Nodule 3"]
    for report in (volumetric, planar):
        assert get_tracking_ids(report) == segments
        assert get_exam_category_codes(report) == ["RID50140", "RID50710"]
        assert (
            get_exam_values(report)["FINDINGS_TEXT"].splitlines() == read["findings"].splitlines()
        )
        assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Jörg Müller"
        assert len(report.PredecessorDocumentsSequence) == 1
        for nodule, group in zip(
            read["nodules"][::-1], get_measurement_groups(report), strict=True
        ):
            values = get_group_values(group)
            size = f"{values['103339001']:.1f} x {values['103340004']:.1f} mm"
            assert values["118565006"] == pytest.approx(nodule["volume_mm3"], abs=1e-4)
            assert size == f"{nodule['long_axis_mm']} x {nodule['short_axis_mm']} mm"
            assert size in read["findings"].split(f"{values['112039']}\n")[1].split("\n\n")[0]
            [image] = (each for each in key_images if values["112039"] in each.ImageComments)
            assert size in image.ImageComments
    points = dicom_readers.compute_segment_points_lps(seg, 3)
    assert compute_radius(points, outlined_centre, (8, 6, 7)).max() < 1.05
    assert np.ptp(points[:, 0]) > 14


def test_export_signed_exam_without_nodules_is_stored_once(site, tmp_path):
    study_uid, series_uid, _ = site.studies[0]
    reader = Reader(site.client, series_uid)
    reader.save_read(signed_by="Dr First")
    count = len(site.archive.search_for_instances(study_uid))
    for _ in range(2):
        objects = site.retrieve_objects(site.client.post(f"{reader.url}/export"))
        assert len(site.archive.search_for_instances(study_uid)) == count + 2
    report, document = objects
    assert (report.VerificationFlag, get_exam_category_codes(report)) == ("VERIFIED", ["RID50136"])
    pdf = site.client.get(f"{reader.url}/report.pdf").content
    assert document.EncapsulatedDocument[: document.EncapsulatedDocumentLength] == pdf
    assert list_dciodvfy_errors(objects, tmp_path) == []
