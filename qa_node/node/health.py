"""/health and Prometheus /metrics over HTTP. Neither holds anything about a patient."""

import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import STATES, Ledger
from qa_node.node.receiver import Receiver
from qa_node.settings import Settings


def metrics(folder: DataFolder, ledger: Ledger, receiver: Receiver, health: dict[str, bool]) -> Iterator[str]:
    """Yields the lines of /metrics, in Prometheus' text format."""
    tallies, counts = ledger.tallies(), receiver.counts.copy()

    def counted(kind: str) -> dict[str, int]:
        return {label: count for (each, label), count in counts.items() if each == kind}

    families = [
        ("studies", "gauge", "state", dict.fromkeys(STATES, 0) | tallies["state"]),
        ("reports_total", "counter", "verdict", {"pass": 0, "flag": 0, "not_assessed": 0} | tallies["verdict"]),
        ("outbox", "gauge", "delivery", {"pending": 0} | tallies["delivery"]),
        ("instances_total", "counter", "outcome", {"stored": 0} | counted("instances")),
        ("rejections_total", "counter", "reason", {"sender": 0} | counted("rejections")),
        ("healthy", "gauge", "part", {part: int(good) for part, good in health.items()}),
    ]
    for name, kind, label, values in families:
        yield f"# TYPE qa_node_{name} {kind}"
        yield from (f'qa_node_{name}{{{label}="{key}"}} {value}' for key, value in values.items())
    for name, value in (("associations", len(receiver.open_associations())), ("free_bytes", folder.free_bytes())):
        yield from (f"# TYPE qa_node_{name} gauge", f"qa_node_{name} {value}")


def start_http(
    settings: Settings, ledger: Ledger, receiver: Receiver, health: Callable[[], dict[str, bool]]
) -> ThreadingHTTPServer:
    """Serves /health and /metrics in a thread. `health` returns whether each part of the node works."""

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
    return server
