"""The phantom's two DICOM CT series: the current scan, and that of one year earlier."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from srrl_app.scan.phantom.renderer import PhantomNodule, SliceRenderer
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import AIR_HU

_FIELD_OF_VIEW_MM = 360.0
_CHEST_LENGTH_MM = 300.0
_CHEST_CENTRE_LPS_MM = (0.0, 0.0, -150.0)
_EARLIER_SHIFT_MM = (6.0, -9.0, 34.0)  # a different position on the table

PHANTOM_NODULES = (
    PhantomNodule((-78.0, 14.0, -120.0), 17.0, "solid", True),
    PhantomNodule((84.0, 46.0, -120.0), 7.0, "solid", False),
    PhantomNodule((72.0, -8.0, -92.0), 13.0, "non-solid", False),
    PhantomNodule((-66.0, 48.0, -186.0), 9.0, "solid", False),
)

# The first nodule grows between the scans, and the last is new.
EARLIER_NODULES = tuple(
    replace(
        nodule,
        point_lps_mm=as_point(np.add(nodule.point_lps_mm, _EARLIER_SHIFT_MM)),
        long_axis_mm=long_axis_mm,
    )
    for nodule, long_axis_mm in zip(PHANTOM_NODULES, (11.0, 7.0, 13.0, 0.0), strict=True)
)


@dataclass(frozen=True)
class PhantomSeries:
    directory: Path
    study_uid: str
    series_uid: str
    nodules: tuple[PhantomNodule, ...]


def write_phantom(
    directory: Path, *, earlier: bool = False, slices: int = 150, matrix: int = 512
) -> PhantomSeries:
    """Write one file for each slice into `directory`. The same options give the same bytes.

    `earlier` selects the scan of one year before. Slices are 0.5 to 2.5 mm thick, so fewer than
    120 truncate the lungs and more than 600 extend beyond the chest.
    """
    slice_mm = round(min(max(_CHEST_LENGTH_MM / slices, 0.5), 2.5), 3)
    pixel_mm = round(_FIELD_OF_VIEW_MM / matrix, 6)
    centre = as_point(np.add(_CHEST_CENTRE_LPS_MM, _EARLIER_SHIFT_MM if earlier else 0.0))
    nodules = EARLIER_NODULES if earlier else PHANTOM_NODULES
    positions_mm = (np.arange(matrix) - matrix // 2) * pixel_mm
    renderer = SliceRenderer(positions_mm, slice_mm, centre, nodules, seed=int(earlier))
    dataset = _build_series_header(earlier, slices, matrix, slice_mm, pixel_mm)
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(1, slices + 1):
        z_mm = round(centre[2] + (slices // 2 - number + 1) * slice_mm, 3)  # head first
        dataset.InstanceNumber = number
        dataset.SOPInstanceUID = _derive_uid(dataset.SeriesInstanceUID, number)
        dataset.ImagePositionPatient = [f"{positions_mm[0]:.4f}"] * 2 + [z_mm]
        dataset.SliceLocation = z_mm
        stored = np.maximum(renderer.render_slice(z_mm) - (AIR_HU - 0.5), 0).astype("<u2")
        dataset.add_new("PixelData", "OW", stored.tobytes())
        path = directory / f"phantom-{dataset.StudyDate}-{number:04}.dcm"
        dataset.save_as(path, enforce_file_format=True)
    return PhantomSeries(directory, dataset.StudyInstanceUID, dataset.SeriesInstanceUID, nodules)


def _derive_uid(*keys: object) -> str:
    return str(generate_uid(entropy_srcs=["srrl phantom", repr(keys)]))


def _build_series_header(
    earlier: bool, slices: int, matrix: int, slice_mm: float, pixel_mm: float
) -> Dataset:
    study_date = "20240312" if earlier else "20250312"
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    tags: dict[Any, Any] = {
        "SOPClassUID": CTImageStorage,
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
        "DerivationDescription": "Computer-generated phantom; not a patient",
        "PatientName": "PHANTOM^Chest",
        "PatientID": "SRRL-PHANTOM",
        "PatientBirthDate": "19610704",
        "PatientAge": "062Y" if earlier else "063Y",
        "PatientSex": "F",
        "QualityControlSubject": "YES",
        "StudyInstanceUID": _derive_uid("study", study_date),
        "StudyDate": study_date,
        "StudyTime": "093000",
        "StudyID": study_date[:4],
        "StudyDescription": "Generated chest phantom",
        "AccessionNumber": f"PHANTOM{study_date[:4]}",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": _derive_uid("series", study_date, slices, matrix),
        "SeriesDate": study_date,
        "SeriesTime": "093000",
        "SeriesNumber": 1,
        "SeriesDescription": f"Chest phantom {slice_mm:g} mm",
        "Modality": "CT",
        "Manufacturer": "SRRL",
        "BodyPartExamined": "CHEST",
        "PatientPosition": "HFS",
        "FrameOfReferenceUID": _derive_uid("frame", study_date),
        "PositionReferenceIndicator": "",
        "AcquisitionNumber": 1,
        "KVP": 120,
        "SliceThickness": slice_mm,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [pixel_mm, pixel_mm],
        "Rows": matrix,
        "Columns": matrix,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
        "RescaleIntercept": AIR_HU,
        "RescaleSlope": 1,
        "RescaleType": "HU",
        "WindowCenter": -600,
        "WindowWidth": 1500,
    }
    dataset.update(tags)
    return dataset
