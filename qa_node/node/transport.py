"""All code that replaces private parts of pynetdicom, to make transfers fast and to bound their time and memory.

By itself, pynetdicom reads 4 kB at a time, accepts any PDU length, waits for ever for a stalled peer, holds a whole
object in memory, and passes each message between two threads that each sleep for 1 ms.
"""

import io
import logging
import queue
import select
import socket
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from isal.isal_zlib import crc32
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.dimse_messages import C_STORE_RQ, DIMSEMessage
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import StorageServiceClass

from qa_node.imaging.elements import Elements
from qa_node.node import encoding

log = logging.getLogger(__name__)

MAX_PDU_BYTES = 2**20
IN_MEMORY_BYTES = 2**24
_MAX_COMMAND_BYTES = 2**16
_SENT_PDU_BYTES = 2**17  # at most, so that progress shows on a slow link
_IDLE_SECONDS = 0.005
# A state and an event of the DICOM upper layer's state machine (PS3.8, section 9.2).
_ESTABLISHED, _INVALID_PDU = "Sta6", "Evt19"
_C_STORE_RSP, _NO_DATA_SET, _MEDIUM_PRIORITY = 0x8001, 0x0101, 0
_LAST_OF_COMMAND = b"\3"  # the message control header of a command's last fragment


class Incoming(io.BytesIO):
    """A data set that is arriving. Its start stays in memory, and the rest goes to a temporary file in `folder`.

    Past `limit` bytes it is only counted. `length` and `crc` cover all that has arrived.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        super().__init__()
        self._folder, self._limit = folder, limit
        self._rest: IO[bytes] | None = None
        self.length = self.crc = 0
        self.is_moved = False  # its C-STORE request names a C-MOVE as its cause
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        """Adds a fragment. An error of the disk is kept until `parts` is called."""
        self.length, self.crc = self.length + len(data), crc32(data, self.crc)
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
        """Yields the data set's bytes in order. Raises OSError if a part of it could not be stored."""
        yield self.getvalue()
        if self.error:
            raise self.error
        if rest := self._rest:
            rest.seek(0)
            yield from iter(lambda: rest.read(IN_MEMORY_BYTES), b"")


def _send_at_once(event: evt.Event) -> None:
    """Turns off Nagle's algorithm, with which each small message waits about 40 ms for an acknowledgement."""
    connection: Any = event.assoc.dul.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _acknowledge_at_once(connection: socket.socket) -> None:
    """Turns off delayed TCP acknowledgement. With it, a peer that uses Nagle's algorithm waits 40 ms per object."""
    if hasattr(socket, "TCP_QUICKACK"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def prepare_call(event: evt.Event) -> None:
    """Prepares an outgoing association. Bind it to EVT_CONN_OPEN.

    pynetdicom's own thread could otherwise take a quick response from the queue before the caller sees it.
    """
    _send_at_once(event)
    dimse: Any = event.assoc.dimse
    get = dimse.get_msg
    dimse.get_msg = lambda block=False: get(block) if block else (None, None)
    link: Any = event.assoc.dul.socket
    link.socket.settimeout(event.assoc.dimse_timeout)
    receive = link.recv

    def acknowledge_and_receive(count: int) -> bytearray:
        _acknowledge_at_once(link.socket)
        return cast(bytearray, receive(count))

    link.recv = acknowledge_and_receive


def store(association: Any, context: PresentationContext, sop_uid: str, data_set: bytes) -> int:
    """Sends an encoded data set as it is, and returns the status of the C-STORE.

    Raises ConnectionError if the association ends, and TimeoutError after a DIMSE timeout with no progress.
    `Association.send_c_store` would encode the data set again, and let that timeout count the whole transfer.
    """
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID, request.Priority = 1, _MEDIUM_PRIORITY
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = context.abstract_syntax, UID(sop_uid)
    request.DataSet = io.BytesIO(data_set)
    message.primitive_to_message(request)
    if not association.is_established:
        raise ConnectionError
    limit = min(association.dimse.maximum_pdu_size or _SENT_PDU_BYTES, _SENT_PDU_BYTES)  # 0 means no limit
    for fragment in message.encode_msg(cast(int, context.context_id), limit // 2 * 2):
        association.dul.send_pdu(fragment)
    unsent = association.dul.to_provider_queue
    while True:
        unsent_before = unsent.qsize()
        try:
            _, response = association.dimse.msg_queue.get(timeout=association.dimse_timeout)
        except queue.Empty:
            if unsent.qsize() == unsent_before:
                raise TimeoutError from None
            continue
        if not isinstance(response, C_STORE) or response.Status is None:
            raise ConnectionError
        return response.Status


def adopt(event: evt.Event, tls: ssl.SSLContext | None, timeout_seconds: float, folder: Path, limit: int) -> None:
    """Prepares an accepted connection. Bind it to EVT_CONN_OPEN. `folder` and `limit` are those of `Incoming`.

    The TLS handshake runs here, in the connection's own thread, so that a stalled one delays no other sender.
    """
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
    """Replaces how one association reads, waits and handles C-STORE. The state machine stays pynetdicom's."""

    def __init__(self, association: Any, folder: Path, limit: int) -> None:
        self._folder, self._limit, self._address = folder, limit, association.requestor.address
        dul, dimse = association.dul, association.dimse
        self._dul, self._dimse, self._link, self._requestor = dul, dimse, dul.socket, association.requestor
        # The originals are kept for all that is no C-STORE.
        self._has_event, self._receive, self._send = dul._is_transport_event, dimse.receive_primitive, dimse.send_msg
        dul.socket.recv = self._recv
        dul._is_transport_event = self._wait_for_event
        dul._run_loop_delay = 0
        dimse.receive_primitive = self._take_fragment
        dimse.send_msg = self._respond
        dimse.msg_queue = _Messages(association)

    def _recv(self, count: int) -> bytearray:
        """Reads `count` bytes, or fewer if the peer closes the connection."""
        if count > MAX_PDU_BYTES:
            log.warning(
                "dropped %s: it announced a PDU of %d bytes; the limit is %d", self._address, count, MAX_PDU_BYTES
            )
            raise OSError
        # A pynetdicom sender is left to wait, because on a busy machine it loses quick responses (see `prepare_call`).
        is_pynetdicom = (self._requestor.implementation_version_name or "").startswith("PYNETDICOM")
        if self._dimse.message is None and not is_pynetdicom:
            _acknowledge_at_once(self._link.socket)
        buffer, filled = bytearray(count), 0
        while filled < count and (more := self._link.socket.recv_into(memoryview(buffer)[filled:])):
            filled += more
        return buffer if filled == count else buffer[:filled]

    def _wait_for_event(self) -> bool:
        """Waits on the socket, where pynetdicom would sleep. Returns whether the state machine has an event."""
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

    def _take_fragment(self, primitive: Any) -> None:
        """Adds a P-DATA fragment to the current message, whose data set goes into an `Incoming`."""
        dimse = self._dimse
        if dimse.message is None:
            dimse.message = message = DIMSEMessage()
            message.data_set = Incoming(self._folder, self._limit)
            message.message_to_primitive = lambda: _primitive(dimse.message)  # type: ignore[method-assign]
        try:
            if dimse.message.encoded_command_set.tell() > _MAX_COMMAND_BYTES:
                raise ValueError
            self._receive(primitive)
        except Exception:  # a malformed message ends only its own association
            log.warning("dropped %s: it sent a malformed message", self._address)
            self._dul.event_queue.put(_INVALID_PDU)

    def _respond(self, primitive: Any, context_id: int) -> None:
        """Sends a response. That to a C-STORE is encoded here, if it fits into one PDU."""
        command = store_response(primitive) if isinstance(primitive, C_STORE) else None
        if command is None or 0 < self._dimse.maximum_pdu_size < len(command) + 6:
            return self._send(primitive, context_id)
        data = P_DATA()
        data.presentation_data_value_list.append((context_id, _LAST_OF_COMMAND + command))
        self._dul.send_pdu(data)


class _Messages(queue.Queue):
    """The association's queue of messages. A C-STORE skips it, and is served by the thread that read it.

    That is so for any SOP class, whereas pynetdicom would store only those that it knows.
    """

    def __init__(self, association: Any) -> None:
        super().__init__()
        self._association = association

    def put(self, item: Any, block: bool = True, timeout: float | None = None) -> None:
        context_id, message = item
        if isinstance(message, C_STORE):
            StorageServiceClass(self._association).SCP(message, self._association._accepted_cx[context_id])
        else:
            super().put(item)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        return super().get(True, timeout if block else 4 * _IDLE_SECONDS)


def _primitive(message: Any) -> Any:
    """Decodes a message. Of a C-STORE request, it decodes only the values that the node uses, which is faster."""
    if not isinstance(message, C_STORE_RQ):
        return DIMSEMessage.message_to_primitive(message)
    command, request = Elements(message.encoded_command_set.getvalue()), C_STORE()
    request.AffectedSOPClassUID = UID(command.strings(encoding.SOP_CLASS)[0])
    request.AffectedSOPInstanceUID = UID(command.strings(encoding.SOP_INSTANCE)[0])
    request.MessageID = int.from_bytes(command.raw(encoding.MESSAGE_ID), "little")
    request.DataSet = message.data_set
    cast(Incoming, message.data_set).is_moved = bool(command.raw(encoding.MOVE_ORIGINATOR).strip())
    return request


def store_response(response: Any) -> bytes:
    """Returns the encoded command set of a C-STORE-RSP. pynetdicom's encoder takes longer than receiving an image."""
    return encoding.command_set(
        {
            encoding.SOP_CLASS: response.AffectedSOPClassUID,
            encoding.COMMAND_FIELD: _C_STORE_RSP,
            encoding.RESPONDS_TO: response.MessageIDBeingRespondedTo,
            encoding.DATA_SET_TYPE: _NO_DATA_SET,
            encoding.STATUS: response.Status,
            encoding.SOP_INSTANCE: response.AffectedSOPInstanceUID,
        }
    )
