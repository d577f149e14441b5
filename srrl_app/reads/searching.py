"""Search a series for candidates, and score them again for a read's person values and prior."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from uuid import uuid4

from srrl_app.cores import map_in_threads
from srrl_app.errors import SrrlError
from srrl_app.parsing import parse_case
from srrl_app.reads.carried_values import collect_prior_values
from srrl_app.reads.follow_up import FollowUp
from srrl_app.reads.late_images import find_signed_read, select_contained_record
from srrl_app.reads.model import Assessment, Read, SearchRecord
from srrl_app.reads.series import OpenSeries, SeriesRecord
from srrl_app.reads.store import ReadStore
from srrl_app.scoring.candidates import Search, derive_candidate_id, search_scan, sort_candidates
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import FIELD_SPECS, Case

# Returns the images of a saved record, or None if the server no longer has them.
SeriesFinder = Callable[[SeriesRecord], OpenSeries | None]
_SHARED_FIELD_NAMES = [n for n, spec in FIELD_SPECS.items() if spec.scope in ("patient", "scan")]


def search_series(
    store: ReadStore, scorer: Scorer, series: OpenSeries, prior: OpenSeries | None
) -> None:
    """Store the search, replacing an earlier one. An unusable `prior` is omitted with a notice."""
    notices = []
    try:
        search = _search_with_prior(scorer, series, prior) if prior else None
    except SrrlError as error:
        if not _is_prior_error(error):
            raise
        notices.append(f"The candidates were not compared with the prior. {error}")
        prior = search = None
    search = search or search_scan(scorer, series.scan)
    inputs = _CandidateInputs(
        series, prior, find_signed_read(store, prior) if prior else None, Case()
    )
    record = SearchRecord(
        uid=uuid4(),
        searched_at=datetime.now().astimezone(),
        series=series.record,
        min_confidence=search.min_confidence,
        coverage_warning=search.coverage_warning,
        model=scorer.model_info,
        prior=prior.record if prior else None,
        inputs_digest=inputs.digest,
        candidates=inputs.score_candidates(scorer, search.results),
        notices=tuple(notices),
    )
    store.save_search(record, series.is_upload)


def _search_with_prior(scorer: Scorer, series: OpenSeries, prior: OpenSeries) -> Search:
    search = search_scan(scorer, series.scan, None, prior.scan, prior.record.id)
    for result in search.results:
        if result.error and _is_prior_error(result.error):
            raise result.error.copy_with()
    return search


def _is_prior_error(error: SrrlError) -> bool:
    return error.fields.get("scan") == "prior" or error.code.name.startswith("PRIOR_")


def find_search(store: ReadStore, series: OpenSeries, read: Read | None) -> SearchRecord | None:
    """Return the latest search of the images of `series`, or of some of its slices.

    If that is the search of `read`, or none is stored, return the copy that `read` has.
    """
    saved = read.search if read else None
    searches = store.list_searches(series.record.id, saved)
    record = select_contained_record(store, series, (each.series for each in searches))
    return next((each for each in searches if each.series is record), saved)


def rescore_candidates(
    store: ReadStore,
    scorer: Scorer,
    series: OpenSeries,
    search: SearchRecord,
    assessment: Assessment,
    find_series: SeriesFinder,
) -> SearchRecord:
    """Return `search` with the person values and the prior of `assessment`.

    Nothing is scored if they are unchanged. Without the prior's images, nothing is compared.
    """
    given = parse_case({name: assessment.params.get(name) for name in _SHARED_FIELD_NAMES})
    saved = assessment.prior
    saved_prior, signed_uid = (saved.series, saved.signed_revision_uid) if saved else (None, None)
    is_model_current = search.model in (assessment.model, scorer.model_info)
    valid_digest = search.inputs_digest if is_model_current else None
    if valid_digest == _hash_inputs(series.record, saved_prior, signed_uid, given):
        return search
    prior = find_series(saved_prior) if saved_prior else None
    inputs = _CandidateInputs(
        series, prior, find_signed_read(store, prior) if prior else None, given
    )
    return search if valid_digest == inputs.digest else inputs.rescore_search(scorer, search)


def apply_signed_prior(
    scorer: Scorer,
    series: OpenSeries,
    search: SearchRecord,
    signed_prior: Read | None,
    find_series: SeriesFinder,
) -> SearchRecord:
    """Score `search` again if its prior's read was signed, amended or deleted after it ran."""
    signed_uid = signed_prior.revision_uid if signed_prior else None
    digest = _hash_inputs(search.series, search.prior, signed_uid, Case())
    prior = find_series(search.prior) if search.prior and digest != search.inputs_digest else None
    if prior is None:
        return search
    return _CandidateInputs(series, prior, signed_prior, Case()).rescore_search(scorer, search)


@dataclass(frozen=True)
class _CandidateInputs:
    series: OpenSeries
    prior: OpenSeries | None
    signed_prior: Read | None
    given: Case

    @property
    def digest(self) -> str:
        prior_record = self.prior.record if self.prior else None
        signed_uid = self.signed_prior.revision_uid if self.signed_prior else None
        return _hash_inputs(self.series.record, prior_record, signed_uid, self.given)

    def rescore_search(self, scorer: Scorer, search: SearchRecord) -> SearchRecord:
        return replace(
            search,
            model=scorer.model_info,
            prior=self.prior.record if self.prior else None,
            inputs_digest=self.digest,
            candidates=self.score_candidates(scorer, search.candidates.values()),
        )

    def score_candidates(self, scorer: Scorer, candidates: Iterable[Result]) -> dict[str, Result]:
        """Return new results for the points of `candidates`, by id and by descending importance."""
        results = map_in_threads(partial(self._score_candidate, scorer), candidates)
        return {derive_candidate_id(result): result for result in sort_candidates(results)}

    def _score_candidate(self, scorer: Scorer, candidate: Result) -> Result:
        """A nodule of the prior's signed read takes its values, as it would once accepted."""
        prior, query = self.prior, Query(candidate.point_lps, self.given)
        prior_arguments = (prior.scan, prior.record.id) if prior else ()
        [result] = scorer.score(self.series.scan, [query], *prior_arguments)
        if self.signed_prior and (prior_point := result.case.prior_point_lps):
            follow_up = FollowUp(self.signed_prior, {})
            if number := follow_up.find_number(prior_point):
                earlier, category = follow_up.nodules[number], follow_up.get_category(number)
                values = collect_prior_values(earlier, category, [self.given], result)
                query = replace(query, given=self.given.copy_unvalidated(**values))
                [result] = scorer.score(self.series.scan, [query], *prior_arguments)
        return replace(result, detection_confidence=candidate.detection_confidence)


def _hash_inputs(
    series: SeriesRecord, prior: SeriesRecord | None, signed_prior_uid: str | None, given: Case
) -> str:
    values = {n: value for n in _SHARED_FIELD_NAMES if (value := getattr(given, n)) is not None}
    prior_identity = prior and (prior.id, prior.fingerprint.digest, signed_prior_uid)
    inputs = series.fingerprint.digest, prior_identity, values
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
