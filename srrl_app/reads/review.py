"""Build a read's exam, and show a saved read with the search and the images of today."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from srrl_app.parsing import parse_case
from srrl_app.reads.candidates import list_undecided_ids, replace_search
from srrl_app.reads.model import Assessment, Read, SearchRecord
from srrl_app.reads.searching import SeriesFinder, find_search, rescore_candidates
from srrl_app.reads.series import OpenSeries, SeriesRecord
from srrl_app.reads.slow_growth import iter_slow_growth_items
from srrl_app.reads.store import ReadStore
from srrl_app.scan.geometry import MAX_SLICE_MM
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.exam.model import Exam, ExamOptions, PriorDecision
from srrl_app.scoring.scorer import Scorer


def build_read_exam(
    series: SeriesRecord,
    assessment: Assessment,
    options: ExamOptions,
    decisions: Mapping[str, PriorDecision],
    search: SearchRecord | None,
) -> Exam:
    metadata = series.metadata
    exam = build_exam(
        assessment.results,
        options,
        metadata.study_date,
        numbers=assessment.numbers,
        missing_nodules=[
            replace(n, decision=decisions.get(n.id)) for n in assessment.missing_nodules
        ],
        age=parse_case({"age": assessment.params.get("age")}).age or metadata.age,
        history_items=list(iter_slow_growth_items(assessment, metadata.slice_mm or MAX_SLICE_MM)),
        candidate_ids=list_undecided_ids(search, decisions),
    )
    if search is None or search.coverage_warning is None:
        return exam
    reason = search.coverage_warning
    if "lungs-not-assessable" not in options.exam_findings:
        reason += (
            " This report applies only to the part that was scanned. An incomplete exam takes "
            'the finding "Part of the lungs cannot be assessed".'
        )
    return replace(exam, reasons=(*exam.reasons, reason))


def rebuild_exam(read: Read) -> Read:
    exam = build_read_exam(read.series, read.assessment, read.options, read.decisions, read.search)
    return replace(read, exam=exam)


@dataclass(frozen=True)
class ReadView:
    read: Read
    notices: tuple[str, ...] = ()
    late_image_count: int = 0  # of the series' slices that `read` does not include


def build_read_view(
    store: ReadStore, scorer: Scorer, series: OpenSeries, read: Read, find_series: SeriesFinder
) -> ReadView:
    """An unsigned `read` gets the candidates of a search that finished after its last save."""
    search = find_search(store, series, read)
    notices, late_count = [], count_late_images(series.record, read.series)
    if late_count and read.status == "signed":
        notices.append(
            f"{format_image_count(late_count)} arrived after this read was signed, and it does "
            "not include them. Amend it to read them."
        )
    elif late_count:
        notices.append(
            f"{format_image_count(late_count)} arrived after the last save. "
            "The next save scores the marks on the whole series."
        )
    if search and search is not read.search and read.status == "signed":
        notices += _iter_unreviewed_search_notices(read, search)
    elif search and search is not read.search:
        search = rescore_candidates(store, scorer, series, search, read.assessment, find_series)
        read = rebuild_exam(replace_search(read, search))
    if search and read.status != "signed":
        notices += iter_stale_search_notices(series.record, search)
    return ReadView(read, tuple(notices), late_count)


def count_late_images(series: SeriesRecord, saved: SeriesRecord) -> int:
    """`series` must contain the images of `saved`."""
    if series.matches(saved):
        return 0
    return len(series.slice_positions_mm) - len(saved.slice_positions_mm)


def format_image_count(count: int) -> str:
    return f"{count} more image{'s' * (count != 1)}"


def iter_stale_search_notices(series: SeriesRecord, search: SearchRecord) -> Iterator[str]:
    if count := count_late_images(series, search.series):
        yield f"{format_image_count(count)} arrived after the search, which did not include them."


def _iter_unreviewed_search_notices(signed: Read, search: SearchRecord) -> Iterator[str]:
    if count := len(list_undecided_ids(search, replace_search(signed, search).decisions)):
        yield (
            f"A search after the signature suggested {count} candidate{'s' * (count != 1)} "
            "that this read does not include. Amend it to decide."
        )
    if search.coverage_warning not in (None, signed.search and signed.search.coverage_warning):
        yield f"From a search after the signature: {search.coverage_warning}"
