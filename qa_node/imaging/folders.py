"""List the files under the paths that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from qa_node.runtime.groups import grouped

# Each is qa-node's own if this file lies beside it.
_OWN_FOLDERS = {
    "sr": "audit.sqlite",
    "set_aside": "conversion.json",
    "reports": "ledger.sqlite",
    "pictures": "ledger.sqlite",
    "prefect": "ledger.sqlite",
}


class Listing(NamedTuple):
    """A folder and the sorted names of its files. If we may not list it, there are none, and `error` says why."""

    folder: Path
    names: list[str]
    error: str | None = None


def list_folders(paths: Iterable[Path], skip: Path | None = None) -> Iterator[Listing]:
    """Yields each folder under `paths` once, but not the folder `skip`.

    A path that names a file gives its folder with only that file, but a DICOMDIR gives its whole folder. Links are
    followed, since curators assemble cohorts from them.
    """
    roots = [path.parent if path.name.upper() == "DICOMDIR" else path for path in map(Path.absolute, paths)]
    visited = {skip.resolve()} if skip else set()
    to_visit = [root for root in reversed(roots) if root.is_dir()]
    while to_visit:
        folder = to_visit.pop()
        if (real_folder := folder.resolve()) in visited:
            continue
        visited.add(real_folder)
        try:
            files, subfolders = _scan(folder)
        except PermissionError as error:  # most disks have such a folder: `lost+found`, for example
            yield Listing(folder, [], str(error.strerror))
            continue
        subfolders = [name for name in subfolders if not _is_own_output(name, files)]
        to_visit += [folder / name for name in sorted(subfolders, reverse=True)]
        yield Listing(folder, sorted(files))
    for folder, named_files in grouped(filter(Path.is_file, roots), lambda file: file.parent).items():
        if folder.resolve() not in visited:
            yield Listing(folder, sorted({file.name for file in named_files}))


def common_folder(paths: Iterable[str | Path]) -> Path:
    """Returns the longest path that all of these begin with. For different Windows drives it is `Path()`."""
    try:
        return Path(os.path.commonpath(list(paths)))
    except ValueError:
        return Path()


def _is_own_output(subfolder: str, files_beside_it: list[str]) -> bool:
    """Returns whether a folder is half written by qa-node, or holds what it wrote and is no input."""
    return subfolder.endswith(".partial") or _OWN_FOLDERS.get(subfolder) in files_beside_it


def _scan(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the names of a folder's files and of its subfolders. Pipes and devices are left out."""
    files, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("._"):  # macOS adds one to each file that it copies to another system's disk
                continue
            try:
                if entry.is_dir():
                    subfolders.append(entry.name)
                elif entry.is_file():
                    files.append(entry.name)
                else:
                    entry.stat()  # this fails for a broken link
            except OSError:
                files.append(entry.name)  # so that it is reported as unreadable
    return files, subfolders
