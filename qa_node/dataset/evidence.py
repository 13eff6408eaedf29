"""Find out which of a data set's files can be made again, and which a reviewer has rejected."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from qa_node.dataset.fates import Opinion, Standing
from qa_node.dataset.folder import DataSetFolder
from qa_node.dataset.images import TISSUE_MAP, ImageLayout, ImageOptions, WrittenStudy, sides_shown
from qa_node.dataset.making import Made, Maker, MakingJob
from qa_node.dataset.plan import Evidence, FileRecord
from qa_node.dataset.selection import was_turned
from qa_node.dataset.staging import Stage
from qa_node.imaging.study_refs import StudyRef

FindStudies = Callable[[Collection[str]], Mapping[str, StudyRef]]  # gives those of the ids that can be found now
StandingOf = Callable[[str, str], Standing]  # takes the id of a study, and the fingerprint of some images of it


def gather_evidence(
    folder: DataSetFolder,
    wanted: Mapping[str, FileRecord],
    made: Collection[Made],
    maker: Maker,
    find: FindStudies,
    standing_of: StandingOf,
) -> Evidence:
    """Returns the evidence about the recorded files that the `wanted` ones do not include.

    If a source was touched after its images were written, only making them again can show that it still gives them.
    """
    record = folder.record
    going = {path: old for path, old in record.files.items() if path not in wanted or wanted[path].digest != old.digest}
    sources = find({old.study for old in going.values() if old.study})
    stamps = {name: source.stamp for name, source in sources.items()}
    labels = {old.origin for old in going.values() if not old.study and Path(old.origin).is_file()}
    evidence = Evidence(
        origins={"", *stamps.values(), *labels},
        digests={file.digest for each in made for file in each.files.values()},
        rejected={path for path, old in going.items() if old.study and _is_rejected(path, old, folder, standing_of)},
    )
    doubtful = {old.study for path, old in going.items() if not evidence.allows_deleting(path, old)}
    jobs = [
        MakingJob(sources[name], stamps[name], _options_of(entry, folder))
        for name, entry in record.entries.items()
        if name in doubtful and name in sources
    ]
    again = [each for each in replace(maker, stage=Stage()).run("Comparing", jobs).values() if isinstance(each, Made)]
    return evidence._replace(digests={file.digest for each in (*made, *again) for file in each.files.values()})


def _is_rejected(path: str, old: FileRecord, folder: DataSetFolder, standing_of: StandingOf) -> bool:
    is_turned = was_turned(folder.record.entries.get(old.study, {}))
    opinions = standing_of(old.study, old.fingerprint).breasts
    return all(opinions.get(side) == Opinion.REJECT for side in sides_shown("" if is_turned else path))


def _options_of(entry: WrittenStudy, folder: DataSetFolder) -> ImageOptions:
    """Returns the options that give a study's earlier images."""
    images, is_nnunet = entry.get("images", ()), folder.record.layout == "nnunet"
    channels = tuple(name for name in images if name not in entry.get("highest_labels", ())) if is_nnunet else ()
    layout: ImageLayout = "nnunet" if is_nnunet else "odelia"
    return ImageOptions(layout, folder.record.is_shifted, bool(entry.get("repairs")), TISSUE_MAP in images, channels)
