"""The long-lived worker: loads the models once, then runs a flow for each study that the ledger has queued."""

import logging
import os
import signal
import sys
import threading

from qa_node.errors import UsageError
from qa_node.flows.launch import SETTINGS_VARIABLE, prefect_answers
from qa_node.flows.study import StepFailed, run_flow
from qa_node.logs import set_up_logging
from qa_node.node.children import when_parent_ends
from qa_node.node.folder import DataFolder
from qa_node.node.job import Job
from qa_node.node.ledger import Ledger
from qa_node.scoring import Model
from qa_node.settings import Settings

log = logging.getLogger("qa_node.worker")

_POLL_SECONDS = 0.1


def _wait_for_prefect(stopping: threading.Event) -> None:
    tries = 0
    while not prefect_answers() and not stopping.wait(0.5):
        tries += 1
        if tries % 120 == 0:
            log.warning("Prefect does not answer; studies are received, and wait to be assessed")


def work(settings: Settings, stopping: threading.Event) -> None:
    ledger = Ledger(DataFolder(settings.data_folder()).ledger)
    ledger.requeue_unfinished("the worker ended during the assessment")
    model = Model.from_settings(settings)
    _wait_for_prefect(stopping)
    log.info("ready to assess with the model %s on %s", model.identity.name, model.identity.device)
    while not stopping.is_set():
        if (claim := ledger.claim()) is None:
            stopping.wait(_POLL_SECONDS)
            continue
        try:
            job = Job(claim, settings, ledger, model)
            if not job.wait_for_pair():
                run_flow(job)
        except Exception as error:  # the study boundary
            kind = str(error) if isinstance(error, StepFailed) else type(error).__name__
            log.error("study %s: the run failed with %s", claim.id, kind)
            ledger.requeue_unfinished(f"the run failed with {kind}")
            _wait_for_prefect(stopping)


def main() -> int:
    set_up_logging(logging.INFO)
    stopping = threading.Event()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the node then stops us in good order
    when_parent_ends(stopping.set)
    try:
        work(Settings.model_validate_json(os.environ[SETTINGS_VARIABLE]), stopping)
    except UsageError as error:
        log.error("%s", error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
