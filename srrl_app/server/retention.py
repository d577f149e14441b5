"""Delete received series that have expired and that no unfinished read needs."""

import time
from collections.abc import Callable, Iterator

from srrl_app.errors import ErrorCode
from srrl_app.reads.store import ReadStore
from srrl_app.reads.summaries import SeriesSummary
from srrl_app.receiver.outbox import Delivery
from srrl_app.receiver.storage import ReceivedSeries
from srrl_app.scan.base import ScanMetadata
from srrl_app.server.logs import logger
from srrl_app.server.studies import Studies
from srrl_app.server.worklist.jobs import Job, JobStore

SECONDS_PER_DAY = 86_400
# These series cannot be read here. After any other failure, a series still awaits its read.
_SCAN_ERROR_CODES = {
    ErrorCode.MIXED_ORIENTATIONS,
    ErrorCode.NOT_A_VOLUME,
    ErrorCode.NOT_CT,
    ErrorCode.NOT_HU,
    ErrorCode.THICK_SLICES,
}


class RetentionPolicy:
    def __init__(
        self,
        retention_days: float,
        studies: Studies,
        reads: ReadStore,
        get_delivery: Callable[[str], Delivery | None],
    ) -> None:
        self._retention_days, self._studies, self._reads = retention_days, studies, reads
        self._get_delivery = get_delivery
        self._jobs = JobStore(reads.database.path.parent, studies_location="")
        self._jobs_by_version: dict[str, Job] = {}

    def delete_expired_series(self) -> None:
        cutoff_time = time.time() - self._retention_days * SECONDS_PER_DAY
        summaries = self._reads.list_summaries()
        self._jobs_by_version = {job.version: job for job in self._jobs.list_jobs().values()}
        expired = [
            series
            for series in self._studies.received.list_series()
            if series.received_at < cutoff_time and self._is_finished(series, summaries)
        ]
        deleted_count = 0
        for series in expired:
            if self._is_finished(series, summaries) and not self._may_be_prior(series, summaries):
                deleted_count += self.delete_series(series)
                summaries = self._reads.list_summaries()  # a reader may have begun an amendment
        if deleted_count:
            logger.info("retention deleted=%d", deleted_count)

    def delete_series(self, series: ReceivedSeries) -> bool:
        """Its read stays, and opens again if the series is sent again."""
        if is_deleted := self._studies.received.delete_series(series):
            self._reads.delete_search(series.series_uid)
        return is_deleted

    def _is_finished(self, series: ReceivedSeries, summaries: dict[str, SeriesSummary]) -> bool:
        summary = summaries.get(series.series_uid)
        job = self._jobs_by_version.get(series.version)
        if not series.is_complete:
            return False
        if summary is None or summary.listed_version is None:  # or it is of an upload
            return bool(series.skip_reason or (job and _is_unsearchable(job)))
        if summary.read_status != "signed" or summary.is_read_outdated:
            return False
        if summary.listed_version != series.version:  # a late slice has not been searched
            return False
        delivery = self._get_delivery(series.series_uid)
        return delivery is None or delivery["status"] == "sent"

    def _may_be_prior(self, series: ReceivedSeries, summaries: dict[str, SeriesSummary]) -> bool:
        patient_id, study_date = series.metadata.patient_id, series.metadata.study_date
        if series.skip_reason or patient_id is None or study_date is None:
            return False
        return any(
            other.patient_id == patient_id and other.study_date and other.study_date > study_date
            for other in self._iter_unfinished_exams(patient_id, summaries)
        )

    def _iter_unfinished_exams(
        self, patient_id: str, summaries: dict[str, SeriesSummary]
    ) -> Iterator[ScanMetadata]:
        for series in self._studies.received.list_series(patient_id):
            if not self._is_finished(series, summaries):
                yield series.metadata
        for series_id, summary in summaries.items():  # also those of `--studies` and of uploads
            if summary.read_status in ("draft", "amending"):
                yield from (read.series.metadata for read in self._reads.list_reads(series_id))


def _is_unsearchable(job: Job) -> bool:
    return job.state == "skipped" or (job.state == "failed" and job.error_code in _SCAN_ERROR_CODES)
