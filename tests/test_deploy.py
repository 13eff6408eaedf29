"""The files in deploy/, as far as they can be tried without a container engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from qa_node.settings import Settings
from qa_node.simulate.dicom import study_datasets
from tests.support.peers import Node, eventually, free_port, http, send
from tests.support.phantoms import phases

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_the_sample_settings_show_every_setting_with_its_default(tmp_path):
    assert Settings.load(DEPLOY / "qa-node.toml").retention_days == 14
    (tmp_path / "all.toml").write_text(re.sub(r"(?m)^#(?=\S)", "", (DEPLOY / "qa-node.toml").read_text()))
    shown = Settings.load(tmp_path / "all.toml")
    assert shown.model_fields_set == set(Settings.model_fields)
    for name, field in Settings.model_fields.items():
        assert not field.default or name == "file_names" or getattr(shown, name) == field.default


def test_compose_builds_no_two_services_under_one_tag():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(set(tags)) == len(tags) == 2


@pytest.mark.slow
def test_orthanc_forwards_by_itself_with_the_shipped_files(tmp_path, program):
    shutil.copytree(DEPLOY / "orthanc", tmp_path / "orthanc")
    config, ports = tmp_path / "orthanc/orthanc.json", {"DicomPort": free_port(), "HttpPort": free_port()}
    node = Node(tmp_path, "--forward", f"ORTHANC@127.0.0.1:{ports['DicomPort']}", "--allow", "ORTHANC@127.0.0.1")
    config.write_text(
        json.dumps(json.loads(config.read_text().replace("11112", str(node.port))) | ports | {"StableAge": 1})
    )
    environment = {
        "ORTHANC_STORAGE": str(tmp_path / "db"),
        "QA_PASSWORD": "pw",
        "QA_NODE_ADDRESS": "127.0.0.1",
        "TCP_NODELAY": "1",
    }

    def orthanc(path, body=None):
        return http(f"http://127.0.0.1:{ports['HttpPort']}/{path}", body, {"Authorization": "Basic YWRtaW46cHc="})

    with (
        node,
        subprocess.Popen(
            [program("Orthanc"), config], env=os.environ | environment, stderr=subprocess.DEVNULL
        ) as process,
    ):
        try:
            eventually(lambda: orthanc("system"))
            assert set(send(study_datasets(phases()[:2], "A"), ports["DicomPort"])) == {0}
            (report,) = eventually(
                lambda: orthanc("tools/find", {"Level": "Series", "Query": {"Modality": "SR"}, "Expand": True})
            )
        finally:
            process.terminate()
    assert report["MainDicomTags"]["SeriesDescription"].startswith("qa-node pass")
