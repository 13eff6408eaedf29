"""The node's data folder (docs/node.md)."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qa_node.errors import UsageError


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def ledger(self) -> Path:
        return self.root / "ledger.sqlite"

    @property
    def spools(self) -> Path:
        return self.root / "spool"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def prefect(self) -> Path:
        return self.root / "prefect"

    def spool(self, study_id: str) -> Path:
        return self.spools / f"{study_id}.spool"

    def report(self, study_id: str, version: int) -> Path:
        return self.reports / f"{study_id}-{version}.dcm"

    def capture(self, study_id: str, version: int) -> Path:
        return self.reports / f"{study_id}-{version}-text.dcm"

    def source(self, study_id: str) -> str:
        """What results call the study's spool."""
        return str(self.spool(study_id).relative_to(self.root))

    def picture(self, study_id: str) -> Path:
        return self.root / "pictures" / f"{study_id}.jpg"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def is_in_use(self) -> bool:
        try:
            with (self.root / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Creates the folder, private to its owner, and holds it against a second node."""
        try:
            for folder in (self.root, self.spools, self.reports, self.prefect, self.root / "pictures"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.root.chmod(0o700)
            lock = (self.root / "lock").open("w")
        except OSError as error:
            raise UsageError(f"cannot use the data folder {self.root}: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another node is running on the data folder {self.root}") from None
            yield


def sync_folder(folder: Path) -> None:
    """Makes a new or renamed file's name survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    sync_folder(path.parent)
