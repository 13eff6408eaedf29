"""Plan the changes to a data set, after finding out which of its files can be made again or have been rejected."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from qa_node.dataset.apply import check_plan
from qa_node.dataset.folder import DataSetFolder
from qa_node.dataset.images import TISSUE_MAP, ImageLayout, ImageOptions, WrittenStudy, sides_in, was_turned
from qa_node.dataset.making import Made, Maker, MakingJob
from qa_node.dataset.plan import FileRecord, Step, make_plan
from qa_node.dataset.staging import Stage, StagedFile
from qa_node.imaging.study_refs import StudyRef

FindStudies = Callable[[Collection[str]], Mapping[str, StudyRef]]  # gives those of the ids that can be found now
RejectedSides = Callable[[FileRecord], Collection[str | None]]  # gives the rejected breasts of a file's study


def plan_changes(
    folder: DataSetFolder,
    layout: str,
    staying: Mapping[str, FileRecord],
    staged: Mapping[str, StagedFile],
    maker: Maker,
    find: FindStudies,
    rejected_sides: RejectedSides = lambda record: (),
    reasons: Mapping[str, str] = {},
) -> list[Step]:
    """Returns the checked steps after which the folder has the `staying` files and the `staged` ones.

    If a source was touched after its images were written, only making them again can show that it still gives them.
    `reasons` says why a study is left out, by its id.
    """
    record, wanted = folder.record, {**staying, **{path: file.record for path, file in staged.items()}}
    going = {path: old for path, old in record.files.items() if path not in wanted or wanted[path].digest != old.digest}
    sources = find({old.study for old in going.values() if old.study})
    stamps = {name: source.stamp for name, source in sources.items()}
    labels = {old.origin for old in going.values() if not old.study and Path(old.origin).is_file()}
    origins, digests = {"", *stamps.values(), *labels}, {file.record.digest for file in staged.values()}

    def is_rejected(path: str, old: FileRecord) -> bool:
        is_turned = was_turned(record.entries.get(old.study, {}))
        return set(sides_in("" if is_turned else path)) <= set(rejected_sides(old))

    def is_deletable(path: str, old: FileRecord) -> bool:
        """It has just been made again. Or it has no edits, and is rejected or comes from an unchanged origin."""
        return old.digest in digests or (old.is_verified and (old.origin in origins or path in rejected))

    rejected = {path for path, old in going.items() if old.study and is_rejected(path, old)}
    doubtful = {old.study for path, old in going.items() if not is_deletable(path, old)}
    jobs = [
        MakingJob(sources[name], stamps[name], _options_of(entry, folder))
        for name, entry in record.entries.items()
        if name in doubtful and name in sources
    ]
    again = [each for each in replace(maker, stage=Stage()).run("Comparing", jobs).values() if isinstance(each, Made)]
    digests |= {file.record.digest for each in again for file in each.files.values()}
    deletable = {path for path, old in going.items() if is_deletable(path, old)}
    return check_plan(make_plan(record.files, wanted, deletable, rejected, reasons), folder, layout, staged)


def _options_of(entry: WrittenStudy, folder: DataSetFolder) -> ImageOptions:
    """Returns the options that give a study's earlier images."""
    images, is_nnunet = entry.get("images", ()), folder.record.layout == "nnunet"
    channels = tuple(name for name in images if name not in entry.get("highest_labels", ())) if is_nnunet else ()
    layout: ImageLayout = "nnunet" if is_nnunet else "odelia"
    return ImageOptions(layout, folder.record.is_shifted, bool(entry.get("repairs")), TISSUE_MAP in images, channels)
