"""Everything that reaches inside pynetdicom: bounded reads, timeouts, and waiting without polling.

Unchanged, it reads 4 kB at a time, believes any PDU length, waits for ever on a stalled peer, holds a whole object
in memory, and passes each message between two threads that each sleep 1 ms.
"""

import io
import logging
import queue
import select
import socket
import ssl
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pynetdicom import evt
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 2**20
IN_MEMORY_BYTES = 2**24
_MAX_COMMAND_BYTES = 2**16
_IDLE_SECONDS = 0.005


class Incoming(io.BytesIO):
    """An arriving data set. Its start stays in memory, the rest goes to disk, and past `limit` it is only counted."""

    def __init__(self, folder: Path, limit: int) -> None:
        super().__init__()
        self._folder, self._limit = folder, limit
        self._rest: IO[bytes] | None = None
        self.length = self.crc = 0
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        self.length, self.crc = self.length + len(data), zlib.crc32(data, self.crc)
        if self.length <= IN_MEMORY_BYTES:
            super().write(data)
        elif self.length <= self._limit and not self.error:
            try:
                self._rest = self._rest or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                self._rest.write(data)
            except OSError as error:
                self.error = error
        return len(data)

    def parts(self) -> Iterator[bytes]:
        yield self.getvalue()
        if self.error:
            raise self.error
        if rest := self._rest:
            rest.seek(0)
            yield from iter(lambda: rest.read(IN_MEMORY_BYTES), b"")


def send_at_once(event: evt.Event) -> None:
    """With Nagle's algorithm, each small message waits about 40 ms for the peer's delayed acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def adopt(event: evt.Event, tls: ssl.SSLContext | None, timeout_seconds: float, folder: Path, limit: int) -> None:
    """Prepares an accepted connection, in its own thread: a stalled TLS handshake then holds up no one else."""
    association: Any = event.assoc
    dul, dimse, link, address = (
        association.dul,
        association.dimse,
        association.dul.socket,
        association.requestor.address,
    )
    send_at_once(event)
    link.socket.settimeout(timeout_seconds)
    if tls:
        link.socket = tls.wrap_socket(link.socket, server_side=True, do_handshake_on_connect=False)
        try:
            link.socket.do_handshake()
        except OSError as error:
            log.warning(
                "rejected %s: expected TLS with a trusted certificate, got: %s",
                address,
                getattr(error, "reason", error),
            )
            link.socket.close()
    has_event, receive = dul._is_transport_event, dimse.receive_primitive

    def recv(count: int) -> bytearray:
        if count > MAX_PDU_BYTES:
            log.warning("dropped %s: it announced a PDU of %d bytes; the limit is %d", address, count, MAX_PDU_BYTES)
            raise OSError
        buffer, filled = bytearray(count), 0
        while filled < count and (more := link.socket.recv_into(memoryview(buffer)[filled:])):
            filled += more
        return buffer if filled == count else buffer[:filled]

    def wait_for_event() -> bool:
        if has_event():
            return True
        if dul.event_queue.empty():
            try:
                select.select([link.socket], [], [], _IDLE_SECONDS)
            except (OSError, TypeError, ValueError):  # it has been closed
                select.select([], [], [], _IDLE_SECONDS)
        return False

    def receive_and_store(primitive: Any) -> None:
        if dimse.message is None:
            dimse.message = DIMSEMessage()
            dimse.message.data_set = Incoming(folder, limit)
        try:
            if dimse.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
                raise ValueError
            receive(primitive)
        except Exception:  # the association boundary
            log.warning("dropped %s: it sent a malformed message", address)
            dul.event_queue.put("Evt19")

    class Messages(queue.Queue):
        """A C-STORE is served by the thread that read it; the association's own thread waits for the rest."""

        def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
            if isinstance(item[1], C_STORE):
                association._serve_request(item[1], item[0])
            else:
                super().put(item)

        def get(self, block: bool = True, timeout: float | None = None) -> Any:
            return super().get(True, timeout if block else 4 * _IDLE_SECONDS)

    link.recv, dul._is_transport_event, dul._run_loop_delay = recv, wait_for_event, 0
    dimse.receive_primitive, dimse.msg_queue = receive_and_store, Messages()
