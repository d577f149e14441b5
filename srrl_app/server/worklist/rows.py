"""The worklist's rows: each series' status, derived from its job and its read, and their order."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import Any, Literal, TypedDict, get_args

from srrl_app.export.formatting import join_text
from srrl_app.reads.summaries import SeriesSummary
from srrl_app.receiver.outbox import Delivery
from srrl_app.server.worklist.catalog import Catalog, Series
from srrl_app.server.worklist.jobs import Job
from srrl_app.server.worklist.staleness import is_read, is_summary_stale, needs_search
from srrl_app.vocabulary import Tier

# In the order of the sort key `status`.
Status = Literal["in_progress", "ready", "failed", "queued", "receiving", "signed"]
Section = Literal["series", "skipped", "unqueued"]

_INTERRUPTED = "The transfer was interrupted, so slices may be missing. Send the series again."
_CONFLICT = (
    "This series was sent again with another patient, study or images, and that was refused. "
    "If it was a correction, delete this series and send it again."
)
_OUTDATED_SIGNATURE = "The images changed after this read was signed. The signed read is unchanged."
_OUTDATED_DRAFT = "The images changed after this read was last saved."
_OTHER_IMAGES = "A read was saved for other images under this id. These images are unread."
_LATER_CANDIDATES = "A search after the signature found candidates that are not in the read."
_SEARCH_MISSING = "The result of its search is no longer stored. Queue it again."


class Row(TypedDict):
    id: str
    status: Status | None
    patient_name: str | None
    patient_id: str | None
    study_date: date | None
    study_uid: str | None
    accession_number: str | None
    series_number: int | None
    series_description: str | None
    instance_count: int | None
    is_received: bool
    candidate_count: int | None
    undecided_count: int | None
    highest_tier: Tier | None
    lung_rads: str | None
    reason: str | None
    warning: str | None
    delivery: Delivery | None


_SEARCHED_KEYS = (
    "patient_name",
    "patient_id",
    "study_date",
    "accession_number",
    "series_description",
)
SORT_KEYS: dict[str, Callable[[Any], Any]] = {
    "patient_name": str.casefold,
    "patient_id": str.casefold,
    "study_date": date.toordinal,
    "status": get_args(Status).index,
    "candidate_count": int,
    "undecided_count": int,
    "highest_tier": ("low", "medium", "high").index,
    "lung_rads": str,
}


def build_row(
    catalog: Catalog, series: Series, job: Job | None, summary: SeriesSummary | None
) -> tuple[Section, Row] | None:
    """Return None for a series of `--studies` that cannot be scored and was never queued."""
    is_pending = bool(job and job.state == "queued") or needs_search(catalog, series, job, summary)
    is_stale = is_summary_stale(series, summary)  # it may even be of another patient
    section, status, reason = _derive_status(series, job, summary, is_pending)
    if section == "unqueued" and series.exclusion_reason:
        return None
    has_result = status in ("ready", "in_progress", "signed")
    shown = summary if has_result and not is_stale else None
    searched = shown if shown and shown.is_searched else None
    failure = job and job.state == "failed" and f"The background search failed: {job.reason}"
    warning = join_text(
        summary and _describe_outdated_read(summary, is_stale),
        status == "signed" and searched and searched.undecided_count and _LATER_CANDIDATES,
        has_result and (status == "ready" or not searched) and failure,
        series.has_conflict and _CONFLICT,
        series.was_interrupted and series.is_complete and _INTERRUPTED,
        searched and searched.coverage_warning,
        status == "ready" and job and job.warning,
        separator=" ",
    )
    metadata = series.metadata
    return section, Row(
        id=series.id,
        status=status,
        patient_name=metadata.patient_name,
        patient_id=metadata.patient_id,
        study_date=metadata.study_date,
        study_uid=metadata.study_uid,
        accession_number=metadata.accession_number,
        series_number=metadata.series_number,
        series_description=metadata.series_description,
        instance_count=series.instance_count,
        is_received=series.is_received,
        candidate_count=searched.candidate_count if searched else None,
        undecided_count=searched.undecided_count if searched else None,
        highest_tier=shown.highest_tier if shown else None,
        lung_rads=shown.lung_rads if shown else None,
        reason=reason,
        warning=warning or None,
        delivery=None,
    )


def select_rows(rows: Iterable[Row], search: str, sort: str) -> list[Row]:
    """Keep the rows that contain each word of `search`. Null values go last in either order."""
    if words := search.casefold().replace("^", " ").split():
        rows = (row for row in rows if _contains_words(row, words))
    key = sort.removeprefix("-")
    by_id: list[Any] = sorted(rows, key=lambda row: row["id"])
    known = [row for row in by_id if row[key] is not None]
    known.sort(key=lambda row: SORT_KEYS[key](row[key]), reverse=key != sort)
    return known + [row for row in by_id if row[key] is None]


def _derive_status(
    series: Series, job: Job | None, summary: SeriesSummary | None, is_pending: bool
) -> tuple[Section, Status | None, str | None]:
    if summary and summary.read_status == "signed":
        return "series", "signed", None
    if series.is_received and series.exclusion_reason and summary is None:
        return "skipped", None, series.exclusion_reason
    if not series.is_complete:
        return "series", "receiving", None
    if is_pending:
        return "series", "queued", None
    if is_read(summary):
        return "series", "in_progress", None
    if summary and summary.is_searched and not is_summary_stale(series, summary):
        return "series", "ready", None
    # The slices with lung may be those that an interrupted transfer did not deliver.
    if job and job.state == "skipped" and not series.was_interrupted:
        return "skipped", None, job.reason
    if job and job.state != "searched":
        return "series", "failed", job.reason
    if summary and summary.is_searched:  # the listing is older than the search
        return "series", "ready", None
    return ("series", "failed", _SEARCH_MISSING) if job else ("unqueued", None, None)


def _describe_outdated_read(summary: SeriesSummary, has_changed: bool) -> str | None:
    if summary.read_status is None:
        return _OTHER_IMAGES if summary.is_read_outdated else None
    if not (summary.is_read_outdated or has_changed):
        return None
    return _OUTDATED_SIGNATURE if summary.read_status == "signed" else _OUTDATED_DRAFT


def _contains_words(row: Any, words: list[str]) -> bool:
    """A UID must match whole, since any number is a part of many."""
    text = " ".join(str(row[key] or "") for key in _SEARCHED_KEYS).casefold()
    return all(word in text or word in (row["id"].casefold(), row["study_uid"]) for word in words)
