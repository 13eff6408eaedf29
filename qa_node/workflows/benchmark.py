"""`benchmark`: train detectors on a suite, and evaluate them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from qa_node.benchmark import suites
from qa_node.benchmark.experiment import Experiment
from qa_node.benchmark.groups import CALIBRATED, EXTERNAL, FITTED
from qa_node.benchmark.metrics import SENSITIVITIES
from qa_node.benchmark.page import caveat
from qa_node.benchmark.phantom_suite import phantom_suite
from qa_node.benchmark.samples import BreastCrops, SampleSource
from qa_node.benchmark.slices import suite as slices
from qa_node.benchmark.subjects import Suite
from qa_node.detectors.devices import choose_device
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes, name_in_results
from qa_node.errors import UsageError
from qa_node.flows.launch import parallel_map_for
from qa_node.runtime.folders import check_inputs, make_folder
from qa_node.runtime.locks import locked_folder
from qa_node.settings import Settings

_SEEDS = 5
_MAIN_AUROCS = ("group_weighted", "sample_weighted", "held_out", "worst_group", EXTERNAL, CALIBRATED)


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    """The flags of `qa-node benchmark`, under their own names. None takes the default."""

    out: Path
    suite: str | None = None
    quick: bool = False
    ensemble: bool = False
    seeds: int | None = None
    normal: Sequence[Path] | None = None
    group: Sequence[str] = ()
    slices: Path | None = None
    external: Sequence[str] = ()
    cases: Path | None = None
    datasets: Path = Path("datasets")
    detector: Sequence[str] | None = None
    size: str | None = None
    backbone: str | None = None
    model: Sequence[Path] = ()


@dataclass(frozen=True, repr=False)
class BenchmarkResults:
    """`summary` and `metrics` are the tables of the same names in `folder`. `caveat` says what data they come from."""

    folder: Path
    summary: pd.DataFrame
    metrics: pd.DataFrame
    caveat: str

    @property
    def absent_groups(self) -> list[str]:
        """The groups of faults for which there were no data."""
        return list(self.metrics[self.metrics.samples == 0].group.unique())

    def overview(self) -> pd.DataFrame:
        """Returns each detector's main AUROCs, and its mean sensitivities. All are means over the seeds."""
        means = self.summary.groupby(["detector", "group"], sort=False)[["auroc", *SENSITIVITIES]].mean()
        aurocs = means.auroc.unstack()
        table = aurocs[[column for column in _MAIN_AUROCS if column in aurocs]]
        table = table.join(means.xs("group_weighted", level="group")[list(SENSITIVITIES)])
        return table.loc[self.summary.detector.unique()]

    def __repr__(self) -> str:
        return f"{self.overview().round(3).to_string()}\n{self.caveat}"


def run_benchmark(request: BenchmarkRequest, settings: Settings, *, as_flow: bool) -> BenchmarkResults:
    """Writes the tables, the page and the models into `request.out`. With `as_flow`, Prefect runs the steps."""
    suite = _suite(request)
    size = request.size or _default_size(request, suite)
    detectors = list(request.detector or ())
    if not detectors and not request.model:
        detectors += ["paper-detectors"] if suite.has_whole_breasts else slices.DETECTORS
    if request.ensemble:
        detectors.append(DEFAULT)
    recipes = [suite.adjusted(each) for each in load_recipes(detectors, size, request.backbone)] if detectors else []
    members = {name_in_results(name): load_recipes([name], size) for name in detectors}
    ensembles = {name: each for name, each in members.items() if [recipe.name for recipe in each] != [name]}
    if twice := ensembles.keys() & {recipe.name for recipe in recipes}:
        raise UsageError(f"an ensemble and a detector are both called {min(twice)}; rename one")
    seed_count = request.seeds or (1 if request.quick else _SEEDS)
    seeds = range(max(seed_count, 1))
    device = choose_device(settings.device)
    fitted = _fitted_models(request.model, suite, device, settings)
    out = request.out.absolute()
    make_folder(out / "work", private=True)  # it holds patients' images
    with locked_folder(out), parallel_map_for(settings, out / "work/prefect" if as_flow else None) as parallel_map:
        experiment = Experiment(
            suite, recipes, size, seeds, device, out, parallel_map, request.ensemble, ensembles, fitted
        )
        if as_flow:
            from qa_node.flows.benchmark import run_as_flow  # Prefect reads its settings when it is imported

            run_as_flow(experiment)
        else:
            experiment.run()
    summary, metrics = pd.read_csv(out / "summary.csv"), pd.read_csv(out / "metrics.csv")
    return BenchmarkResults(request.out, summary, metrics, caveat(suite, size, summary))


def _fitted_models(
    folders: Sequence[Path], suite: SampleSource, device: str, settings: Settings
) -> dict[str, Ensemble]:
    """Loads the bundles that are to be rated. The tables name each by its folder."""
    models = {}
    for folder in folders:
        name = FITTED + folder.resolve().name
        if name in models:
            raise UsageError(f"two models lie in folders called {folder.resolve().name}; rename one")
        models[name] = Ensemble.load(folder, device, settings.allow_code)
        if any(suite.adjusted(recipe) != recipe for recipe in models[name].recipes):
            raise UsageError(f"the model {folder} needs more slices than the {suite.name} suite has")
    return models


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
