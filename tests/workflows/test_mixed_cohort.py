"""From a faulty cohort of real patients to a set that MONAI, nnU-Net and a second check accept."""

import os
from pathlib import Path

import qa_node as api
from tests.conftest import skip_unless
from tests.support import mixed_cohort


def test_one_check_and_one_export_give_a_training_set(samples, tmp_path):
    skip_unless(os.environ.get("NNUNET_PATH"), "set NNUNET_PATH to a folder with nnU-Net, as .ci/run does")
    scans, out = tmp_path / "scans", tmp_path / "Dataset001_Breast"
    mixed_cohort.write_real_patients(samples, scans, voxel_mm=2.2)
    api.check(scans, tmp_path / "results", site_level=1)
    export = api.export(tmp_path / "results", out, layout="nnunet", repair=True)
    rows = {Path(row["source"]).relative_to(scans).parts[1]: row for row in export.kept + export.excluded}
    assert {name: row["reason"].split(" of ")[0] for name, row in rows.items()} == mixed_cohort.EXPECTED
    assert [study.verdict for study in api.check(out).studies] == ["pass"] * 3
    cases = [[out / path for path in row["folders"].split()] for row in export.kept]
    assert sorted(shape[0] for shape in mixed_cohort.load_with_monai(cases)) == [3, 4, 4]  # the channels, and any mask
    printed = mixed_cohort.verify_with_nnunet(out)
    assert "verify_dataset_integrity Done" in printed and "Warning" not in printed
