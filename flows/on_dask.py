"""Spread studies over a Dask cluster, as Prefect tasks."""

import logging
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, KilledWorker
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect_dask import DaskTaskRunner

from qa_node.errors import UsageError
from qa_node.flows.privacy import keep_prefect_private
from qa_node.runtime import site_key
from qa_node.runtime.logs import set_up_logging
from qa_node.runtime.parallel import Keep, ParallelMap, Work, keep_each
from qa_node.runtime.threads import submit_ahead

_IN_FLIGHT_PER_THREAD = 3


@task(name="study", cache_policy=NO_CACHE)
def _run(pickled_call: bytes) -> bytes:
    """Runs on a worker. The call, its result and its error travel as bytes, so Prefect cannot store patient data."""
    set_up_logging(logging.INFO)
    try:
        work, item, key = pickle.loads(pickled_call)
        os.environ[site_key.VARIABLE] = key
        return pickle.dumps((work(item), None))
    except Exception as error:
        return pickle.dumps((None, error))


def _result(future: Any) -> Any:
    """Waits for a task. Returns its result, or None if it killed every worker that took it."""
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
    """One call of the map. An error is kept in `error`, and raised outside the flow, where Prefect cannot store it."""

    work: Work
    items: Sequence[Any]
    keep: Keep
    in_flight: int
    error: Exception | None = None

    def _submit(self, item: Any) -> Any:
        """The key goes along, so that every machine makes the same ids."""
        return _run.submit(pickle.dumps((self.work, item, site_key.site_key())))

    def run(self, label: str) -> None:
        futures = submit_ahead(self._submit, self.items, self.in_flight)
        try:
            keep_each(label, self.items, map(_result, futures), self.keep)
        except Exception as error:
            self.error = error


_batches: dict[str, _Batch] = {}


def _batch(label: str) -> _Batch:
    return _batches[label]


@flow
def _run_all(label: str) -> None:
    """Prefect sends each task with its flow and every variable that the flow names. So this calls `_batch` instead."""
    _batch(label).run(label)


def on_dask(address: str) -> ParallelMap:
    """Returns a map that runs on the workers of the Dask scheduler at `address`.

    The workers need qa-node, and the same paths to the scans and the model.
    """
    try:
        with Client(address, timeout=15, set_as_default=False) as client:
            client.register_worker_callbacks(keep_prefect_private)
            in_flight = _IN_FLIGHT_PER_THREAD * sum(client.nthreads().values())
    except (OSError, ValueError) as error:
        raise UsageError(f"no Dask scheduler answers at {address}: {error}") from None
    if not in_flight:
        raise UsageError(f"the Dask scheduler at {address} has no workers")

    def map_on_workers(label: str, work: Work, items: Sequence[Any], keep: Keep) -> None:
        if not items:
            return
        _batches[label] = batch = _Batch(work, items, keep, in_flight)
        try:
            _run_all.with_options(name=f"{label.lower()}-on-dask", task_runner=DaskTaskRunner(address=address))(label)
        finally:
            del _batches[label]
        if batch.error:
            raise batch.error

    return map_on_workers
