"""Check and create the folders that a user names."""

from collections.abc import Sequence
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.runtime.files import make_private


def make_folder(folder: Path, *, private: bool = False) -> Path:
    """Creates `folder` and its parents if need be, and returns it. Only its owner can open a `private` one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create the folder {folder}: {error.strerror}") from None
    if private:
        make_private(folder)
    return folder


def check_inputs(paths: Sequence[Path], out: Path | None) -> None:
    """Raises UsageError if an input path does not exist, or is the output folder."""
    if absent := [str(path) for path in paths if not path.exists()]:
        raise UsageError(f"no such file or folder: {', '.join(absent)}")
    if out and out.resolve() in {path.resolve() for path in paths}:
        raise UsageError(f"--out {out} is also an input; choose another folder")
