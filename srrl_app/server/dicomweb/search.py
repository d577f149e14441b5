"""QIDO-RS over a repository's entries: studies, and the series of a study."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydicom.datadict import dictionary_VR, tag_for_keyword

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.base import SeriesEntry, SeriesRepository
from srrl_app.scan.dicom.header_parser import Tags

_STUDY_KEYWORDS = (
    "StudyInstanceUID", "StudyDate", "StudyTime", "StudyDescription", "AccessionNumber",
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex",
)  # fmt: skip
_SERIES_KEYWORDS = (
    "StudyInstanceUID", "SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription",
)  # fmt: skip
_SEARCHABLE_KEYWORDS = {*_STUDY_KEYWORDS, *_SERIES_KEYWORDS, "ModalitiesInStudy"}


def group_by_study(repository: SeriesRepository) -> defaultdict[str, list[SeriesEntry]]:
    """Volume files have no study UID, and are omitted."""
    studies = defaultdict(list)
    for entry in repository.list_entries():
        if entry.id and (study_uid := entry.tags.get("StudyInstanceUID")):
            studies[study_uid].append(entry)
    return studies


def build_study_row(entries: list[SeriesEntry]) -> Tags:
    return _select_tags(entries[0].tags, _STUDY_KEYWORDS) | {
        "ModalitiesInStudy": "\\".join(sorted({e.tags.get("Modality", "OT") for e in entries})),
        "NumberOfStudyRelatedSeries": str(len(entries)),
        "NumberOfStudyRelatedInstances": str(sum(entry.instance_count or 0 for entry in entries)),
    }


def build_series_row(entry: SeriesEntry) -> Tags:
    count = {"NumberOfSeriesRelatedInstances": str(entry.instance_count)}
    return _select_tags(entry.tags, _SERIES_KEYWORDS) | count


def search_rows(rows: Iterable[Tags], query: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the page of `rows` that matches `query`, newest first, as DICOM JSON."""
    matches = list(rows)
    for keyword in _SEARCHABLE_KEYWORDS:
        if pattern := query.get(keyword) or query.get(_format_tag(keyword)):
            matches = [row for row in matches if _is_match(keyword, row.get(keyword, ""), pattern)]
    matches.sort(key=lambda row: (row.get("StudyDate", ""), row.get("StudyTime", "")), reverse=True)
    try:
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", len(matches)))
    except ValueError:
        raise SrrlError(ErrorCode.BAD_REQUEST, "offset and limit must be integers.") from None
    return [_encode_row(row) for row in matches[offset : offset + limit]]


def _select_tags(tags: Tags, keywords: Iterable[str]) -> Tags:
    return {keyword: tags[keyword] for keyword in keywords if keyword in tags}


def _format_tag(keyword: str) -> str:
    return f"{tag_for_keyword(keyword):08X}"


def _is_match(keyword: str, value: str, pattern: str) -> bool:
    if keyword == "StudyDate" and "-" in pattern:
        first, _, last = pattern.partition("-")
        return bool(value) and first <= value <= (last or value)
    if dictionary_VR(keyword) in ("UI", "CS"):
        return not set(value.split("\\")).isdisjoint(pattern.replace(",", "\\").split("\\"))
    if "*" not in pattern and "?" not in pattern and keyword != "PatientName":
        return value == pattern  # OHIF lists a patient's other studies by the exact id
    return fnmatchcase(_normalize_text(value), _normalize_text(pattern).replace("[", "[[]"))


def _normalize_text(text: str) -> str:
    """OHIF displays DOE^JANE as "Doe, Jane", so both forms must match."""
    return " ".join(text.casefold().replace("^", " ").replace(",", " ").split())


def _encode_row(row: Tags) -> dict[str, Any]:
    elements = {}
    for keyword, text in row.items():
        vr = dictionary_VR(keyword)
        values: list[Any] = text.split("\\")
        if vr == "PN":
            values = [{"Alphabetic": name} for name in values]
        elif vr == "IS":
            values = [int(number) for number in values if number.isdecimal()]
        elements[_format_tag(keyword)] = {"vr": vr, "Value": values}
    return elements
