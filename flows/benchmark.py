"""The benchmark as a flow. Its steps keep their own results on disk; Prefect sees only seeds and fold numbers."""

from collections.abc import Callable

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from qa_node.benchmark.experiment import Experiment


def run_benchmark(experiment: Experiment) -> None:
    errors: list[Exception] = []

    def step(name: str, action: Callable[..., None], *arguments: int) -> None:
        @task(name=name, task_run_name=" ".join([name, *map(str, arguments)]), cache_policy=NO_CACHE)
        def run() -> None:
            try:
                return action(*arguments)
            except Exception as error:  # its text may hold a path, so it goes to the user and not to Prefect
                errors.append(error)
            raise RuntimeError(type(errors[-1]).__name__)

        run()

    @flow(name="benchmark", flow_run_name=experiment.suite.name)
    def benchmark() -> None:
        step("prepare", experiment.prepare)
        for seed in experiment.seeds:
            for fold in range(len(experiment.folds)):
                step("fit and score", experiment.fit_and_score, seed, fold)
        step("evaluate", experiment.evaluate)

    try:
        benchmark()
    except RuntimeError as error:
        raise (errors or [error])[0] from None
