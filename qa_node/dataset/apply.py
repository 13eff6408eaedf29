"""Check a plan against the folder as it is now, and carry it out. No other module changes a data set."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path, PurePosixPath

from qa_node.cohort import store
from qa_node.dataset.folder import IMAGE_FOLDERS, RECORD, DataSetFolder, DataSetRecord
from qa_node.dataset.plan import Action, FileRecord, Step
from qa_node.dataset.staging import STAGING, Stage, StagedFile, open_stage
from qa_node.errors import UsageError
from qa_node.runtime.folders import make_folder
from qa_node.runtime.locks import locked_folder

SET_ASIDE = "set_aside"
_SHARE = "share"  # in a results folder
_ADVICE = "move it away, or write into another folder"
_EDITED = "it has been changed since qa-node wrote it"
_NOT_OURS = "qa-node has no record of writing it"

Announce = Callable[[Sequence[Step]], None]  # gets the checked plan, before any of it is carried out


def check_place(folder: DataSetFolder, layout: str, tables: Sequence[str], inputs: Iterable[Path]) -> None:
    """Raises UsageError if the folder cannot take this layout and these tables. It runs before the long work starts."""
    root = folder.root.resolve()
    if any(each.name == _SHARE and each.with_name(store.FILE).exists() for each in (root, *root.parents)):
        raise UsageError(f"{folder.root} lies in a folder that is meant to be sent, but a data set has private files")
    own = {root / name for name in (*IMAGE_FOLDERS[layout], *tables, RECORD, STAGING)}
    for path in inputs:
        if not own.isdisjoint((path.resolve(), *path.resolve().parents)):
            raise UsageError(f"the output {folder.root} holds the input {path}; write into another folder")
    for name in (*tables, RECORD, f"{STAGING}/file"):
        _refuse_obstacle(folder.root, name)
    for name in tables:
        if name not in folder.record.files and (root / name).exists():
            raise UsageError(f"{folder.root / name} is in the way, and {_NOT_OURS}; {_ADVICE}")


@contextmanager
def opened(folder: DataSetFolder, *, dry_run: bool) -> Iterator[Stage]:
    """Holds the folder for one run, and gives the stage for its new files. A dry run leaves the folder alone."""
    if dry_run:
        yield Stage()
        return
    with locked_folder(folder.root), open_stage(folder.root) as stage:
        folder.read_record()  # another run may have ended since it was read
        yield stage


def check_plan(
    plan: Sequence[Step], folder: DataSetFolder, layout: str, staged: Mapping[str, StagedFile]
) -> list[Step]:
    """Returns the plan as it applies to the files that are really there. Raises UsageError if one is in the way."""
    checked = [
        step if step.action is Action.UNCHANGED and step.path not in staged else _against_the_file(step, folder)
        for step in plan
        if step.new or os.path.lexists(folder.root / step.path)
    ]
    for step in checked:
        if step.action is Action.SET_ASIDE:
            _refuse_obstacle(folder.root, f"{SET_ASIDE}/file")
        if layout == "nnunet" and step.action is Action.KEEP and not step.new:  # nnU-Net takes every file that it finds
            raise UsageError(f"{folder.root / step.path} would have to go ({step.reason}); {_ADVICE}")
    if any(step.action not in (Action.UNCHANGED, Action.KEEP) and step.is_about_an_image for step in checked):
        # The tables go first and come back last, so that none lists a set that is half changed.
        checked = [
            step._replace(action=Action.REPLACE)
            if step.action is Action.UNCHANGED and step.path in staged and not step.is_about_an_image
            else step
            for step in checked
        ]
    planned = {str(part) for step in plan for part in (step.path, *PurePosixPath(step.path).parents)}
    others = (name for name in folder.files_of_others(layout) if name not in planned)
    return checked + [Step(Action.KEEP, name, _NOT_OURS) for name in others]


def _against_the_file(step: Step, folder: DataSetFolder) -> Step:
    if step.action is Action.KEEP:
        return step
    _refuse_obstacle(folder.root, step.path)
    if not (folder.root / step.path).exists():
        return Step(Action.WRITE, step.path, new=step.new)
    digest = folder.digest(step.path)
    if step.new and digest == step.new.digest:
        return step._replace(action=Action.UNCHANGED, reason="")
    if step.old and digest == step.old.digest and not (step.action is Action.SET_ASIDE and step.old.looks_edited):
        return step
    if step.action is Action.UNCHANGED or not step.new:  # nothing else has to be at its path
        return Step(Action.KEEP, step.path, _EDITED, new=step.new)
    raise UsageError(f"{folder.root / step.path} is in the way, and {_EDITED if step.old else _NOT_OURS}; {_ADVICE}")


def _refuse_obstacle(root: Path, name: str) -> None:
    """Behind a symbolic link lie files that are not the data set's. So none is followed."""
    relative = Path(name)
    for part in (*reversed(relative.parents[:-1]), relative):
        path = root / part
        if path.is_symlink():
            raise UsageError(f"{path} is a symbolic link, and qa-node changes nothing behind one; {_ADVICE}")
        if path.exists() and not (path.is_file() if part == relative else path.is_dir()):
            raise UsageError(f"{path} is in the way of {name}; {_ADVICE}")


def carry_out(
    plan: Sequence[Step], folder: DataSetFolder, staged: Mapping[str, StagedFile], record: DataSetRecord
) -> None:
    """Takes the steps of a checked plan, and saves `record` with the files that the plan leaves.

    All old files go before any new one comes, and the record is saved in between. So wherever a crash happens, each
    file of qa-node's is in the record with its right digest.
    """
    root = folder.root
    files: dict[str, FileRecord] = {}
    for step in plan:
        if remaining := step.new or (step.old if step.action is Action.KEEP else None):
            files[step.path] = remaining
    staying = {each.study for each in files.values()}
    entries = {study: entry for study, entry in folder.record.entries.items() if study in staying} | record.entries
    record = replace(record, entries=entries, files=files)

    folder.record.save(root, finished=False)
    aside = next(path for number in count(1) if not os.path.lexists(path := root / SET_ASIDE / str(number)))
    for step in sorted(plan, key=lambda step: step.is_about_an_image):
        if step.action in (Action.DELETE, Action.REPLACE):
            (root / step.path).unlink()
        elif step.action is Action.SET_ASIDE:
            make_folder(root / SET_ASIDE, private=True)
            _move(root / step.path, aside / step.path)
    record.save(root, finished=False)
    for step in sorted(plan, key=lambda step: not step.is_about_an_image):
        if step.new and step.action in (Action.WRITE, Action.REPLACE, Action.SET_ASIDE):
            _move(staged[step.path].path, root / step.path)
    record.save(root, finished=True)
    for step in plan:
        for parent in Path(step.path).parents[:-1] if step.action in (Action.DELETE, Action.SET_ASIDE) else ():
            with suppress(OSError):  # only an empty folder can be removed
                (root / parent).rmdir()


def _move(source: Path | None, target: Path) -> None:
    assert source
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
