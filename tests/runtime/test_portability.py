"""Curators' commands on other systems, in containers and on network shares."""

import subprocess
import sys

import pytest

from qa_node.runtime.memory import available_bytes, keep_freed_memory
from tests.support.phantoms import check, out_of, phases, write_case

GIB = 2**30

# The libraries choose their own calls by the system, so the modules are withheld from qa-node's code only.
WITHOUT_POSIX = """
import builtins, sys
original = builtins.__import__

def guarded(name, globals=None, *rest, **options):
    importer = (globals or {}).get("__name__", "")
    if importer.startswith("qa_node") and name in ("fcntl", "grp", "pwd", "resource", "termios"):
        raise ModuleNotFoundError(name)
    return original(name, globals, *rest, **options)

builtins.__import__ = guarded
import qa_node.api, qa_node.workflows.fit
from qa_node.cli import main
for call in ("inspect in", "check in --out results", "export results --out list", "convert in --out set"):
    assert main(call.split()) == 0
assert "faiss" not in sys.modules  # on macOS, it aborts a process that also has PyTorch
"""


@pytest.mark.slow
def test_the_commands_need_no_posix_module(tmp_path):
    write_case(tmp_path / "in/a", *phases(0, 2))
    write_case(tmp_path / "in/b", *phases(0, 2))
    subprocess.run([sys.executable, "-c", WITHOUT_POSIX], cwd=tmp_path, check=True)


def test_the_c_library_is_left_alone_on_windows(monkeypatch):
    opened = []
    monkeypatch.setattr("ctypes.CDLL", opened.append)
    monkeypatch.setattr("sys.platform", "win32")
    keep_freed_memory()
    assert opened == []


def test_a_results_folder_has_no_write_ahead_log(tmp_path):
    check(write_case(tmp_path / "in", *phases(0, 2)))
    file_format = {path.name: path.read_bytes()[18:20] for path in out_of(tmp_path / "in").glob("*.sqlite")}
    assert set(file_format.values()) == {b"\1\1"}  # with a write-ahead log, both bytes are 2


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2 * GIB, "memory.current": GIB, "memory.stat": f"anon 1\ninactive_file {GIB // 2}"}),
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/step_0/memory.max": "max", "slurm/job_7/step_0/memory.current": 1}
            | {
                "slurm/job_7/memory.max": 2 * GIB,
                "slurm/job_7/memory.current": GIB // 2,
                "slurm/job_7/memory.stat": "",
            },
        ),
        (
            "5:cpu:/docker/a\n4:memory:/docker/a",
            {"memory/memory.limit_in_bytes": 2 * GIB, "memory/memory.usage_in_bytes": GIB}
            | {"memory/memory.stat": f"total_active_file {GIB // 2}"},
        ),
    ],
)
def test_the_memory_budget_is_that_of_the_control_group(tmp_path, membership, files):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": value for name, value in files.items()}
    for name, value in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n".lstrip())
    assert available_bytes(tmp_path) == 1.5 * GIB
