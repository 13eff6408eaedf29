"""Who may associate, and what they are offered."""

import logging

from pynetdicom import AllStoragePresentationContexts, build_context, register_uid
from pynetdicom.association import Association
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from qa_node.node import contexts
from qa_node.runtime.addresses import ANY, Sender
from qa_node.settings import Settings

log = logging.getLogger(__name__)

# (result, source, reason) of an A-ASSOCIATE-RJ.
REJECTIONS = {"sender": (1, 1, 3), "called_title": (1, 1, 7), "busy": (2, 3, 2)}
_MAX_PRIVATE_CLASSES = 1000
_storage_classes = {context.abstract_syntax for context in AllStoragePresentationContexts}


def objection(association: Association, settings: Settings, others_open: int) -> tuple[str, str] | None:
    """A key of REJECTIONS and what was expected, or None to go on. Without an allow list the node is on loopback."""
    request, address = association.requestor.primitive, str(association.requestor.address)
    assert request
    if settings.allow and ANY not in settings.allow:
        if not any(Sender.parse(entry).admits(request.calling_ae_title, address) for entry in settings.allow):
            return "sender", f"one of the senders {', '.join(settings.allow)}"
        if request.called_ae_title != settings.ae_title:
            return "called_title", f"the called AE title {settings.ae_title}"
    if others_open >= settings.max_associations:
        return "busy", f"at most {settings.max_associations} associations at a time (max_associations)"
    return None


def offer_storage(association: Association) -> None:
    """Every storage class is taken, vendors' private ones too: one refused object can fail a sender's whole job."""
    asked = {context.abstract_syntax for context in association.requestor.requested_contexts if context.abstract_syntax}
    for sop_class in asked - _storage_classes:
        known = uid_to_service_class(sop_class) is StorageServiceClass
        if known or (sop_class.is_private and len(_storage_classes) < _MAX_PRIVATE_CLASSES):
            if not known:
                register_uid(sop_class, "Private_" + sop_class.encode().hex(), StorageServiceClass)
            _storage_classes.add(sop_class)
    offered = [build_context(each, contexts.transfer_syntaxes(each)) for each in asked & _storage_classes]
    association.acceptor.supported_contexts = [*association.acceptor.supported_contexts, *offered]


def log_refused_contexts(association: Association) -> None:
    accepted = {context.abstract_syntax for context in association.accepted_contexts}
    offered: dict[str, list[str]] = {}
    for context in association.requestor.requested_contexts:
        if context.abstract_syntax not in accepted:
            offered.setdefault(str(context.abstract_syntax), []).extend(context.transfer_syntax)
    for sop_class, syntaxes in offered.items():
        expected = (
            ", ".join(contexts.transfer_syntaxes(sop_class)) if sop_class in _storage_classes else "a storage class"
        )
        log.warning(
            "refused %r from %r: offered %r; expected %s", sop_class, association.requestor.ae_title, syntaxes, expected
        )
