"""A node's data folder is read like any other folder of studies."""

import json
from pathlib import Path

import pytest

from tests.node.conftest import bench  # noqa: F401 (a fixture)
from tests.release.conftest import unpack_0_2_0  # noqa: F401 (a fixture)
from tests.support.phantoms import check, codes, out_of, qa_node, read_studies, rows_of
from tests.support.studies import changed, faulty_study, small_study


@pytest.mark.usefixtures("one_process")
def test_its_studies_are_checked_and_exported(bench, tmp_path):  # noqa: F811
    """The good study has come twice, the second time with a corrected name. Retention has deleted a third."""
    node = bench()
    for datasets in (small_study(), changed(small_study(), PatientName="RIGHT^NAME"), faulty_study(), small_study("C")):
        node.send(datasets)
    node.drain()
    good, faulty, purged = node.worklist.studies()
    node.folder.spool(purged.id).unlink()
    with node.folder.spool(good.id).open("ab") as spool:
        spool.write(b"QAS1 and the start of an object, as a power cut leaves it")

    found = {study["id"]: codes(study) for study in check(node.folder.root)}
    assert found == {good.id: [], faulty.id: ["reversed_subtraction"]}
    assert qa_node("export", out_of(node.folder.root), "--out", tmp_path / "set", "--layout", "nnunet") == 0
    assert [row["id"] for row in rows_of(tmp_path / "set/manifest.csv")] == [good.id]


def test_the_folder_of_an_earlier_release(unpack_0_2_0):  # noqa: F811
    data = unpack_0_2_0("node") / "data"
    stored = json.loads((data / "report/results.json").read_text())["studies"]
    found = {(study.id, Path(study.source).parent.name, len(study.instances)) for study in read_studies([data])}
    assert found == {(study["id"], "spool", 36) for study in stored}
