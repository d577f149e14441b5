"""Patient and study metadata from DICOM tags."""

import math
import re
from datetime import date

from srrl_app.scan.base import ScanMetadata
from srrl_app.scan.dicom.header_parser import Tags
from srrl_app.vocabulary import Sex

_SEX_BY_TEXT: dict[str, Sex] = {"F": "female", "FEMALE": "female", "M": "male", "MALE": "male"}
_UNITS_PER_YEAR = {"": 1.0, "Y": 1.0, "M": 12.0, "W": 365.25 / 7, "D": 365.25}
_MAX_AGE_YEARS = 120


def build_scan_metadata(tags: Tags) -> ScanMetadata:
    return ScanMetadata(
        age=parse_age_years(tags.get("PatientAge", "")),
        sex=_SEX_BY_TEXT.get(tags.get("PatientSex", "").upper()),
        patient_id=tags.get("PatientID"),
        patient_name=tags.get("PatientName"),
        study_date=_parse_date(tags.get("StudyDate", "")),
        study_uid=tags.get("StudyInstanceUID"),
        series_uid=tags.get("SeriesInstanceUID"),
        series_number=parse_integer(tags.get("SeriesNumber", "")),
        series_description=tags.get("SeriesDescription"),
        accession_number=tags.get("AccessionNumber"),
        kvp=_parse_magnitude(tags.get("KVP", "")) or None,
        has_contrast=_parse_contrast(tags.get("ContrastBolusAgent", "")),
    )


def parse_integer(text: str) -> int | None:
    """
    >>> [parse_integer(text) for text in ("3", " +003", "3.0", "0", "3.5", "")]
    [3, 3, 3, 0, None, None]
    """
    match = re.fullmatch(r"([+-]?[0-9]{1,12})(\.0*)?", text.strip())
    return int(match[1]) if match else None


def parse_thickness_mm(tags: Tags) -> float:
    """Return 0 if SliceThickness is absent or invalid, so only the slice spacing is validated."""
    return _parse_magnitude(tags.get("SliceThickness", ""))


def parse_age_years(patient_age: str) -> float | None:
    """Return None for the placeholders in de-identified scans: empty, 0 or 999.

    PatientBirthDate is not a fallback, because de-identification replaces it with a false date.

    >>> [parse_age_years(text) for text in ("065Y", "65", "780M", "000Y", "999Y", "")]
    [65.0, 65.0, 65.0, None, None, None]
    """
    match = re.fullmatch(r"([0-9]{1,5}) ?([YMWD]?)", patient_age.strip().upper())
    years = int(match[1]) / _UNITS_PER_YEAR[match[2]] if match else 0
    return years if 0 < years <= _MAX_AGE_YEARS else None


def _parse_magnitude(text: str) -> float:
    try:
        magnitude = abs(float(text))
    except ValueError:
        return 0.0
    return magnitude if math.isfinite(magnitude) else 0.0


def _parse_contrast(agent: str) -> bool | None:
    """An absent agent is unknown, because de-identification removes the tag.

    >>> [_parse_contrast(text) for text in ("Omnipaque 350", "NONE", "No contrast", "n/a", "")]
    [True, False, False, None, None]
    """
    agent = agent.strip().lower()
    if re.match(r"(no|none|non.?contrast|without|w/o|native?)\b|0$", agent):
        return False
    return None if re.fullmatch(r"\W*|n/?a|unknown|removed|anonym\w*", agent) else True


def _parse_date(text: str) -> date | None:
    try:
        return date.fromisoformat(text.replace(".", ""))
    except ValueError:
        return None
