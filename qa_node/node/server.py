"""The node's main process: it receives, closes quiet studies, retries deliveries and watches its children."""

import logging
import signal
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from qa_node.node.children import Child
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.node.outbox import deliver_due
from qa_node.node.receiver import Receiver
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


def serve(settings: Settings, make_children: Callable[[], Sequence[Child]]) -> None:
    """Runs until SIGINT or SIGTERM."""
    folder, stopping = DataFolder(settings.data_folder()), threading.Event()

    def repeat(step: Callable[[], None]) -> None:
        while not stopping.wait(_TICK_SECONDS):
            try:
                step()
            except (OSError, sqlite3.Error) as error:
                log.error("the data folder cannot be written: %s", error)
                stopping.wait(5)

    def tick() -> None:
        ledger.queue_quiet(settings.idle_seconds, settings.pair_wait_seconds, receiver.sending())
        for child in children:
            child.keep_running()

    with folder.owned(), ExitStack() as cleanup:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        ledger, children = Ledger(folder.ledger), make_children()
        for child in children:
            cleanup.callback(child.stop)
        receiver = Receiver(settings, folder, ledger)
        receiver.start()
        cleanup.callback(receiver.stop)
        log.info("listening as %s on %s:%d", settings.ae_title, settings.host, settings.port)
        threading.Thread(target=repeat, args=[lambda: deliver_due(settings, folder, ledger)], daemon=True).start()
        repeat(tick)
        log.info("stopping")
