"""The work of one job: validate a series, choose its prior, and store its search."""

from dataclasses import dataclass

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.formatting import join_text
from srrl_app.reads.searching import search_series
from srrl_app.reads.store import ReadStore
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.logs import log_exception
from srrl_app.server.series_resolver import SeriesResolver
from srrl_app.server.settings import Settings
from srrl_app.server.studies import Studies
from srrl_app.server.uploads import UploadStore
from srrl_app.server.worklist.priors import PriorChoice, PriorChooser

_COMPARISON_FAILED = "Not compared with an earlier scan, because the comparison failed."
STORAGE_ERROR_CODES = {ErrorCode.READ_NOT_SAVED, ErrorCode.BAD_DATA_DIRECTORY}


@dataclass(frozen=True)
class SearchTask:
    series_id: str
    excluded_prior_ids: frozenset[str] = frozenset()
    may_use_prior: bool = True  # False after a crash, which the prior may have caused


@dataclass(frozen=True)
class SearchOutcome:
    prior_id: str | None
    prior_date: str | None
    prior_keys: tuple[str, ...] | None
    warning: str | None


class Searcher:
    def __init__(self, settings: Settings, scorer: Scorer) -> None:
        scan_cache = ScanCache(max_bytes=1)  # one entry: a scan is rarely used by two jobs
        self._scorer, self._studies = scorer, Studies(settings, scan_cache)
        self._store = ReadStore(settings.data_directory)
        uploads = UploadStore(scan_cache, settings.limits)
        self._resolver = SeriesResolver(self._studies, uploads, self._store)
        self._chooser = PriorChooser(self._studies, self._resolver, self._store, scorer)

    def run_task(self, task: SearchTask) -> SearchOutcome:
        """Raise the errors of the series, such as `thick_slices` or `no_lungs`."""
        series = self._resolver.open_study(task.series_id)
        self._scorer.detect_nodules(series.scan)  # fails before a prior is opened; memoized
        if task.may_use_prior:
            choice = self._chooser.choose_prior(series, task.excluded_prior_ids)
        else:
            choice = PriorChoice(warning=_COMPARISON_FAILED)
        if choice.prior:
            try:
                search_series(self._store, self._scorer, series, choice.prior)
            except Exception as error:
                if isinstance(error, SrrlError) and error.code in STORAGE_ERROR_CODES:
                    raise
                log_exception("comparing with a prior", error)
                choice.prior, choice.warning = None, _COMPARISON_FAILED
        if choice.prior is None:
            search_series(self._store, self._scorer, series, None)
        search = self._store.list_searches(task.series_id, None)[0]  # it may have omitted the prior
        return SearchOutcome(
            search.prior.id if search.prior else None,
            str(search.prior.metadata.study_date) if search.prior else None,
            choice.prior_keys,
            join_text(choice.warning, *search.notices, separator=" ") or None,
        )
