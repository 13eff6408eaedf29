"""Prefect's server and UI in one child process. Its arguments are the host and the port."""

import os
import sys
import threading

from qa_node.runtime.children import follow_parent


def main(host: str, port: str) -> None:
    """Serves until the parent process asks it to stop."""
    stopping = follow_parent()

    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(), host, int(port), access_log=False, timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)  # in the main thread, uvicorn would take the signals
    thread.start()
    while thread.is_alive():
        server.should_exit = stopping.is_set()
        thread.join(0.1)
    os._exit(0 if stopping.is_set() else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
