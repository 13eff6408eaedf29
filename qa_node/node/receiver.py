"""The storage SCP. It answers Success only once an object is on disk."""

import logging
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import cast

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE

from qa_node.errors import UsageError
from qa_node.imaging.attributes import Attributes
from qa_node.node import admission, contexts, encoding, identity, transport
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin, Priority, Transfer
from qa_node.node.peers import new_ae, tls_context
from qa_node.runtime import spool
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, DOES_NOT_MATCH, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xA900, 0xC000
_MAX_UID_LENGTH = 256  # DICOM allows 64, but some anonymisers write longer ones
_SILENT_CONNECTIONS = 256  # that have not yet asked for an association
_STUDY_LOCKS = 64


@dataclass
class _Sending:
    """What one association has sent. `current` is the id of the study that it is still sending, if any.

    `refused` has the UID of each MR object or MR class that the node has refused without knowing its study.
    """

    ids: dict[tuple[str, Priority], str] = field(default_factory=dict)  # by what has been announced to the ledger
    transfers: defaultdict[str, Transfer] = field(default_factory=lambda: defaultdict(Transfer))  # by study id
    refused: list[str] = field(default_factory=list)
    current: str | None = None
    last_store: float = 0


class Receiver:
    """Receives objects into the spools. `counts` has the totals of ("instances", outcome) and ("rejections", cause)."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._folder = DataFolder(settings.data_folder())
        self._study_locks = [threading.Lock() for _ in range(_STUDY_LOCKS)]
        self._lock = threading.Lock()
        self._sendings: dict[Association, _Sending] = {}
        self._refusals: set[tuple[str, str]] = set()  # study UID and object UID, until the ledger has them
        self.counts: Counter[tuple[str, str]] = Counter()
        self._ae = new_ae(settings.ae_title)
        self._ae.maximum_pdu_size = transport.MAX_PDU_BYTES
        self._ae.maximum_associations = settings.max_associations + _SILENT_CONNECTIONS
        self._ae.acse_timeout = self._ae.network_timeout = settings.network_timeout_seconds
        self._ae.add_supported_context(contexts.VERIFICATION)

    def start(self) -> None:
        """Starts to listen, in threads of its own."""
        settings = self._settings
        tls = tls_context(settings, server=True)
        connection_options = [tls, settings.network_timeout_seconds, self._folder.spools, settings.max_instance_bytes]
        handlers = [
            (evt.EVT_CONN_OPEN, transport.adopt, connection_options),
            (evt.EVT_REQUESTED, self._admit),
            (evt.EVT_ACCEPTED, self._accepted),
            (evt.EVT_C_ECHO, self._echo),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_RELEASED, self._released),
            (evt.EVT_ABORTED, self._aborted),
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

    def open_associations(self) -> int:
        """Returns how many associations are open."""
        with self._lock:
            self._sendings = {each: sending for each, sending in self._sendings.items() if each.is_alive()}
            return sum(not each.is_released for each in self._sendings)

    def still_coming(self) -> list[str]:
        """Returns the ids of the studies that are being sent.

        It first enters the refused objects in the ledger. On a full disk that raises an error, so no study is queued.
        """
        for study_uid, sop_uid in self._refusals.copy():
            self._ledger.intake.note_refusal(self._ledger.intake.expect(study_uid, Origin.LIVE), sop_uid)
            self._refusals.remove((study_uid, sop_uid))
        with self._lock:
            return [sending.current for each, sending in self._sendings.items() if each.is_alive() and sending.current]

    def lock_of(self, study_id: str) -> threading.Lock:
        """Returns the lock that must be held to change a study's spool."""
        return self._study_locks[hash(study_id) % _STUDY_LOCKS]

    def _admit(self, event: evt.Event) -> None:
        association = event.assoc
        self.open_associations()
        with self._lock:
            others_open = sum(not each.is_released for each in self._sendings)
            rejection = admission.rejection_of(association, self._settings, others_open)
            if not rejection:
                self._sendings[association] = _Sending()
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

    def _accepted(self, event: evt.Event) -> None:
        refused = admission.refused_classes(event.assoc)
        self._sendings[event.assoc].refused += [each for each in refused if each in contexts.MR_CLASSES]

    def _echo(self, event: evt.Event) -> int:
        """A sender that only keeps its association alive has finished its study."""
        self._sendings[event.assoc].current = None
        return SUCCESS

    def _released(self, event: evt.Event) -> None:
        self._end(event, self._sendings[event.assoc], aborted_in=None)

    def _aborted(self, event: evt.Event) -> None:
        """The node itself aborts an association that has been silent for long. That says nothing about the study."""
        sending = self._sendings.get(event.assoc, _Sending())
        was_silent = time.monotonic() - sending.last_store >= self._settings.network_timeout_seconds
        if sending.current and not was_silent:
            log.warning("study %s: its sender aborted the association", sending.current)
        self._end(event, sending, aborted_in=None if was_silent else sending.current)

    def _end(self, event: evt.Event, sending: _Sending, aborted_in: str | None) -> None:
        """What was refused counts against the association's studies, or else against its sender's open ones."""
        for row in self._ledger.studies.unfinished() if sending.refused else ():
            if row.id in sending.transfers or (not sending.transfers and row.sender == event.assoc.requestor.ae_title):
                self._refusals.update((row.study_uid, uid) for uid in sending.refused)
        for study_id, transfer in sending.transfers.items():
            self._ledger.intake.end_transfer(study_id, transfer, aborted=study_id == aborted_in)
        sending.current = None

    def _store(self, event: evt.Event) -> int:
        request, study_uid = cast(C_STORE, event.request), ""
        content, sop_uid = cast(transport.Incoming, request.DataSet), str(request.AffectedSOPInstanceUID)

        def refuse(status: int, outcome: str, why: str) -> int:
            """A study is whole without an object that is no MR image, unless its sender is asked to try again."""
            log.warning("refused an object from %r with status %04X: %s", event.assoc.requestor.ae_title, status, why)
            self.counts["instances", outcome] += 1
            if status == OUT_OF_RESOURCES or request.AffectedSOPClassUID in contexts.MR_CLASSES:
                if study_uid:
                    self._refusals.add((study_uid, sop_uid))
                else:
                    self._sendings[event.assoc].refused.append(sop_uid)
            return status

        try:
            attributes = identity.leading_attributes(content.getvalue(), event.context.transfer_syntax)
        except Exception as error:  # no object may end the association
            return refuse(CANNOT_UNDERSTAND, "malformed", f"it cannot be parsed ({type(error).__name__})")
        if not 0 < len(stated_uid := attributes.text("StudyInstanceUID")) <= _MAX_UID_LENGTH:
            return refuse(DOES_NOT_MATCH, "malformed", "it has no StudyInstanceUID")
        study_uid = stated_uid
        if content.length > self._settings.max_instance_bytes:
            why = f"it has {content.length / 1e6:.0f} MB; max_instance_mb is {self._settings.max_instance_mb:g}"
            return refuse(CANNOT_UNDERSTAND, "too_large", why)
        try:
            outcome = self._keep(event, study_uid, attributes, content)
        except (OSError, sqlite3.Error, UsageError) as error:
            return refuse(OUT_OF_RESOURCES, "out_of_resources", f"it cannot be stored: {error}")
        self.counts["instances", outcome] += 1
        return SUCCESS

    def _keep(self, event: evt.Event, study_uid: str, attributes: Attributes, content: transport.Incoming) -> str:
        """Appends an object to its study's spool, unless the node has it. Returns "stored" or "known"."""
        request, sender = cast(C_STORE, event.request), event.assoc.requestor.ae_title
        sop_class, sop_uid = str(request.AffectedSOPClassUID), str(request.AffectedSOPInstanceUID)
        if self._ledger.reports.is_own(sop_uid):
            return "known"
        sending, announced = self._sendings[event.assoc], (study_uid, identity.priority_of(attributes, sop_class))
        routes = [route.label for route in self._settings.route if route.ae_title == sender]
        if announced not in sending.ids:
            arrival = identity.arrival_of(attributes, sop_class, sender, is_moved=content.is_moved)
            sending.ids[announced] = self._ledger.intake.announce(arrival, is_from_route=bool(routes))
        study_id = sending.ids[announced]
        # A destination may change an image before it sends it back. That must not count as a correction.
        if any(self._ledger.routings.is_returned(study_id, route, sop_uid, sender) for route in routes):
            return "known"
        sending.current, sending.last_store = study_id, time.monotonic()
        transfer = sending.transfers[study_id]
        transfer.sop_uids.add(sop_uid)
        transfer.last_sequence = identity.sequence_of(attributes, sop_class)
        label = spool.Label(study_uid, sop_uid, sender, f"{content.crc:08x}-{content.length}")
        with self.lock_of(study_id):
            if self._is_in_spool(study_id, label):
                self._ledger.intake.note_resend(study_id)
                return "known"
            if self._folder.free_bytes() < self._settings.min_free_bytes + content.length:
                raise OSError(f"too little space is free (min_free_gb is {self._settings.min_free_gb:g})")
            header = encoding.file_header(sop_class, sop_uid, event.context.transfer_syntax)
            self._ledger.intake.add(study_id, spool.append(self._folder.spool(study_id), label, header, content))
        transfer.new_sequences.add(transfer.last_sequence)
        return "stored"

    def _is_in_spool(self, study_id: str, label: spool.Label) -> bool:
        """The ledger alone cannot tell: someone may have deleted the spool, or the disk may have damaged it."""
        stored = self._ledger.intake.newest_copy(study_id, label.sop_uid)
        return bool(stored and stored.checksum == label.checksum and stored.verified_in(self._folder.spool(study_id)))
