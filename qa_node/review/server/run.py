"""Run the review server on this machine's loopback address."""

import secrets
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette

from qa_node.errors import UsageError
from qa_node.review.server.guard import Guard

HOST = "127.0.0.1"
# A browser stores the reviewer's name and unsent decisions for each port, so a restart should get the same one.
DEFAULT_PORTS = range(8642, 8662)


def serve(application: Starlette, port: int | None, announce: Callable[[str], None]) -> None:
    """Serves the page until Ctrl+C. `announce` is given the page's address as soon as that can be opened.

    With no `port`, it takes the first free one of DEFAULT_PORTS. With 0, the system chooses.
    """
    token = secrets.token_urlsafe(24)
    app = Guard(application, token)
    # The access log would hold the token.
    config = uvicorn.Config(app, access_log=False, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
    # While one thread reads the next study, the others must get their turn soon enough to serve slices.
    sys.setswitchinterval(0.0005)
    with _listen(port) as listener:
        announce(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
        uvicorn.Server(config).run([listener])


def _listen(port: int | None) -> socket.socket:
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            listener = socket.create_server((HOST, candidate))
        except (OSError, OverflowError) as error:
            problem = f"cannot listen on port {candidate} ({error}); choose another with --port"
        else:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
            return listener
    raise UsageError(problem)
