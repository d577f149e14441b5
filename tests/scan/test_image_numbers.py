from srrl_app.scan.opening import open_scan
from tests.scan.builders import create_dicom_slices, create_enhanced_ct, write_dicom, write_nrrd


def test_multi_frame_file_numbers_its_frames_in_stored_order(tmp_path):
    dataset = create_enhanced_ct(create_dicom_slices())
    scan = open_scan(write_dicom(tmp_path / "enhanced", [dataset]))
    frames = dataset.PerFrameFunctionalGroupsSequence
    for k in (0, 7, 39):
        position = frames[scan.get_image_number(k) - 1].PlanePositionSequence[0]
        assert (
            abs(position.ImagePositionPatient[2] - scan.geometry.index_to_lps((0, 0, k))[2]) < 0.01
        )


def test_nrrd_has_series_tags_and_no_image_number(tmp_path):
    tags = {"SeriesNumber": "4", "SeriesDescription": "Lung%201.0", "KVP": "120"}
    scan = open_scan(write_nrrd(tmp_path / "scan.nrrd", **tags))
    metadata = scan.metadata
    assert (metadata.series_number, metadata.series_description) == (4, "Lung 1.0")
    assert (metadata.kvp, metadata.has_contrast, scan.get_image_number(3)) == (120, None, None)
