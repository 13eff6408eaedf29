"""nnU-Net's layout. Which file an image becomes depends on the whole set.

So `write_study` names the staged images only by their case, and `arrange` gives each its path once the channels, the
target and the split are known.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from qa_node.dataset.images import (
    ENDING,
    PRE,
    T2,
    TISSUE_MAP,
    DataSetImage,
    ImageOptions,
    ScanImages,
    Written,
    WrittenStudy,
    breast_name,
    staged_volume,
)
from qa_node.dataset.splits import TRAIN, VAL, Placement, cross_validation
from qa_node.dataset.staging import Stage, StagedFile, Writer
from qa_node.errors import UsageError
from qa_node.imaging.volume import Grid, Volume
from qa_node.pipeline.repair import RepairedStudy
from qa_node.quality.tissues import Tissue
from qa_node.runtime.files import replace_file
from qa_node.runtime.threads import map_ahead
from qa_node.taxonomy import Side

SPLITS, DESCRIPTION = TABLES = ("splits_final.json", "dataset.json")
LACKS = "lacks "  # starts the reason why a study without one of the channels is left out
_IMAGES = {"training": "imagesTr", "test": "imagesTs", "other": "imagesOther"}
_LABELS = {"training": "labelsTr", "test": "labelsTs", "other": "labelsOther"}
_OTHER_MASKS = "masks"
FOLDERS = (*_IMAGES.values(), *_LABELS.values(), _OTHER_MASKS)

_DEFAULT_CHANNELS = (PRE, "Post_1", "Sub_1")  # and T2, if every case has it
_WHITE = 255  # drawing programs give the inside of a mask this value
_MAX_LABEL = 63  # nnU-Net has an output for every number up to the highest label

_Files = dict[str, StagedFile]


class MissingChannel(Exception):
    """A study lacks an image that every case must have. The message is the reason for excluded.csv."""


def write_study(
    study: RepairedStudy, stage: Stage, options: ImageOptions, sides: Collection[str] | None
) -> tuple[Written, _Files]:
    """Stages each scan as a case, with all images on its grid and in LPS order. Raises MissingChannel.

    The files are named "case/image". If only one breast of a scan is among `sides`, the case is that half of the scan.
    """
    written = Written()
    files: _Files = {}
    for index, scan in enumerate(study.scans):
        images = ScanImages(study, index, options, written)
        name, grid = images.name, scan.subtraction.grid
        kept = [side for side in scan.sides if sides is None or side in sides]
        if not kept:
            continue
        if len(kept) < len(scan.sides):
            name, grid = breast_name(study.study.id, kept[0]), _half(grid, kept[0])
        case = _write_case(images, grid, stage, options, written)
        written.images = [each for each in case if each in written.images or not written.folders]
        written.folders.append(name)
        files |= {f"{name}/{image}": file for image, file in case.items()}
    if absent := [name for name in options.channels or _DEFAULT_CHANNELS if name not in written.images]:
        raise MissingChannel(LACKS + absent[0])
    return written, files


def _half(grid: Grid, side: Side | None) -> Grid:
    """Returns one side of a grid with LPS axes, where the high columns are the patient's left."""
    columns, rows, slices = grid.size
    return grid.window(np.array([columns - columns // 2 if side == "left" else 0, 0, 0]), (columns // 2, rows, slices))


def _write_case(images: ScanImages, grid: Grid, stage: Stage, options: ImageOptions, written: Written) -> _Files:
    """Returns the images by name. A case without masks gets the tissue map, which may become the target."""
    channels = options.channels or (*_DEFAULT_CHANNELS, T2)

    def wanted() -> Iterator[DataSetImage]:
        t2 = images.t2_for(grid) if T2 in channels else None
        yield from (
            image for image in chain(images.phases(only=channels), [t2] if t2 else []) if image.name in channels
        )
        has_mask = False
        for image in images.masks():
            has_mask = True
            yield image
        if options.tissue_map or options.target == TISSUE_MAP or not (has_mask or options.target):
            yield from images.tissue_map()

    def write(image: DataSetImage) -> tuple[str, StagedFile]:
        volume = image.on(grid)
        if image.is_mask:
            volume, highest = _as_labels(volume)
            earlier = written.highest_labels.get(image.name, 0)
            written.highest_labels[image.name] = None if highest is None or earlier is None else max(highest, earlier)
        return image.name, staged_volume(volume, stage)

    return dict(map_ahead(write, wanted(), threads=2))


def _as_labels(mask: Volume) -> tuple[Volume, int | None]:
    """Returns the mask with white as 1, and its highest label; or None if nnU-Net cannot take its values as labels."""
    values = np.unique(mask.voxels[mask.voxels != 0])
    if values.tolist() == [_WHITE]:
        return mask.with_voxels(mask.voxels / _WHITE), 1
    are_labels = np.isin(values, np.arange(_MAX_LABEL + 1)).all()
    return mask, int(values.max(initial=0)) if are_labels else None


def arrange(
    studies: Sequence[tuple[WrittenStudy, _Files]], placements: Mapping[str, Placement], options: ImageOptions
) -> tuple[dict[str, Writer], list[str]]:
    """Gives each study's files their paths, drops those that get none, and lists them as its entry's `folders`.

    Returns the writers of the TABLES by path, and remarks for the user.
    """
    entries = [entry for entry, _ in studies]
    without_t2 = sum(T2 not in entry["images"] for entry in entries)
    channels = list(options.channels or (_DEFAULT_CHANNELS if without_t2 else (*_DEFAULT_CHANNELS, T2)))
    target, unlabelled = _target(entries, options), 0
    training: dict[str, Placement] = {}  # the cases in imagesTr
    for entry, files in studies:
        placement, has_label = placements[entry["id"]], entry["highest_labels"].get(target) is not None
        part = _part(placement)
        if part == "training" and not has_label:
            part, unlabelled = "other", unlabelled + 1
        places = {name: f"{_IMAGES[part]}/{{}}_{number:04d}" for number, name in enumerate(channels)}
        masks = [name for name in entry["highest_labels"] if name != TISSUE_MAP or options.tissue_map]
        places |= {name: f"{_OTHER_MASKS}/{{}}_{name}" for name in masks}
        if has_label:
            places[target] = f"{_LABELS[part]}/{{}}"
        cases, images = entry["folders"], [name for name in entry["images"] if name in places]
        placed = {places[name].format(case) + ENDING: files[f"{case}/{name}"] for case in cases for name in images}
        files.clear()
        files |= placed
        entry |= {"images": images, "folders": list(placed)}
        if part == "training":
            training |= dict.fromkeys(cases, placement)

    remarks = []
    if not options.channels and 0 < without_t2 < len(entries):
        remarks.append(f"T2 is no channel. Studies that lack it: {without_t2}. To leave those out, use --channels.")
    if target == TISSUE_MAP and not options.target:
        remarks.append("No study has a mask, so the labels are qa-node's own tissue map.")
    if unlabelled:
        remarks.append(f"Studies that lack the labels {target}, and lie in {_IMAGES['other']}: {unlabelled}.")
    if not training:
        remarks.append("No case is left to train on. See the split, and which studies have the mask.")
    highest = max((entry["highest_labels"].get(target) or 0 for entry in entries), default=0)
    return _tables(channels, target, highest, training), remarks


def _target(entries: Sequence[WrittenStudy], options: ImageOptions) -> str:
    """Returns the mask that the user has chosen; or else the one that most studies have; or else the tissue map."""
    counts = Counter(name for entry in entries for name, top in entry["highest_labels"].items() if top is not None)
    masks = sorted(counts.keys() - {TISSUE_MAP})
    if not options.target:
        return max(masks, key=counts.__getitem__, default=TISSUE_MAP)
    if entries and options.target not in counts:
        raise UsageError(f"no study has the mask {options.target}; choose one of {', '.join([*masks, TISSUE_MAP])}")
    return options.target


def _part(placement: Placement) -> str:
    splits = {placement.split, *placement.by_fold.values()} - {""}
    return "training" if splits & {TRAIN, VAL} else "test" if splits else "other"


def _tables(
    channels: Sequence[str], target: str, highest_label: int, training: Mapping[str, Placement]
) -> dict[str, Writer]:
    """Returns the writers of the split and of dataset.json, by path. nnU-Net copies the split when it plans."""
    if target == TISSUE_MAP:
        names = [tissue.name.lower() for tissue in Tissue if tissue]
        origin = "qa-node's tissue map, which is model-labelled on voxels of 3 mm"
    else:
        names = [f"{target}_{label}" for label in range(1, max(highest_label, 1) + 1)]
        origin = f"the source's {target}"
    description = {
        "description": f"Breast DCE-MRI, exported by qa-node. The labels are {origin}.",
        "channel_names": {str(number): name for number, name in enumerate(channels)},
        "labels": {name: label for label, name in enumerate(["background", *names])},
        "numTraining": len(training),
        "file_ending": ENDING,
    }
    folds = [fold for fold in cross_validation(training) if fold[TRAIN] and fold[VAL]]
    contents = {SPLITS: folds, DESCRIPTION: description}
    return {path: partial(replace_file, content=json.dumps(content, indent=1)) for path, content in contents.items()}
