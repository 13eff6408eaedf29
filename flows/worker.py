"""The long-lived worker: loads the models once, then runs a flow for each study that the ledger has queued."""

import gc
import logging
import os
import sqlite3
import sys
import threading
from contextlib import suppress
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.flows.launch import SETTINGS_VARIABLE, prefect_answers
from qa_node.runtime.children import follow_parent
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings

log = logging.getLogger("qa_node.worker")

_POLL_SECONDS = 0.05


def _wait_for_prefect(stopping: threading.Event) -> None:
    tries = 0
    while not prefect_answers() and not stopping.wait(0.5):
        tries += 1
        if tries % 120 == 0:
            log.warning("Prefect does not answer; studies are received, and wait to be assessed")


def work(settings: Settings, stopping: threading.Event) -> None:
    """Assesses queued studies, one at a time, until `stopping` is set."""
    from qa_node.flows.study import StepFailed, close_abandoned_runs, run_flow
    from qa_node.node.folder import DataFolder
    from qa_node.node.job import Job
    from qa_node.node.ledger import Ledger
    from qa_node.pipeline.scoring import Model

    ledger = Ledger(DataFolder(settings.data_folder()).ledger)
    models = {path: Model.load(path, settings) for path in settings.model_paths()}
    node = opaque_id(f"{settings.ae_title} {settings.data_folder().resolve()}")
    gc.freeze()  # else each full collection walks through the libraries, and holds up a study
    failure: Exception | None = None
    is_ready = False
    while not stopping.is_set():
        try:
            if not is_ready:
                if failure:
                    in_step = isinstance(failure, StepFailed)
                    kind = str(failure) if in_step else type(failure).__name__
                    disk_failed = kind in ("OSError", "OperationalError")
                    prefect_failed = not in_step and not prefect_answers()
                    log.error("a run failed with %s", kind)
                    ledger.requeue_unfinished(f"the run failed with {kind}", counts=not (disk_failed or prefect_failed))
                _wait_for_prefect(stopping)
                close_abandoned_runs(node)
                if not failure:
                    log.info(
                        "ready to assess with %s",
                        "; ".join(f"{m.identity.name} on {m.identity.device}" for m in models.values()),
                    )
                is_ready = True
            if (claim := ledger.claim()) is None:
                stopping.wait(_POLL_SECONDS)
            else:
                run_flow(Job(claim, settings, ledger, models[settings.site_of(claim.sender).model]), node)
        except Exception as error:  # no study may end the worker
            failure, is_ready = error, False
            stopping.wait(2 if isinstance(error, sqlite3.Error) else 0.5)


def main() -> int:
    """Runs the worker. Returns 2 if it cannot start with these settings, which also stops the node."""
    set_up_logging(logging.INFO)
    keep_freed_memory()
    stopping = follow_parent()
    with suppress(OSError):  # if memory runs out, Linux ends this process rather than the receiver
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        work(Settings.model_validate_json(os.environ[SETTINGS_VARIABLE]), stopping)
    except UsageError as error:
        log.error("%s", error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
