import os
import subprocess
import sys

import pytest


def test_the_demo_shows_its_verdicts_ignores_the_users_pacs_and_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "qa_node", "demo", "--out", tmp_path / "demo"]
    environment = os.environ | {"QA_NODE_FORWARD": "PACS@127.0.0.1:1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment, start_new_session=True) as demo:
        output = demo.communicate()[0]
    assert demo.returncode == 0
    assert all(word in output for word in ("pass", "reversed_subtraction", "no_enhancement", "no_dce"))
    assert output.count("nothing: held") == 2 and "held, then released" in output and "What to do:" in output
    assert len(list((tmp_path / "demo/data/reports").iterdir())) == 5
    assert "PACS" not in (tmp_path / "demo/node.log").read_text()
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
