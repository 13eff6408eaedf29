import numpy as np
import pydicom
import pytest

from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import audit, codes, out_of, phases, qa_node, rows_of, write_case


def p_values(folder):
    return [row["p_value"] for row in rows_of(out_of(folder) / "results.csv")]


@pytest.mark.slow
def test_learning_finds_what_no_check_knows_and_its_report_follows(tmp_path, capsys, stripes_unforeseen):
    folder = tmp_path / "in"
    for seed in range(22):
        write_case(folder / str(seed), *phases(seed, 2))
    pre, post = phases(30, 2)
    striped = post.with_voxels(post.voxels + 15 * (np.arange(post.voxels.shape[2]) % 4 == 0))
    write_files(study_datasets([pre, striped], "A"), folder / "odd")
    write_case(folder / "odd-copy", pre, striped)

    def outcome(*flags):
        results = audit(folder, *flags)
        (report,) = (out_of(folder) / "sr").iterdir()
        flagged = {each["source"].rpartition("/")[2]: set(codes(each)) for each in results["studies"] if codes(each)}
        return flagged, results["model"]["name"], pydicom.dcmread(report).SeriesDescription.split()[1]

    both = {"odd": {"unexplained"}, "odd-copy": {"unexplained"}}
    assert outcome("--learn") == (both, "built-in+cohort", "flag:")
    learned = p_values(folder)
    assert outcome() == ({}, "built-in", "pass:")
    assert "enough studies for --learn" in capsys.readouterr().out
    assert qa_node("check", folder / "1", "--out", tmp_path / "few", "--learn") == 0
    assert "needs 20 patients who pass, not 1" in capsys.readouterr().out
    moved = folder.rename(tmp_path / "elsewhere")
    audit(moved, "--learn")
    assert p_values(moved) == learned
