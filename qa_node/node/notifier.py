"""Send the queued alerts to a webhook, or through Apprise. A URL may hold a password, so no log shows one."""

import logging
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from qa_node.errors import UsageError
from qa_node.node.ledger import Ledger
from qa_node.runtime.identifiers import short_hash

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10


def target_of(url: str) -> str:
    """Returns the name under which the ledger knows a URL."""
    return short_hash(url)


class Notifier:
    """Sends to one URL, the `number`th of the setting `notify`. Raises UsageError if it is no URL for alerts."""

    def __init__(self, url: str, number: int) -> None:
        self.target, self.name = target_of(url), f"notify URL {number}"
        self._send: Callable[[str, str], str | None]
        if _is_web_address(url):
            self._send = partial(_post, url)
        elif (service := _apprise_service(url)) is not None:
            self._send = partial(_notify, service)
        else:
            raise UsageError(f"{self.name} is not a web address, nor a URL that Apprise knows; see docs/routing.md")

    def send_due(self, ledger: Ledger, *, with_accession: bool) -> None:
        """Sends each alert that is due. One that fails is tried again later."""
        while due := ledger.alerts.next_due(self.target):
            body = due.alert.body
            if with_accession and due.accession:
                body += f"\nAccession number: {due.accession}"
            failure, study_id = self._send(due.alert.title, body), due.alert.study_id
            ledger.alerts.record_attempt(due, sent=not failure)
            if failure:
                log.warning("study %s: alert not sent to %s (%s); it will be tried again", study_id, self.name, failure)
            else:
                log.info("study %s: alert %s sent to %s", study_id, due.alert.subject, self.name)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _system_certificates() -> str | bool:
    """Returns where the system keeps the authorities that it trusts. `requests` would use only its own list."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _post(url: str, title: str, body: str) -> str | None:
    """Posts an alert as Apprise's JSON does. Returns None if it has arrived, and else the kind of failure."""
    import requests

    alert = {"version": "1.0", "title": title, "message": body, "attachments": [], "type": "warning"}
    try:
        # After a redirect the POST would become a GET, without the alert.
        answer = requests.post(
            url, json=alert, timeout=_TIMEOUT_SECONDS, allow_redirects=False, verify=_system_certificates()
        )
    except requests.exceptions.SSLError:
        return "TLS failed; the system must trust its certificate"
    except requests.Timeout:
        return "no answer"
    except requests.RequestException:
        return "no connection"
    if answer.is_redirect:
        return f"HTTP status {answer.status_code}, a redirect; give the address that it leads to"
    return None if answer.status_code // 100 == 2 else f"HTTP status {answer.status_code}"


def _apprise_service(url: str) -> Any:
    """Returns Apprise's service for a URL, or None if it has none."""
    import apprise

    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    service: Any = apprise.Apprise.instantiate(url, asset=apprise.AppriseAsset(http_redirects=False))
    if service is not None and service.verify_certificate:
        service.verify_certificate = _system_certificates()  # the service passes it to `requests`
    return service


def _notify(service: Any, title: str, body: str) -> str | None:
    import apprise

    sent = apprise.Apprise(service).notify(body, title, notify_type="warning", body_format=apprise.NotifyFormat.TEXT)
    return None if sent else f"{service.service_name} did not take it; try the URL with `apprise -vv`"
