"""Several patients in one page, each with an encoding or geometry that viewers mishandle."""

import math

import numpy as np
from playwright.sync_api import expect
from pydicom.uid import JPEGLSLossless

from tests.scan import builders
from tests.scan.builders import NODULE, compress_dataset
from tests.system.browser import open_viewer
from tests.system.ohif_support import assert_clean, assert_shows_srrl_score, get_viewer_environment

MARKUP = "<img src=x onerror=alert(1)>"


def create_patient_slices(patient, volume=None, **tags):
    root = f"2.25.{int.from_bytes(patient.encode())}"
    uids = {"StudyInstanceUID": f"{root}.1", "SeriesInstanceUID": f"{root}.2"}
    # All share one frame of reference, which would carry OHIF's own annotations across patients.
    return builders.create_dicom_slices(volume, PatientID=patient, **uids | tags)


def add_calcification(volume):
    indices = np.stack(np.indices(volume.hu.shape)[::-1], axis=-1)
    offsets_mm = indices @ volume.affine[:3, :3].T + volume.affine[:3, 3] - NODULE
    is_nodule = (np.linalg.norm(offsets_mm, axis=-1) < 9) & (volume.hu > -300)
    return volume.replace_values(np.where(is_nodule, 900, volume.hu).astype(np.int16))


def write_patients(directory):
    compressed = create_patient_slices(
        "JPEG-LS", builders.create_clean_volume().reorient_axes(flips=(0, 1))
    )
    for dataset in compressed:
        compress_dataset(dataset, JPEGLSLossless)
    shear = np.eye(3)
    shear[1, 2] = np.tan(np.radians(15))
    tilted = builders.render_transformed_volume(shear)
    earlier = {"StudyInstanceUID": "2.25.7.1", "SeriesInstanceUID": "2.25.7.2"}
    patients = {
        "JPEG-LS": compressed,
        "earlier": create_patient_slices(
            "JPEG-LS", StudyDate="20200101", SeriesDescription=MARKUP, **earlier
        ),
        "earlier-again": create_patient_slices(
            "JPEG-LS",
            StudyDate="20200101",
            SeriesDescription=MARKUP,
            **earlier | {"SeriesInstanceUID": "2.25.7.3"},
        ),
        "ENHANCED": [builders.create_enhanced_ct(create_patient_slices("ENHANCED"))],
        "TILTED": create_patient_slices("TILTED", add_calcification(tilted)),
        "THICK": create_patient_slices("THICK", SliceThickness=6)[::4],
    }
    for name, datasets in patients.items():
        builders.write_dicom(directory / name, datasets)


def check_calcification(viewer):
    """Confirm the model's rating, then reject it. Return the equivalent options of `srrl score`."""
    viewer.expect_text(viewer.exam, "provisional")
    viewer.press_button("Benign calcification")
    expect(viewer.exam.locator("h2")).to_have_text("Lung-RADS 1")
    viewer.press_button("Undo")
    viewer.press_button("Not calcified")
    return ["--calcified=false"]


def test_viewer_unusual_series_score_the_clicked_point_and_share_no_state(
    start_server, system_cache, tmp_path
):
    write_patients(tmp_path)
    server = start_server("--studies", tmp_path, env=get_viewer_environment(system_cache))
    with open_viewer(server.url) as viewer:
        page = viewer.page

        def open_next_patient(patient):
            viewer.return_to_worklist()
            viewer.open_from_list(patient)
            expect(viewer.save_state).to_have_text("Not started")
            viewer.select_tab("Exam")
            expect(viewer.get_field("age")).to_have_value("")
            viewer.scroll_to_point(NODULE)
            expect(viewer.get_overlay().locator("path, circle, text")).to_have_count(0)

        def check_patient(patient, viewport="default", is_calcified=False):
            viewer.add_nodule(NODULE, viewport)
            assert math.dist(viewer.get_displayed_point(), NODULE) < 1
            assert viewer.get_hu(NODULE, viewport) > -100
            options = check_calcification(viewer) if is_calcified else []
            assert_shows_srrl_score(viewer, tmp_path / patient, *options, viewport=viewport)
            viewer.select_tab("Exam")
            viewer.fill_fields({"age": "70"})
            viewer.select_tab("Nodules")
            viewer.wait_for_results()

        page.goto("/")
        viewer.open_from_list("JPEG-LS")
        check_patient("JPEG-LS")
        _, *labels = viewer.get_field("prior_scan").locator("option").all_inner_texts()
        assert len({label for label in labels if MARKUP in label}) == 2

        open_next_patient("ENHANCED")
        check_patient("ENHANCED")
        for _ in range(2):  # the age, and the mark
            viewer.press_button("Undo")
        viewer.select_layout("MPR", "mpr-coronal")
        check_patient("ENHANCED", "mpr-coronal")

        open_next_patient("TILTED")
        check_patient("TILTED", is_calcified=True)
        viewer.select_layout("MPR", "mpr-coronal")
        viewer.expect_text(viewer.get_overlay("mpr-coronal"), "tilted or uneven")
        viewer.get_viewport("mpr-coronal").click(position={"x": 60, "y": 330})
        expect(viewer.rows).to_have_count(1)

        viewer.return_to_worklist()
        # The worklist omits a series of --studies that cannot be scored.
        page.get_by_role("link", name="All studies").click()
        viewer.open_from_list("THICK")
        expect(viewer.panel.locator(".srrl-alert")).to_contain_text("3 mm")
        assert_clean(viewer, rejected_request_count=1)
