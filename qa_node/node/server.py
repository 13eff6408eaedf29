"""The node's main process. It receives, sends and supervises, each in its own threads. The worker assesses."""

import logging
import os
import signal
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.health import serving_http
from qa_node.node.ledger import Ledger
from qa_node.node.notifier import Notifier
from qa_node.node.outbox import deliver_due
from qa_node.node.receiver import Receiver
from qa_node.node.recovery import recover
from qa_node.node.retention import purge_due
from qa_node.node.router import Router
from qa_node.node.supervisor import Supervisor
from qa_node.runtime.children import Child
from qa_node.runtime.database import DamagedDatabaseError
from qa_node.runtime.failures import log_failure
from qa_node.settings import Settings

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_QUICK_TICK_SECONDS = 0.02  # for the two duties that a report waits for
_PAUSE_AFTER_ERROR_SECONDS = 2
_DRAIN_SECONDS = 20
_JOIN_SECONDS = 5


def run(settings: Settings, make_children: Callable[[], tuple[Child, Child | None]]) -> None:
    """Runs the node until SIGINT or SIGTERM. Open associations and the current assessment may then finish.

    `make_children` returns the worker, and Prefect's server if the node needs its own.
    """
    notifiers = [Notifier(url, number) for number, url in enumerate(settings.notify, 1)]
    folder, stopping = DataFolder(settings.data_folder()), threading.Event()
    with folder.owned(), ExitStack() as cleanup:
        os.umask(0o077)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        worker, prefect = make_children()
        if prefect:
            cleanup.callback(prefect.stop)
        while not stopping.is_set():
            folder.free_reserve()
            with closing(Ledger(folder.ledger)) as ledger:
                recover(folder, ledger, settings)
                _run_on_ledger(settings, ledger, notifiers, worker, prefect, stopping)


def _run_on_ledger(
    settings: Settings,
    ledger: Ledger,
    notifiers: Sequence[Notifier],
    worker: Child,
    prefect: Child | None,
    stopping: threading.Event,
) -> None:
    """Returns when `stopping` is set, or when the ledger's file is gone, so that the caller can make a new one."""
    folder, receiver = DataFolder(settings.data_folder()), Receiver(settings, ledger)
    supervisor = Supervisor(settings, ledger, receiver, worker, prefect)
    duties = _Duties()
    with ExitStack() as cleanup:
        cleanup.callback(duties.stop)
        cleanup.callback(worker.stop)
        if settings.http_port:
            cleanup.enter_context(
                serving_http(settings, ledger, receiver, lambda: supervisor.health() | duties.health())
            )
        receiver.start()
        cleanup.callback(receiver.stop, _DRAIN_SECONDS)
        log.info("listening as %s on %s:%d", settings.ae_title, settings.host, settings.port)
        if settings.shadow:
            log.warning("shadow mode: every study is routed whatever its verdict, and no alert is sent")
        duties.start("disk", partial(purge_due, settings, ledger, receiver.lock_of))
        duties.start("disk", partial(folder.keep_reserve, settings.min_free_bytes))
        duties.start("outbox", partial(deliver_due, settings, ledger), _QUICK_TICK_SECONDS)
        duties.start("disk", supervisor.queue_quiet_studies, _QUICK_TICK_SECONDS)
        for route in settings.route:
            duties.start("routes", Router(route, settings, ledger, duties.ending).send_due)
        for notifier in () if settings.shadow else notifiers:
            duties.start("alerts", partial(notifier.send_due, ledger, with_accession=settings.notify_accession))
        while not stopping.wait(_TICK_SECONDS):
            if ledger.has_lost_its_file():
                log.error("%s has been deleted or replaced; starting again from the files", folder.ledger)
                worker.kill()
                return
            if ledger.damage:
                raise ledger.damage
            if not duties.attempt("disk", supervisor.tick):
                stopping.wait(_PAUSE_AFTER_ERROR_SECONDS)
        log.info("stopping")
    with suppress(sqlite3.Error):
        ledger.save_clock()


class _Duties:
    """Steps that are repeated, each in its own thread, until `ending` is set. No error ends a thread."""

    def __init__(self) -> None:
        self.ending = threading.Event()
        self._threads: list[threading.Thread] = []
        self._failing: dict[Callable[[], None], str] = {}

    def start(self, part: str, step: Callable[[], None], pause_seconds: float = _TICK_SECONDS) -> None:
        """Repeats `step`. While it raises errors, `health` shows `part` as failing."""

        def repeat() -> None:
            while not self.ending.wait(pause_seconds):
                if not self.attempt(part, step):
                    self.ending.wait(_PAUSE_AFTER_ERROR_SECONDS)

        self._threads.append(threading.Thread(target=repeat, daemon=True))
        self._threads[-1].start()

    def attempt(self, part: str, step: Callable[[], None]) -> bool:
        """Runs `step` once, and returns whether it worked. Only the main thread's UsageError passes through."""
        try:
            step()
        except DamagedDatabaseError:
            pass  # the ledger keeps it as `damage`, and the node stops with it
        except (OSError, sqlite3.Error) as error:
            log.error("the data folder cannot be used: %s", error)
        except Exception as error:
            if isinstance(error, UsageError) and threading.current_thread() is threading.main_thread():
                raise
            log_failure(f"the node's {part} duty", error)
        else:
            self._failing.pop(step, None)
            return True
        self._failing[step] = part
        return False

    def health(self) -> dict[str, bool]:
        """Returns False for each part whose step failed the last time."""
        return dict.fromkeys(self._failing.copy().values(), False)

    def stop(self) -> None:
        """Ends the threads. One that is waiting for a silent peer is left behind."""
        self.ending.set()
        for thread in self._threads:
            thread.join(_JOIN_SECONDS)
