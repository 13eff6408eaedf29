"""Make sure that a download fits on the disk before it starts."""

import logging
import shutil
from pathlib import Path

from qa_node.errors import UsageError

log = logging.getLogger(__name__)


def announce_download(folder: Path, size_bytes: float) -> None:
    """Logs how much is about to be downloaded into `folder`. Raises UsageError if the disk has no room for it."""
    free_bytes = shutil.disk_usage(folder).free
    if size_bytes > free_bytes:
        raise UsageError(
            f"no space left for {folder}: the download needs {size_bytes / 1e9:.1f} GB, and {free_bytes / 1e9:.1f} GB "
            "are free; choose another disk with --datasets"
        )
    log.info("downloading %.1f GB into %s", size_bytes / 1e9, folder)
