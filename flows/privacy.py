"""The settings that keep Prefect from sending or storing anything."""

import os

# With these, Prefect sends no telemetry, stores no results and logs nothing.
PRIVATE_PREFECT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "3",
    "PREFECT_LOGGING_LEVEL": "CRITICAL",
}


def keep_prefect_private() -> None:
    """Turns off Prefect's telemetry and logging in this process."""
    os.environ.update(PRIVATE_PREFECT)
