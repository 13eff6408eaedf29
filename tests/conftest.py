import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side
os.environ["QA_NODE_ID_KEY"] = "the key of all the tests"  # so that none is made in the real home folder

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests on the real samples belong to the slow tier."""
    for item in items:
        if "samples" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def skip_unless(present, reason):
    """CI provides everything, so there a missing peer or sample is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def samples():
    folder = os.environ.get("QA_NODE_SAMPLES")
    skip_unless(folder, "set QA_NODE_SAMPLES to the folder of real sample scans")
    return Path(folder)


@pytest.fixture(scope="session")
def program():
    def find(name):
        # pynetdicom installs scripts with DCMTK's names beside the interpreter.
        folders = [folder for folder in os.get_exec_path() if not Path(folder, "pip").exists() or folder == "/usr/bin"]
        path = shutil.which(name, path=os.pathsep.join([*folders, "/usr/sbin"]))
        skip_unless(path, f"{name} is not installed")
        return path

    return find


@pytest.fixture
def one_process(monkeypatch):
    """Keeps a small cohort in this process. Starting others takes longer than assessing it."""
    monkeypatch.setattr("loky.cpu_count", lambda: 1)


@pytest.fixture
def stripes_unforeseen(tmp_path, monkeypatch):
    """Removes the limits that stripes reach, so that only a learned detector can find them."""
    limits = (
        f"[limits.{name}]\nminor = false\nmajor = false\n"
        for name in ("stripe_strength_percent", "ghost_ratio", "intensity_scale_ratio")
    )
    (tmp_path / "no-stripes.toml").write_text("".join(limits))
    monkeypatch.setenv("QA_NODE_PROFILE", str(tmp_path / "no-stripes.toml"))


@pytest.fixture
def ai():
    from tests.support.peers import Pacs  # NumPy must load after OMP_NUM_THREADS is set

    with Pacs(title="AI") as server:
        yield server
