"""qa-node from Python (docs/python.md). Each function takes plain arguments, and calls the workflow of its command.

In every function, `config` names a TOML file of settings, and further keywords are settings that override it.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume_files import SUFFIX
from qa_node.reports.output import RESULTS
from qa_node.reports.tables import STUDY_COLUMNS, breast_rows, codes_text, read_json
from qa_node.results import Assessment, Verdict
from qa_node.settings import Settings
from qa_node.taxonomy import Side
from qa_node.workflows.arrays import assess_arrays
from qa_node.workflows.check import Request, check_cohort
from qa_node.workflows.convert import convert_paths
from qa_node.workflows.export import Export, Layout, export_results
from qa_node.workflows.report import default_report_folder, report_node

if TYPE_CHECKING:
    import pandas as pd

    from qa_node.workflows.fit import FittedModel

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class Results:
    """A cohort's results. `studies` has the assessment of each study, and `json` is the whole of results.json."""

    studies: list[Assessment] = field(repr=False)
    json: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Reads the folder that `qa-node check` or `qa-node report` wrote."""
        results = read_json(Path(folder) / RESULTS)
        return cls([Assessment.from_json(study) for study in results["studies"]], results)

    def to_dataframe(self, *, by_breast: bool = False) -> "pd.DataFrame":
        """Returns one row for each study or, with `by_breast`, the rows of results.csv."""
        import pandas as pd

        if by_breast:
            return pd.DataFrame(row for study in self.json["studies"] for row in breast_rows(study))
        return pd.DataFrame(map(_study_row, self.json["studies"]))


def _study_row(study: Mapping[str, Any]) -> dict[str, Any]:
    codes = {key: codes_text(study[key]) for key in ("findings", "notes")}
    return {name: study[name] for name in STUDY_COLUMNS} | codes | study["protocol"]


def check(
    paths: Paths,
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    learn: bool = False,
    site_level: int | None = None,
    site_header: str | None = None,
    sites: PathLike | None = None,
    split: PathLike | None = None,
    decisions: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Results:
    """Runs `qa-node check` on one path or several, and returns the results. Without `out`, nothing stays on disk."""
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:
        folder, tables = Path(out or scratch), map(_path, (sites, split, decisions))
        request = Request(_paths(paths), folder, learn, site_level, site_header, *tables)
        check_cohort(request, Settings.load(_path(config), model=model, **settings))
        return Results.load(folder)


def check_arrays(
    *,
    affine: ArrayLike,
    pre: ArrayLike | None = None,
    post: ArrayLike | None = None,
    subtraction: ArrayLike | None = None,
    side: Side | None = None,
    model: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Assessment:
    """Assesses `pre` and `post`, or a `subtraction`, as nibabel and MONAI hold them.

    `affine` is 4 x 4, and maps an index into the arrays to RAS millimetres. A leading channel of one is dropped.
    """
    return assess_arrays(affine, pre, post, subtraction, side, Settings.load(_path(config), model=model, **settings))


def report(
    data: PathLike | None = None,
    out: PathLike | None = None,
    *,
    decisions: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Results:
    """Runs `qa-node report` on the folder `data` of a node, and returns the results."""
    resolved = Settings.load(_path(config), data=data, **settings)
    folder = _path(out) or default_report_folder(resolved)
    report_node(resolved, folder, _path(decisions))
    return Results.load(folder)


def convert(
    paths: Paths, out: PathLike, *, shift: bool = False, config: PathLike | None = None, **settings: Any
) -> list[dict[str, Any]]:
    """Runs `qa-node convert`, and returns the entry of conversion.json for each study."""
    return convert_paths(_paths(paths), Path(out), Settings.load(_path(config), **settings), shift=shift)


def export(
    results: PathLike,
    out: PathLike,
    *,
    layout: Layout = "manifest",
    decisions: PathLike | None = None,
    reviewed_only: bool = False,
    shift: bool = False,
) -> Export:
    """Runs `qa-node export` on the folder `results`, and returns the rows of the kept and the excluded studies."""
    if layout not in ("manifest", "odelia"):
        raise UsageError(f"the layout is manifest or odelia; got {layout!r}")
    return export_results(
        Path(results),
        Path(out),
        layout=layout,
        decisions_file=_path(decisions),
        reviewed_only=reviewed_only,
        shift=shift,
    )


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
    config: PathLike | None = None,
    **settings: Any,
) -> "FittedModel":
    """Runs `qa-node fit`, which saves a model in `out`. `detector` is one recipe or several, by name or as files."""
    from qa_node.workflows.fit import fit_model  # it imports PyTorch, which takes seconds

    return fit_model(
        _paths(paths),
        Path(out),
        Settings.load(_path(config), **settings),
        detectors=[str(recipe) for recipe in _paths(detector or [])],
        size=size,
        backbone=backbone,
        seed=seed,
        keep_odd=keep_odd,
        decisions_file=_path(decisions),
    )


def calibrate(
    paths: Paths,
    out: PathLike,
    *,
    model: PathLike | None = None,
    decisions: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> "FittedModel":
    """Runs `qa-node calibrate`, which adapts `model` to the studies under `paths` and saves the result in `out`."""
    from qa_node.workflows.fit import calibrate_model

    resolved = Settings.load(_path(config), model=model, **settings)
    return calibrate_model(_paths(paths), Path(out), resolved, decisions_file=_path(decisions))


def filter_dataset(
    dataset: Sequence[Any], results: Results, *, key: str = "image", verdicts: Collection[str] = ("pass",)
) -> Sequence[Any]:
    """Returns the items of a MONAI dataset, or of a list, whose studies have one of `verdicts`. No image is loaded.

    An item is a path, or a mapping with one path or several under `key`. One that was never checked raises UsageError.
    """
    wanted = {verdicts} if isinstance(verdicts, str) else set(verdicts)
    if not wanted <= set(Verdict):
        raise UsageError(f"the verdicts are {', '.join(Verdict)}; got {', '.join(wanted)}")
    verdict_of = {study.id: study.verdict for study in results.studies}

    @cache
    def case_ids(folder: Path) -> dict[Path, list[str]]:
        cases = [study for study in find_studies([folder]) if isinstance(study, FileStudy)]
        return {path: [case.id] for case in cases for path in case.files}

    def verdicts_at(path: Path) -> set[Verdict]:
        if SUFFIX.search(path.name):
            ids = case_ids(path.parent).get(path.absolute(), [])
        else:
            ids = [study.id for study in find_studies([path])]
        if not ids or not set(ids) <= verdict_of.keys():
            raise UsageError(f"{path} is not among the studies that were checked")
        return {verdict_of[study] for study in ids}

    kept = []
    for index, item in enumerate(getattr(dataset, "data", dataset)):
        paths = _paths(item[key] if isinstance(item, Mapping) else item)
        if {verdict for path in paths for verdict in verdicts_at(path)} <= wanted:
            kept.append(index)
    if not hasattr(dataset, "data"):
        return [dataset[index] for index in kept]
    from torch.utils.data import Subset

    return Subset(dataset, kept)  # type: ignore[arg-type, return-value]


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def _paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(each) for each in paths]
