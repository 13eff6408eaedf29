"""Start the worker and, unless one is named, a Prefect server. Importing this does not import Prefect."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.node.children import Child
from qa_node.node.folder import DataFolder
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SETTINGS_VARIABLE = "QA_NODE_RESOLVED_SETTINGS"
_START_SECONDS = 300

PRIVATE_PREFECT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "false",
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
}


def _prefect(home: Path, port: int) -> tuple[dict[str, str], list[Child]]:
    """The environment for Prefect's client, and a server for it unless PREFECT_API_URL names one."""
    environment = PRIVATE_PREFECT | {"PREFECT_HOME": str(home.absolute())}
    if os.environ.get("PREFECT_API_URL"):
        return environment, []
    address = f"http://127.0.0.1:{_checked_port(port)}"
    environment |= {"PREFECT_API_URL": f"{address}/api", "no_proxy": "127.0.0.1," + os.environ.get("no_proxy", "")}
    own = {
        "PREFECT_UI_STATIC_DIRECTORY": str(home.absolute() / "ui"),
        "PREFECT_UI_API_URL": "/api",
        # Else any page open in a browser on this machine could call the API.
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address,
        # Nothing is scheduled through Prefect, and these would compete for its database.
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
        "PREFECT_SERVER_SERVICES_FOREMAN_ENABLED": "false",
    }
    log.info("Prefect UI at %s", address)
    arguments = ["qa_node.flows.prefect_server", address.rpartition(":")[2]]
    return environment, [Child("Prefect server", arguments, environment | own, output=home / "server.log")]


def children(settings: Settings, on_worker_exit: Callable[[int], None]) -> list[Child]:
    environment, servers = _prefect(DataFolder(settings.data_folder()).prefect, settings.ui_port)
    environment |= {SETTINGS_VARIABLE: settings.model_dump_json()}
    return [*servers, Child("worker", ["qa_node.flows.worker"], environment, on_exit=on_worker_exit)]


def prefect_answers() -> bool:
    from prefect.client.orchestration import get_client

    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None


@contextmanager
def prefect_for_this_process(home: Path) -> Iterator[None]:
    """Enter it before Prefect is imported, which reads its settings once."""
    home.mkdir(parents=True, exist_ok=True)
    environment, servers = _prefect(home, 0)
    os.environ.update(environment)
    with ExitStack() as cleanup:
        for server in servers:
            server.keep_running()
            cleanup.callback(server.stop)
        deadline = time.monotonic() + (_START_SECONDS if servers else 0)
        while not prefect_answers():
            if time.monotonic() > deadline:
                raise UsageError(f"Prefect does not answer; see PREFECT_API_URL, or {home / 'server.log'}")
            time.sleep(0.5)
        yield


def _checked_port(port: int) -> int:
    """0 gives a free one. A taken one is refused: runs would be reported to whatever listens there."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise UsageError(
            f"cannot start Prefect on port {port} ({error.strerror}); choose another with --ui-port"
        ) from None
