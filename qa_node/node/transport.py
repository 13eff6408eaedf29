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
import struct
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA

from qa_node.imaging.elements import Elements

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 2**20
IN_MEMORY_BYTES = 2**24
_MAX_COMMAND_BYTES = 2**16
_IDLE_SECONDS = 0.005
_ESTABLISHED, _LAST_OF_COMMAND = "Sta6", b"\3"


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


def _send_at_once(event: evt.Event) -> None:
    """With Nagle's algorithm, each small message waits about 40 ms for the peer's delayed acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def prepare_call(event: evt.Event) -> None:
    """For an outgoing association, whose own thread could else take a quick response from under the caller."""
    _send_at_once(event)
    dimse: Any = event.assoc.dimse
    get = dimse.get_msg
    dimse.get_msg = lambda block=False: get(block) if block else (None, None)


def adopt(event: evt.Event, tls: ssl.SSLContext | None, timeout_seconds: float, folder: Path, limit: int) -> None:
    """Prepares an accepted connection, in its own thread: a stalled TLS handshake then holds up no one else."""
    association: Any = event.assoc
    link, address = association.dul.socket, association.requestor.address
    _send_at_once(event)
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
    _Connection(association, folder, limit)


class _Connection:
    """Takes over an association's reads, waits and C-STORE commands. State machine and services stay pynetdicom's."""

    def __init__(self, association: Any, folder: Path, limit: int) -> None:
        self._folder, self._limit, self._address = folder, limit, association.requestor.address
        self._dul, self._dimse, self._link = dul, dimse, link = (
            association.dul,
            association.dimse,
            association.dul.socket,
        )
        self._requestor = association.requestor
        self._has_event, self._receive, self._send = dul._is_transport_event, dimse.receive_primitive, dimse.send_msg
        link.recv, dul._is_transport_event, dul._run_loop_delay = self._recv, self._wait_for_event, 0
        dimse.receive_primitive, dimse.send_msg, dimse.msg_queue = self._take, self._respond, _Messages(association)

    def _recv(self, count: int) -> bytearray:
        if count > MAX_PDU_BYTES:
            log.warning(
                "dropped %s: it announced a PDU of %d bytes; the limit is %d", self._address, count, MAX_PDU_BYTES
            )
            raise OSError
        if self._dimse.message is None:
            self._acknowledge_at_once()
        buffer, filled = bytearray(count), 0
        while filled < count and (more := self._link.socket.recv_into(memoryview(buffer)[filled:])):
            filled += more
        return buffer if filled == count else buffer[:filled]

    def _acknowledge_at_once(self) -> None:
        """Else a sender with Nagle's algorithm stalls for 40 ms on each instance.

        A plain pynetdicom sender is left to stall: on a busy machine it loses quick responses (see `prepare_call`).
        """
        name = self._requestor.implementation_version_name or ""
        if hasattr(socket, "TCP_QUICKACK") and not name.startswith("PYNETDICOM"):
            self._link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _wait_for_event(self) -> bool:
        dul = self._dul
        if not dul.event_queue.empty():
            return bool(self._has_event())
        try:
            connection = self._link.socket
            pending = isinstance(connection, ssl.SSLSocket) and connection.pending()
            ready = pending or select.select([connection], [], [], _IDLE_SECONDS)[0]
        except (OSError, TypeError, ValueError):  # it has been closed
            ready = select.select([], [], [], _IDLE_SECONDS)[0]
        if not (ready and dul.state_machine.current_state == _ESTABLISHED):
            return bool(self._has_event())
        dul._read_pdu_data()
        return True

    def _take(self, primitive: Any) -> None:
        dimse = self._dimse
        if dimse.message is None:
            dimse.message = message = DIMSEMessage()
            message.data_set = Incoming(self._folder, self._limit)
            message.message_to_primitive = lambda: _primitive(dimse.message)  # type: ignore[method-assign]
        try:
            if dimse.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
                raise ValueError
            self._receive(primitive)
        except Exception:  # the association boundary
            log.warning("dropped %s: it sent a malformed message", self._address)
            self._dul.event_queue.put("Evt19")

    def _respond(self, primitive: Any, context_id: int) -> None:
        command = store_response(primitive) if isinstance(primitive, C_STORE) else None
        if command is None or 0 < self._dimse.maximum_pdu_size < len(command) + 6:
            return self._send(primitive, context_id)
        data = P_DATA()
        data.presentation_data_value_list.append((context_id, _LAST_OF_COMMAND + command))
        self._dul.send_pdu(data)


class _Messages(queue.Queue):
    """A C-STORE is served by the thread that read it; the association's own thread waits for the rest."""

    def __init__(self, association: Any) -> None:
        super().__init__()
        self._association = association

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        if isinstance(item[1], C_STORE):
            self._association._serve_request(item[1], item[0])
        else:
            super().put(item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return super().get(True, timeout if block else 4 * _IDLE_SECONDS)


def _primitive(message: Any) -> Any:
    """For a C-STORE request, only the values that the node uses. pynetdicom converts and validates them all."""
    if not isinstance(message, C_STORE_RQ):
        return DIMSEMessage.message_to_primitive(message)
    command, request = Elements(message.encoded_command_set.getvalue()), C_STORE()
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = (UID(command.strings(tag)[0]) for tag in (2, 0x1000))
    request.MessageID, request.DataSet = int.from_bytes(command.raw(0x0110), "little"), message.data_set
    return request


def store_response(response: Any) -> bytes:
    """The command set of a C-STORE-RSP. pynetdicom takes longer over it than over the request and its image."""
    uids = (
        str(each).encode("latin-1", "replace")
        for each in (response.AffectedSOPClassUID, response.AffectedSOPInstanceUID)
    )
    sop_class, sop_uid = (each + b"\0" * (len(each) % 2) for each in uids)
    words = {0x0100: 0x8001, 0x0120: response.MessageIDBeingRespondedTo, 0x0800: 0x0101, 0x0900: response.Status}
    values = {0x0002: sop_class, **{number: struct.pack("<H", word) for number, word in words.items()}, 0x1000: sop_uid}
    body = b"".join(struct.pack("<HHI", 0, number, len(value)) + value for number, value in values.items())
    return struct.pack("<HHII", 0, 0, 4, len(body)) + body
