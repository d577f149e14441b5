"""The Storage SCP: C-ECHO and C-STORE on a listening socket."""

import logging
import socket
import threading
from collections import Counter
from contextlib import suppress
from typing import Any, cast, override

from pydicom import Dataset
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from srrl_app.errors import SrrlError
from srrl_app.receiver.instances import InstanceRefusedError, StoreStatus, parse_instance
from srrl_app.receiver.negotiation import build_supported_contexts
from srrl_app.receiver.settings import DicomSettings
from srrl_app.receiver.storage import InstanceStore
from srrl_app.receiver.transport import BlockingTransport

_logger = logging.getLogger("srrl")
_PDU_BYTES = 2**20
_CONNECTIONS_PER_ASSOCIATION = 4  # those beyond `max_associations` get a rejection
_REJECT_CALLING_TITLE = 0x01, 0x01, 0x03  # permanent, by the service user: PS3.8 9.3.4


class Listener(ThreadedAssociationServer):
    """Call `serve_forever`. Its threads hold the GIL for most of a transfer."""

    daemon_threads = True

    def __init__(self, bound: socket.socket, settings: DicomSettings, store: InstanceStore) -> None:
        self.settings, self.store, self._bound_socket = settings, store, bound
        self.transfers = _Transfers(store)
        self.tls_context = settings.create_listener_context()
        self.connection_slots = threading.Semaphore(
            settings.max_associations * _CONNECTIONS_PER_ASSOCIATION
        )
        entity = AE(settings.ae_title)
        entity.require_called_aet = True
        entity.maximum_associations = settings.max_associations
        entity.maximum_pdu_size = _PDU_BYTES
        entity.network_timeout = settings.timeout_seconds
        entity._servers.append(self)  # as `AE.start_server` does; `shutdown` removes it
        contexts = [build_context(Verification)]  # `_handle_request` replaces them
        super().__init__(
            entity, bound.getsockname(), settings.ae_title, contexts, request_handler=_Connection
        )

    @override
    def server_bind(self) -> None:
        cast(socket.socket, self.socket).close()
        self.socket = self._bound_socket

    @override
    def server_activate(self) -> None:
        self._bound_socket.listen()


class _Transfers:
    """Counts the open associations of each series. The last one to end starts its quiet time."""

    def __init__(self, store: InstanceStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._association_counts = Counter[str]()
        self._interrupted_uids: set[str] = set()

    def add_association(self, series_uid: str) -> None:
        with self._lock:
            self._association_counts[series_uid] += 1

    def remove_association(self, series_uids: set[str], interrupted_uids: set[str]) -> None:
        with self._lock:
            self._association_counts -= Counter(series_uids)
            self._interrupted_uids |= interrupted_uids
            ended_uids = series_uids - self._association_counts.keys()
            interrupted_uids = ended_uids & self._interrupted_uids
            self._interrupted_uids -= ended_uids
            with suppress(SrrlError):  # on a full disk, the longer quiet time applies
                self._store.end_transfers(ended_uids - interrupted_uids, is_interrupted=False)
                self._store.end_transfers(interrupted_uids, is_interrupted=True)


class _Connection(RequestHandler):
    """Its thread lasts as long as the association."""

    server: Listener
    request: socket.socket

    @override
    def setup(self) -> None:
        self._settings, self._host = self.server.settings, self.client_address[0]
        self._series_uids: set[str] = set()
        self._incomplete_uids: set[str | None] = set()  # None for an instance of unknown series
        self._stored_count = 0
        self._refusal_counts = Counter[str]()

    @override
    def handle(self) -> None:
        if not self._settings.allows_sender(self._host):
            self._log_problem("its address is not in --dicom-allow")
        elif not self.server.connection_slots.acquire(blocking=False):
            self._log_problem("there are too many connections")
        else:
            try:
                self._serve_association()
            except OSError as error:
                self._log_problem(getattr(error, "reason", None) or type(error).__name__)
            finally:
                self.server.connection_slots.release()

    @override
    def finish(self) -> None:
        self.request.close()

    def _serve_association(self) -> None:
        self.request.settimeout(self._settings.timeout_seconds)
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # pynetdicom's own handshake has no timeout, and blocks every other sender.
        if context := self.server.tls_context:
            self.request = context.wrap_socket(self.request, server_side=True)
        association = self._create_association()
        transport = BlockingTransport(association, self.request, self._settings.max_instance_bytes)
        association.bind(evt.EVT_REQUESTED, self._handle_request)
        association.bind(evt.EVT_C_STORE, self._handle_store)
        association.start()
        association.join()
        transport.close_wakeup()
        if transport.has_exceeded_limit:
            self._log_problem("a PDU or an instance exceeds the size limit")
        self._end_association(association)

    def _handle_request(self, event: evt.Event) -> None:
        association, request = event.assoc, cast(Any, event.assoc.requestor.primitive)
        if self._settings.allows_sender(self._host, request.calling_ae_title):
            proposals = request.presentation_context_definition_list
            association.acceptor.supported_contexts = build_supported_contexts(proposals)
        else:
            association.acse.send_reject(*_REJECT_CALLING_TITLE)
            association.kill()  # waits until the rejection has been sent

    def _handle_store(self, event: evt.Event) -> int | Dataset:
        series_uid = None
        try:
            content = event.encoded_dataset()
            file = parse_instance(content)
            if (series_uid := file.tags["SeriesInstanceUID"]) not in self._series_uids:
                self._series_uids.add(series_uid)
                self.server.transfers.add_association(series_uid)
            if file.tags["SOPInstanceUID"] != cast(C_STORE, event.request).AffectedSOPInstanceUID:
                comment = "SOPInstanceUID differs from AffectedSOPInstanceUID"
                raise InstanceRefusedError(StoreStatus.DATASET_MISMATCH, comment)
            self.server.store.store_instance(file, content)
        except InstanceRefusedError as error:
            self._incomplete_uids.add(series_uid)
            self._refusal_counts[error.comment] += 1
            response = Dataset()
            response.Status, response.ErrorComment = int(error.status), error.comment
            return response
        self._stored_count += 1
        return StoreStatus.SUCCESS

    def _end_association(self, association: Association) -> None:
        interrupted_uids = self._series_uids
        if association.is_released and None not in self._incomplete_uids:
            interrupted_uids = self._series_uids & self._incomplete_uids
        self.server.transfers.remove_association(self._series_uids, interrupted_uids)
        if association.is_rejected:
            reason = cast(Any, association.acceptor.primitive).reason_str
            self._log_problem(f"the association was rejected: {reason}")
        for comment, count in self._refusal_counts.items():
            self._log_problem(f"{count} instances were refused: {comment}")
        if self._series_uids:
            values = self._host, self._stored_count, association.is_released
            _logger.info("dicom sender=%s stored=%d released=%s", *values)

    def _log_problem(self, cause: str) -> None:
        _logger.warning("dicom sender=%s failed: %s", self._host, cause)
