"""Read exported DICOM objects with pydicom only, independently of highdicom."""

import io

import numpy as np
import pydicom


def encode_and_decode(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return pydicom.dcmread(io.BytesIO(file.getvalue()))


def find_children(item, code_value):
    return [
        child
        for child in item.ContentSequence
        if "ConceptNameCodeSequence" in child
        and child.ConceptNameCodeSequence[0].CodeValue == code_value
    ]


def get_measurement_groups(report):
    [measurements] = find_children(report, "126010")
    return find_children(measurements, "125007")


def get_exam_values(report):
    [evaluations] = find_children(report, "C0034375")
    return get_group_values(evaluations)


def get_exam_category_codes(report):
    [evaluations] = find_children(report, "C0034375")
    return [
        item.ConceptCodeSequence[0].CodeValue for item in find_children(evaluations, "RID50134")
    ]


def get_group_values(group):
    """Return each item's number, text, UID or code, by its concept name's code value."""
    values = {}
    for item in group.ContentSequence:
        name = item.ConceptNameCodeSequence[0].CodeValue
        if item.ValueType == "NUM":
            values[name] = float(item.MeasuredValueSequence[0].NumericValue)
        elif item.ValueType == "CODE":
            values[name] = item.ConceptCodeSequence[0].CodeValue
        else:
            values[name] = item.get("TextValue") or item.get("UID") or item
    return values


def get_tracking_ids(report):
    return [
        (values["112040"], values["112039"])
        for values in map(get_group_values, get_measurement_groups(report))
    ]


def convert_pixels_to_lps(column_row, position, orientation, spacing):
    steps = np.reshape(orientation, (2, 3)).astype(float) * np.array(spacing[::-1], float)[:, None]
    return column_row @ steps + np.array(position, float)


def compute_segment_points_lps(seg, number=1):
    """Return the centre of each voxel of a segment, from the SEG's own geometry."""
    shared = seg.SharedFunctionalGroupsSequence[0]
    orientation = shared.PlaneOrientationSequence[0].ImageOrientationPatient
    spacing = shared.PixelMeasuresSequence[0].PixelSpacing
    planes = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    return np.concatenate(
        [
            convert_pixels_to_lps(
                np.argwhere(plane)[:, ::-1], get_frame_position(frame), orientation, spacing
            )
            for frame, plane in zip(seg.PerFrameFunctionalGroupsSequence, planes, strict=True)
            if _get_segment_number(frame if len(seg.SegmentSequence) > 1 else shared) == number
        ]
    )


def _get_segment_number(groups):
    return groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber


def get_frame_position(frame):
    return frame.PlanePositionSequence[0].ImagePositionPatient


def get_frame_source(frame):
    return frame.DerivationImageSequence[0].SourceImageSequence[0]
