"""ODELIA's layout: whole volumes in `data/`, breasts in `data_unilateral/`, and a folder of tables for each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from qa_node.dataset.images import (
    ENDING,
    T2,
    DataSetImage,
    ImageOptions,
    ScanImages,
    Written,
    breast_name,
    staged_volume,
)
from qa_node.dataset.labels import AGE, DAYS_PER_YEAR, Labels
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.dataset.staging import Stage, StagedFile, Writer
from qa_node.dce.breasts import crop_grids
from qa_node.imaging.file_names import split_side
from qa_node.imaging.volume import Grid
from qa_node.pipeline.repair import RepairedStudy
from qa_node.reports.tables import write_rows
from qa_node.runtime.threads import map_ahead

WHOLE, BREASTS = FOLDERS = ("data", "data_unilateral")
ANNOTATIONS = ("metadata/annotation.csv", "metadata_unilateral/annotation.csv")  # of each of the FOLDERS
_SPLITS = ("metadata/split.csv", "metadata_unilateral/split.csv")
TABLES = (*ANNOTATIONS, *_SPLITS)
_LESION_COLUMNS = {WHOLE: ("Lesion_Left", "Lesion_Right"), BREASTS: ("Lesion",)}

_Targets = Mapping[str, Grid | None]  # for each folder the grid of a breast's crop, or None for the whole volume


def write_study(
    study: RepairedStudy, stage: Stage, options: ImageOptions, sides: Collection[str] | None
) -> tuple[Written, dict[str, StagedFile]]:
    """Stages the study's images, and returns them by path. With `sides`, no image shows another breast."""
    written = Written()
    files: dict[str, StagedFile] = {}
    for index, scan in enumerate(study.scans):
        images = ScanImages(study, index, options, written)
        grids = {side: grid for side, grid in crop_grids(scan).items() if sides is None or side in sides}
        targets: dict[str, Grid | None] = {}
        if sides is None or len(grids) == len(scan.sides):
            targets[f"{WHOLE}/{images.name}"] = None
        targets |= {f"{BREASTS}/{breast_name(study.study.id, side)}": grid for side, grid in grids.items()}
        if targets:
            files |= _write_scan(images, targets, stage, options)
            written.folders += targets
    written.images = list(dict.fromkeys(Path(path).name.removesuffix(ENDING) for path in files))
    return written, files


def _write_scan(images: ScanImages, targets: _Targets, stage: Stage, options: ImageOptions) -> dict[str, StagedFile]:
    whole = images.scan.subtraction.grid.reoriented(images.scan.native_direction)

    def jobs() -> Iterator[tuple[DataSetImage, str]]:
        for image in chain(images.phases(), images.masks(), images.tissue_map() if options.tissue_map else ()):
            yield from ((image, folder) for folder in targets)
        for folder, grid in targets.items():
            if t2 := images.t2_for(grid or whole):
                yield t2, folder

    def write(job: tuple[DataSetImage, str]) -> tuple[str, StagedFile]:
        image, folder = job
        keeps_its_grid = image.name == T2 and not targets[folder]  # as in ODELIA
        volume = image.volume if keeps_its_grid else image.on(targets[folder] or whole)
        return f"{folder}/{image.name}{ENDING}", staged_volume(volume, stage)

    return dict(map_ahead(write, jobs(), threads=2))


def tables(kept: Sequence[StudyOutcome], labels: Labels) -> dict[str, Writer]:
    """Returns the writers of annotation.csv and split.csv, for the whole volumes and for the breasts, by path.

    There is no column `Institution`, since ODELIA's loader adds one itself.
    """
    writers: dict[str, Writer] = {}
    for parent, annotation_path, split_path in zip(FOLDERS, ANNOTATIONS, _SPLITS, strict=True):
        annotations, splits = [], []
        for study in kept:
            for name in (Path(folder).name for folder in study.folders if Path(folder).parent.name == parent):
                annotations.append({"UID": name} | _annotation(study, name, parent, labels))
                by_fold = study.placement.by_fold or {"0": study.placement.split}
                splits += [{"UID": name, "Split": split, "Fold": fold} for fold, split in by_fold.items() if split]
        own = labels.names if parent == BREASTS else [column.header for column in labels.columns]
        columns = list(dict.fromkeys(["UID", "PatientID", AGE, *_LESION_COLUMNS[parent], *own]))
        writers[annotation_path] = partial(write_rows, columns=columns, rows=annotations, private=False)
        writers[split_path] = partial(write_rows, columns=("UID", "Split", "Fold"), rows=splits, private=False)
    return writers


def _annotation(study: StudyOutcome, name: str, parent: str, labels: Labels) -> dict[str, Any]:
    """The headers' age is given in days, as ODELIA gives it. It tells no more than the whole years."""
    _, side = split_side(name)
    row: dict[str, Any] = {"PatientID": study.patient}
    if AGE not in labels.names and study.age_years:
        row[AGE] = round(study.age_years * DAYS_PER_YEAR)
    return row | (labels.of_breast(study.id, side) if parent == BREASTS else labels.of_study(study.id, side))
