"""Whether a series needs a search. This follows from durable state, so no event can be lost."""

from srrl_app.reads.summaries import SeriesSummary
from srrl_app.server.worklist.catalog import Catalog, Series
from srrl_app.server.worklist.jobs import Job


def needs_search(
    catalog: Catalog, series: Series, job: Job | None, summary: SeriesSummary | None
) -> bool:
    """Return whether `series` is newly received, or it or its prior has changed."""
    if not series.is_complete:
        return False
    if job is None:
        is_new = series.is_received and not series.exclusion_reason
        return is_new or is_summary_stale(series, summary)
    if job.version != series.version and series.listed_at > job.queued_at:
        return True
    return (
        job.state == "searched" and not is_read(summary) and _is_prior_stale(catalog, series, job)
    )


def is_summary_stale(series: Series, summary: SeriesSummary | None) -> bool:
    """Return whether `series` has changed since its last read or search was saved."""
    return summary is not None and summary.listed_version not in ("", series.version)


def _is_prior_stale(catalog: Catalog, series: Series, job: Job) -> bool:
    """Return whether `series` has lost its prior, or may have a nearer one now."""
    earlier = catalog.list_earlier_series(series)
    if job.is_prior_received and all(each.id != job.prior_id for each in earlier):
        return True
    return any(
        is_possible_prior(each)
        and each.listed_at > job.queued_at
        and each.prior_key not in job.prior_keys
        and str(each.metadata.study_date) >= (job.prior_date or "")
        for each in earlier
    )


def is_possible_prior(series: Series) -> bool:
    return series.is_complete and series.exclusion_reason is None


def is_read(summary: SeriesSummary | None) -> bool:
    return summary is not None and summary.read_status is not None


def is_signed(summary: SeriesSummary | None) -> bool:
    """Return whether the read has a signed revision, which need not be its latest."""
    return summary is not None and summary.read_status in ("signed", "amending")
