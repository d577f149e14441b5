"""The server's DICOM node: the listener, the PACS forwarder and the retention sweep."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from srrl_app.server.forwarding import Forwarder
from srrl_app.server.listener_process import ListenerProcess
from srrl_app.server.logs import log_exception, logger
from srrl_app.server.retention import SECONDS_PER_DAY, RetentionPolicy
from srrl_app.server.settings import is_loopback

if TYPE_CHECKING:
    from srrl_app.server.service import Service

_FORWARD_INTERVAL_SECONDS = 0.5
_MIN_SWEEP_INTERVAL_SECONDS, _MAX_SWEEP_INTERVAL_SECONDS = 1, 3600
_ERROR_DELAY_SECONDS = 10
_STOP_TIMEOUT_SECONDS = 5  # an interrupted delivery is repeated after the next start


class DicomNode:
    """Construct it only in the server's process, since it binds `--dicom-port`."""

    def __init__(self, service: Service) -> None:
        self._settings = settings = service.settings.dicom
        self._forwarder = Forwarder(settings, service.reads, service.series)
        self.get_delivery = self._forwarder.get_delivery
        self.retention = RetentionPolicy(
            settings.retention_days, service.studies, service.reads, self.get_delivery
        )
        store = service.studies.received
        self._listener = None if settings.port is None else ListenerProcess(settings, store)
        self.port = self._listener.port if self._listener else None
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        settings = self._settings
        if settings.pacs:
            self._start_loop("forwarding", self.forward_revisions, _FORWARD_INTERVAL_SECONDS)
        if self._listener is None:
            return
        self._listener.start()
        logger.info(
            "Receiving DICOM as %s on %s port %d.", settings.ae_title, settings.host, self.port
        )
        if not (settings.tls_cert or is_loopback(settings.host)):
            logger.warning("Without --dicom-tls-cert, senders transfer scans unencrypted.")
        # Only the receiving server sweeps: another on this data directory lacks its retention time.
        interval_seconds = max(
            settings.retention_days * SECONDS_PER_DAY, _MIN_SWEEP_INTERVAL_SECONDS
        )
        interval_seconds = min(interval_seconds, _MAX_SWEEP_INTERVAL_SECONDS)
        self._start_loop("retention", self.retention.delete_expired_series, interval_seconds)

    def stop(self) -> None:
        self._stopping.set()
        if self._listener:
            self._listener.stop()
        for thread in self._threads:
            thread.join(_STOP_TIMEOUT_SECONDS)

    def forward_revisions(self) -> None:
        self._forwarder.forward_revisions(self._stopping.is_set)

    def _start_loop(self, name: str, task: Callable[[], None], interval_seconds: float) -> None:
        def run_loop() -> None:
            while not self._stopping.is_set():
                try:
                    task()
                except Exception as error:
                    log_exception(name, error)
                    self._stopping.wait(max(interval_seconds, _ERROR_DELAY_SECONDS))
                else:
                    self._stopping.wait(interval_seconds)

        self._threads.append(threading.Thread(target=run_loop, name=name, daemon=True))
        self._threads[-1].start()
