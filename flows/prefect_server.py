"""The node's own Prefect server and UI, in one process: `HOST PORT`."""

import os
import signal
import sys
import threading

from qa_node.node.children import follow_parent


def main(host: str, port: str) -> None:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):  # the worker must finish its run first
        signal.signal(number, signal.SIG_IGN)
    follow_parent(stopping.set)

    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(
        uvicorn.Config(create_app(), host, int(port), access_log=False, timeout_graceful_shutdown=2)
    )
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while thread.is_alive():
        server.should_exit = stopping.is_set()
        thread.join(0.1)
    os._exit(0 if stopping.is_set() else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
