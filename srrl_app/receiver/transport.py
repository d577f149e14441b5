"""Replace the slow parts of a pynetdicom association's transport, and bound its input.

pynetdicom reads 4 KiB at a time, limits the size of neither a PDU nor a message, and polls the
socket and the message queue every millisecond.
"""

import queue
import select
import socket
import ssl
from contextlib import suppress
from typing import Any, override

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket

_MAX_PDU_BYTES = 16 * 2**20  # above the negotiated length, which some senders exceed
_POLL_INTERVAL_SECONDS = 0.02  # delays only the end of an association


class BlockingTransport(AssociationSocket):
    """Construct it before the association starts, and call `close_wakeup` after it has ended."""

    def __init__(
        self, association: Association, connection: socket.socket, max_message_bytes: int
    ) -> None:
        association.dul.event_queue = queue.Queue()  # the base class queues the connection again
        super().__init__(association, client_socket=connection)
        self.has_exceeded_limit = False
        self._connection, self._max_message_bytes = connection, max_message_bytes
        self._unanswered_bytes = 0
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        association.dul.socket = self
        association.dul.to_provider_queue = _WakingQueue(self._wakeup_writer)
        association.dimse.msg_queue = _WaitingQueue()
        association.bind(evt.EVT_DIMSE_SENT, self._reset_byte_count)

    @property
    @override
    def ready(self) -> bool:
        """Wait for input, or for a PDU to send."""
        connection = self._connection
        has_decrypted_input = isinstance(connection, ssl.SSLSocket) and connection.pending()
        if self.event_queue.empty() and not has_decrypted_input:
            with suppress(OSError, ValueError):  # the base class reports a closed socket
                sources = [connection, self._wakeup_reader]
                if self._wakeup_reader in select.select(sources, [], [], _POLL_INTERVAL_SECONDS)[0]:
                    self._wakeup_reader.recv(1024)
        return super().ready

    @override
    def recv(self, nr_bytes: int) -> bytearray:
        self._unanswered_bytes += nr_bytes
        if nr_bytes > _MAX_PDU_BYTES or self._unanswered_bytes > self._max_message_bytes:
            self.has_exceeded_limit = True
            raise ConnectionAbortedError
        buffer, offset = bytearray(nr_bytes), 0
        while offset < nr_bytes:
            # A sender that uses Nagle's algorithm would wait 40 ms for each delayed ACK.
            if hasattr(socket, "TCP_QUICKACK"):
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
            if not (count := self._connection.recv_into(memoryview(buffer)[offset:])):
                return buffer[:offset]
            offset += count
        return buffer

    def close_wakeup(self) -> None:
        self._wakeup_reader.close()
        self._wakeup_writer.close()

    def _reset_byte_count(self, _: evt.Event) -> None:
        self._unanswered_bytes = 0


class _WakingQueue(queue.Queue[Any]):
    def __init__(self, wakeup_writer: socket.socket) -> None:
        super().__init__()
        self._wakeup_writer = wakeup_writer
        wakeup_writer.setblocking(False)

    @override
    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        super().put(item, block, timeout)
        with suppress(OSError):
            self._wakeup_writer.send(b"\0")


class _WaitingQueue(queue.Queue[Any]):
    @override
    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return super().get(True, timeout if block else _POLL_INTERVAL_SECONDS)
