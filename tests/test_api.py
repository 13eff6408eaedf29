import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from monai.data import Dataset
from monai.transforms import LoadImage, LoadImaged
from nibabel.processing import resample_from_to

import qa_node
from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.phantom import make_phantom
from tests.support.phantoms import COARSE, phases, write_case


@pytest.fixture
def scans(tmp_path):
    for seed in range(3):
        write_case(tmp_path / f"scans/{seed}", *phases(seed, 2)[:: -1 if seed == 1 else 1])
    write_files(study_datasets(phases(3, 2), "A"), tmp_path / "scans/dicom")
    return tmp_path / "scans"


@pytest.mark.slow
def test_the_manuals_examples_run_as_a_script_without_a_main_guard(scans):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[1] / "docs/python.md").read_text())
    (scans.parent / "script.py").write_text("".join(blocks).replace("case-1", "0").replace("case-2", "1"))
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=scans.parent, text=True)
    assert printed.count("reversed_subtraction") == 1 and printed.endswith("3 ['flag']\npass []\n1\n")


@pytest.mark.usefixtures("one_process")
def test_paths_to_a_data_frame_and_a_filtered_dataset(scans):
    results = qa_node.check(str(scans))
    assert repr(results) == "<Results: 3 pass, 1 flag, 0 not_assessed; 1 with reversed_subtraction>"
    assert re.fullmatch(r"<Assessment of \S+: flag, score [\d.]+, reversed_subtraction.*>", repr(results.studies[1]))
    assert list(results.to_dataframe().verdict) == ["pass", "flag", "pass", "pass"]
    assert list(results.to_dataframe(by_breast=True).side) == ["left", "right"] * 4
    items = [{"image": [scans / f"{n}/Pre.nii", f"{scans}/{n}/Post_1.nii"], "label": n} for n in range(3)]
    clean = qa_node.filter_dataset(Dataset(items, LoadImaged("image")), results)
    assert [(item["label"], len(item["image"])) for item in clean] == [(0, 2), (2, 2)]
    assert qa_node.filter_dataset([scans / "dicom", scans / "1"], results, verdicts=["flag"]) == [scans / "1"]
    (scans / "0/later.nii").touch()
    with pytest.raises(qa_node.UsageError, match="not among the studies"):
        qa_node.filter_dataset([scans / "0/later.nii"], results)


def test_dir_lists_the_api():
    assert {"check", "Detector", "run_benchmark"} < set(dir(qa_node))
    assert all(hasattr(qa_node, name) for name in dir(qa_node))


def test_the_benchmark_runs_twice_in_one_session(tmp_path):
    images = np.random.default_rng(0).integers(1, 200, (12, 2, 1, 64, 64), np.uint8)
    np.savez(tmp_path / "a.npz", images=images, patients=list("abcdefghijkl"))
    first, second = (
        qa_node.run_benchmark(tmp_path / out, slices=tmp_path / "a.npz", detector="histogram", quick=True)
        for out in "ab"
    )
    assert first.metrics.equals(second.metrics) and list(first.overview().index) == ["histogram"]
    assert "sensitivity_at_1_percent" in repr(first)


def test_arrays_give_what_their_files_give(scans):
    pre, post = (LoadImage(ensure_channel_first=True)(scans / "0" / name) for name in ("Pre.nii", "Post_1.nii"))
    assert (
        qa_node.check_arrays(pre=pre, post=post, affine=pre.affine).breasts
        == qa_node.check(scans / "0").studies[0].breasts
    )
    image = nib.load(scans / "0/Pre.nii")
    for array, code in (((pre - post).numpy(), "reversed_subtraction"), (image.get_fdata() * np.nan, "unreadable")):
        assert qa_node.check_arrays(subtraction=array, affine=image.affine).codes == [code]
    with pytest.raises(qa_node.UsageError, match="pre and post"):
        qa_node.check_arrays(pre=pre, affine=image.affine)


@pytest.mark.slow
def test_a_studys_images_come_with_their_geometry(tmp_path):
    phantom = make_phantom(0, replace(COARSE, spacing_mm=(1.5, 1.5, 4.0)))
    pre, post = phantom.phase(0), phantom.phase(1)
    case = write_case(tmp_path / "case", pre, post)
    model = qa_node.fit(case, tmp_path / "model", detector="histogram").folder
    arrays = qa_node.study_arrays(case, model=model)
    difference = nib.load(case / "Post_1.nii").get_fdata() - nib.load(case / "Pre.nii").get_fdata()
    subtraction = nib.Nifti1Image(difference, nib.load(case / "Pre.nii").affine)
    assert arrays.assessment.verdict == "pass" and "256 x 256 x 32 of float32" in repr(arrays)
    for breast, towards_right in zip(arrays.breasts, (-1, 1), strict=True):
        crop = nib.Nifti1Image(*breast.crop).slicer[::8, ::8, 4:-4:4]
        assert (
            np.corrcoef(crop.get_fdata().ravel(), resample_from_to(subtraction, crop, 1).get_fdata().ravel())[0, 1]
            > 0.99
        )
        assert breast.anomaly_map.array.shape == breast.tissue_map.array.shape
        assert 0 <= breast.anomaly_map.array.min() < breast.anomaly_map.array.max() <= 1.001
        assert set(breast.features) == {"pre", "post", "subtraction"} and breast.features["pre"].array.ndim == 4
        for array, affine in (breast.features["post"], breast.model_map):
            assert towards_right * nib.affines.apply_affine(affine, np.array(array.shape[:3]) / 2)[0] > 30
    write_case(tmp_path / "other", *phases(1, 2))
    with pytest.raises(qa_node.UsageError, match="found 2 studies"):
        qa_node.study_arrays([case, tmp_path / "other"])


def test_convert_fit_and_calibrate(scans, tmp_path):
    (entry,) = qa_node.convert(scans / "0", tmp_path / "set")
    assert entry["verdict"] == "pass" and (tmp_path / "set" / entry["folders"][0] / "Sub_1.nii.gz").exists()
    fitted = qa_node.fit(scans, tmp_path / "model", detector="histogram", keep_odd=True)
    assert [study.source for study in fitted.left_out] == [str(scans / "1")]
    assert set(qa_node.check(scans / "0", model=fitted.folder).studies[0].breasts[0].detectors) == {"histogram"}
    with pytest.raises(qa_node.UsageError, match="3 patients pass"):
        qa_node.calibrate(scans, tmp_path / "adapted", model=fitted.folder)


def test_own_file_names_reach_the_export_and_the_filter(tmp_path):
    pre, post = phases(0, 2)
    for name, volume in (("nativ_17", pre), ("km1_17", post)):
        write_nifti(volume, tmp_path / f"in/{name}.nii")
    results = qa_node.check(
        tmp_path / "in", tmp_path / "out", file_names={"pre": "nativ_{case}", "post": "km{n}_{case}"}
    )
    assert [study.verdict for study in results.studies] == ["pass"]
    assert len(qa_node.filter_dataset([tmp_path / "in/km1_17.nii"], results)) == 1
    assert len(qa_node.export(tmp_path / "out", tmp_path / "set", layout="odelia").kept) == 1


def test_the_filter_knows_masks_and_withholds_files_that_no_verdict_covers(tmp_path):
    pre, post = phases(0, 2)
    files = {"images/P1/P1_0000": pre, "images/P1/P1_0001": post, "segmentations/P1": pre.with_voxels(pre.voxels > 99)}
    files |= {"lone/Pre": pre, "lone/Sub_1": pre.with_voxels(post.voxels - pre.voxels)}
    paths = {name: tmp_path / f"in/{name}.nii" for name in files}
    for name, volume in files.items():
        write_nifti(volume, paths[name])
    kept = qa_node.filter_dataset(list(paths.values()), qa_node.check(tmp_path / "in"))
    assert set(paths.values()) - set(kept) == {paths["lone/Pre"]}
