"""Send the images that a route is owed. gate.py decides which those are."""

import copy
import io
import logging
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.association import Association

from qa_node.imaging import fast_codecs
from qa_node.imaging.sources import ByteRange
from qa_node.node import transport
from qa_node.node.encoding import FileHeader, read_file_header
from qa_node.node.folder import DataFolder
from qa_node.node.identity import patient_hash, stored_attributes
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import StoredObject
from qa_node.node.ledger.routings import Outcome, Routing
from qa_node.node.peers import UNCOMPRESSED, NothingAcceptedError, PeerError, calling, failure_in_words, refusal_in
from qa_node.settings import Route, Settings

log = logging.getLogger(__name__)

_MAX_CONTEXTS = 128  # of one association (PS3.8, section 9.3.2.2)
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
            except Exception as error:  # no study may end the route
                why = failure_in_words(f"study {routing.study_id}: routing", error)
                pause = self._ledger.routings.attempt_failed(routing, why)
                log.warning("study %s: not routed to %s (%s); next try in %d s", *routing[:2], why, pause)

    def _send_study(self, routing: Routing) -> None:
        routings, route = self._ledger.routings, self._route
        objects, syntaxes = _first_batch(self._folder.spool(routing.study_id), routings.owed(routing))
        outcomes = routings.outcomes(routing.study_id, routing.route)
        optional = {uid for uid, outcome in outcomes.items() if outcome == Outcome.OPTIONAL}
        if objects:
            contexts = [build_context(*each) for each in syntaxes]  # one syntax each, so the peer cannot prefer another
            seconds = self._settings.network_timeout_seconds
            try:
                with calling(route.to, self._settings, contexts, seconds, with_tls=route.tls) as association:
                    self._send_objects(association, routing, objects, optional)
            except NothingAcceptedError as error:
                for outgoing in objects:
                    self._leave_out(routing, outgoing, str(error), optional)
        with self._ledger.transaction(durable=True):
            if routings.finish(routing.study_id, routing.route):
                log.info("study %s: routed to %s", routing.study_id, routing.route)

    def _send_objects(
        self, association: Association, routing: Routing, objects: list[_Outgoing], optional: Collection[str]
    ) -> None:
        """Records each answer before it sends the next object. An abort tells the peer that the study is not whole."""
        try:
            for outgoing in objects:
                if not outgoing.stored.verified_in(outgoing.file.place):
                    raise _DamagedSpoolError
                if self._stopping.is_set():
                    raise PeerError("the node was stopped")
                patient = patient_hash(stored_attributes(outgoing.file))
                if refusal := _send(association, outgoing):
                    self._leave_out(routing, outgoing, refusal, optional)
                else:
                    self._ledger.routings.set_outcome(routing, outgoing.file.name, Outcome.SENT, patient)
        except BaseException:
            association.abort()
            raise

    def _leave_out(self, routing: Routing, outgoing: _Outgoing, refusal: str, optional: Collection[str]) -> None:
        """Many AI products take only some kinds of image. That must not keep the dynamic run from them."""
        if outgoing.file.name not in optional:
            raise PeerError(refusal)
        self._ledger.routings.set_outcome(routing, outgoing.file.name, Outcome.REFUSED)


def _first_batch(path: Path, owed: list[StoredObject]) -> tuple[list[_Outgoing], list[tuple[UID, UID]]]:
    """Returns as many of the objects as one association can carry, and the SOP classes and syntaxes that they need."""
    objects: list[_Outgoing] = []
    contexts: set[tuple[UID, UID]] = set()
    for stored in owed:
        if stored.offset is None:
            raise _DamagedSpoolError
        file = ByteRange(path, stored.offset, stored.length, stored.sop_uid)
        try:
            header = read_file_header(file)
        except Exception:  # the node wrote this header itself, so any error means damage
            raise _DamagedSpoolError from None
        needed = {(header.sop_class, syntax) for syntax in (header.syntax, *UNCOMPRESSED)}
        if not needed <= contexts:
            if not stored.verified_in(path):  # no damaged UID may be proposed
                raise _DamagedSpoolError
            if len(contexts | needed) > _MAX_CONTEXTS:
                break
            contexts |= needed
        objects.append(_Outgoing(stored, file, header))
    return objects, sorted(contexts)


def _send(association: Association, outgoing: _Outgoing) -> str | None:
    """Sends an object in its own transfer syntax or, if the peer does not take that, uncompressed.

    Returns None if the peer has stored it, and else why it does not take it. A passing failure raises PeerError.
    """
    _, file, header = outgoing
    of_class = [each for each in association.accepted_contexts if each.abstract_syntax == header.sop_class]
    contexts = {each.transfer_syntax[0]: each for each in of_class}
    syntax = next((each for each in (header.syntax, *UNCOMPRESSED) if each in contexts), None)
    if syntax is None:
        return f"it does not accept {header.sop_class.name}"
    if syntax == header.syntax:
        data_set = file.read(header.length, file.length - header.length)
        data_set += bytes(len(data_set) % 2)  # a deflated one may lack its padding (PS3.5, section A.5)
    elif not (data_set := _converted(file, syntax)):
        return f"it does not accept {header.syntax.name}, and the node cannot convert the object"
    try:
        status = transport.store(association, contexts[syntax], file.name, data_set)
    except OSError as error:
        raise PeerError("no answer" if isinstance(error, TimeoutError) else "it closed the connection") from None
    if status in _OUT_OF_RESOURCES:
        raise PeerError(refusal_in(status))
    return refusal_in(status)


def _converted(file: ByteRange, syntax: UID) -> bytes:
    """Returns the data set uncompressed and little-endian, with the same pixels and UIDs; or nothing if it cannot."""
    dataset = pydicom.dcmread(io.BytesIO(file.read()))
    stored_syntax = dataset.file_meta.TransferSyntaxUID
    if stored_syntax.is_compressed:
        if not _decompress(dataset, dataset.file_meta):
            return b""
    elif not stored_syntax.is_little_endian:
        for element in dataset.iterall():  # pydicom converts numbers, but leaves these values as they are
            if element.value and (size := _BYTES_PER_VALUE.get(element.VR)):
                element.value = np.frombuffer(element.value, f">u{size}").astype(f"<u{size}").tobytes()
    output = DicomBytesIO()
    output.is_implicit_VR, output.is_little_endian = syntax.is_implicit_VR, True
    write_dataset(output, dataset)
    return output.getvalue()


def _decompress(item: Dataset, file_meta: FileMetaDataset) -> bool:
    """Decompresses the pixels of a data set and of its icons. Returns False if its own pixels cannot be decoded.

    An icon that cannot be decoded is left out.
    """
    for sequence in [element for element in item if element.VR == "SQ"]:
        if not all(_decompress(inner, file_meta) for inner in sequence.value):
            del item[sequence.tag]
    if "PixelData" in item and item["PixelData"].is_undefined_length:
        item.file_meta = copy.deepcopy(file_meta)
        for plugin in (fast_codecs.NAME, ""):  # "" stands for any of pydicom's own plugins
            with suppress(AttributeError, NotImplementedError, RuntimeError, ValueError):
                item.decompress(generate_instance_uid=False, decoding_plugin=plugin)
                return True
        return False
    return True
