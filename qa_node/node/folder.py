"""The node's data folder (docs/node.md)."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qa_node.errors import UsageError


@dataclass(frozen=True)
class DataFolder:
    """The paths inside a node's data folder."""

    root: Path

    @property
    def ledger(self) -> Path:
        """The database that says what is pending."""
        return self.root / "ledger.sqlite"

    @property
    def spools(self) -> Path:
        """The folder of received objects."""
        return self.root / "spool"

    @property
    def reports(self) -> Path:
        """The folder of Structured Reports and Secondary Captures."""
        return self.root / "reports"

    @property
    def prefect(self) -> Path:
        """Prefect's home folder."""
        return self.root / "prefect"

    def spool(self, study_id: str) -> Path:
        """Returns the file that holds a study's objects."""
        return self.spools / f"{study_id}.spool"

    def report(self, study_id: str, version: int) -> Path:
        """Returns the file of a study's Structured Report. Versions count from 1."""
        return self.reports / f"{study_id}-{version}.dcm"

    def capture(self, study_id: str, version: int) -> Path:
        """Returns the file of the Secondary Capture that belongs to a report."""
        return self.reports / f"{study_id}-{version}-text.dcm"

    def source(self, study_id: str) -> str:
        """Returns the study's `source` in results: the path of its spool inside the data folder."""
        return str(self.spool(study_id).relative_to(self.root))

    def picture(self, study_id: str) -> Path:
        """Returns the file of the picture that the report page shows for a study."""
        return self.root / "pictures" / f"{study_id}.jpg"

    def free_bytes(self) -> int:
        """Returns the free space on the folder's disk."""
        return shutil.disk_usage(self.root).free

    def is_in_use(self) -> bool:
        """Returns whether a node is running on this folder."""
        try:
            with (self.root / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Creates the folder, makes it private to its owner, and locks it so that no second node can use it."""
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
