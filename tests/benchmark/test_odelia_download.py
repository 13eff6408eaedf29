"""`qa-node datasets odelia --download`, with a stand-in for the two calls to Hugging Face."""

import errno
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.errors import GatedRepoError, HTTPError, LocalEntryNotFoundError

from qa_node.benchmark import odelia_download
from qa_node.errors import UsageError
from tests.support.phantoms import qa_node

TRAIN, TEST = "data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"


class Hub:
    """`outcomes` maps a file to the error that its download raises, or to the bytes that arrive."""

    def __init__(self):
        self.sizes, self.outcomes, self.asked = {"README.md": 1, TRAIN: 5, TEST: 5}, {}, []

    def dataset_info(self, repository, files_metadata):
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=n, size=size) for n, size in self.sizes.items()])

    def hf_hub_download(self, repository, name, repo_type, local_dir):
        self.asked.append(name)
        outcome = self.outcomes.get(name, b"whole")
        if isinstance(outcome, Exception):
            raise outcome
        Path(local_dir, name).parent.mkdir(parents=True, exist_ok=True)
        Path(local_dir, name).write_bytes(outcome)


@pytest.fixture
def hub(monkeypatch):
    stand_in = Hub()
    for call in ("dataset_info", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, call, getattr(stand_in, call))
    return stand_in


def refusal():
    return GatedRepoError("gated", response=SimpleNamespace(status_code=403, headers={}, request=None))


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        (refusal(), "set HF_TOKEN"),
        (OSError(errno.ENOSPC, "No space left on device"), "No space left"),
        (LocalEntryNotFoundError("offline"), "check the network"),
        (HTTPError("read timed out"), "timed out"),
        (b"cut", "did not arrive whole"),
    ],
)
def test_a_failed_download_names_its_cause_and_leaves_no_part(hub, tmp_path, capsys, outcome, words):
    hub.outcomes[TEST] = outcome
    assert qa_node("datasets", "odelia", "--download", "--datasets", tmp_path) == 2
    message = capsys.readouterr().err
    assert words in message and ("HF_TOKEN" in message) == ("HF_TOKEN" in words)
    assert not list(tmp_path.glob("odelia/**/*.parquet"))

    hub.outcomes.clear()
    odelia_download.download(tmp_path / "odelia")
    assert hub.asked == [TRAIN, TEST, TEST]
    assert [(tmp_path / "odelia" / name).read_bytes() for name in (TRAIN, TEST)] == [b"whole", b"whole"]


def test_a_download_that_cannot_fit_does_not_start(hub, tmp_path):
    hub.sizes[TRAIN] = 10**18
    with pytest.raises(UsageError, match=r"the download needs 1000000000\.0 GB"):
        odelia_download.download(tmp_path)
    assert not hub.asked
