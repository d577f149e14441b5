"""Decide from an instance's header whether its series is searched for nodules."""

import re

from srrl_app.scan.dicom.header_parser import Tags
from srrl_app.scan.dicom.series import is_ct_image

_DOSE_REPORT_CLASSES = {f"1.2.840.10008.5.1.4.1.1.88.{n}" for n in (67, 68, 73, 76)}
PROJECTION_REASON = "A projection, such as a MIP"
_PROJECTION_TYPES = re.compile(r"\b(MIP|MIN ?IP|MAXIMUM|MINIMUM|VRT)\b", re.IGNORECASE)
# A denylist, because a missed chest costs more than a search that finds no lung. A protocol of
# several regions can give its first region's label to every series.
_DISTANT_BODY_PARTS = re.compile(
    r"HEAD|BRAIN|SKULL|FACE|ORBIT|SINUS|JAW|MAXILLA|IAC|LSPINE|SSPINE|HIP|EXTREMITY|LEG"
    r"|THIGH|FEMUR|KNEE|CALF|ANKLE|FOOT|ARM|ELBOW|FOREARM|WRIST|HAND"
)
# Scanners also give these labels to a scan that continues through the chest.
_ADJACENT_BODY_PARTS = re.compile(
    r"ABDOMEN(PELVIS)?|PELVIS|(HEAD)?NECK|CSPINE|LIVER|KIDNEY|PANCREAS"
)
_CHEST_WORDS = re.compile(r"CHEST|THORA|TORA[XC]|LUNG|PULM|POUMON|\bT?CAP\b|\bTAP\b", re.IGNORECASE)
_MIN_AXIAL_COSINE = 0.7


def find_skip_reason(tags: Tags) -> str | None:
    """Return the text for the worklist, or None if the instance may be a slice of a chest CT."""
    image_types = set(tags.get("ImageType", "").upper().split("\\"))
    description = tags.get("SeriesDescription", "")
    modality = tags.get("Modality", "absent")
    is_image = is_ct_image(tags) or (modality == "CT" and "ImagePositionPatient" in tags)
    if tags.get("SOPClassUID") in _DOSE_REPORT_CLASSES:
        return "A dose report"
    if modality != "CT":
        return f"Not CT: the modality is {modality}"
    if "LOCALIZER" in image_types:
        return "A localizer"
    if not is_image:
        return "A screenshot, such as a dose report"
    if is_projection(tags.get("ImageType", "")):
        return PROJECTION_REASON
    if "DERIVED" in image_types and not _is_axial(tags):
        return "A coronal or sagittal reformat"
    body_part = re.sub(r"[^A-Z]", "", tags.get("BodyPartExamined", "").upper())
    is_adjacent = _ADJACENT_BODY_PARTS.fullmatch(body_part)
    # A description that names an adjacent part means that the study has other series.
    if is_adjacent and not _ADJACENT_BODY_PARTS.search(description.upper()):
        description += f" {tags.get('StudyDescription', '')}"
    is_other_part = is_adjacent or _DISTANT_BODY_PARTS.fullmatch(body_part)
    if is_other_part and not _CHEST_WORDS.search(description):
        return f"Not the chest: the body part is {tags['BodyPartExamined']}"
    return None


def is_projection(image_type: str) -> bool:
    """
    >>> [is_projection(text) for text in ("CT_SOM5 MIP", "CSA MIP THIN", "CT_SOM5 SPI")]
    [True, True, False]
    """
    return bool(_PROJECTION_TYPES.search(image_type))


def _is_axial(tags: Tags) -> bool:
    """An invalid orientation counts as axial, so that validation reports it."""
    try:
        row_x, row_y, _, column_x, column_y, _ = map(
            float, tags["ImageOrientationPatient"].split("\\")
        )
    except KeyError, ValueError:
        return True
    return abs(row_x * column_y - row_y * column_x) >= _MIN_AXIAL_COSINE
