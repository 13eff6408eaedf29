"""Prepare Prefect and the processes that use it. Importing this module does not import Prefect."""

import logging
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from qa_node.errors import UsageError, needs_extra
from qa_node.flows.privacy import PRIVATE_PREFECT
from qa_node.runtime.children import Child
from qa_node.runtime.parallel import ParallelMap, map_on_processes
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SETTINGS_VARIABLE = "QA_NODE_RESOLVED_SETTINGS"
_START_SECONDS = 300
_HISTORY_DAYS = 14


class PrefectSetup(NamedTuple):
    """The environment variables for Prefect's client, and the server that it needs. The server is not yet started."""

    environment: dict[str, str]
    server: Child | None


def prefect_setup(home: Path, host: str = "127.0.0.1", port: int = 0, auth: str | None = None) -> PrefectSetup:
    """Prepares a Prefect that keeps its files in `home`. If PREFECT_API_URL names a server, no other is needed.

    Port 0 means any free port. `auth` is "user:password".
    """
    environment = PRIVATE_PREFECT | {"PREFECT_HOME": str(home.absolute())}
    if os.environ.get("PREFECT_API_URL"):
        return PrefectSetup(environment, None)
    port = _checked_port(host, port)
    address = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    if auth:
        environment |= {"PREFECT_API_AUTH_STRING": auth, "PREFECT_SERVER_API_AUTH_STRING": auth}
    environment |= {
        "PREFECT_API_URL": f"{address}/api",
        "no_proxy": f"127.0.0.1,{host}," + os.environ.get("no_proxy", ""),
    }
    for_server = {
        "PREFECT_UI_STATIC_DIRECTORY": str(home.absolute() / "ui"),
        "PREFECT_UI_API_URL": "/api",
        # Else any page open in a browser on this machine could call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address,
        # Nothing is scheduled through Prefect, and these would compete for its database.
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_FOREMAN_ENABLED": "false",
        # A run takes about 140 kB, so old ones are deleted.
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(_HISTORY_DAYS * 86400),
    }
    log.info("Prefect UI at %s", address)
    arguments = ["qa_node.flows.prefect_server", host, str(port)]
    return PrefectSetup(environment, Child("prefect", arguments, environment | for_server, home / "server.log"))


def worker_process(settings: Settings, prefect: PrefectSetup) -> Child:
    """Returns the node's worker, not yet started."""
    environment = prefect.environment | {
        SETTINGS_VARIABLE: settings.model_dump_json(),
        # So that /health soon shows a Prefect that is down, or that hangs.
        "PREFECT_API_REQUEST_TIMEOUT": "15",
        "PREFECT_CLIENT_MAX_RETRIES": "2",
    }
    return Child("worker", ["qa_node.flows.worker"], environment)


def _prefect_answers() -> bool:
    """Returns whether the Prefect server answers its health check."""
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


@contextmanager
def _prefect_for_this_process(home: Path) -> Iterator[None]:
    """Makes Prefect ready for this process. Enter it before importing Prefect, which reads its settings only once."""
    home.mkdir(parents=True, exist_ok=True)
    environment, server = prefect_setup(home)
    os.environ.update(environment)
    with ExitStack() as cleanup:
        if server:
            server.keep_running()
            cleanup.callback(server.stop)
        deadline = time.monotonic() + (_START_SECONDS if server else 0)
        while not _prefect_answers():
            if time.monotonic() > deadline:
                raise UsageError(f"Prefect does not answer; see PREFECT_API_URL, or {home / 'server.log'}")
            time.sleep(0.5)
        yield


def _checked_port(host: str, port: int) -> int:
    """Returns the port, or a free one for 0. A port in use is refused: runs would go to whatever listens there."""
    try:
        with socket.create_server((host, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise UsageError(
            f"cannot start Prefect on port {port} ({error.strerror}); choose another with --ui-port"
        ) from None


@contextmanager
def parallel_map_for(settings: Settings, prefect_home: Path | None = None) -> Iterator[ParallelMap]:
    """Gives the map that spreads studies: over Dask's workers if the settings name a scheduler, or over processes.

    Dask needs Prefect. With `prefect_home`, Prefect is made ready in that folder even without Dask.
    """
    with ExitStack() as cleanup:
        if prefect_home or settings.dask_scheduler:
            home = prefect_home or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="qa-node-")))
            cleanup.enter_context(_prefect_for_this_process(home))
        if not settings.dask_scheduler:
            yield map_on_processes
            return
        with needs_extra("dask", "a Dask scheduler"):
            from qa_node.flows.on_dask import on_dask
        yield on_dask(settings.dask_scheduler)
