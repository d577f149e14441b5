"""The Prometheus metrics of `/metrics`."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SEARCH_BUCKETS = (1, 2, 5, 10, 20, 40, 80, 160, 320)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("srrl_requests", "Requests", ["route", "status"], registry=registry)
        self.latency = Histogram("srrl_request_seconds", "Latency", ["route"], registry=registry)
        self.nodules = Counter("srrl_nodules", "Results", ["status", "tier"], registry=registry)
        self.open_requests = Gauge("srrl_open_requests", "Requests in the queue", registry=registry)
        self.stored_uploads = Gauge("srrl_kept_uploads", "Stored uploads", registry=registry)
        self.queued_series = Gauge("srrl_queued_series", "Series to search", registry=registry)
        self.searches = Counter("srrl_searches", "Attempts", ["outcome"], registry=registry)
        self.search_latency = Histogram(
            "srrl_search_seconds", "Attempt duration", buckets=_SEARCH_BUCKETS, registry=registry
        )
