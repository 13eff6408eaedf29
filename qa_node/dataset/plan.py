"""Decide what becomes of each file of a data set. This works on records alone, and reads and changes nothing.

A file is deleted or replaced only if qa-node wrote it, and can make it again or a reviewer has rejected it.
"""

from collections.abc import Container, Mapping
from enum import StrEnum
from typing import NamedTuple

ONLY_COPY = "it may be the only copy, since its source is gone, has changed or cannot be read"
_UNVERIFIED = "an earlier release wrote it, and recorded nothing that would show your edits"


class FileRecord(NamedTuple):
    """What conversion.json knows of a file that qa-node wrote.

    Attributes:
        digest: The SHA-256 of its content.
        origin: What it was made from: the stamp of a study's files, or the path of a table of labels. It is empty
            for a table that the results alone give.
        study: For an image, the id of its study.
        fingerprint: That of the study's images, which decisions cite.
        is_verified: False if the digest was not taken when the file was written, so that it may cover a user's edits.
        looks_edited: Whether such a file was newer than the record that listed it.
    """

    digest: str
    origin: str = ""
    study: str = ""
    fingerprint: str = ""
    is_verified: bool = True
    looks_edited: bool = False


class Action(StrEnum):
    """SET_ASIDE moves a file into the folder `set_aside`. KEEP leaves one that the export does not call for."""

    WRITE = "write"
    UNCHANGED = "unchanged"
    REPLACE = "replace"
    DELETE = "delete"
    SET_ASIDE = "set aside"
    KEEP = "keep"


class Step(NamedTuple):
    """What happens at one path, which is relative to the data set. `old` is recorded there, and `new` is wanted."""

    action: Action
    path: str
    reason: str = ""
    old: FileRecord | None = None
    new: FileRecord | None = None

    @property
    def is_about_an_image(self) -> bool:
        """Whether it concerns a study's file, and not a table."""
        return any(record and record.study for record in (self.old, self.new))

    def __str__(self) -> str:
        return f"{self.action}: {self.path}" + (f" ({self.reason})" if self.reason else "")


def make_plan(
    recorded: Mapping[str, FileRecord],
    wanted: Mapping[str, FileRecord],
    deletable: Container[str],
    rejected: Container[str],
    reasons: Mapping[str, str],
) -> list[Step]:
    """Returns the steps that turn the `recorded` files into the `wanted` ones. Both are by path.

    Nothing is lost with a `deletable` path, and of a `rejected` one a reviewer has rejected every breast.
    `reasons` says why a study is left out, by its id. Such a study stays whole if any of its files may not be deleted.
    """
    plan = [_step_towards(path, recorded.get(path), new, deletable) for path, new in wanted.items()]
    unwanted = {path: old for path, old in recorded.items() if path not in wanted}
    listed = {"", *(new.study for new in wanted.values())}
    staying = {old.study for path, old in unwanted.items() if path not in deletable} - listed
    for path, old in unwanted.items():
        reason = "no longer exported" if old.study in listed else reasons.get(old.study, "not in the results")
        if old.study in staying and path not in rejected:
            plan.append(Step(Action.KEEP, path, f"{reason}, but {ONLY_COPY}", old))
        elif path in deletable:
            plan.append(Step(Action.DELETE, path, "rejected" if path in rejected else reason, old))
        else:
            plan.append(Step(Action.SET_ASIDE, path, _doubt(old), old))
    return plan


def _step_towards(path: str, old: FileRecord | None, new: FileRecord, deletable: Container[str]) -> Step:
    if not old:
        return Step(Action.WRITE, path, new=new)
    if old.digest == new.digest:
        return Step(Action.UNCHANGED, path, "", old, new)
    if path in deletable:
        return Step(Action.REPLACE, path, "", old, new)
    return Step(Action.SET_ASIDE, path, _doubt(old), old, new)


def _doubt(record: FileRecord) -> str:
    return ONLY_COPY if record.is_verified else _UNVERIFIED
