"""The node's data folder (docs/node.md)."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from qa_node.errors import UsageError
from qa_node.runtime.files import replace_file

if TYPE_CHECKING:
    from filelock import BaseFileLock

_RESERVE_BYTES = 2**20


class DataFolder:
    """The paths inside a node's data folder. docs/node.md says what each one holds."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.ledger = root / "ledger.sqlite"
        self.spools = root / "spool"
        self.reports = root / "reports"
        self.pictures = root / "pictures"
        self.prefect = root / "prefect"

    def spool(self, study_id: str) -> Path:
        """Returns the file that holds a study's objects."""
        return self.spools / f"{study_id}.spool"

    def spool_bytes(self, study_id: str) -> int:
        """Returns the size of a study's spool, or 0 if there is none."""
        try:
            return self.spool(study_id).stat().st_size
        except FileNotFoundError:
            return 0

    def report_files(self, study_id: str, version: int, *, with_capture: bool = False) -> list[Path]:
        """Returns the file of a Structured Report, and then that of its Secondary Capture. Versions count from 1."""
        endings = (".dcm", "-text.dcm") if with_capture else (".dcm",)
        return [self.reports / f"{study_id}-{version}{ending}" for ending in endings]

    def source(self, study_id: str) -> str:
        """Returns the study's `source` in results: the path of its spool inside the data folder."""
        return str(self.spool(study_id).relative_to(self.root))

    def picture(self, study_id: str) -> Path:
        """Returns the file of the picture that the report page shows for a study."""
        return self.pictures / f"{study_id}.jpg"

    def free_bytes(self) -> int:
        """Returns the free space on the folder's disk."""
        return shutil.disk_usage(self.root).free

    def keep_reserve(self, min_free_bytes: int) -> None:
        """Sets some space aside while there is enough, so that the node can still open its ledger on a full disk."""
        if not (self.root / "reserve").exists() and self.free_bytes() > min_free_bytes + _RESERVE_BYTES:
            replace_file(self.root / "reserve", os.urandom(_RESERVE_BYTES))  # zeros might be compressed away

    def free_reserve(self) -> None:
        """Frees the space that `keep_reserve` has set aside."""
        (self.root / "reserve").unlink(missing_ok=True)

    def is_in_use(self) -> bool:
        """Returns whether a node is running on this folder in another process."""
        if not self.ledger.exists():
            return False
        try:
            with self._lock().acquire(timeout=0.05, poll_interval=0.01):  # another command may be asking too
                return False
        except TimeoutError:
            return True

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Creates the folder, makes it private to its owner, and locks it so that no second node can use it."""
        try:
            for folder in (self.root, self.spools, self.reports, self.pictures, self.prefect):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.root.chmod(0o700)
            locked = self._lock().acquire(timeout=1)  # `is_in_use` may hold it for a moment
        except TimeoutError:
            raise UsageError(f"another node is running on the data folder {self.root}") from None
        except OSError as error:
            raise UsageError(f"cannot use the data folder {self.root}: {error.strerror}") from None
        with locked:
            yield

    def _lock(self) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self.root / "lock", is_singleton=True)
