"""`benchmark`: train detectors on a suite, and evaluate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from qa_node.benchmark import suites
from qa_node.benchmark.experiment import Experiment
from qa_node.benchmark.page import caveat
from qa_node.benchmark.phantom_suite import phantom_suite
from qa_node.benchmark.samples import BreastCrops, SampleSource
from qa_node.benchmark.slices import suite as slices
from qa_node.benchmark.subjects import Suite
from qa_node.detectors.devices import choose_device
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError
from qa_node.flows.launch import parallel_map_for
from qa_node.runtime.folders import check_inputs, make_folder
from qa_node.runtime.locks import locked_folder
from qa_node.settings import Settings

_SEEDS = 5


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    """The flags of `qa-node benchmark`, under their own names. None takes the default."""

    out: Path
    suite: str | None
    quick: bool
    ensemble: bool
    seeds: int | None
    normal: Sequence[Path] | None
    group: Sequence[str]
    slices: Path | None
    external: Sequence[str]
    cases: Path | None
    datasets: Path
    detector: Sequence[str] | None
    size: str | None
    backbone: str | None


class BenchmarkSummary(NamedTuple):
    """`aurocs` holds the means over the seeds, with a row for each detector and a column for each summary."""

    aurocs: pd.DataFrame
    absent_groups: list[str]
    caveat: str


def run_benchmark(request: BenchmarkRequest, settings: Settings) -> BenchmarkSummary:
    """Writes the tables, the page and the models into `request.out`."""
    suite = _suite(request)
    size = request.size or _default_size(request, suite)
    detectors = list(request.detector or (["paper-detectors"] if suite.has_whole_breasts else slices.DETECTORS))
    if request.ensemble:
        detectors.append(DEFAULT)
    recipes = [suite.adjusted(recipe) for recipe in load_recipes(detectors, size, request.backbone)]
    seed_count = request.seeds or (1 if request.quick else _SEEDS)
    seeds = range(max(seed_count, 1))
    device = choose_device(settings.device)
    out = request.out.absolute()
    make_folder(out / "work", private=True)  # it holds patients' images
    with locked_folder(out), parallel_map_for(settings, out / "work/prefect") as parallel_map:
        from qa_node.flows.benchmark import run_as_flow  # Prefect reads its settings when it is imported

        run_as_flow(Experiment(suite, recipes, size, seeds, device, out, parallel_map, request.ensemble))

    summary, by_group = pd.read_csv(out / "summary.csv"), pd.read_csv(out / "metrics.csv")
    aurocs = summary.pivot_table("auroc", "detector", "group", dropna=False, sort=False)
    absent_groups = list(by_group[by_group.samples == 0].group.unique())
    return BenchmarkSummary(aurocs, absent_groups, caveat(suite, size, summary))


def _default_size(request: BenchmarkRequest, suite: SampleSource) -> str:
    if request.quick:
        return "quick"
    return "paper" if suite.name == "paper" else "small"


def _suite(request: BenchmarkRequest) -> SampleSource:
    name = request.suite or ("slices" if request.slices else "folder" if request.normal else "phantom")
    if request.cases and name != "paper":
        raise UsageError("--cases belongs to the paper suite")
    if name == "slices" and request.slices and not (request.normal or request.group):
        if request.ensemble:
            raise UsageError("--ensemble rates the built-in checks, and they need whole breasts, not slices")
        return slices.SliceSuite(request.slices, request.external, quick=request.quick)
    if name == "slices" or request.slices or request.external:
        raise UsageError("the slices suite takes --slices FILE and optionally --external PREFIX; no other suite does")
    return BreastCrops(_suite_of_studies(name, request))


def _suite_of_studies(name: str, request: BenchmarkRequest) -> Suite:
    if name == "folder" and request.normal:
        check_inputs(request.normal, request.out)
        groups = [suites.parse_group(text) for text in request.group]
        return suites.folder_suite(request.normal, groups, quick=request.quick)
    if name == "folder" or request.normal or request.group:
        raise UsageError(
            "the folder suite takes --normal PATH... and optionally --group NAME=PATH; no other suite does"
        )
    if name == "paper":
        return suites.paper_suite(request.datasets, request.cases, quick=request.quick)
    if name == "open":
        return suites.open_suite(request.datasets, quick=request.quick)
    return phantom_suite(quick=request.quick)
