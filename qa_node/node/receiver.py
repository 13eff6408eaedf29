"""The storage SCP. It answers Success only once an instance is on disk."""

import hashlib
import io
import logging
import socket
import sqlite3
import threading
import zlib
from collections import defaultdict
from typing import cast

from pydicom.filereader import read_dataset
from pydicom.uid import UID
from pynetdicom import AE, AllStoragePresentationContexts, _config, build_context, evt, register_uid
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.service_class import StorageServiceClass

from qa_node import __version__
from qa_node.errors import UsageError
from qa_node.identifiers import opaque_id
from qa_node.node import contexts, spool
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, DOES_NOT_MATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000
MAX_ASSOCIATIONS = 32
_STUDY_UID = 0x0020000D
_MAX_INFLATED_HEADER = 2**24
_STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}


def new_ae(title: str) -> AE:
    _config.LOG_HANDLER_LEVEL = "none"
    ae = AE(title)
    ae.implementation_class_uid = contexts.IMPLEMENTATION_CLASS_UID
    ae.implementation_version_name = f"QA_NODE_{__version__}"
    return ae


def send_at_once(event: evt.Event) -> None:
    """With Nagle's algorithm, each small message waits about 40 ms for the peer's delayed acknowledgement."""
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]


class Receiver:
    def __init__(self, settings: Settings, folder: DataFolder, ledger: Ledger) -> None:
        self._settings, self._folder, self._ledger = settings, folder, ledger
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._latest_study: dict[Association, str] = {}
        self._ae = new_ae(settings.ae_title)
        self._ae.maximum_pdu_size = 2**20
        self._ae.maximum_associations = MAX_ASSOCIATIONS
        self._ae.add_supported_context(contexts.VERIFICATION)

    def start(self) -> None:
        indexed = self._ledger.spooled_bytes()
        for path in self._folder.spools.glob("*.spool"):
            for record in spool.recover(path, indexed.get(path.stem, 0)):
                self._ledger.add(path.stem, record)
        handlers = [
            (evt.EVT_CONN_OPEN, send_at_once),
            (evt.EVT_REQUESTED, _offer_storage),
            (evt.EVT_C_STORE, self._store),
        ]
        address = (self._settings.host, self._settings.port)
        try:
            self._ae.start_server(address, block=False, evt_handlers=handlers)  # type: ignore[arg-type]
        except OSError as error:
            raise UsageError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from None

    def stop(self) -> None:
        self._ae.shutdown()

    def sending(self) -> set[str]:
        """The studies that an open association last stored to."""
        for association in [each for each in list(self._latest_study) if not each.is_alive()]:
            del self._latest_study[association]
        return set(self._latest_study.copy().values())

    def _store(self, event: evt.Event) -> int:
        sender, request = event.assoc.requestor.ae_title, cast(C_STORE, event.request)
        try:
            content = request.DataSet.getvalue()  # type: ignore[union-attr]
            study_uid = _study_uid(content, event.context.transfer_syntax)
        except Exception as error:  # the association boundary
            log.warning("refused an object from %r: it cannot be parsed (%s)", sender, type(error).__name__)
            return CANNOT_UNDERSTAND
        if not study_uid:
            log.warning("refused an object from %r: it has no StudyInstanceUID", sender)
            return DOES_NOT_MATCH
        study_id = opaque_id(study_uid)
        label = spool.Label(
            study_uid, str(request.AffectedSOPInstanceUID), sender, hashlib.sha256(content).hexdigest()[:32]
        )
        self._latest_study[event.assoc] = study_id
        try:
            with self._locks[study_id[:3]]:
                if not self._ledger.has(study_id, label):
                    head = bytes(128) + b"DICM" + encode_file_meta(event.file_meta)
                    self._ledger.add(study_id, spool.append(self._folder.spool(study_id), label, head, content))
        except (OSError, sqlite3.Error) as error:
            log.error("study %s: cannot store an object: %s", study_id, error)
            return OUT_OF_RESOURCES
        return SUCCESS


def _offer_storage(event: evt.Event) -> None:
    """Every storage class is taken, vendors' private ones too: one refused object can fail a sender's whole job."""
    asked = {context.abstract_syntax for context in event.assoc.requestor.requested_contexts} - {None}
    private = {sop_class for sop_class in asked if sop_class and sop_class.is_private}
    for sop_class in private - _STORAGE_CLASSES:
        register_uid(sop_class, "Private_" + sop_class.encode().hex(), StorageServiceClass)
    offered = [
        build_context(str(each), contexts.transfer_syntaxes(str(each))) for each in asked & _STORAGE_CLASSES | private
    ]
    event.assoc.acceptor.supported_contexts = [*event.assoc.acceptor.supported_contexts, *offered]


def _study_uid(content: bytes, syntax: UID) -> str:
    if syntax.is_deflated:
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, _MAX_INFLATED_HEADER)
    dataset = read_dataset(
        io.BytesIO(content), syntax.is_implicit_VR, syntax.is_little_endian, stop_when=lambda tag, *_: tag > _STUDY_UID
    )
    element = dataset.get_item(_STUDY_UID, keep_deferred=True)
    return (element.value or b"").decode("latin-1").strip(" \0") if element else ""
