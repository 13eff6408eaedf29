"""The processes that `serve` starts: a worker and, unless one is named, a Prefect server. Imports no Prefect itself."""

import logging
import os
import socket
from collections.abc import Callable

from qa_node.errors import UsageError
from qa_node.node.children import Child
from qa_node.node.folder import DataFolder
from qa_node.settings import Settings

log = logging.getLogger(__name__)

SETTINGS_VARIABLE = "QA_NODE_RESOLVED_SETTINGS"

PRIVATE_PREFECT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "false",
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
}


def children(settings: Settings, on_worker_exit: Callable[[int], None]) -> list[Child]:
    home = DataFolder(settings.data_folder()).prefect.absolute()
    environment = PRIVATE_PREFECT | {"PREFECT_HOME": str(home)}
    servers = []
    if not os.environ.get("PREFECT_API_URL"):
        _refuse_taken_port(settings.ui_port)
        address = f"http://127.0.0.1:{settings.ui_port}"
        environment |= {"PREFECT_API_URL": f"{address}/api", "no_proxy": "127.0.0.1," + os.environ.get("no_proxy", "")}
        own = {
            "PREFECT_UI_STATIC_DIRECTORY": str(home / "ui"),
            # Without these, any page open in a browser on this machine could call the API.
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": f"{address},http://localhost:{settings.ui_port}",
            "PREFECT_UI_API_URL": "/api",
            # The node schedules nothing through Prefect, and these would compete for its database.
            "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_LATE_RUNS_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_FOREMAN_ENABLED": "false",
        }
        arguments = ["qa_node.flows.prefect_server", str(settings.ui_port)]
        servers.append(Child("Prefect server", arguments, environment | own, output=home / "server.log"))
        log.info("Prefect UI at %s", address)
    environment |= {SETTINGS_VARIABLE: settings.model_dump_json()}
    return [*servers, Child("worker", ["qa_node.flows.worker"], environment, on_exit=on_worker_exit)]


def _refuse_taken_port(port: int) -> None:
    """Else the worker would report to whatever listens there."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UsageError(
            f"cannot start Prefect on port {port} ({error.strerror}); choose another with --ui-port"
        ) from None
