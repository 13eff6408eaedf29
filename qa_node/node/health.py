"""/health and Prometheus /metrics over HTTP. Neither holds anything about a patient."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.studies import STATES
from qa_node.node.receiver import Receiver
from qa_node.results import Verdict
from qa_node.settings import Settings

_TREND_LABELS = ("site", "scanner", "coil", "measurement", "side")


def metrics(folder: DataFolder, ledger: Ledger, receiver: Receiver, health: dict[str, bool]) -> Iterator[str]:
    """Yields the lines of /metrics, in Prometheus' text format."""
    counts = receiver.counts.copy()

    def counted(kind: str) -> dict[str, int]:
        return {label: count for (each, label), count in counts.items() if each == kind}

    studies = ledger.count_by("studies", "state")
    families = [
        ("studies", "gauge", "state", {state: studies.get(state, 0) for state in STATES}),
        ("reports_total", "counter", "verdict", dict.fromkeys(Verdict, 0) | ledger.count_by("reports", "verdict")),
        ("outbox", "gauge", "delivery", {"pending": 0} | ledger.count_by("reports", "delivery")),
        ("routings", "gauge", "state", {"held": 0, "pending": 0} | ledger.count_by("routings", "state")),
        ("alerts", "gauge", "state", {"pending": 0} | ledger.count_by("alerts", "state")),
        ("instances_total", "counter", "outcome", {"stored": 0} | counted("instances")),
        ("rejections_total", "counter", "reason", {"sender": 0} | counted("rejections")),
        ("healthy", "gauge", "part", {part: int(good) for part, good in health.items()}),
    ]
    for name, kind, label, values in families:
        yield f"# TYPE qa_node_{name} {kind}"
        yield from (f'qa_node_{name}{{{label}="{key}"}} {value}' for key, value in values.items())
    for name, value in (("associations", receiver.open_associations()), ("free_bytes", folder.free_bytes())):
        yield from (f"# TYPE qa_node_{name} gauge", f"qa_node_{name} {value}")
    trends = json.loads(ledger.recall("trends") or "[]")
    yield from ("# TYPE qa_node_trends gauge", f"qa_node_trends {len(trends)}", "# TYPE qa_node_trend_change gauge")
    for trend in trends:
        labels = ",".join(f'{label}="{_escaped(trend[label])}"' for label in _TREND_LABELS)
        yield f"qa_node_trend_change{{{labels}}} {trend['after'] - trend['before']:.3g}"


def _escaped(label_value: str | None) -> str:
    return (label_value or "").replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


@contextmanager
def serving_http(
    settings: Settings, ledger: Ledger, receiver: Receiver, health: Callable[[], dict[str, bool]]
) -> Iterator[None]:
    """Serves /health and /metrics during the block. `health` returns whether each part of the node works."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            parts = health()
            if self.path == "/health":
                status, kind, body = 200 if all(parts.values()) else 503, "application/json", json.dumps(parts)
            elif self.path == "/metrics":
                lines = metrics(DataFolder(settings.data_folder()), ledger, receiver, parts)
                status, kind, body = 200, "text/plain; version=0.0.4", "\n".join(lines)
            else:
                status, kind, body = 404, "text/plain", "Try /health or /metrics"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode() + b"\n")

        def log_message(self, format: str, *args: object) -> None:
            pass

    assert settings.http_port
    try:
        server = ThreadingHTTPServer((settings.http_host, settings.http_port), Handler)
    except OSError as error:
        raise UsageError(f"cannot serve HTTP on {settings.http_host}:{settings.http_port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
