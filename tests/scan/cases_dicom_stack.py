"""DICOM series with unusual axes, order or spacing, or next to other series."""

import random
import shutil

import numpy as np
import pytest
from pydicom import uid

from tests.scan.builders import (
    NODULE,
    ORIGIN_MM,
    build_grid_affine,
    build_rotation,
    compress_dataset,
    copy_instance,
    create_clean_volume,
    create_dicom_slices,
    create_enhanced_ct,
    format_decimals,
    render_transformed_volume,
    render_volume,
    rewrite_file,
    set_pixels,
    truncate_to_half,
    write_dicom,
    write_zip,
)
from tests.scan.cases import register_equivalent, register_error

CLEAN = create_clean_volume()
NODULE_SLICE = 18
ORIENTATION_TAG = {"tag": "ImageOrientationPatient"}
SERIES_PARAMETER = {"parameter": "series"}


def render_with_spacing(spacing_mm, slice_count):
    affine = build_grid_affine()
    affine[2, 2:] = spacing_mm, NODULE[2] - spacing_mm * (slice_count // 2)
    return render_volume(affine, (64, 80, slice_count))


@register_error(
    "outside_scan",
    {"min_lps": pytest.approx([-112.95, 60.9, -640.75])},
    point=(ORIGIN_MM[0] - 0.45 - 1, *NODULE[1:]),
)
@register_equivalent()
def write_non_square_pixels(directory):
    return write_dicom(directory)


@register_equivalent(prone=("HFP", (0, 1)), feet_first=("FFS", (0, 2)))
def write_patient_position(directory, variant):
    position, flips = variant
    return write_dicom(
        directory,
        create_dicom_slices(CLEAN.reorient_axes(flips=flips), PatientPosition=position),
    )


@register_equivalent(coronal=(0, 2, 1), sagittal=(1, 2, 0))
def write_non_axial_slices(directory, order):
    return write_dicom(directory, create_dicom_slices(CLEAN.reorient_axes(order)))


@register_equivalent()
def write_shuffled_names_and_reversed_numbers(directory):
    slices = create_dicom_slices()
    for dataset in slices:
        dataset.InstanceNumber = 41 - dataset.InstanceNumber
    random.Random(0).shuffle(slices)
    return write_dicom(directory, slices)


@register_equivalent(
    negative_spacing={"SpacingBetweenSlices": -2},
    overlapping={"SliceThickness": 3},
    no_thickness={"SliceThickness": None},
    inverted_display={"PhotometricInterpretation": "MONOCHROME1"},
    vendor_rescale_type={"RescaleType": "Houndsfield Unit"},
)
@register_error("thick_slices", {"actual": 10, "limit": 3}, thick={"SliceThickness": 10})
@register_error("not_ct", {"modality": "MR"}, mr={"Modality": "MR"})
@register_error("not_ct", {"modality": "PT"}, pet={"Modality": "PT"})
@register_error("no_geometry", ORIENTATION_TAG, orientation={"ImageOrientationPatient": None})
@register_error("no_geometry", ORIENTATION_TAG, zeros={"ImageOrientationPatient": [0] * 6})
@register_error("no_geometry", {"tag": "PixelSpacing"}, spacing={"PixelSpacing": None})
@register_error("no_geometry", {"tag": "PixelSpacing"}, zero_spacing={"PixelSpacing": [0, 0]})
@register_error(
    "not_hu", {"cause": "no_rescale"}, no_rescale={"RescaleSlope": None, "RescaleIntercept": None}
)
@register_error("not_hu", {"cause": "rescale_type"}, iodine_map={"RescaleType": "MGML"})
def write_with_tags(directory, tags):
    return write_dicom(directory, create_dicom_slices(**tags))


@register_error("thick_slices", {"actual": pytest.approx(5)})
def write_widely_spaced_slices(directory):
    return write_dicom(directory, create_dicom_slices(render_with_spacing(5, 12), SliceThickness=1))


@register_error("no_geometry", {"tag": "ImagePositionPatient", "file": "003.dcm"})
def write_slice_without_position(directory):
    slices = create_dicom_slices()
    del slices[3].ImagePositionPatient
    return write_dicom(directory, slices)


@register_equivalent(marked="LOCALIZER", unmarked="AXIAL")
def write_series_with_localizer(directory, image_type):
    slices = create_dicom_slices()
    localizer = copy_instance(
        slices[0],
        ImageType=["ORIGINAL", "PRIMARY", image_type],
        ImageOrientationPatient=[1, 0, 0, 0, 0, -1],
        ImagePositionPatient=[-250, 0, 100],
        SliceThickness=600,
    )
    set_pixels(localizer, np.zeros((100, 90), np.int16))
    return write_dicom(directory, [localizer, *slices])


@register_equivalent()
def write_noisy_direction_cosine(directory):
    slices = create_dicom_slices()
    slices[0].ImageOrientationPatient = [1, 1e-6, 0, 0, 1, 0]
    return write_dicom(directory, slices)


@register_error("mixed_orientations", {})
def write_mixed_orientations(directory):
    slices = create_dicom_slices()
    for dataset in slices[20:]:
        dataset.ImageOrientationPatient = format_decimals(build_rotation(10, (1, 2)).T[:2].ravel())
    return write_dicom(directory, slices)


@register_equivalent(far_from_point=[38])
@register_error(
    "missing_slice", {"after_slice": 17, "gap_mm": pytest.approx(3)}, at_point=[NODULE_SLICE]
)
@register_error("missing_slice", {"gap_mm": pytest.approx(6)}, three_consecutive=[20, 21, 22])
def write_with_missing_slices(directory, missing_ks):
    return write_dicom(
        directory, [s for k, s in enumerate(create_dicom_slices()) if k not in missing_ks]
    )


@register_equivalent(resampled=True)
def write_spacings_of_1_and_2_mm(directory):
    slices = create_dicom_slices(render_with_spacing(1, 60), SliceThickness=2)
    return write_dicom(directory, slices[:28] + slices[28::2])


@register_error("missing_slice", {"gap_mm": pytest.approx(4)})
def write_spacings_of_1_and_4_mm(directory):
    slices = create_dicom_slices(render_with_spacing(1, 80))
    return write_dicom(directory, slices[:36] + slices[36::4])


@register_equivalent(consecutive=lambda k: k // 4)
@register_error("mixed_slices", {"tags": ["AcquisitionNumber"]}, interleaved=lambda k: k % 2)
def write_several_acquisitions(directory, get_number):
    slices = create_dicom_slices()
    for k, dataset in enumerate(slices):
        dataset.AcquisitionNumber = get_number(k)
    return write_dicom(directory, slices)


@register_equivalent(resampled=True)
def write_rounded_positions(directory):
    slices = create_dicom_slices(render_with_spacing(0.625, 70))
    for dataset in slices:
        dataset.ImagePositionPatient[2] = f"{dataset.ImagePositionPatient[2]:.1f}"
    return write_dicom(directory, slices)


@register_equivalent()
def write_identical_duplicate(directory):
    write_dicom(directory)
    shutil.copy(directory / f"{NODULE_SLICE:03}.dcm", directory / "copy.dcm")
    return directory


@register_error("duplicate_slices", {}, near=NODULE_SLICE, far=39)
def write_conflicting_duplicate(directory, k):
    slices = create_dicom_slices()
    duplicate = copy_instance(slices[k])
    set_pixels(duplicate, CLEAN.hu[k] + 10)
    return write_dicom(directory, [*slices, duplicate])


@register_error("mixed_slices", {"tags": ["PixelSpacing"]})
def write_two_fields_of_view(directory):
    return write_dicom(
        directory, create_dicom_slices()[:20] + create_dicom_slices(PixelSpacing=[0.5, 0.5])[20:]
    )


@register_equivalent(thick={"SliceThickness": 5}, mr={"Modality": "MR"})
@register_error("several_series", SERIES_PARAMETER, thin={})
@register_error(
    "several_series", SERIES_PARAMETER, other_visit={"SliceThickness": 5, "StudyDate": "20240101"}
)
@register_error("several_series", SERIES_PARAMETER, invalid={"PixelSpacing": None})
def write_with_second_series(directory, tags):
    other = create_dicom_slices(SeriesInstanceUID="1.2.3.4", SeriesNumber=3, **tags)
    return write_dicom(directory, create_dicom_slices() + other[:5])


@register_equivalent()
def write_with_seg_and_dose_report(directory):
    slices = create_dicom_slices()
    seg = copy_instance(slices[0], SOPClassUID=uid.SegmentationStorage, Modality="SEG")
    screenshot = copy_instance(slices[0], SOPClassUID=uid.SecondaryCaptureImageStorage)
    dose = copy_instance(slices[0], SOPClassUID=uid.XRayRadiationDoseSRStorage, Modality="SR")
    del dose.PixelData, screenshot.ImagePositionPatient
    for number, dataset in enumerate([seg, screenshot, dose]):
        dataset.SeriesInstanceUID = f"1.2.3.{number}"
    return write_dicom(directory, [seg, screenshot, dose, *slices])


@register_equivalent(resampled=True, by_2_degrees=2, by_15_degrees=15)
def write_gantry_tilt(directory, degrees):
    shear = np.eye(3)
    shear[1, 2] = np.tan(np.radians(degrees))
    return write_dicom(directory, create_dicom_slices(render_transformed_volume(shear)))


@register_equivalent(resampled=True)
def write_oblique_slices(directory):
    return write_dicom(
        directory,
        create_dicom_slices(
            render_transformed_volume(build_rotation(20) @ build_rotation(12, (1, 2)))
        ),
    )


@register_equivalent(plain=None, compressed=uid.JPEGLSLossless)
def write_enhanced_ct(directory, syntax):
    slices = create_dicom_slices()
    for k, dataset in enumerate(slices):
        dataset.RescaleIntercept = -1024 + 24 * (k % 2)
        set_pixels(dataset, (CLEAN.hu[k] - int(dataset.RescaleIntercept)).astype(np.uint16))
    image = create_enhanced_ct(slices[::-1])
    if syntax:
        compress_dataset(image, syntax)
    return write_dicom(directory, [image]) / "000.dcm"


@register_equivalent()
def write_enhanced_ct_in_zip(directory):
    return write_zip(
        directory / "scan.zip",
        write_dicom(directory / "files", [create_enhanced_ct(create_dicom_slices())]),
    )


@register_error("damaged_file", {"file": "000.dcm"})
def write_truncated_enhanced_ct(directory):
    return rewrite_file(
        write_dicom(directory, [create_enhanced_ct(create_dicom_slices())]) / "000.dcm",
        truncate_to_half,
    )


@register_error("not_a_volume", {"shape": [64, 80, 1]})
def write_single_slice(directory):
    return write_dicom(
        directory,
        create_dicom_slices(CLEAN.replace_values(CLEAN.hu[:1])),
    )
