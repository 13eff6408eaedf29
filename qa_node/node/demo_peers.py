"""The demo's stand-ins for a scanner, an AI product and a webhook. They use loopback only."""

import json
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from pydicom.uid import MRImageStorage
from pynetdicom import evt

from qa_node.node.peers import new_ae


@contextmanager
def ai_product() -> Iterator[tuple[str, Counter[str]]]:
    """Runs a storage SCP. Gives its AET@HOST:PORT, and the number of images that it has received of each study UID."""
    images: Counter[str] = Counter()

    def count(event: evt.Event) -> int:
        images[event.dataset.StudyInstanceUID] += 1
        return 0

    ae = new_ae("DEMO_AI")
    ae.add_supported_context(MRImageStorage)
    server = ae.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, count)])
    assert server
    try:
        yield f"DEMO_AI@127.0.0.1:{server.server_address[1]}", images
    finally:
        server.shutdown()


@contextmanager
def webhook() -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Runs a web server. Gives its URL, and a list that collects each JSON object posted to it."""
    posted: list[dict[str, str]] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/alerts", posted
        finally:
            server.shutdown()
