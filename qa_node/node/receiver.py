"""The storage SCP. It answers Success only once an instance is on disk."""

import logging
import sqlite3
import threading
import time
import zlib
from collections import Counter
from typing import cast

from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE

from qa_node.errors import UsageError
from qa_node.imaging.elements import Elements
from qa_node.node import admission, contexts, spool, transport
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.peers import new_ae, tls_context
from qa_node.runtime.identifiers import opaque_id
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, DOES_NOT_MATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000
_STUDY_UID = 0x0020000D
_SILENT_CONNECTIONS = 256


class Receiver:
    """Receives objects into the spools. `counts` has the totals of ("instances", outcome) and ("rejections", cause)."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._folder, self._ledger = settings, DataFolder(settings.data_folder()), ledger
        self._study_locks, self._lock = [threading.Lock() for _ in range(64)], threading.Lock()
        self._open: dict[Association, str | None] = {}
        self._refused_at: dict[str, float] = {}
        self.counts: Counter[tuple[str, str]] = Counter()
        self._ae = new_ae(settings.ae_title)
        self._ae.maximum_pdu_size = transport.MAX_PDU_BYTES
        self._ae.maximum_associations = settings.max_associations + _SILENT_CONNECTIONS
        self._ae.acse_timeout = self._ae.network_timeout = settings.network_timeout_seconds
        self._ae.add_supported_context(contexts.VERIFICATION)

    def start(self) -> None:
        """Indexes what the spools hold beyond the ledger's index, and starts to listen."""
        settings, indexed = self._settings, self._ledger.spooled_bytes()
        for path in self._folder.spools.glob("*.spool"):
            for record in spool.recover(path, indexed.get(path.stem, 0)):
                self._ledger.add(path.stem, record)
        self._ledger.restart_clocks()
        limits = [
            tls_context(settings, server=True),
            settings.network_timeout_seconds,
            self._folder.spools,
            settings.max_instance_bytes,
        ]
        handlers = [
            (evt.EVT_CONN_OPEN, transport.adopt, limits),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_ACCEPTED, lambda event: admission.log_refused_contexts(event.assoc)),
            (evt.EVT_C_STORE, self._store),
        ]
        try:
            self._server = self._ae.start_server((settings.host, settings.port), block=False, evt_handlers=handlers)  # type: ignore[arg-type]
        except OSError as error:
            raise UsageError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None

    def stop(self, grace_seconds: float = 0) -> None:
        """Takes no new association, and gives the open ones time to finish."""
        assert self._server
        self._server.shutdown()
        deadline = time.monotonic() + grace_seconds
        while self.open_associations() and time.monotonic() < deadline:
            time.sleep(0.05)
        for association in self._ae.active_associations:
            if association.dul.socket:
                association.dul.socket.close()

    def open_associations(self) -> list[str | None]:
        """Returns, for each open association, the id of the study that it last stored to."""
        with self._lock:
            self._open = {each: study for each, study in self._open.items() if each.is_alive() and not each.is_released}
            return list(self._open.values())

    def still_coming(self) -> list[str | None]:
        """Returns the ids of the studies that are being sent, or of which a full disk has lately refused a part."""
        since = self._ledger.clock() - self._settings.pair_wait_seconds
        with self._lock:
            self._refused_at = {study: time for study, time in self._refused_at.items() if time > since}
            refused = list(self._refused_at)
        return [*self.open_associations(), *refused]

    def lock_of(self, study_id: str) -> threading.Lock:
        """Returns the lock that must be held to change a study's spool."""
        return self._study_locks[hash(study_id) % len(self._study_locks)]

    def _admit(self, event: evt.Event) -> None:
        association = event.assoc
        self.open_associations()
        with self._lock:
            rejection = admission.rejection_of(association, self._settings, len(self._open))
            if not rejection:
                self._open[association] = None
        if not rejection:
            admission.offer_storage(association)
            return
        request = association.requestor.primitive
        assert request
        offered = f"{request.calling_ae_title}@{association.requestor.address} calling {request.called_ae_title}"
        log.warning("rejected %r: expected %s", offered, rejection.expected)
        self.counts["rejections", rejection.cause] += 1
        association.acse.send_reject(*admission.REJECTIONS[rejection.cause])
        association.kill()

    def _store(self, event: evt.Event) -> int:
        sender, request = event.assoc.requestor.ae_title, cast(C_STORE, event.request)
        content = cast(transport.Incoming, request.DataSet)

        def refuse(status: int, outcome: str, why: str) -> int:
            log.warning("refused an object from %r with status %04X: %s", sender, status, why)
            self.counts["instances", outcome] += 1
            return status

        if content.length > self._settings.max_instance_bytes:
            why = f"it has {content.length / 1e6:.0f} MB; max_instance_mb is {self._settings.max_instance_mb:g}"
            return refuse(CANNOT_UNDERSTAND, "too_large", why)
        try:
            study_uid = _study_uid(content.getvalue(), event.context.transfer_syntax)
        except Exception as error:  # no object may end the association
            return refuse(CANNOT_UNDERSTAND, "malformed", f"it cannot be parsed ({type(error).__name__})")
        if not 0 < len(study_uid) <= 256:
            return refuse(DOES_NOT_MATCH, "malformed", "it has no StudyInstanceUID")
        study_id = opaque_id(study_uid)
        label = spool.Label(
            study_uid, str(request.AffectedSOPInstanceUID), sender, f"{content.crc:08x}-{content.length}"
        )
        with self._lock:
            self._open[event.assoc] = study_id
        try:
            with self.lock_of(study_id):
                if self._ledger.note_resend(study_id, label):
                    self.counts["instances", "known"] += 1
                    return SUCCESS
                if self._folder.free_bytes() < self._settings.min_free_bytes + content.length:
                    raise OSError(f"too little space is free (min_free_gb is {self._settings.min_free_gb:g})")
                head = contexts.file_header(
                    str(request.AffectedSOPClassUID), label.sop_uid, event.context.transfer_syntax
                )
                self._ledger.add(study_id, spool.append(self._folder.spool(study_id), label, head, content))
        except (OSError, sqlite3.Error) as error:
            with self._lock:
                self._refused_at[study_id] = self._ledger.clock()
            return refuse(OUT_OF_RESOURCES, "out_of_resources", f"study {study_id} cannot be stored: {error}")
        with self._lock:
            self._refused_at.pop(study_id, None)
        self.counts["instances", "stored"] += 1
        return SUCCESS


def _study_uid(start: bytes, syntax: UID) -> str:
    if syntax.is_deflated:
        start = zlib.decompressobj(-zlib.MAX_WBITS).decompress(start, transport.IN_MEMORY_BYTES)
    return (
        Elements(start, little=syntax.is_little_endian, last=_STUDY_UID).raw(_STUDY_UID).decode("latin-1").strip(" \0")
    )
