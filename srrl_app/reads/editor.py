"""Apply a request to a read: the rules of revisions, signatures and amendments."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import UUID, uuid4

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.findings import format_findings_text
from srrl_app.export.report import Signature
from srrl_app.reads.assessment import Assessor
from srrl_app.reads.candidate_edits import CandidateEdits
from srrl_app.reads.candidates import add_confidences, link_candidates
from srrl_app.reads.decisions import select_decisions
from srrl_app.reads.late_images import find_latest_read, find_signed_read
from srrl_app.reads.marks import Marks
from srrl_app.reads.model import Assessment, Read, SearchRecord
from srrl_app.reads.requests import ReadBody, ReadRequest
from srrl_app.reads.review import (
    build_read_exam,
    count_late_images,
    format_image_count,
    rebuild_exam,
)
from srrl_app.reads.searching import SeriesFinder, find_search, rescore_candidates
from srrl_app.reads.series import OpenSeries, SeriesRecord
from srrl_app.reads.store import ReadStore, SearchChangedError, build_stale_revision_error
from srrl_app.scoring.exam.categories import EXAM_RANKS, strip_modifier
from srrl_app.scoring.exam.model import Exam, ExamOptions
from srrl_app.scoring.result import Result
from srrl_app.scoring.scorer import Scorer

# From `prior_scan`, and the prior of the last save.
PriorOpener = Callable[[str, SeriesRecord | None], OpenSeries]


@dataclass(frozen=True)
class ReadEditor:
    store: ReadStore
    scorer: Scorer
    max_point_count: int
    record_scores: Callable[[Iterable[Result]], None]  # receives those that a save has changed
    find_series: SeriesFinder

    def apply_request(
        self, series: OpenSeries, request: ReadRequest, open_prior: PriorOpener
    ) -> Read:
        """Save the next revision, or raise and save nothing."""
        try:
            return self._save_revision(series, request, open_prior)
        except SearchChangedError:
            return self.apply_request(series, request, open_prior)
        except SrrlError as error:
            # A client that received no response retries, perhaps before the first attempt ends.
            if error.code == ErrorCode.STALE_REVISION and (request_id := request.body.request_id):
                stored = find_latest_read(self.store, series)
                if stored and stored.request_id == request_id:
                    return stored
            raise

    def _save_revision(
        self, series: OpenSeries, request: ReadRequest, open_prior: PriorOpener
    ) -> Read:
        body, previous = request.body, find_latest_read(self.store, series)
        _require_editable(previous, body)
        search_uids = self.store.list_search_uids(series.record.id)
        read, given_mark_count = self._build_revision(series, request, previous, open_prior)
        notices = list(_iter_unreviewed_changes(read, previous, body)) if previous else []
        if body.signed_by and _has_unrequested_acceptance(read, given_mark_count):
            notices.append("A candidate that you did not accept is in the prior's signed read.")
        if previous and _has_outgrown_override(read.exam, read.options, previous):
            read = rebuild_exam(replace(read, options=replace(read.options, override=None)))
            notices.append("The category rose above your override, so the override was removed.")
        is_reviewed = not notices
        if body.signed_by and not is_reviewed:
            notices.append("The read was not signed. Review it, and sign again.")
        read = replace(read, notices=(*read.notices, *notices))
        if body.signed_by and is_reviewed:
            read = _sign_read(read, body.signed_by)
        previous_series = previous.series if previous else series.record
        return self.store.save_read(read, previous_series, search_uids)

    def _build_revision(
        self,
        series: OpenSeries,
        request: ReadRequest,
        previous: Read | None,
        open_prior: PriorOpener,
    ) -> tuple[Read, int]:
        """Also return the number of marks before those of the prior's read were appended."""
        body, search = request.body, find_search(self.store, series, previous)
        uid = previous.uid if previous else uuid4()
        has_late_images = bool(previous and not previous.series.matches(series.record))
        edits = CandidateEdits(search, previous, body.decisions or {}, request.applied_decisions)
        marks = Marks.from_params(request.params, series.scan, self.max_point_count)
        marks = edits.apply_to_marks(marks, self.scorer, series.scan)
        if len(marks.points_lps) > (limit := self.max_point_count):
            message = f"Accepting these candidates would exceed the limit of {limit} points."
            raise SrrlError(ErrorCode.TOO_MANY_POINTS, message, limit=limit)
        saved = previous.assessment if previous else None
        assessment, notices = self._assess_marks(
            uid, series, marks, saved, has_late_images, open_prior, search
        )
        if search:
            if previous is None and search.prior and assessment.prior is None:
                notices.append("The read has no prior, so the candidates are not compared.")
            sources = [*(saved.results if saved else ()), *edits.candidates.values()]
            assessment = replace(assessment, results=add_confidences(assessment.results, sources))
            search = rescore_candidates(
                self.store, self.scorer, series, search, assessment, self.find_series
            )
        mark_indices = link_candidates(search, assessment.results)
        if not mark_indices.keys().isdisjoint(edits.list_candidate_ids("reject")):
            notices.append(
                "A rejected candidate has a mark, so it counts as accepted. "
                "To reject it, delete the mark."
            )
        others = {n: each for n, each in edits.decisions.items() if n not in edits.candidates}
        decisions = select_decisions(others, assessment, previous, has_late_images)
        decisions |= edits.resolve_decisions(mark_indices)
        signatures = previous.signatures if previous else ()
        read = Read(
            uid=uid,
            revision=body.revision + 1,
            saved_at=datetime.now().astimezone(),
            request_id=body.request_id,
            series=series.record,
            assessment=assessment,
            options=request.options,
            decisions=decisions,
            exam=build_read_exam(series.record, assessment, request.options, decisions, search),
            notices=tuple(notices),
            amendment_reason=body.amendment_reason if signatures else None,
            signatures=signatures,
            search=search,
            candidate_mark_indices=mark_indices,
        )
        return read, len(marks.points_lps)

    def _assess_marks(
        self,
        uid: UUID,
        series: OpenSeries,
        marks: Marks,
        saved: Assessment | None,
        has_late_images: bool,
        open_prior: PriorOpener,
        search: SearchRecord | None,
    ) -> tuple[Assessment, list[str]]:
        is_unchanged = saved and not has_late_images and marks.to_params() == saved.params
        if saved and is_unchanged and not self._has_newer_prior_read(saved):
            return saved, []  # what is signed is what was shown, even if the model has changed
        prior = signed_prior = None
        if (name := marks.shared.get("prior_scan")) not in (None, ""):
            prior = open_prior(str(name), saved.prior.series if saved and saved.prior else None)
            signed_prior = find_signed_read(self.store, prior)
            marks = replace(marks, shared=marks.shared | {"prior_scan": prior.record.id})
        candidates = [*search.candidates.values()] if search else []
        assessor = Assessor(
            self.scorer, uid, series, prior, signed_prior, saved, has_late_images, candidates
        )
        assessment = assessor.assess_marks(marks)
        digests = assessment.query_digests
        self.record_scores(
            result
            for digest, result in zip(digests, assessment.results, strict=True)
            if not saved or digest not in saved.query_digests
        )
        return assessment, assessor.notices

    def _has_newer_prior_read(self, saved: Assessment) -> bool:
        signed = self.store.find_signed_read(saved.prior.series) if saved.prior else None
        return bool(
            saved.prior and signed and signed.revision_uid != saved.prior.signed_revision_uid
        )


def _require_editable(previous: Read | None, body: ReadBody) -> None:
    revision = previous.revision if previous else 0
    if body.revision != revision or (previous and body.uid not in (None, previous.uid)):
        raise build_stale_revision_error(revision)
    if previous and previous.signatures and not body.amendment_reason:
        message = "This read has been signed, so it changes only by an amendment, with a reason."
        raise SrrlError(ErrorCode.AMENDMENT_REQUIRED, message, field="amendment_reason")


def _iter_unreviewed_changes(read: Read, previous: Read, body: ReadBody) -> Iterator[str]:
    """Yield a notice of each change that the reader has not seen, and so must not sign yet."""
    if count := count_late_images(read.series, previous.series):
        yield f"{format_image_count(count)} arrived, so every mark was scored again. Read them."
    if _has_unseen_changes(read.assessment, previous.assessment):
        yield "The prior's read was signed or amended meanwhile, and now applies."
    search, saved = read.search, previous.search
    # A decision shows that the client has displayed the search, with its warning.
    if search and search.candidates.keys().isdisjoint(body.decisions or {}):
        warning = search.coverage_warning
        if warning and warning != (saved and saved.coverage_warning):
            yield warning


def _has_unrequested_acceptance(read: Read, given_mark_count: int) -> bool:
    return any(index >= given_mark_count for index in read.candidate_mark_indices.values())


def _has_outgrown_override(exam: Exam, options: ExamOptions, previous: Read) -> bool:
    """An override answers the findings that it was made for, and must not cover worse ones."""
    if options.override is None or options.override != previous.options.override:
        return False
    # Open items withhold category 1 from an exam with no nodule, and are not findings.
    computed = [e.computed_lung_rads or (None if e.nodules else "1") for e in (exam, previous.exam)]
    labels = *computed, options.override.lung_rads
    rank, *other_ranks = (EXAM_RANKS[strip_modifier(label) if label else None] for label in labels)
    return rank > max(other_ranks)


def _has_unseen_changes(new: Assessment, old: Assessment) -> bool:
    """Whether a newer read of the same prior has changed what the reader was about to sign."""
    return bool(
        new.prior
        and old.prior
        and new.prior.series.matches(old.prior.series)
        and new.prior.signed_revision_uid != old.prior.signed_revision_uid
        and (new.query_digests, new.numbers, new.missing_nodules)
        != (old.query_digests, old.numbers, old.missing_nodules)
    )


def _sign_read(read: Read, signed_by: str) -> Read:
    if items := read.exam.open_items:
        messages = dict.fromkeys(item.message for item in items)  # candidates share one
        message = " ".join(["The read cannot be signed yet.", *messages])
        raise SrrlError(ErrorCode.OPEN_ITEMS, message, kinds=[item.kind for item in items])
    signature = Signature(
        read.revision,
        signed_by,
        read.saved_at,
        read.amendment_reason,
        read.exam.lung_rads,
        read.revision_uid,
    )
    read = replace(read, signatures=(*read.signatures, signature))
    return replace(read, signed_findings=format_findings_text(read.to_report()))
