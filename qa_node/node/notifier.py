"""Send the queued alerts through Apprise. A URL may hold a password, so no message or log shows one."""

import logging
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from qa_node.errors import UsageError
from qa_node.node.ledger import Ledger
from qa_node.runtime.identifiers import short_hash

log = logging.getLogger(__name__)


def target_of(url: str) -> str:
    """Returns the name under which the ledger knows a URL."""
    return short_hash(url)


class Notifier:
    """Sends to one URL, the `number`th of the setting `notify`. Raises UsageError if Apprise does not know the URL."""

    def __init__(self, url: str, number: int) -> None:
        import apprise

        logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
        self.target, self.name = target_of(url), f"notify URL {number}"
        self._apprise, self._plain_text = apprise.Apprise(), apprise.NotifyFormat.TEXT
        service = apprise.Apprise.instantiate(url) or apprise.Apprise.instantiate(_as_json_webhook(url))
        if service is None:
            raise UsageError(f"{self.name} is not a web address, nor a URL that Apprise knows; see docs/routing.md")
        self._apprise.add(service)

    def send_due(self, ledger: Ledger, *, with_accession: bool) -> None:
        """Sends each alert that is due. One that fails is tried again later."""
        while due := ledger.alerts.next_due(self.target):
            body = due.alert.body
            if with_accession and due.accession:
                body += f"\nAccession number: {due.accession}"
            sent = bool(
                self._apprise.notify(body, due.alert.title, notify_type="warning", body_format=self._plain_text)
            )
            ledger.alerts.record_attempt(due, sent=sent)
            if sent:
                log.info("study %s: alert %s sent to %s", due.alert.study_id, due.alert.subject, self.name)
            else:
                log.warning("study %s: alert not sent to %s; it will be tried again", due.alert.study_id, self.name)


def _as_json_webhook(url: str) -> str:
    """Returns the Apprise URL that posts JSON to a plain web address. Any other URL is returned as it is."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() not in ("http", "https"):
        return url
    # Apprise takes the query as its own options, except for the names that start with a hyphen.
    query = urlencode([(f"-{name}", value) for name, value in parse_qsl(urlsplit(url).query)], quote_via=quote)
    return f"{'jsons' if scheme.lower() == 'https' else 'json'}://{rest.partition('?')[0]}?{query}"
