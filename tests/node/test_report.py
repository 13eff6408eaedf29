"""`qa-node report` and `export` on what a node has received."""

from qa_node.simulate.dicom import study_datasets
from tests.support.phantoms import codes, page_data, phases, qa_node, rows_of


def test_the_page_outlives_the_images_and_shows_failed_studies(bench, tmp_path, capsys):
    node = bench(retention_days=1)
    for name, pair in (("A", phases(0, 2)), ("B", phases(0, 2)), ("C", phases(1, 2)[::-1])):
        node.send(study_datasets(pair, name), title=f"MR-{name}")
    node.drain()
    out = node.folder.root / "report"
    assert qa_node("report", "--data", node.folder.root) == 0
    assert qa_node("export", out, "--out", tmp_path / "set", "--layout", "odelia") == 0
    assert [row["site"] for row in rows_of(tmp_path / "set/manifest.csv")] == ["MR-A"]
    assert len(list(tmp_path.glob("set/data/*/Sub_1.nii.gz"))) == 1

    node.send(study_datasets(phases(2, 2), "D"))
    node.wait(2 * 86400)
    while node.ledger.studies.claim():
        node.ledger.studies.requeue_unfinished("it took too long")
    node.send(study_datasets(phases(2, 1), "E"))
    assert len(list(node.folder.spools.iterdir())) == 2
    assert qa_node("report", "--data", node.folder.root, "--out", tmp_path / "later") == 0
    data = page_data(tmp_path / "later")
    assert [(codes(study), bool(study["picture"])) for study in data["studies"]] == [
        (["reversed_subtraction"], True),
        ([], False),
        *[([], True)] * 2,
    ]
    assert codes(data["studies"][1], "notes") == ["processing_failed"]
    assert len(data["duplicates"]) == 1 and "not shown: 1" in capsys.readouterr().out


def test_other_limits_can_be_tried_on_a_node_whose_images_are_gone(bench, images, tmp_path, capsys):
    node = bench()
    node.send(images)
    assert node.work().verdict == "pass"
    node.spool.unlink()
    (tmp_path / "own.toml").write_text("[limits.snr]\ntypical = 900\nminor = false\nmajor = 800")
    assert qa_node("report", "--data", node.folder.root, "--profile", tmp_path / "own.toml") == 0
    assert "was pass, is now flag" in capsys.readouterr().out and node.study.verdict == "pass"
    (tmp_path / "own.toml").write_text("[parameters]\nnoise_distance_mm = 9")
    assert qa_node("report", "--data", node.folder.root, "--profile", tmp_path / "own.toml") == 0
    assert "Studies that keep the node's verdict: 1." in capsys.readouterr().out
