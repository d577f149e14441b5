"""A revision of a read, and a search. They are stored as JSON, so a change needs a migration."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from uuid import UUID, uuid5

from srrl_app.export.report import NoduleTrack, Report, Signature
from srrl_app.reads.result_codec import StoredResult
from srrl_app.reads.series import SeriesRecord
from srrl_app.scoring.exam.model import Exam, ExamOptions, MissingNodule, PriorDecision
from srrl_app.vocabulary import Point

ReadStatus = Literal["draft", "signed", "amending"]
Params = dict[str, Any]


@dataclass(frozen=True)
class SearchRecord:
    """A search of a series. A read has a copy, scored for its own person values and prior."""

    uid: UUID
    searched_at: datetime
    series: SeriesRecord
    min_confidence: float
    coverage_warning: str | None
    model: dict[str, str]  # that scored `candidates`
    prior: SeriesRecord | None
    inputs_digest: str  # of the images, the prior and the values that `candidates` depend on
    candidates: dict[str, StoredResult]  # by id, the most important first
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class PriorRecord:
    series: SeriesRecord
    signed_revision_uid: str | None  # of the prior's own read
    expected_points_lps: dict[int, Point | None]  # of that read's nodules on this scan, by number


@dataclass(frozen=True)
class NumberedSite:
    number: int
    point_lps: Point
    is_deleted: bool = False  # the site is kept, so that undo restores the number


@dataclass(frozen=True)
class Assessment:
    """Everything that follows from `params`. It is reused while they do not change."""

    params: Params
    model: dict[str, str]
    results: tuple[StoredResult, ...]
    query_digests: tuple[str, ...]  # of all that each result depends on
    prior: PriorRecord | None
    reserved_count: int  # the numbers up to this one belong to the prior's read
    numbers: dict[int, int]  # by the index of the mark that represents the nodule
    sites: tuple[NumberedSite, ...]
    tracks: dict[int, NoduleTrack]  # by number
    missing_nodules: tuple[MissingNodule, ...]


@dataclass(frozen=True)
class Read:
    uid: UUID
    revision: int
    saved_at: datetime
    request_id: str | None
    series: SeriesRecord
    assessment: Assessment
    options: ExamOptions
    decisions: Mapping[str, PriorDecision]
    exam: Exam
    notices: tuple[str, ...]  # what this save changed beyond the request
    amendment_reason: str | None
    signatures: tuple[Signature, ...]
    signed_findings: str | None = None
    search: SearchRecord | None = None
    candidate_mark_indices: dict[str, int] = field(default_factory=dict)  # by candidate id

    @property
    def status(self) -> ReadStatus:
        if not self.signatures:
            return "draft"
        return "signed" if self.signatures[-1].revision == self.revision else "amending"

    @property
    def revision_uid(self) -> str:
        # A later search changes a draft's exam within one revision, and so its DICOM objects.
        suffix = f" search {self.search.uid}" if self.search else ""
        return derive_dicom_uid(self.uid, f"revision {self.revision}{suffix}")

    def to_report(self) -> Report:
        assessment = self.assessment
        return Report(
            results=assessment.results,
            exam=self.exam,
            options=self.options,
            model_info=assessment.model,
            metadata=self.series.metadata,
            prior_metadata=assessment.prior.series.metadata if assessment.prior else None,
            revision_uid=self.revision_uid,
            saved_at=self.saved_at,
            signatures=self.signatures,
            is_signed=self.status == "signed",
            amendment_reason=self.amendment_reason,
            tracks=assessment.tracks,
            signed_findings=self.signed_findings,
        )


def derive_dicom_uid(read_uid: UUID, name: str) -> str:
    return f"2.25.{uuid5(read_uid, name).int}"
