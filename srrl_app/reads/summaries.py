"""The state of a series for the worklist. Each write of a read or a search stores it."""

from collections.abc import Sequence
from dataclasses import dataclass

from srrl_app.reads.candidates import list_undecided_ids, replace_search
from srrl_app.reads.model import Read, ReadStatus, SearchRecord
from srrl_app.reads.series import SeriesRecord
from srrl_app.vocabulary import Tier

_DESCENDING_TIERS: tuple[Tier, ...] = ("high", "medium", "low")


@dataclass(frozen=True)
class SeriesSummary:
    """The fields are the columns of the table `summaries`."""

    read_status: ReadStatus | None = None
    is_searched: bool = False
    candidate_count: int = 0
    undecided_count: int = 0  # for a signed read: those of a search after its signature
    highest_tier: Tier | None = None  # of the read's nodules and the undecided candidates
    lung_rads: str | None = None
    coverage_warning: str | None = None
    is_read_outdated: bool = False  # the search is of other images than the read
    listed_version: str | None = ""  # of the images that it describes; None for an upload


def summarize_series(reads: Sequence[Read], search: SearchRecord | None) -> SeriesSummary | None:
    """`reads` has the latest revision of each read under the series' id."""
    held_reads = [read for read in reads if _is_held(read.series)]
    if held_reads and not (search and _is_held(search.series)):
        reads, search = held_reads, None  # an upload can have a held series' id and other voxels
    read = _select_read(reads, search)
    records = [(read.saved_at, read.series)] if read else []
    records += [(search.searched_at, search.series)] if search else []
    if not records:
        return None
    _, series = max(records, key=lambda record: (_is_held(record[1]), record[0]))
    search = search or (read.search if read else None)
    is_outdated = bool(read and search and not _is_search_of_read(search, read))
    if read and search and is_outdated and not search.series.find_slice_indices(read.series):
        read = None  # the images were replaced, so they are unread
    read_status, lung_rads = (read.status, read.exam.lung_rads) if read else (None, None)
    if read and search and not (read.search and read.search.uid == search.uid):
        read = replace_search(read, search)
    undecided_ids = list_undecided_ids(search, read.decisions if read else {})
    results = [search.candidates[name] for name in undecided_ids] if search else []
    if read:
        results += [read.assessment.results[nodule.index] for nodule in read.exam.nodules]
    if read_status != "signed" and read and undecided_ids and not read.exam.nodules:
        lung_rads = None  # a draft from before the search must not be listed as negative
    tiers = {result.tier for result in results}
    return SeriesSummary(
        read_status=read_status,
        is_searched=search is not None,
        candidate_count=len(search.candidates) if search else 0,
        undecided_count=len(undecided_ids),
        highest_tier=next((tier for tier in _DESCENDING_TIERS if tier in tiers), None),
        lung_rads=lung_rads,
        coverage_warning=search.coverage_warning if search else None,
        is_read_outdated=is_outdated,
        listed_version=series.listed_version,
    )


def _is_held(series: SeriesRecord) -> bool:
    return series.listed_version is not None


def _select_read(reads: Sequence[Read], search: SearchRecord | None) -> Read | None:
    """Prefer the read of the searched images to an earlier one. Never take another patient's."""
    if search:
        fingerprint = search.series.fingerprint
        reads = [read for read in reads if _is_search_of_read(search, read)] or [
            read
            for read in reads
            if _is_held(read.series)
            and fingerprint.has_same_identity(read.series.fingerprint)
            and read.saved_at < search.searched_at
        ]
    return max(reads, key=lambda read: read.saved_at, default=None)


def _is_search_of_read(search: SearchRecord, read: Read) -> bool:
    """A read of later slices has the earlier search until the series is searched again."""
    is_in_read = read.search is not None and read.search.uid == search.uid
    return is_in_read or search.series.matches(read.series)
