"""Spread studies over a Dask cluster, as Prefect tasks."""

import logging
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, KilledWorker
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect_dask import DaskTaskRunner

from qa_node.errors import UsageError
from qa_node.flows.launch import keep_prefect_private
from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.parallel import ParallelMap, progress

_IN_FLIGHT_PER_THREAD = 3


@task(name="study", cache_policy=NO_CACHE)
def _run(call: bytes) -> bytes:
    """Sealed both ways, errors too, so that Prefect neither walks through a study nor stores a word of it."""
    set_up_logging(logging.INFO)
    try:
        work, item = pickle.loads(call)
        return pickle.dumps((work(item), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _result(future: Any) -> Any:
    try:
        result, error = pickle.loads(future.wrapped_future.result().result())
    except KilledWorker:
        return None
    finally:
        future.wrapped_future.release()
    if error:
        raise error
    return result


@dataclass
class _Batch:
    work: Callable[[Any], Any]
    items: Sequence[Any]
    keep: Callable[[Any, Any], None]
    in_flight: int
    error: Exception | None = None

    def run(self, label: str) -> None:
        running: deque[Any] = deque()
        with progress(label, len(self.items)) as bar:
            for index, item in enumerate(self.items):
                ahead = self.items[index + len(running) : index + self.in_flight]
                running.extend(_run.submit(pickle.dumps((self.work, each))) for each in ahead)
                try:
                    self.keep(item, _result(running.popleft()))
                except Exception as error:
                    self.error = error
                    return
                bar.update()


_batches: dict[str, _Batch] = {}


def _batch(label: str) -> _Batch:
    return _batches[label]


@flow
def _run_all(label: str) -> None:
    """Each task is sent with its flow and all that this names directly, so the batch is reached through a function."""
    _batch(label).run(label)


def on_dask(address: str) -> ParallelMap:
    """The workers need qa-node, and the same paths to the scans and the model."""
    try:
        with Client(address, timeout=15, set_as_default=False) as client:
            client.register_worker_callbacks(keep_prefect_private)
            in_flight = _IN_FLIGHT_PER_THREAD * sum(client.nthreads().values())
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    if not in_flight:
        raise UsageError(f"the Dask scheduler at {address} has no workers")

    def spread(label: str, work: Callable[[Any], Any], items: Sequence[Any], keep: Callable[[Any, Any], None]) -> None:
        if not items:
            return
        _batches[label] = batch = _Batch(work, items, keep, in_flight)
        try:
            _run_all.with_options(name=f"{label.lower()}-on-dask", task_runner=DaskTaskRunner(address=address))(label)
        finally:
            del _batches[label]
        if batch.error:
            raise batch.error

    return spread
