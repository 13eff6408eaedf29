"""Decide which senders may open an association, and which SOP classes they may store."""

import logging
from collections import defaultdict
from typing import NamedTuple

from pydicom.uid import UID
from pynetdicom import build_context
from pynetdicom.association import Association

from qa_node.node import contexts
from qa_node.runtime.addresses import ANY, Sender
from qa_node.settings import Settings

log = logging.getLogger(__name__)

# For each cause of a rejection: the result, source and reason of its A-ASSOCIATE-RJ.
REJECTIONS = {"sender": (1, 1, 3), "called_title": (1, 1, 7), "busy": (2, 3, 2)}


class Rejection(NamedTuple):
    """Why an association is rejected. `cause` is a key of REJECTIONS, and `expected` is text for the log."""

    cause: str
    expected: str


def rejection_of(association: Association, settings: Settings, others_open: int) -> Rejection | None:
    """Returns why a requested association must be rejected, or None if it may go on.

    Without an `allow` list every sender is admitted. The node then listens on loopback only.
    """
    request, address = association.requestor.primitive, str(association.requestor.address)
    assert request
    if settings.allow and ANY not in settings.allow:
        if not any(Sender.parse(entry).admits(request.calling_ae_title, address) for entry in settings.allow):
            return Rejection("sender", f"one of the senders {', '.join(settings.allow)}")
        if request.called_ae_title != settings.ae_title:
            return Rejection("called_title", f"the called AE title {settings.ae_title}")
    if others_open >= settings.max_associations:
        return Rejection("busy", f"at most {settings.max_associations} associations at a time (max_associations)")
    return None


def offer_storage(association: Association) -> None:
    """Supports every storage class that the sender proposes, because one refused object can fail its whole job."""
    proposed = {context.abstract_syntax for context in association.requestor.requested_contexts}
    offered = [
        build_context(sop_class, contexts.transfer_syntaxes(sop_class))
        for sop_class in proposed
        if sop_class and contexts.is_storage_class(sop_class)
    ]
    association.acceptor.supported_contexts = [*association.acceptor.supported_contexts, *offered]


def refused_classes(association: Association) -> list[str]:
    """Returns each SOP class that was refused, and logs the transfer syntaxes that were offered and expected."""
    accepted = {context.abstract_syntax for context in association.accepted_contexts}
    refused: defaultdict[str, list[str]] = defaultdict(list)
    for context in association.requestor.requested_contexts:
        if context.abstract_syntax not in accepted:
            refused[str(context.abstract_syntax)] += context.transfer_syntax
    sender = association.requestor.ae_title
    for sop_class, offered in refused.items():
        is_storage = contexts.is_storage_class(UID(sop_class))
        expected = ", ".join(contexts.transfer_syntaxes(sop_class)) if is_storage else "a storage class"
        log.warning("refused %r from %r: offered %r; expected %s", sop_class, sender, offered, expected)
    return list(refused)
