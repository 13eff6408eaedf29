"""qa-node from Python (docs/python.md)."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.errors import UsageError
from qa_node.imaging.cases import cases_in
from qa_node.imaging.discover import find_studies
from qa_node.imaging.part10 import DamagedFileError
from qa_node.imaging.study import FileStudy
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import SUFFIX, volume_of
from qa_node.pipeline.study import LoadedStudy, assess, problem_from
from qa_node.reports.output import RESULTS
from qa_node.reports.tables import STUDY_COLUMNS, breast_rows, codes_text, read_json
from qa_node.results import Assessment, Verdict
from qa_node.settings import Settings
from qa_node.taxonomy import Code, NotAssessable, Side
from qa_node.workflows.check import Request, check_cohort
from qa_node.workflows.check_study import model_for

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Results:
    """A cohort's results. `json` is the whole of results.json."""

    studies: list[Assessment] = field(repr=False)
    json: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, folder: PathLike) -> "Results":
        """From the folder that `qa-node check` or `qa-node report` wrote."""
        results = read_json(Path(folder) / RESULTS)
        return cls([Assessment.from_json(study) for study in results["studies"]], results)

    def to_dataframe(self, *, by_breast: bool = False) -> "pd.DataFrame":
        """One row for each study, or with `by_breast` the rows of results.csv."""
        import pandas as pd

        if by_breast:
            return pd.DataFrame(row for study in self.json["studies"] for row in breast_rows(study))
        return pd.DataFrame(
            {name: study[name] for name in STUDY_COLUMNS}
            | {key: codes_text(study[key]) for key in ("findings", "notes")}
            | study["protocol"]
            for study in self.json["studies"]
        )


def check(
    paths: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    learn: bool = False,
    site_level: int | None = None,
    site_header: str | None = None,
    sites: PathLike | None = None,
    split: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Results:
    """As `qa-node check`. Without `out`, nothing stays on disk. A wrong call raises UsageError; bad data does not."""
    inputs = [Path(each) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    with tempfile.TemporaryDirectory(prefix="qa-node-") as scratch:
        request = Request(inputs, Path(out or scratch), learn, site_level, site_header, _path(sites), _path(split))
        check_cohort(request, Settings.load(_path(config), model=model, **settings))
        return Results.load(request.out)


def check_arrays(
    *,
    affine: ArrayLike,
    pre: ArrayLike | None = None,
    post: ArrayLike | None = None,
    subtraction: ArrayLike | None = None,
    side: Side | None = None,
    model: PathLike | None = None,
    **settings: Any,
) -> Assessment:
    """Assesses `pre` and `post`, or a `subtraction`, as nibabel and MONAI hold them.

    `affine` is 4 x 4, and maps an index into the arrays to RAS millimetres. A leading channel of one is dropped.
    """
    if (pre is None) != (post is None) or (pre is None) == (subtraction is None):
        raise UsageError("give pre and post, or else subtraction")
    if np.shape(affine) != (4, 4) or side not in (None, "left", "right"):
        raise UsageError(f"affine must be 4 x 4, and side left, right or None; got {np.shape(affine)} and {side!r}")

    def volume(array: Any) -> Volume:
        voxels = np.asarray(array, np.float32)
        try:
            return volume_of(voxels[0] if voxels.ndim == 4 and len(voxels) == 1 else voxels, np.asarray(affine, float))
        except DamagedFileError as error:
            raise NotAssessable(Code.UNREADABLE, f"An array cannot be used: {error}.") from None

    study = FileStudy("arrays", "arrays", "arrays")
    try:
        lone = subtraction is not None
        scan = scan_of_subtraction(volume(subtraction), side) if lone else scan_of_pair(volume(pre), volume(post), side)
        loaded = LoadedStudy(study=study, scans=(scan,))
    except Exception as error:
        loaded = LoadedStudy(study=study, problem=problem_from(error, study.id))
    return assess(loaded, model_for(Settings.load(model=model, **settings))).assessment


def filter_dataset(
    dataset: Sequence[Any], results: Results, *, key: str = "image", verdicts: Collection[str] = ("pass",)
) -> Sequence[Any]:
    """The items of a MONAI dataset, or of a list, whose studies have one of these verdicts. Nothing is loaded.

    An item is a path, or a mapping with one path or several under `key`. One that was never checked raises UsageError.
    """
    wanted = {verdicts} if isinstance(verdicts, str) else set(verdicts)
    if not wanted <= set(Verdict):
        raise UsageError(f"the verdicts are {', '.join(Verdict)}; got {', '.join(wanted)}")
    known = {study.id: study.verdict for study in results.studies}

    @cache
    def cases(folder: Path) -> dict[Path, str]:
        files = sorted(path for path in folder.iterdir() if SUFFIX.search(path.name) and path.name[:2] != "._")
        return {path: case.id for case in cases_in(folder, files) for path in case.files}

    def is_wanted(path: Path) -> bool:
        ids = [cases(path.parent).get(path)] if SUFFIX.search(path.name) else [each.id for each in find_studies([path])]
        if not ids or not set(ids) <= known.keys():
            raise UsageError(f"{path} is not among the studies that were checked")
        return all(known[each] in wanted for each in ids if each)

    kept = []
    for index, item in enumerate(getattr(dataset, "data", dataset)):
        paths = item[key] if isinstance(item, Mapping) else item
        if all([is_wanted(Path(each)) for each in ([paths] if isinstance(paths, str | os.PathLike) else paths)]):  # noqa: C419
            kept.append(index)
    if not hasattr(dataset, "data"):
        return [dataset[index] for index in kept]
    from torch.utils.data import Subset

    return Subset(dataset, kept)  # type: ignore[arg-type, return-value]


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
