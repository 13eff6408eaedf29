import numpy as np
import pydicom
import pytest
import torch

from qa_node.detectors.screening import BaggedMemoryBanks, screen
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.workflows.loaded_models import cohort_detector
from tests.support.phantoms import audit, codes, out_of, phases, qa_node, rows_of, write_case


def p_values(folder):
    return [row["p_value"] for row in rows_of(out_of(folder) / "results.csv")]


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


def test_no_patient_is_judged_by_her_own_scan():
    embeddings = {str(n): torch.randn(1, 3, 3, 8, generator=torch.Generator().manual_seed(n)) for n in range(12)}
    banks = BaggedMemoryBanks(
        cohort_detector("cpu"), list(embeddings), lambda name: [embeddings[name]] + [embeddings["0"]] * (int(name) < 3)
    )
    stranger = banks.score("new", torch.randn(1, 3, 3, 8, generator=torch.Generator().manual_seed(99))).value
    assert all(banks.score(name, own).heat.min() > 0.1 * stranger for name, own in embeddings.items())
    lone = BaggedMemoryBanks(
        cohort_detector("cpu"), list(embeddings)[:5], lambda name: [embeddings["0" if name < "3" else name]] * 2
    )
    assert lone.score("new", embeddings["0"]).value < 0.01 < lone.score("0", embeddings["0"]).value


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_false_discovery_rate_holds_across_sites_of_different_levels(rate):
    rng, shares, found = np.random.default_rng(0), [], 0
    sites = {str(n): str(n % 3) for n in range(300)}
    for _ in range(40):
        scores = {
            name: np.exp(0.1 * rng.standard_t(15, 1) + int(sites[name]) + 0.5 * (int(name) < 15)) for name in sites
        }
        screening = screen(scores, sites, rate)
        flagged = np.array([screening.is_outlier(name).any() for name in sites])
        shares.append(flagged[15:].sum() / max(flagged.sum(), 1))
        found += flagged[:15].mean() / 40
    assert np.mean(shares) <= rate and found > 0.6
