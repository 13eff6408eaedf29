"""The node's application entity, its TLS settings, and the associations that it requests."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pydicom import config
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from qa_node import __version__
from qa_node.errors import UsageError
from qa_node.node.transport import prepare_call
from qa_node.runtime.addresses import Peer
from qa_node.runtime.failures import log_failure
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID
from qa_node.settings import Settings

TIMEOUT_SECONDS = 10
UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
IMPLEMENTATION_VERSION_NAME = f"QA_NODE_{__version__}"


class PeerError(Exception):
    """Why a call failed, in words for an administrator."""


class NothingAcceptedError(PeerError):
    """The peer accepts none of the presentation contexts."""


def refusal_in(status: int) -> str | None:
    """Returns the status of a C-STORE in words, or None if it means that the peer has the object. A warning does."""
    if code_to_category(status) in ("Success", "Warning"):
        return None
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "unknown failure"))
    return f"status {status:04X}, {meaning.lower().removeprefix('refused: ')}"


def new_ae(title: str) -> AE:
    """Returns an application entity that identifies itself as qa-node and logs no data sets."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.LOG_RESPONSE_IDENTIFIERS = _config.LOG_REQUEST_IDENTIFIERS = False
    config.settings.reading_validation_mode = config.IGNORE  # it only warns, and costs a tenth of each C-STORE
    ae = AE(title)
    ae.implementation_class_uid = IMPLEMENTATION_CLASS_UID
    ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    return ae


def tls_context(settings: Settings, *, server: bool) -> ssl.SSLContext | None:
    """Returns the TLS context for incoming (`server`) or outgoing associations, or None if they use no TLS.

    It requires TLS 1.2 or later, and a certificate from the peer that the configured authority has signed.
    """
    tls = settings.tls
    if tls is None or not (tls.incoming if server else tls.outgoing):
        return None
    try:
        context = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH, cafile=tls.authority
        )
        context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise UsageError(
            f"cannot load the TLS files {tls.certificate}, {tls.key} and {tls.authority}: {error}"
        ) from None
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def failure_in_words(what: str, error: Exception) -> str:
    """Returns why sending has failed, for `status`. An error of the node itself is logged under `what`."""
    if isinstance(error, PeerError):
        return str(error)
    log_failure(what, error)
    return f"the node failed with {type(error).__name__}; see its log"


@contextmanager
def calling(
    address: str,
    settings: Settings,
    proposed: Sequence[str | PresentationContext],
    answer_seconds: float = TIMEOUT_SECONDS,
    *,
    with_tls: bool = True,
) -> Iterator[Association]:
    """Gives an association with AET@HOST:PORT, and releases it afterwards. A bare SOP class is proposed uncompressed.

    Raises PeerError if there is no connection, or if the peer accepts nothing.
    """
    contexts = [build_context(each, list(UNCOMPRESSED)) if isinstance(each, str) else each for each in proposed]
    peer = Peer.parse(address)
    ae, tls = new_ae(settings.ae_title), tls_context(settings, server=False) if with_tls else None
    ae.connection_timeout = ae.acse_timeout = TIMEOUT_SECONDS
    ae.dimse_timeout, ae.network_timeout = answer_seconds, None  # the latter would count the time spent on sending
    try:
        association = ae.associate(
            peer.host,
            peer.port,
            contexts,
            ae_title=peer.ae_title,
            tls_args=(tls, peer.host) if tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, prepare_call)],
        )
    except OSError as error:
        raise PeerError(error.strerror or type(error).__name__) from None
    try:
        if association.is_rejected:
            raise PeerError(f"the association was rejected; it must know this node as {settings.ae_title}")
        if association.rejected_contexts and not association.accepted_contexts:
            names = dict.fromkeys(UID(str(each.abstract_syntax)).name for each in contexts)
            raise NothingAcceptedError(f"it does not accept {' or '.join(names)}")
        if not association.is_established:
            raise PeerError("no connection" + (", or its TLS certificate or ours was refused" if tls else ""))
        yield association
    except RuntimeError:  # pynetdicom raises this when the association has ended
        raise PeerError("it closed the connection") from None
    finally:
        association.release()
