"""A storage SCU that sends data sets byte for byte as they are stored.

pynetdicom's own SCU passes each PDU through a thread that polls, which is several times too slow for whole studies.
So it only encodes and decodes the negotiation here, and this module writes to the socket (PS3.8, section 9.3).
"""

import socket
import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from pynetdicom import build_context
from pynetdicom.pdu import A_ABORT_RQ, A_ASSOCIATE_AC, A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    ImplementationVersionNameNotification,
    MaximumLengthNotification,
)

from qa_node.imaging.elements import Elements
from qa_node.node import encoding
from qa_node.node.peers import IMPLEMENTATION_VERSION_NAME, TIMEOUT_SECONDS, PeerError
from qa_node.node.transport import MAX_PDU_BYTES
from qa_node.runtime.addresses import Peer
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID

MAX_CONTEXTS = 128
Context = tuple[str, str]  # a SOP class and a transfer syntax

_APPLICATION_CONTEXT = "1.2.840.10008.3.1.1.1"
_ASSOCIATE_AC, _ASSOCIATE_RJ, _P_DATA = 2, 3, 4  # PDU types
_PDU_HEAD, _PDV_HEAD = struct.Struct(">BxI"), struct.Struct(">IBB")
_IS_COMMAND, _IS_LAST = 1, 2  # bits of the message control header
_C_STORE_RQ, _MEDIUM_PRIORITY, _HAS_DATA_SET = 0x0001, 0, 0x0001


@contextmanager
def storing(
    peer: Peer, ae_title: str, contexts: Sequence[Context], tls: ssl.SSLContext | None, answer_seconds: float
) -> Iterator["StoreAssociation"]:
    """Gives an association that proposes each of `contexts`, and releases it afterwards.

    Raises PeerError if there is no connection, or if the peer ends it or is silent for `answer_seconds`.
    """
    try:
        connection = socket.create_connection((peer.host, peer.port), TIMEOUT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            connection = tls.wrap_socket(connection, server_hostname=peer.host)
    except OSError as error:
        raise PeerError(f"no connection ({error.strerror or type(error).__name__})") from None
    with closing(connection):
        association = StoreAssociation(connection)
        association.negotiate(ae_title, peer.ae_title, contexts)
        connection.settimeout(answer_seconds)
        try:
            yield association
        except BaseException:
            association.abort()
            raise
        association.release()


class StoreAssociation:
    """One association. `accepted` maps each context that the peer has accepted to its id."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._fragment_bytes = MAX_PDU_BYTES
        self._message_id = 0
        self.accepted: dict[Context, int] = {}

    def negotiate(self, calling: str, called: str, contexts: Sequence[Context]) -> None:
        """Requests the association. Each context has one transfer syntax, so that the peer cannot prefer another."""
        proposed = {2 * index + 1: context for index, context in enumerate(contexts)}
        self._send(A_ASSOCIATE_RQ(_request(calling, called, proposed)).encode())
        pdu = self._receive()
        if pdu[0] == _ASSOCIATE_RJ:
            raise PeerError(f"the association was rejected; it must know this node as {calling}")
        if pdu[0] != _ASSOCIATE_AC:
            raise PeerError("it closed the connection")
        answer = A_ASSOCIATE_AC()
        answer.decode(pdu)
        for item in answer.presentation_context:
            if item.result == 0 and item.context_id in proposed:
                self.accepted[proposed[item.context_id]] = item.context_id
        limit = answer.to_primitive().maximum_length_received or MAX_PDU_BYTES  # 0 means no limit
        self._fragment_bytes = max(min(limit, MAX_PDU_BYTES) - _PDV_HEAD.size, 2) // 2 * 2

    def request(self, context: Context, sop_uid: str, parts: Iterator[bytes], length: int) -> None:
        """Sends one C-STORE request. `parts` yields the `length` bytes of the data set. Call `status` next."""
        self._message_id = self._message_id % 0xFFFF + 1
        command = encoding.command_set(
            {
                encoding.SOP_CLASS: context[0],
                encoding.COMMAND_FIELD: _C_STORE_RQ,
                encoding.MESSAGE_ID: self._message_id,
                encoding.PRIORITY: _MEDIUM_PRIORITY,
                encoding.DATA_SET_TYPE: _HAS_DATA_SET,
                encoding.SOP_INSTANCE: sop_uid,
            }
        )
        pdus = self._pdus(self.accepted[context], command, _IS_COMMAND, ends_here=True)
        for part in parts:
            length -= len(part)
            pdus += self._pdus(self.accepted[context], part, 0, ends_here=length == 0)
            self._send(b"".join(pdus))
            pdus = []
        if length:
            raise EOFError("the data set is not as long as was said")

    def status(self) -> int:
        """Waits for the response to the last request, and returns its status."""
        status = Elements(self._receive_command()).raw(encoding.STATUS)
        if len(status) != 2:
            raise PeerError("its answer has no status")
        return int.from_bytes(status, "little")

    def release(self) -> None:
        """Ends the association in order. All has been acknowledged by now, so a failure does not matter."""
        with suppress(PeerError):
            self._send(A_RELEASE_RQ().encode())
            self._receive()

    def abort(self) -> None:
        """Tells the peer that the transfer is not complete."""
        pdu = A_ABORT_RQ()
        pdu.source = pdu.reason_diagnostic = 0
        self._connection.settimeout(0)
        with suppress(PeerError):
            self._send(pdu.encode())

    def _pdus(self, context_id: int, content: bytes, control: int, *, ends_here: bool) -> list[bytes | memoryview]:
        """Cuts a command or a part of a data set into P-DATA PDUs. Returns their pieces, to be joined."""
        pieces: list[bytes | memoryview] = []
        for start in range(0, len(content), self._fragment_bytes):
            fragment = memoryview(content)[start : start + self._fragment_bytes]
            is_last = ends_here and start + len(fragment) == len(content)
            pieces += [
                _PDU_HEAD.pack(_P_DATA, _PDV_HEAD.size + len(fragment)),
                _PDV_HEAD.pack(2 + len(fragment), context_id, control | _IS_LAST if is_last else control),
                fragment,
            ]
        return pieces

    def _receive_command(self) -> bytes:
        command = b""
        while len(command) < MAX_PDU_BYTES and (pdu := self._receive())[0] == _P_DATA:
            start = _PDU_HEAD.size
            while start + _PDV_HEAD.size <= len(pdu):
                length, _, control = _PDV_HEAD.unpack_from(pdu, start)
                end = start + 4 + length
                command += pdu[start + _PDV_HEAD.size : end]
                if control & _IS_LAST:
                    return command
                start = end
        raise PeerError("it closed the connection")

    def _send(self, content: bytes) -> None:
        try:
            self._connection.sendall(content)
        except OSError as error:
            raise _broken(error) from None

    def _receive(self) -> bytes:
        """Returns the next whole PDU."""
        head = self._read(_PDU_HEAD.size)
        _, length = _PDU_HEAD.unpack(head)
        if length > MAX_PDU_BYTES:
            raise PeerError("its answer is no DICOM")
        return head + self._read(length)

    def _read(self, count: int) -> bytes:
        content = b""
        try:
            while len(content) < count:
                if hasattr(socket, "TCP_QUICKACK"):  # or a peer with Nagle's algorithm waits 40 ms for each answer
                    self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                if not (more := self._connection.recv(count - len(content))):
                    raise PeerError("it closed the connection")
                content += more
        except OSError as error:
            raise _broken(error) from None
        return content


def _broken(error: OSError) -> PeerError:
    return PeerError("no answer" if isinstance(error, TimeoutError) else "it closed the connection")


def _request(calling: str, called: str, contexts: dict[int, Context]) -> A_ASSOCIATE:
    request = A_ASSOCIATE()
    request.application_context_name = _APPLICATION_CONTEXT
    request.calling_ae_title, request.called_ae_title = calling, called
    definitions = []
    for context_id, (sop_class, syntax) in contexts.items():
        definitions.append(build_context(sop_class, syntax))
        definitions[-1].context_id = context_id
    request.presentation_context_definition_list = definitions
    length = MaximumLengthNotification()
    length.maximum_length_received = MAX_PDU_BYTES
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    request.user_information = [length, implementation, version]
    return request
