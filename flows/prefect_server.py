"""The node's own Prefect server and UI, on loopback, in one process."""

import os
import signal
import sys

import uvicorn
from prefect.server.api.server import create_app

from qa_node.node.children import when_parent_ends

if __name__ == "__main__":
    when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    uvicorn.run(create_app(), host="127.0.0.1", port=int(sys.argv[1]), access_log=False, timeout_graceful_shutdown=2)
