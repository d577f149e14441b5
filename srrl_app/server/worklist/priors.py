"""Choose the prior of a series automatically."""

import re
from collections.abc import Set
from dataclasses import dataclass

lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.series import OpenSeries
from srrl_app.reads.store import ReadStore
from srrl_app.receiver.classification import is_projection
from srrl_app.repository.base import SeriesEntry
from srrl_app.scan.base import Scan
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.scoring.pair_validation import require_comparable_prior
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.logs import log_exception
from srrl_app.server.series_resolver import SeriesResolver
from srrl_app.server.studies import Studies
from srrl_app.server.worklist.catalog import format_prior_key
from srrl_app.server.worklist.staleness import is_signed

_MAX_OPENED_PRIORS = 20  # each is decoded whole
_PLACEHOLDER_ID = re.compile(r"anon(ymous|ymi[sz]ed)?|unknown|none|n/?a|0+", re.IGNORECASE)


@dataclass
class PriorChoice:
    prior: OpenSeries | None = None
    warning: str | None = None  # why a nearer series was not used
    prior_keys: tuple[str, ...] | None = ()  # None if the earlier series could not be listed


@dataclass(frozen=True)
class PriorChooser:
    studies: Studies
    resolver: SeriesResolver
    store: ReadStore
    scorer: Scorer

    def choose_prior(self, current: OpenSeries, excluded_ids: Set[str]) -> PriorChoice:
        """Choose the nearest series that covers both lungs, or else the nearest with any lung.

        Within one date, a series with a signed read goes first. No error of a prior is raised.
        """
        try:
            entries = self.studies.list_priors(current.record.metadata)
        except SrrlError as error:
            return PriorChoice(None, f"Earlier scans could not be listed: {error.message}", None)
        entries = [entry for entry in entries if entry.id not in excluded_ids]
        choice = PriorChoice(
            prior_keys=tuple(format_prior_key(e.id, e.instance_count) for e in entries)
        )
        rejections: list[tuple[SeriesEntry, str]] = []
        for entry in self._sort_by_preference(entries)[:_MAX_OPENED_PRIORS]:
            try:
                prior = self._open_valid_prior(current, entry)
                # An archive's listing has no ImageType.
                if is_projection(str(_read_header(prior.scan).get("ImageType"))):
                    continue
                is_partial = self.scorer.describe_coverage(prior.scan) is not None
            except SrrlError as error:
                if error.code != ErrorCode.NO_LUNGS:
                    rejections.append((entry, error.message))
                continue
            except Exception as error:
                log_exception("opening a prior", error)
                rejections.append((entry, "Internal error. The server's log has the traceback."))
                continue
            if not (is_partial or prior.scan.geometry.missing_slice_gap_indices):
                choice.prior = prior
                break
            choice.prior = choice.prior or prior
            rejections.append((entry, "It does not cover both lungs completely."))
        choice.warning = _describe_nearest_rejection(rejections, choice.prior)
        return choice

    def _sort_by_preference(self, entries: list[SeriesEntry]) -> list[SeriesEntry]:
        summaries = self.store.list_held_summaries() if len(entries) > 1 else {}

        def rank_entry(entry: SeriesEntry) -> tuple[str, bool]:
            return str(entry.metadata.study_date), is_signed(summaries.get(entry.id))

        return sorted(entries, key=rank_entry, reverse=True)  # stable, so most slices first

    def _open_valid_prior(self, current: OpenSeries, entry: SeriesEntry) -> OpenSeries:
        if (received := self.studies.received.find_series(entry.id)) and received.has_conflict:
            message = "It was sent again with another patient, study or images."
            raise SrrlError(ErrorCode.PRIOR_OTHER_PATIENT, message)
        prior = self.resolver.open_study(entry.id)
        _require_same_identity(current, prior)
        require_comparable_prior(current.scan, prior.scan)
        return prior


@memoize_by_scan
def _read_header(scan: Scan) -> Dataset:
    return scan.read_dicom_headers()[0]


def _require_same_identity(current: OpenSeries, prior: OpenSeries) -> None:
    """Stricter than for a reader's choice: two hospitals can give two people one patient ID."""
    if _PLACEHOLDER_ID.fullmatch(current.record.metadata.patient_id or ""):
        message = "The patient ID is a placeholder, which other people may have too."
        raise SrrlError(ErrorCode.PRIOR_OTHER_PATIENT, message, attribute="patient ID")
    pair = current, prior
    names = [series.record.metadata.normalized_name.casefold().split() for series in pair]
    word_count = max(min(map(len, names)), 2)  # one scan may omit a middle name
    headers = [_read_header(series.scan) for series in pair]
    values_by_attribute = {
        "name": [" ".join(words[:word_count]) for words in names],
        "birth date": [str(header.get("PatientBirthDate") or "") for header in headers],
        "issuer of the ID": [str(header.get("IssuerOfPatientID") or "") for header in headers],
    }
    for attribute, (first, second) in values_by_attribute.items():
        if first and second and first != second:
            message = f"It has the same patient ID, but the {attribute} differs."
            raise SrrlError(ErrorCode.PRIOR_OTHER_PATIENT, message, attribute=attribute)


def _describe_nearest_rejection(
    rejections: list[tuple[SeriesEntry, str]], prior: OpenSeries | None
) -> str | None:
    prior_date = str(prior.record.metadata.study_date) if prior else ""
    for entry, cause in rejections:
        if (study_date := str(entry.metadata.study_date)) > prior_date:
            return f"Not compared with the scan of {study_date}. {cause}"
    return None
