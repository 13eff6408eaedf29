"""The worker process. It loads the models once, and runs a flow for each study that the ledger has queued."""

import gc
import logging
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.flows.launch import SETTINGS_VARIABLE
from qa_node.runtime.children import follow_parent
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.memory import keep_freed_memory
from qa_node.settings import Settings

log = logging.getLogger("qa_node.worker")

_FINISH_SECONDS = 10


def work(settings: Settings, stopping: threading.Event) -> None:
    """Assesses studies until `stopping` is set. The imports are slow, so they come after `follow_parent`."""
    from qa_node.flows.study import FlowRun, FlowRunner
    from qa_node.node.assessing import LoadedModels
    from qa_node.node.ledger import open_ledger
    from qa_node.node.worker import Worker

    ledger, models = open_ledger(settings.data_folder()), LoadedModels(settings)
    flows = FlowRunner(short_hash(f"{settings.ae_title} {settings.data_folder().resolve()}"), ledger)
    worker = Worker(ledger, models, partial(FlowRun, runner=flows))
    gc.freeze()  # or each full collection would walk through the libraries, and delay a study
    log.info("ready to assess with %s", models)
    worker.work(stopping)
    if not flows.finish(_FINISH_SECONDS):
        os._exit(0)  # at a normal exit, Prefect's client would go on waiting for its server


def main() -> int:
    """Runs the worker. Returns 2 if it cannot run with these settings, which also stops the node."""
    set_up_logging(logging.INFO)
    keep_freed_memory()
    stopping = follow_parent()
    with suppress(OSError):  # if memory runs out, Linux then ends this process and not the receiver
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        work(Settings.model_validate_json(os.environ[SETTINGS_VARIABLE]), stopping)
    except UsageError as error:
        log.error("%s", error)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
