"""Do ahead of a read's first edit the work that the edit would wait for."""

from collections.abc import Iterator

from fastapi import Request

from srrl_app.reads.late_images import find_latest_read
from srrl_app.reads.marks import Marks
from srrl_app.reads.searching import find_search
from srrl_app.scoring.result import Query
from srrl_app.server.service import Service


def iter_warmup_steps(service: Service, request: Request, image_id: str) -> Iterator[object]:
    """Fingerprint the scan, then fill the scorer's caches for an unsigned read. Save nothing."""
    yield (series := service.series.open_series(request, image_id))
    read = find_latest_read(service.reads, series)
    if read and read.status == "signed":
        return
    search = find_search(service.reads, series, read)
    queries = [Query(each.point_lps) for each in search.candidates.values()] if search else []
    saved_prior = search.prior if search else None
    if read:
        marks = Marks.from_params(read.assessment.params, series.scan, service.limits.points)
        queries = [*marks.build_queries(), *queries]
        saved_prior = read.assessment.prior.series if read.assessment.prior else None
    prior = service.series.find_saved_series(saved_prior) if saved_prior else None
    for query in queries:
        yield service.scorer.score(series.scan, [query], prior.scan if prior else None)
