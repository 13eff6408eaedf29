"""ODELIA's layout: whole volumes in `data/`, breasts in `data_unilateral/`, and a folder of tables for each."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from qa_node.cohort.labels import AGE, Labels
from qa_node.cohort.outcomes import StudyOutcome
from qa_node.dce.breasts import crop_grids
from qa_node.imaging.file_names import split_side
from qa_node.imaging.volume import Grid
from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.repair import RepairedStudy
from qa_node.reports.tables import write_rows
from qa_node.runtime.folders import make_folder
from qa_node.runtime.threads import map_ahead
from qa_node.workflows.study_images import T2, Image, ImageOptions, ScanImages, Written, breast_name

WHOLE, BREASTS = "data", "data_unilateral"
_METADATA = {WHOLE: "metadata", BREASTS: "metadata_unilateral"}
_LESION_COLUMNS = {WHOLE: ("Lesion_Left", "Lesion_Right"), BREASTS: ("Lesion",)}
_DAYS_PER_YEAR = 365.25

_Targets = Mapping[Path, Grid | None]  # for each folder the grid of a breast's crop, or None for the whole volume


def write_study(study: RepairedStudy, out: Path, options: ImageOptions, sides: Collection[str] | None) -> Written:
    """Writes the study's images as NIfTI. With `sides`, it writes only those breasts, and no volume of another one."""
    written = Written()
    for index, scan in enumerate(study.scans):
        images = ScanImages(study, index, options, written)
        grids = {side: grid for side, grid in crop_grids(scan).items() if sides is None or side in sides}
        targets: dict[str, Grid | None] = {}
        if sides is None or len(grids) == len(scan.sides):
            targets[f"{WHOLE}/{images.name}"] = None
        targets |= {f"{BREASTS}/{breast_name(study.study.id, side)}": grid for side, grid in grids.items()}
        if targets:
            names = _write_scan(images, {out / folder: grid for folder, grid in targets.items()}, options)
            written.images += [name for name in names if name not in written.images]
            written.folders += targets
    return written


def _write_scan(images: ScanImages, targets: _Targets, options: ImageOptions) -> list[str]:
    """Returns the names of the images."""
    whole = images.scan.subtraction.grid.reoriented(images.scan.native_direction)

    def jobs() -> Iterator[tuple[Image, _Targets]]:
        for image in chain(images.phases(), images.masks(), images.tissue_map() if options.tissue_map else ()):
            yield image, targets
        for folder, grid in targets.items():
            if t2 := images.t2_for(grid or whole):
                yield t2, {folder: grid}

    def write(job: tuple[Image, _Targets]) -> str:
        image, own_targets = job
        for folder, grid in own_targets.items():
            keeps_its_grid = image.name == T2 and not grid  # as in ODELIA
            write_nifti(image.volume if keeps_its_grid else image.on(grid or whole), folder / f"{image.name}.nii.gz")
        return image.name

    return list(dict.fromkeys(map_ahead(write, jobs(), threads=2)))


def write_metadata(out: Path, kept: Sequence[StudyOutcome], labels: Labels) -> None:
    """Writes annotation.csv and split.csv, for the whole volumes and for the breasts."""
    for parent, tables in _METADATA.items():
        annotations, splits = [], []
        for study in kept:
            for name in (Path(folder).name for folder in study.folders if Path(folder).parent.name == parent):
                annotations.append({"UID": name} | _annotation(study, name, parent, labels))
                by_fold = study.placement.by_fold or {"0": study.placement.split}
                splits += [{"UID": name, "Split": split, "Fold": fold} for fold, split in by_fold.items() if split]
        own = labels.names if parent == BREASTS else [column.header for column in labels.columns]
        columns = list(dict.fromkeys(["UID", "PatientID", AGE, *_LESION_COLUMNS[parent], *own, "Institution"]))
        folder = make_folder(out / tables)
        write_rows(folder / "annotation.csv", columns, annotations, private=False)
        write_rows(folder / "split.csv", ("UID", "Split", "Fold"), splits, private=False)


def _annotation(study: StudyOutcome, name: str, parent: str, labels: Labels) -> dict[str, Any]:
    """The headers' age is given in days, as ODELIA gives it. It tells no more than the whole years."""
    _, side = split_side(name)
    row: dict[str, Any] = {"PatientID": study.patient, "Institution": study.shared_site}
    if AGE not in labels.names and study.age_years:
        row[AGE] = round(study.age_years * _DAYS_PER_YEAR)
    return row | (labels.of_breast(study.id, side) if parent == BREASTS else labels.of_study(study.id, side))
