"""The input of every export of an exam: text, pictures, PDF and DICOM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.scoring.candidates import Search, derive_candidate_id
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.exam.model import Exam, ExamOptions
from srrl_app.scoring.result import Result


@dataclass(frozen=True)
class Signature:
    revision: int
    signed_by: str
    signed_at: datetime
    amendment_reason: str | None  # None for the first signature
    lung_rads: str | None
    revision_uid: str | None = None  # of the revision that was signed


@dataclass(frozen=True)
class SizeRecord:
    """A nodule's size in the signed read of an earlier exam."""

    study_date: date | None
    long_axis_mm: float | None
    short_axis_mm: float | None
    volume_mm3: float | None
    is_corrected: bool = False  # the reader gave or corrected one of the sizes


@dataclass(frozen=True)
class NoduleTrack:
    """What follows a nodule from one saved read to the next."""

    tracking_uid: str
    earlier_sizes: tuple[SizeRecord, ...] = ()  # oldest first


@dataclass(frozen=True)
class Report:
    """The fields from `revision_uid` to `signed_findings` are set only for a saved read."""

    results: Sequence[Result]  # one for each mark
    exam: Exam
    options: ExamOptions
    model_info: Mapping[str, str]
    metadata: ScanMetadata
    prior_metadata: ScanMetadata | None = None
    revision_uid: str | None = None  # a DICOM UID, unique to the saved revision
    saved_at: datetime | None = None
    signatures: tuple[Signature, ...] = ()  # oldest first
    is_signed: bool = False  # by the last of `signatures`
    amendment_reason: str | None = None
    tracks: Mapping[int, NoduleTrack] = frozendict()  # by nodule number
    signed_findings: str | None = None  # the findings text, verbatim
    search: Search | None = None  # `results` are its unreviewed candidates


def build_report(
    results: Sequence[Result],
    model_info: Mapping[str, str],
    scan: Scan | None,
    prior: Scan | None,
    options: ExamOptions,
) -> Report:
    """Return the report of results that belong to no saved read."""
    metadata = scan.metadata if scan else ScanMetadata()
    exam = build_exam(results, options, metadata.study_date, age=metadata.age)
    return Report(results, exam, options, model_info, metadata, prior.metadata if prior else None)


def build_search_report(
    search: Search,
    model_info: Mapping[str, str],
    scan: Scan,
    prior: Scan | None,
    options: ExamOptions,
) -> Report:
    """Return the draft of a search. A candidate's number is its rank, also if it has no outline."""
    results, metadata = search.results, scan.metadata
    exam = build_exam(
        results,
        options,
        numbers={index: index + 1 for index in range(len(results))},
        age=metadata.age,
        candidate_ids=[derive_candidate_id(result) for result in results],
        is_search=True,
    )
    prior_metadata = prior.metadata if prior else None
    return Report(results, exam, options, model_info, metadata, prior_metadata, search=search)
