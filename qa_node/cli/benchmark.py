"""`qa-node benchmark`"""

from argparse import Namespace

from qa_node.cli.common import show, show_table
from qa_node.detectors.devices import choose_device
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.errors import UsageError, needs_extra
from qa_node.flows.launch import parallel_map_for
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings

with needs_extra("research", "the benchmark"):
    import pandas as pd

    from qa_node.benchmark import suites
    from qa_node.benchmark.experiment import Experiment
    from qa_node.benchmark.groups import EXTERNAL
    from qa_node.benchmark.page import caveat
    from qa_node.benchmark.phantom_suite import phantom_suite
    from qa_node.benchmark.subjects import Suite


def _suite(arguments: Namespace) -> Suite:
    name, quick = arguments.suite or ("folder" if arguments.normal else "phantom"), arguments.quick
    if (name == "folder") != bool(arguments.normal) or (arguments.group and name != "folder"):
        raise UsageError(
            "the folder suite takes --normal PATH... and optionally --group NAME=PATH; no other suite does"
        )
    if arguments.cases and name != "paper":
        raise UsageError("--cases belongs to the paper suite")
    if name == "folder":
        if absent := [str(path) for path in arguments.normal if not path.exists()]:
            raise UsageError(f"no such file or folder: {', '.join(absent)}")
        return suites.folder_suite(
            arguments.normal, [suites.parse_group(text) for text in arguments.group], quick=quick
        )
    if name == "paper":
        return suites.paper_suite(arguments.datasets, arguments.cases, quick=quick)
    return suites.open_suite(arguments.datasets, quick=quick) if name == "open" else phantom_suite(quick=quick)


def run(arguments: Namespace, settings: Settings) -> int:
    suite = _suite(arguments)
    size = arguments.size or ("quick" if arguments.quick else "paper" if suite.name == "paper" else "small")
    names = arguments.detector or ["paper-detectors"]
    recipes = load_recipes(names + [DEFAULT] * arguments.ensemble, size, arguments.backbone)
    seeds = range(max(arguments.seeds or (1 if arguments.quick else 5), 1))
    out = make_folder(arguments.out)
    with parallel_map_for(settings, out / "work/prefect") as spread:
        from qa_node.flows.benchmark import run_benchmark

        run_benchmark(
            Experiment(
                suite, recipes, size, seeds, choose_device(settings.device), out.absolute(), spread, arguments.ensemble
            )
        )
    means = pd.read_csv(out / "summary.csv").groupby(["detector", "group"], sort=False).auroc.mean()
    columns = ["group_weighted", "sample_weighted", EXTERNAL]
    rows = [
        [name, *(f"{means[name, column]:.3f}".replace("nan", "absent") for column in columns)]
        for name in means.index.unique(0)
    ]
    show_table([["AUROC", *columns], *rows])
    if absent := list(pd.read_csv(out / "metrics.csv").query("samples == 0").group.unique()):
        show(f"Absent for lack of data: {', '.join(absent)}.")
    show(caveat(suite, size, means.index.unique(0)))
    show(f"See {out / 'report.html'}; the tables and models lie beside it.")
    return 0
