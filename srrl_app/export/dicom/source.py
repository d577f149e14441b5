"""The CT images that the objects reference, as single-frame files or one multi-frame file."""

from collections.abc import Iterable
from copy import deepcopy

import highdicom as hd
from pydicom import Dataset
from pydicom.valuerep import DA, TM

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Scan

# These may be empty but not absent. Anonymisers remove them, and highdicom requires them.
_TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
_GEOMETRY_GROUPS = ("PixelMeasuresSequence", "PlaneOrientationSequence", "PlanePositionSequence")
_REQUIRED_UIDS = (
    *("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"),
    "FrameOfReferenceUID",
)


class SourceImages:
    def __init__(self, scan: Scan) -> None:
        self.geometry = scan.geometry
        self._headers = scan.read_dicom_headers()
        self._images: dict[str, Dataset] = {}
        self._frame_slices: list[int] | None = None  # of a multi-frame file, in frame order
        if frames := self._headers[0].get("PerFrameFunctionalGroupsSequence"):
            if len(frames) != len(self._headers):
                raise SrrlError(
                    ErrorCode.NOT_EXPORTABLE,
                    "A SEG cannot reference a series split over several multi-frame files. "
                    "Export the series as one file, or as one file for each slice.",
                )
            origins = [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]
            self._frame_slices = [round(k) for k in self.geometry.lps_to_index(origins)[:, 2]]

    def list_seg_slices(self, slices: Iterable[int]) -> list[int]:
        """Return the slice indices of a SEG mask that covers `slices`, in the mask's order."""
        return self._frame_slices or sorted(set(slices))

    def get_images(self, slices: Iterable[int]) -> list[Dataset]:
        return [self._get_image(k) for k in ([0] if self._frame_slices else sorted(set(slices)))]

    def build_reference(self, k: int) -> hd.sr.SourceImageForRegion:
        frames = [self._frame_slices.index(k) + 1] if self._frame_slices else None
        return hd.sr.SourceImageForRegion.from_source_image(self.get_images([k])[0], frames)

    def _get_image(self, k: int) -> Dataset:
        header = self._headers[k]
        if missing := [keyword for keyword in _REQUIRED_UIDS if not header.get(keyword)]:
            message = (
                f"The CT has no {' or '.join(missing)}, so DICOM objects cannot reference "
                "it. Export the series again with its UIDs."
            )
            raise SrrlError(ErrorCode.NOT_EXPORTABLE, message, tags=missing)
        if header.SOPInstanceUID not in self._images:
            self._images[header.SOPInstanceUID] = self._normalize_header(header)
        return self._images[header.SOPInstanceUID]

    def _normalize_header(self, header: Dataset) -> Dataset:
        """Return a copy with the attributes that highdicom requires, and none that it rejects."""
        image = deepcopy(header)
        image.decode()  # the objects are UTF-8, whatever the CT's character set
        for keyword in _TYPE_2_KEYWORDS:
            image.setdefault(keyword)
        if image.PatientSex not in ("M", "F", "O"):
            image.PatientSex = None
        for keyword, parse in (("PatientBirthDate", DA), ("StudyDate", DA), ("StudyTime", TM)):
            try:
                parse(image[keyword].value)
            except ValueError:
                image[keyword].clear()
        if self._frame_slices:  # the SR's image library describes the file by its first frame
            first_frame = image.PerFrameFunctionalGroupsSequence[0]
            for groups in (*image.get("SharedFunctionalGroupsSequence", ()), first_frame):
                for keyword in _GEOMETRY_GROUPS:
                    image.update(groups.get(keyword, [{}])[0])
        if not image.get("SliceThickness"):
            image.SliceThickness = round(self.geometry.spacing_mm[2], 4)
        return image
