"""DICOMweb over a directory, compared with pydicom's parsing of the same files."""

import email
import shutil

import numpy as np
import pydicom
import pytest

from tests.scan.builders import (
    SERIES_UID,
    create_clean_volume,
    create_dicom_slices,
    create_enhanced_ct,
    write_dicom,
    write_nifti,
)

QIDO, WADO = "/proxy/dicom/qido", "/proxy/dicom/wado"
PATIENTS = {
    "A-1": {"PatientName": "MÜLLER^Anna", "StudyDate": "20240105"},
    "A-10": {"PatientName": "DOE^John", "StudyDate": "20250601"},
    "B[2]": {"PatientName": "DOE^Jane", "StudyDate": "20230301", "Modality": "MR"},
}


def build_series_path(dataset):
    return f"{WADO}/studies/{dataset.StudyInstanceUID}/series/{dataset.SeriesInstanceUID}"


def build_instance_path(dataset):
    return f"{build_series_path(dataset)}/instances/{dataset.SOPInstanceUID}"


def parse_single_part(response):
    head = f"Content-Type: {response.headers['content-type']}\r\n\r\n"
    [part] = email.message_from_bytes(head.encode() + response.content).get_payload()
    return part.get_payload(decode=True)


def parse_datasets(response):
    assert response.status_code == 200, response.text
    return [pydicom.Dataset.from_json(item) for item in response.json()]


def write_patient(directory, number, patient_id, **tags):
    uids = {"StudyInstanceUID": f"2.25.{number}", "SeriesInstanceUID": f"2.25.{number}.1"}
    slices = create_dicom_slices(
        PatientID=patient_id, SpecificCharacterSet="ISO_IR 100", **uids | tags
    )
    write_dicom(directory / str(number), slices[:3])
    return slices[:3]


def test_search_studies_applies_filters_and_paging(serve, tmp_path):
    for number, (patient_id, tags) in enumerate(PATIENTS.items(), 1):
        write_patient(tmp_path, number, patient_id, **tags)
    write_nifti(tmp_path / "volume.nii")
    client = serve(studies=tmp_path)
    searches = [
        ({}, ["A-10", "A-1", "B[2]"]),
        ({"00100020": "A-1"}, ["A-1"]),
        ({"PatientID": "*b[2*"}, ["B[2]"]),
        ({"PatientName": "*doe, j*"}, ["A-10", "B[2]"]),
        ({"PatientName": "*müller*"}, ["A-1"]),
        ({"StudyDate": "20240105-20241231"}, ["A-1"]),
        ({"StudyDate": "-20240104"}, ["B[2]"]),
        ({"ModalitiesInStudy": "MR,PT"}, ["B[2]"]),
        ({"StudyInstanceUID": "2.25.1\\2.25.3"}, ["A-1", "B[2]"]),
        ({"offset": 1, "limit": 1, "includefield": "all"}, ["A-1"]),
    ]
    for query, patient_ids in searches:
        studies = parse_datasets(client.get(f"{QIDO}/studies", params=query))
        assert [study.PatientID for study in studies] == patient_ids, query
    assert client.get(f"{QIDO}/studies?limit=many").status_code == 422


def test_search_series_lists_series_added_after_start(serve, tmp_path):
    client = serve(studies=tmp_path)
    assert client.get(f"{QIDO}/studies").json() == []
    write_patient(tmp_path, 1, "late")
    [series] = parse_datasets(client.get(f"{QIDO}/studies/2.25.1/series"))
    assert (series.SeriesInstanceUID, series.NumberOfSeriesRelatedInstances) == ("2.25.1.1", 3)


def test_search_studies_without_repository_is_empty(serve):
    assert serve().get(f"{QIDO}/studies").json() == []


def test_metadata_equals_headers_without_duplicates(serve, tmp_path):
    slices = write_patient(tmp_path, 1, "A-1", **PATIENTS["A-1"])
    shutil.copy(tmp_path / "1" / "000.dcm", tmp_path / "1" / "copy.dcm")
    for dataset in slices:
        del dataset.PixelData
    client = serve(studies=tmp_path)
    for path in (build_series_path(slices[0]), f"{WADO}/studies/2.25.1"):
        actual = parse_datasets(client.get(f"{path}/metadata"))
        assert [dataset.to_json_dict() for dataset in actual] == [
            dataset.to_json_dict() for dataset in slices
        ]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_metadata_omits_malformed_element(serve, tmp_path):
    [first, *_] = write_patient(tmp_path, 1, "A-1", KVP="1234.5")
    for path in tmp_path.rglob("*.dcm"):
        path.write_bytes(path.read_bytes().replace(b"1234.5", b"12 kV "))
    actual = parse_datasets(serve(studies=tmp_path).get(f"{build_series_path(first)}/metadata"))
    assert [("KVP" in dataset, dataset.Rows) for dataset in actual] == [(False, first.Rows)] * 3


def test_retrieve_frame_of_enhanced_ct_is_one_based(serve, tmp_path):
    dataset = create_enhanced_ct(create_dicom_slices())
    write_dicom(tmp_path, [dataset])
    client = serve(studies=tmp_path)
    frame = parse_single_part(client.get(f"{build_instance_path(dataset)}/frames/18"))
    assert frame == dataset.pixel_array[17].tobytes()
    for number in (0, len(create_clean_volume().hu) + 1):
        assert client.get(f"{build_instance_path(dataset)}/frames/{number}").status_code == 404


def test_retrieve_frame_lossless_syntaxes_give_equal_pixels(serve, tmp_path, data_directory):
    client = serve(studies=tmp_path)
    frames = {}
    for path in sorted((data_directory / "transfer-syntaxes").glob("*.dcm")):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        if header.get("LossyImageCompression") == "01":
            continue
        shutil.copy(path, tmp_path / "slice.dcm")
        client.get(f"{build_series_path(header)}/metadata")
        frames[path.name] = parse_single_part(client.get(f"{build_instance_path(header)}/frames/1"))
        if not header.file_meta.TransferSyntaxUID.is_compressed:
            expected = pydicom.dcmread(path).pixel_array.astype("<i2").tobytes()
    assert len(frames) >= 8
    assert [name for name, frame in frames.items() if frame != expected] == []


def test_retrieve_segmentation_returns_file_and_packed_frame(serve, data_directory):
    directory = data_directory / "scans" / "LIDC-IDRI-0003"
    [path] = directory.rglob("*Segmentation*/*.dcm")
    dataset, client = pydicom.dcmread(path), serve(studies=directory)
    assert parse_single_part(client.get(build_instance_path(dataset))) == path.read_bytes()
    packed = np.frombuffer(
        parse_single_part(client.get(f"{build_instance_path(dataset)}/frames/3")), np.uint8
    )
    assert dataset.pixel_array[2].any()
    assert np.array_equal(np.unpackbits(packed, bitorder="little"), dataset.pixel_array[2].ravel())


def test_retrieve_frame_after_file_change_returns_scan_changed(serve, tmp_path):
    [first, *_] = write_patient(tmp_path, 1, "A-1")
    client = serve(studies=tmp_path)
    client.get(f"{build_series_path(first)}/metadata")
    write_patient(tmp_path, 1, "B-1")
    assert client.get(f"{build_instance_path(first)}/frames/1").json()["code"] == "scan_changed"


def test_retrieve_unknown_uid_returns_404(client):
    study = create_dicom_slices()[0].StudyInstanceUID
    for path in (
        f"9.9/series/{SERIES_UID}/metadata",
        f"{study}/series/small/metadata",
        f"{study}/series/{SERIES_UID}/instances/9.9",
    ):
        assert client.get(f"{WADO}/studies/{path}").status_code == 404
