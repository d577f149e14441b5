"""The worklist's operations: list the series, and queue some."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypedDict, get_args

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.store import ReadStore
from srrl_app.reads.summaries import SeriesSummary
from srrl_app.receiver.outbox import Delivery
from srrl_app.repository.base import build_unknown_image_error
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.executors import Executors
from srrl_app.server.metrics import Metrics
from srrl_app.server.settings import Settings
from srrl_app.server.studies import Studies
from srrl_app.server.worklist.catalog import Catalog, CatalogLoader, Series
from srrl_app.server.worklist.jobs import JobStore, Priority
from srrl_app.server.worklist.rows import Row, Section, build_row, select_rows
from srrl_app.server.worklist.scheduler import Scheduler
from srrl_app.server.worklist.staleness import is_signed
from srrl_app.server.worklist.worker import Worker


class WorklistPage(TypedDict):
    series: list[Row]
    skipped: list[Row]
    unqueued: list[Row]
    totals: dict[Section, int]  # before `limit`
    studies_error: str | None


class Worklist:
    """Thread-safe."""

    def __init__(
        self,
        settings: Settings,
        studies: Studies,
        reads: ReadStore,
        scorer: Scorer,
        executors: Executors,
        metrics: Metrics,
    ) -> None:
        self._reads, self._scorer = reads, scorer
        self._loader = CatalogLoader(studies)
        location = str(settings.studies)
        if settings.studies and not studies.repository.is_remote:
            location = str(Path(location).resolve())
        self.jobs = JobStore(reads.database.path.parent, location)

        def create_worker() -> Worker:
            return Worker(settings, scorer, lambda: executors.open_request_count > 0)

        self.scheduler = Scheduler(self._loader, self.jobs, reads, metrics, create_worker)
        executors.on_request_opened = self.scheduler.suspend_worker
        metrics.queued_series.set_function(self.jobs.count_queued_jobs)
        if scorer.has_detector:
            self.jobs.retry_failed_jobs(ErrorCode.NO_DETECTOR)

    def build_page(
        self,
        search: str,
        sort: str,
        limit: int | None,
        get_delivery: Callable[[str], Delivery | None],
    ) -> WorklistPage:
        self._loader.refresh_listing()
        error = self._loader.listing_error
        sections, summaries = self._build_sections(self._loader.load_catalog())
        if any(row["status"] == "queued" for row in sections["series"]):
            self.scheduler.notify_queued()
        selected = {name: select_rows(rows, search, sort) for name, rows in sections.items()}
        for row in selected["series"][:limit]:
            if is_signed(summaries.get(row["id"])):  # the outbox also has deleted reads and uploads
                row["delivery"] = get_delivery(row["id"])
        return WorklistPage(
            series=selected["series"][:limit],
            skipped=selected["skipped"][:limit],
            unqueued=selected["unqueued"][:limit],
            totals={name: len(rows) for name, rows in selected.items()},
            studies_error=error.message if error else None,
        )

    def queue_series(self, series_ids: Sequence[str] | None) -> list[str]:
        """Queue `series_ids` or, with None, every unqueued or failed series. Return their ids."""
        self._scorer.require_detector()
        catalog = self._load_current_catalog(series_ids)
        if series_ids is None:
            sections, _ = self._build_sections(catalog)
            failed = [row for row in sections["series"] if row["status"] == "failed"]
            rows = select_rows(failed + sections["unqueued"], "", "-study_date")
            ids, priority = [row["id"] for row in rows], Priority.BULK
        else:
            ids, priority = list(dict.fromkeys(series_ids)), Priority.NORMAL
        self.jobs.queue_series([_get_queueable_series(catalog, each) for each in ids], priority)
        self.scheduler.notify_queued()
        return ids

    def _load_current_catalog(self, series_ids: Sequence[str] | None) -> Catalog:
        catalog = self._loader.load_catalog()
        received_ids = {each.id for each in catalog.series_by_id.values() if each.is_received}
        if series_ids is not None and received_ids.issuperset(series_ids):
            return catalog  # the archive may be down
        self._loader.replace_listing()
        if error := self._loader.listing_error:
            raise error.copy_with()
        return self._loader.load_catalog()

    def _build_sections(
        self, catalog: Catalog
    ) -> tuple[dict[Section, list[Row]], dict[str, SeriesSummary]]:
        # Jobs first: the search of a finished job is then in the summaries.
        jobs, summaries = self.jobs.list_jobs(), self._reads.list_held_summaries()
        sections: dict[Section, list[Row]] = {name: [] for name in get_args(Section)}
        for series in catalog.series_by_id.values():
            job = jobs.get((series.is_received, series.id))
            if built := build_row(catalog, series, job, summaries.get(series.id)):
                sections[built[0]].append(built[1])
        return sections, summaries


def _get_queueable_series(catalog: Catalog, series_id: str) -> Series:
    if (series := catalog.series_by_id.get(series_id)) is None:
        raise build_unknown_image_error(series_id)
    if series.is_received and series.exclusion_reason:
        message = f"{series.exclusion_reason}. This series is not searched automatically."
        raise SrrlError(ErrorCode.BAD_REQUEST, message, id=series_id)
    return series
