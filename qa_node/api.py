"""qa-node from Python (docs/python.md). Each function takes plain arguments, and calls the workflow of its command.

Further keywords are settings, such as `model`, `profile` and `device`. They override the TOML file that `config` names.
A function that works through many studies raises ProcessingError at its end if the machine or qa-node failed on any.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Self, TypeVar, get_args, get_origin, get_type_hints

from numpy.typing import ArrayLike

from qa_node.dataset.export import Export
from qa_node.dataset.fates import refused_in_review
from qa_node.dataset.images import ImageOptions
from qa_node.errors import ProcessingError, UsageError, needs_extra
from qa_node.reports.output import RESULTS, SETTINGS
from qa_node.reports.tables import ORIGIN_COLUMNS, STUDY_COLUMNS, breast_rows, codes_text, repairs_text
from qa_node.results import Assessment, Verdict
from qa_node.review.decision_log import Histories, stored_decisions
from qa_node.review.standing import review_of
from qa_node.runtime.site_key import using_key
from qa_node.settings import Settings
from qa_node.taxonomy import Side
from qa_node.workflows.arrays import StudyArrays, arrays_of_study, assess_arrays
from qa_node.workflows.check import CheckRequest, check_cohort
from qa_node.workflows.convert import convert_paths, count_failed
from qa_node.workflows.export import ExportRequest, Layout, export_results
from qa_node.workflows.path_verdicts import PathVerdicts
from qa_node.workflows.report import default_report_folder, report_node
from qa_node.workflows.results_folder import read_results, settings_used
from qa_node.workflows.summary import summarise
from qa_node.workflows.validate import draw_sample, validate_results

if TYPE_CHECKING:
    import pandas as pd

    from qa_node.workflows.benchmark import BenchmarkResults
    from qa_node.workflows.fit import FittedModel

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]
Result = TypeVar("Result")
Request = TypeVar("Request")


@dataclass(frozen=True)
class Results:
    """A cohort's results. `studies` has the assessment of each study.

    `json` is the whole of results.json, and `settings` is settings.json.
    `decisions` are those that `folder` held when it was read.
    """

    studies: list[Assessment]
    json: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    folder: Path | None = field(default=None, compare=False)
    decisions: Histories = field(default_factory=dict, compare=False)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Reads the folder that `qa-node check` or `qa-node report` wrote."""
        folder = Path(folder).absolute()
        results = read_results(folder)
        settings = settings_used(folder) if (folder / SETTINGS).exists() else {}
        studies = [Assessment.from_json(study) for study in results["studies"]]
        return cls(studies, results, settings, folder, stored_decisions(folder))

    def __repr__(self) -> str:
        verdicts = Counter(study.verdict for study in self.studies)
        codes = Counter(code for study in self.studies for code in study.codes)
        text = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict)
        if codes:
            text += "; " + ", ".join(f"{count} with {code}" for code, count in codes.most_common())
        return f"<Results: {text}>"

    def to_dataframe(self, *, by_breast: bool = False) -> "pd.DataFrame":
        """Returns one row for each study or, with `by_breast`, the rows of results.csv.

        Both have a column for each measurement. In a study's row, its name starts with the side, as in `left_`.
        """
        import pandas as pd

        if by_breast:
            return pd.DataFrame(row for study in self.json["studies"] for row in breast_rows(study))
        return pd.DataFrame(map(_study_row, self.json["studies"]))


def _study_row(study: Mapping[str, Any]) -> dict[str, Any]:
    row = {name: study[name] for name in STUDY_COLUMNS} | {key: codes_text(study[key]) for key in ("findings", "notes")}
    row |= {"repairable": repairs_text(study)} | study["protocol"] | {name: study[name] for name in ORIGIN_COLUMNS}
    for breast in study["breasts"]:
        side = breast["side"] or "unknown"
        row |= {f"{side}_{name}": value for name, value in breast["measurements"].items()}
    return row


def check(
    paths: Paths,
    out: PathLike | None = None,
    *,
    learn: bool = False,
    site_level: int | None = None,
    site_header: str | None = None,
    sites: PathLike | None = None,
    split: PathLike | None = None,
    decisions: PathLike | None = None,
    **settings: Any,
) -> Results:
    """Runs `qa-node check` on one path or several, and returns the results. Without `out`, nothing stays on disk."""
    with _settings(**settings) as resolved, tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:
        out = out or scratch
        audit = check_cohort(_request(CheckRequest, locals()), resolved)
        return _unless_failed(Results.load(out), audit.failed)


def check_arrays(
    *,
    affine: ArrayLike,
    pre: ArrayLike | None = None,
    post: ArrayLike | None = None,
    subtraction: ArrayLike | None = None,
    side: Side | None = None,
    **settings: Any,
) -> Assessment:
    """Assesses `pre` and `post`, or a `subtraction`, as nibabel and MONAI hold them.

    `affine` is 4 x 4, and maps an index into the arrays to RAS millimetres. A leading channel of one is dropped.
    """
    with _settings(**settings) as resolved:
        return assess_arrays(affine, pre, post, subtraction, side, resolved)


def study_arrays(paths: Paths, **settings: Any) -> StudyArrays:
    """Assesses one study, and returns each breast's crop, tissue map, anomaly map and features with their geometry."""
    with _settings(**settings) as resolved:
        return arrays_of_study(_paths(paths), resolved)


def report(
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    decisions: PathLike | None = None,
    profile: PathLike | None = None,
    **settings: Any,
) -> Results:
    """Runs `qa-node report` on the folder `data` of a node, and returns the results."""
    with _settings(data=data, **settings) as resolved:
        folder = _path(out) or default_report_folder(resolved)
        report_node(resolved, folder, _path(decisions), os.fspath(profile) if profile else None)
    return Results.load(folder)


def validate(
    results: PathLike, *, sample: int | None = None, decisions: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """Runs `qa-node validate`. Returns validation.json or, with `sample`, the ids that were drawn as "studies"."""
    with _settings(**settings):
        if sample is None:
            return validate_results(Path(results), _path(decisions))
        return {"studies": draw_sample(Path(results), sample)[0].studies}


def summary(inputs: Paths, out: PathLike, **settings: Any) -> dict[str, Any]:
    """Runs `qa-node summary`, and returns the content of summary.json."""
    with _settings(**settings):
        return summarise(_paths(inputs), Path(out)).model_dump(mode="json")


def convert(
    paths: Paths,
    out: PathLike,
    *,
    repair: bool = False,
    shift: bool = False,
    tissue_map: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Runs `qa-node convert`, and returns the entry of conversion.json for each study."""
    with _settings(**settings) as resolved:
        options = ImageOptions(shift=shift, repair=repair, tissue_map=tissue_map)
        entries = convert_paths(_paths(paths), Path(out), resolved, options, dry_run=dry_run)
    return _unless_failed(entries, count_failed(entries))


def export(
    results: PathLike,
    out: PathLike,
    *,
    layout: Layout | None = None,
    decisions: PathLike | None = None,
    reviewed_only: bool = False,
    split: PathLike | None = None,
    test_percent: int | None = None,
    labels: PathLike | None = None,
    label_columns: Sequence[str] = (),
    repair: bool = False,
    shift: bool = False,
    tissue_map: bool = False,
    channels: Sequence[str] = (),
    target: str | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Export:
    """Runs `qa-node export` on the folder `results`, and returns the rows of the kept and the excluded studies."""
    with _settings(**settings) as resolved:
        exported = export_results(_request(ExportRequest, locals()), resolved)
    return _unless_failed(exported, exported.failed)


def fit(
    paths: Paths,
    out: PathLike,
    *,
    detector: Paths | None = None,
    size: str | None = None,
    backbone: str | None = None,
    seed: int = 0,
    keep_odd: bool = False,
    decisions: PathLike | None = None,
    **settings: Any,
) -> "FittedModel":
    """Runs `qa-node fit`, which saves a model in `out`. `detector` is one recipe or several, by name or as files."""
    from qa_node.workflows.fit import fit_model

    with _settings(**settings) as resolved:
        fitted = fit_model(
            _paths(paths),
            Path(out),
            resolved,
            detectors=[str(recipe) for recipe in _paths(detector or [])],
            size=size,
            backbone=backbone,
            seed=seed,
            keep_odd=keep_odd,
            decisions_file=_path(decisions),
        )
    return _unless_failed(fitted, fitted.failed)


def calibrate(paths: Paths, out: PathLike, *, decisions: PathLike | None = None, **settings: Any) -> "FittedModel":
    """Runs `qa-node calibrate`, which adapts `model` to the studies under `paths` and saves the result in `out`."""
    from qa_node.workflows.fit import calibrate_model

    with _settings(**settings) as resolved:
        fitted = calibrate_model(_paths(paths), Path(out), resolved, decisions_file=_path(decisions))
    return _unless_failed(fitted, fitted.failed)


def run_benchmark(
    out: PathLike,
    *,
    suite: str | None = None,
    detector: Paths | None = None,
    model: Paths | None = None,
    size: str | None = None,
    backbone: str | None = None,
    seeds: int | None = None,
    quick: bool = False,
    ensemble: bool = False,
    normal: Paths | None = None,
    group: Mapping[str, PathLike] | None = None,
    slices: PathLike | None = None,
    external: Sequence[str] = (),
    cases: PathLike | None = None,
    datasets: PathLike = "datasets",
    **settings: Any,
) -> "BenchmarkResults":
    """Runs `qa-node benchmark` without Prefect, and returns its tables. `group` maps names to scans."""
    with needs_extra("research", "the benchmark"):
        from qa_node.workflows import benchmark

    groups = [f"{name}={os.fspath(path)}" for name, path in (group or {}).items()]
    request = _request(benchmark.BenchmarkRequest, locals() | {"group": groups})
    with _settings(**settings) as resolved:
        return benchmark.run_benchmark(request, resolved, as_flow=False)


def filter_dataset(
    dataset: Sequence[Any],
    results: Results,
    *,
    key: str = "image",
    verdicts: Collection[str] = ("pass",),
    ignore_decisions: bool = False,
) -> Sequence[Any]:
    """Returns the items of a MONAI dataset, or of a list, whose studies have one of `verdicts`. No image is loaded.

    Unless `ignore_decisions` is set, it leaves out what reviewers have rejected or disagree on, as `export` does.
    An item is a path, or a mapping with one path or several under `key`. One that was never checked raises UsageError.
    """
    wanted = {verdicts} if isinstance(verdicts, str) else set(verdicts)
    if not wanted <= set(Verdict):
        raise UsageError(f"the verdicts are {', '.join(Verdict)}; got {', '.join(wanted)}")
    refused = set() if ignore_decisions else _refused(results)
    verdicts_at, kept = PathVerdicts(results.studies, results.settings, refused).at, []
    for index, item in enumerate(getattr(dataset, "data", dataset)):
        paths = _paths(item[key] if isinstance(item, Mapping) else item)
        if {verdict for path in paths for verdict in verdicts_at(path)} <= wanted:
            kept.append(index)
    if not hasattr(dataset, "data"):
        return [dataset[index] for index in kept]
    from torch.utils.data import Subset

    return Subset(dataset, kept)  # type: ignore[arg-type, return-value]


def _refused(results: Results) -> set[str]:
    """The review may have gone on since the results were loaded, so their folder is read again if it still exists."""
    folder, studies = results.folder, results.json["studies"]
    decisions = stored_decisions(folder) if folder and (folder / RESULTS).exists() else results.decisions
    return refused_in_review(studies, results.json["duplicates"], review_of(studies, decisions))


@contextmanager
def _settings(config: PathLike | None = None, profile: PathLike | None = None, **settings: Any) -> Iterator[Settings]:
    resolved = Settings.load(_path(config), profile=profile and os.fspath(profile), **settings)
    with using_key(resolved.id_key):
        yield resolved


def _request(kind: type[Request], arguments: Mapping[str, Any]) -> Request:
    """Makes a command's request from the `arguments` that have the names of its fields.

    Text becomes a path where the field is one, and a single value becomes a list where the field is one.
    """
    values = {}
    for name, hint in get_type_hints(kind).items():
        if (value := arguments[name]) is None:
            continue
        wanted = get_args(hint)[0] if isinstance(hint, UnionType) else hint  # of "X | None"
        if get_origin(wanted) is Sequence:
            several = [value] if isinstance(value, str | os.PathLike) else value
            value = [get_args(wanted)[0](os.fspath(each)) for each in several]
        values[name] = Path(value) if wanted is Path else value
    return kind(**values)


def _unless_failed(result: Result, failed: int) -> Result:
    if failed:
        raise ProcessingError(failed, result)
    return result


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(each) for each in paths]
