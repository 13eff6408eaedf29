"""Prefect's server and UI in one child process. Its arguments are the host and the port."""

import os
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

from qa_node.runtime.children import follow_parent


def set_aside_if_damaged(database: Path) -> None:
    """Renames a damaged database, so that Prefect starts with a new one. It holds only the history of runs."""
    if not database.exists():
        return
    try:
        with closing(sqlite3.connect(database)) as connection:
            if connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                return
    except sqlite3.OperationalError:  # locked, or the disk is full
        return
    except sqlite3.DatabaseError:
        pass
    for path in list(database.parent.glob(f"{database.name}*")):
        path.replace(path.with_name(f"damaged-{path.name}"))
    print(f"{database} was damaged, and has been renamed", flush=True)


def main(host: str, port: str) -> None:
    """Serves until the parent process asks it to stop."""
    stopping = follow_parent()
    set_aside_if_damaged(Path(os.environ["PREFECT_HOME"], "prefect.db"))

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
