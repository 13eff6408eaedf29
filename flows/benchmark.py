"""The benchmark as a Prefect flow. Its steps keep their results on disk, and Prefect sees only seeds and folds."""

from collections.abc import Callable

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from qa_node.benchmark.experiment import Experiment


def run_as_flow(experiment: Experiment) -> None:
    """Runs each step of the experiment as a task.

    The text of an error may hold a path. So Prefect gets only the error's type, and the caller gets the error itself.
    """
    errors: list[Exception] = []

    def run_step(name: str, step: Callable[..., None], *arguments: int) -> None:
        @task(name=name, task_run_name=" ".join([name, *map(str, arguments)]), cache_policy=NO_CACHE)
        def step_task() -> None:
            try:
                step(*arguments)
            except Exception as error:
                errors.append(error)
            if errors:  # raised outside the `except`, so that it does not carry the original error
                raise RuntimeError(type(errors[0]).__name__)

        step_task()

    @flow(name="benchmark", flow_run_name=experiment.suite.name)
    def benchmark() -> None:
        for name, step, arguments in experiment.steps():
            run_step(name, step, *arguments)

    try:
        benchmark()
    except RuntimeError:
        if errors:
            raise errors[0] from None
        raise
