"""Download the ODELIA data set from Hugging Face."""

import errno
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HTTPError

from qa_node.benchmark.disk import announce_download
from qa_node.errors import UsageError
from qa_node.runtime.folders import make_folder

REPOSITORY = "ODELIA-AI/ODELIA-Challenge-2025"
_SHARDS = "data/*.parquet"  # these hold both breasts, which the simulated crop faults need
_SHARD_NAME = re.compile(r"(?P<split>.+)-\d+-of-(?P<count>\d+)")
_NO_ACCESS = (401, 403, 404)  # the hub answers 404 to someone who may not see a repository


def download(folder: Path) -> None:
    """Downloads the shards that `folder` lacks. The Hugging Face client takes the token from HF_TOKEN.

    Shards are moved into `folder` only when all have arrived, so the next call resumes an interrupted download.
    """
    staging = folder.with_name(f".{folder.name}-partial")
    try:
        files = huggingface_hub.dataset_info(REPOSITORY, files_metadata=True).siblings or []
        sizes = {file.rfilename: file.size or 0 for file in files if fnmatch(file.rfilename, _SHARDS)}
        missing = [name for name, size in sizes.items() if not _has_size(folder / name, size)]
        to_fetch = [name for name in missing if not _has_size(staging / name, sizes[name])]
        announce_download(folder, sum(sizes[name] for name in to_fetch))
        for name in to_fetch:
            huggingface_hub.hf_hub_download(REPOSITORY, name, repo_type="dataset", local_dir=staging)
            if not _has_size(staging / name, sizes[name]):
                (staging / name).unlink(missing_ok=True)
                raise UsageError(f"{name} of {REPOSITORY} did not arrive whole; run this again")
    except (HTTPError, OSError) as error:
        raise UsageError(f"cannot download {REPOSITORY}: {_advice(error)}") from None
    for name in missing:
        make_folder((folder / name).parent)
        (staging / name).replace(folder / name)


def check_shards(shards: Sequence[Path]) -> None:
    """Raises UsageError if some shards of a split are absent. Their names say how many there are."""
    matches = [(shard.parent, _SHARD_NAME.fullmatch(shard.stem)) for shard in shards]
    found = Counter((folder, match["split"], int(match["count"])) for folder, match in matches if match)
    for (folder, split, expected), count in found.items():
        if count < expected:
            raise UsageError(
                f"{folder} has only {count} of the {expected} shards of the split {split}; "
                "run `qa-node datasets odelia --download`"
            )


def _has_size(path: Path, size_bytes: int) -> bool:
    return path.is_file() and path.stat().st_size == size_bytes


def _advice(error: BaseException) -> str:
    """Names the cause of a failed download, and what to do about it."""
    if isinstance(error, HfHubHTTPError):
        if error.response.status_code in _NO_ACCESS:
            return "access was refused; accept its terms on Hugging Face, and set HF_TOKEN"
        return f"Hugging Face answered with status {error.response.status_code}; run this again later"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return f"{error.strerror}; mend that and run this again, or choose another folder with --datasets"
    return f"the connection failed or timed out ({type(error).__name__}); check the network, and run this again"
