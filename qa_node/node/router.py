"""Send the images that a route is owed. gate.py decides which those are."""

import io
import logging
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from qa_node.imaging.sources import ByteRange
from qa_node.node import spool
from qa_node.node.contexts import MR_CLASSES
from qa_node.node.encoding import FileHeader, read_file_header
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.routings import Routing
from qa_node.node.peers import PeerError, is_stored, tls_context
from qa_node.node.store_scu import MAX_CONTEXTS, Context, StoreAssociation, storing
from qa_node.runtime.addresses import Peer
from qa_node.runtime.failures import log_failure
from qa_node.settings import Route, Settings

log = logging.getLogger(__name__)

_UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
_CHUNK_BYTES = 2**22
_OUT_OF_RESOURCES = range(0xA700, 0xA800)
_BYTES_PER_VALUE = {"OW": 2, "OF": 4, "OL": 4, "OD": 8, "OV": 8}


class _DamagedSpoolError(Exception):
    """An object is no longer in the spool as it was received."""


class _Outgoing(NamedTuple):
    stored: StoredObject
    file: ByteRange
    header: FileHeader


class Router:
    """Sends on one route. Each study goes over one association, so that the destination sees where it ends."""

    def __init__(self, route: Route, settings: Settings, ledger: Ledger, stopping: threading.Event) -> None:
        self._route, self._settings, self._ledger, self._stopping = route, settings, ledger, stopping
        self._folder = DataFolder(settings.data_folder())

    def send_due(self) -> None:
        """Sends each study that is due. One that fails is tried again later, and does not delay the others."""
        while not self._stopping.is_set() and (routing := self._ledger.routings.next_due(self._route.label)):
            try:
                self._send_study(routing)
            except _DamagedSpoolError:
                log.error("study %s: its spool is damaged or gone, so routing has stopped", routing.study_id)
                self._ledger.studies.queue_after_damage(routing.study_id)
            except PeerError as error:
                self._retry_later(routing, str(error))
            except Exception as error:  # no study may end the route
                log_failure(f"study {routing.study_id}: routing", error)
                self._retry_later(routing, f"the node failed with {type(error).__name__}; see its log")

    def _retry_later(self, routing: Routing, why: str) -> None:
        pause = self._ledger.routings.attempt_failed(routing, why)
        log.warning("study %s: not routed to %s (%s); next try in %d s", routing.study_id, routing.route, why, pause)

    def _send_study(self, routing: Routing) -> None:
        objects, contexts = _first_batch(self._folder.spool(routing.study_id), self._ledger.routings.owed(routing))
        if objects:
            # Many AI products take nothing but MR images. That must not keep the images from them.
            has_begun = "sent" in self._ledger.routings.outcomes(routing.study_id, routing.route).values()
            may_omit = has_begun or any(each.header.sop_class in MR_CLASSES for each in objects)
            peer, settings = Peer.parse(self._route.to), self._settings
            tls = tls_context(settings, server=False) if self._route.tls else None
            with storing(peer, settings.ae_title, contexts, tls, settings.network_timeout_seconds) as association:
                self._send_objects(association, routing, objects, may_omit=may_omit)
        if self._ledger.routings.finish(routing):
            log.info("study %s: %d objects routed to %s", routing.study_id, len(objects), routing.route)

    def _send_objects(
        self, association: StoreAssociation, routing: Routing, objects: list[_Outgoing], *, may_omit: bool
    ) -> None:
        """Records each answer before it sends the next object. With `may_omit`, a refused non-MR object is left out."""
        next_is_intact = _is_intact(objects[0])
        for outgoing, following in zip(objects, [*objects[1:], None], strict=True):
            if not next_is_intact:
                raise _DamagedSpoolError
            if self._stopping.is_set():
                raise PeerError("the node was stopped")
            refusal = _request(association, outgoing)
            next_is_intact = following is None or _is_intact(following)  # while the peer is busy with the request
            refusal = refusal or _refusal_in(association.status())
            if refusal and (outgoing.header.sop_class in MR_CLASSES or not may_omit):
                raise PeerError(refusal)
            self._ledger.routings.set_outcome(routing, outgoing.file.name, "refused" if refusal else "sent")


def _first_batch(path: Path, owed: list[StoredObject]) -> tuple[list[_Outgoing], list[Context]]:
    """Returns as many of the objects as one association can carry, and the presentation contexts that they need."""
    objects: list[_Outgoing] = []
    contexts: set[Context] = set()
    for stored in owed:
        if stored.offset is None:
            raise _DamagedSpoolError
        file = ByteRange(path, stored.offset, stored.length, stored.sop_uid)
        try:
            header = read_file_header(file)
        except Exception:  # the node wrote this header itself, so any error means damage
            raise _DamagedSpoolError from None
        needed = {(header.sop_class, syntax) for syntax in (header.syntax, *_UNCOMPRESSED)}
        if not needed <= contexts:
            if not _is_intact(_Outgoing(stored, file, header)):  # no damaged UID may be proposed
                raise _DamagedSpoolError
            if len(contexts | needed) > MAX_CONTEXTS:
                break
            contexts |= needed
        objects.append(_Outgoing(stored, file, header))
    return objects, sorted(contexts)


def _is_intact(outgoing: _Outgoing) -> bool:
    file, stored = outgoing.file, outgoing.stored
    return spool.verified_record(file.place, file.offset, stored.sop_uid, stored.checksum) is not None


def _request(association: StoreAssociation, outgoing: _Outgoing) -> str | None:
    """Sends an object in its own transfer syntax or, if the peer does not take that, uncompressed.

    Returns None if it has been sent, and else why the peer cannot take it.
    """
    _, file, header = outgoing
    syntaxes = [each for each in (header.syntax, *_UNCOMPRESSED) if (header.sop_class, each) in association.accepted]
    if not syntaxes:
        return f"it does not accept {header.sop_class.name}"
    if syntaxes[0] == header.syntax:
        parts, length = _data_set(file, header.length), file.length - header.length
    elif converted := _converted(file, syntaxes[0]):
        parts, length = iter([converted]), len(converted)
    else:
        return f"it does not accept {header.syntax.name}, and the node cannot convert the object"
    association.request((header.sop_class, syntaxes[0]), file.name, parts, length)
    return None


def _refusal_in(status: int) -> str | None:
    """Returns None if the peer has stored the object, and else the status. A passing failure raises PeerError."""
    if status in _OUT_OF_RESOURCES:
        raise PeerError(f"status {status:04X}")
    return None if is_stored(status) else f"status {status:04X}"


def _data_set(file: ByteRange, start: int) -> Iterator[bytes]:
    for offset in range(start, file.length, _CHUNK_BYTES):
        yield file.read(offset, min(_CHUNK_BYTES, file.length - offset))


def _converted(file: ByteRange, syntax: UID) -> bytes | None:
    """Returns the data set in an uncompressed, little-endian syntax, with the same pixels and UIDs, or else None."""
    dataset = pydicom.dcmread(io.BytesIO(file.read()))
    stored_syntax = dataset.file_meta.TransferSyntaxUID
    if stored_syntax.is_compressed and "PixelData" in dataset:
        try:
            dataset.decompress(generate_instance_uid=False)
        except (NotImplementedError, RuntimeError, ValueError):  # no decoder, or no valid pixel data
            return None
    elif not stored_syntax.is_little_endian:
        for element in dataset.iterall():  # pydicom converts numbers, but leaves these values as they are
            if element.value and (size := _BYTES_PER_VALUE.get(element.VR)):
                element.value = np.frombuffer(element.value, f">u{size}").astype(f"<u{size}").tobytes()
    output = DicomBytesIO()
    output.is_implicit_VR, output.is_little_endian = syntax.is_implicit_VR, True
    write_dataset(output, dataset)
    return output.getvalue()
