"""From a faulty cohort of real patients to a set that MONAI, nnU-Net and a second check accept."""

import os
from pathlib import Path

import qa_node as api
from tests.conftest import skip_unless
from tests.support import mixed_cohort


def test_one_check_and_one_export_give_a_training_set(samples, tmp_path):
    skip_unless(os.environ.get("NNUNET_PATH"), "set NNUNET_PATH to a folder with nnU-Net, as .ci/run does")
    scans = tmp_path / "scans"
    mixed_cohort.write_real_patients(samples, scans, voxel_mm=2.2)
    api.check(scans, tmp_path / "results", site_level=1)
    for layout in ("odelia", "nnunet"):
        export = api.export(tmp_path / "results", tmp_path / layout, layout=layout, repair=True)
        reasons = {
            Path(row["source"]).relative_to(scans).parts[1]: row["reason"].split(" of ")[0]
            for row in export.kept + export.excluded
        }
        assert reasons == mixed_cohort.EXPECTED
    # Of ODELIA's layout only the crops are new images.
    again = api.check([tmp_path / "nnunet", tmp_path / "odelia/data_unilateral"]).studies
    assert [study.verdict for study in again] == ["pass"] * 8
    assert sorted(mixed_cohort.load_with_monai(tmp_path / "odelia")) == [(n, 256, 256, 32) for n in (4, 4, 4, 5, 5)]
    printed = mixed_cohort.verify_with_nnunet(tmp_path / "nnunet")
    assert "verify_dataset_integrity Done" in printed and "Warning" not in printed
