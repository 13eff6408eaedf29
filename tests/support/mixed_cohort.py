"""A faulty cohort from three hospitals, made from the samples, and the programs that must accept its export."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import read_volume, write_nifti
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.simulate.landmarks import locate
from tests.support import everyday
from tests.support.label_maps import render
from tests.support.real_cases import load

# Why each study is kept or left out by `export --repair`.
EXPECTED = {
    "swapped": "repaired",
    "sagittal": "pass",
    "no post": "not_assessed",
    "moved": "repaired",
    "flipped copy": "duplicate",
    "chest CT": "flag",
}
EXPECTED_OF_RENDERED = {"rescaled": "repaired", "flipped": "repaired", "metal": "right breast only", "sound": "pass"}


def write_real_patients(samples, folder, voxel_mm=0.1):
    """The three real patients with both phases, with simulated faults. `voxel_mm` makes the two large ones coarser."""
    duke, hff = (load(samples / "dce" / name) for name in ("duke-001", "hff-13"))
    pre, post = (each.coarsened(voxel_mm) for each in (duke.pre, duke.post))
    write_dicom(folder / "North/swapped", [post, pre], "4815162", AccessionNumber="A-2024-0117", PatientAge="041Y")
    write_dicom(
        folder / "North/no post", [pre.coarsened(4)], "2342108", AccessionNumber="A-2024-0121", PatientAge="067Y"
    )
    write_nifti(read_volume(samples / "masks/duke-001/breast.nii.gz"), folder / "North/masks/swapped/breast.nii.gz")
    (folder / "North/sagittal").symlink_to(samples / "dce/nact-06")

    pre, post = (each.coarsened(voxel_mm) for each in (hff.pre, hff.post))
    where = locate(pre, "left", bilateral=True)
    write_files_of(folder / "South/moved", everyday.local_motion(pre, post, where, 9, np.random.default_rng(1)))
    write_nifti(read_volume(samples / "single-phase/hff-13-t2.nii"), folder / "South/moved/T2.nii")
    write_nifti(_breast_mask(pre, where), folder / "South/moved/breast_mask.nii.gz")
    write_files_of(folder / "South/flipped copy", map(_flipped, (pre, post)))
    (folder / "South/chest CT").mkdir()
    (folder / "South/chest CT/Sub_1.nii").symlink_to(samples / "other-anatomy/chest-ct.nii")


def write_rendered_patients(samples, folder):
    """Four real anatomies with simulated contrast, each with its true breast mask."""
    paths = sorted((samples / "label-maps").iterdir())
    for seed, name in enumerate(EXPECTED_OF_RENDERED):
        phantom, rng = render(paths[seed], seed), np.random.default_rng(seed)
        pre, post = phantom.phase(0), phantom.phase(1)
        mask, where = pre.with_voxels(phantom.labels), locate(pre, "left", bilateral=True)
        if name == "rescaled":
            post = post.with_voxels(post.voxels * 1.6)
        elif name == "metal":
            pre, post = everyday.metal_void(pre, post, where, 50, rng)
        elif name == "flipped":
            pre, post, mask = map(_flipped, (pre, post, mask))
        write_dicom(folder / "West" / name, [pre, post], f"7700{seed}", PatientAge=f"0{45 + 9 * seed}Y")
        write_nifti(mask, folder / "West" / name / "breast_mask.nii.gz")


def write_dicom(folder, phases, patient_id, **attributes):
    attributes |= {"PatientID": patient_id, "SeriesDescription": "t1 dyn tra"}  # some are not fat-suppressed
    write_files(study_datasets(phases, folder.name, **attributes), folder)


def write_files_of(folder, phases):
    for name, phase in zip(("Pre", "Post_1"), phases, strict=True):
        write_nifti(phase, folder / f"{name}.nii")


def _flipped(volume):
    return Volume(volume.voxels[:, ::-1], volume.affine)


def _breast_mask(pre, where):
    in_front = np.arange(pre.voxels.shape[1])[:, None] < where.base
    return pre.with_voxels(in_front & (pre.voxels > pre.voxels.mean()))


def load_with_monai(cases):
    """Loads the files of each case as the channels of one image. Returns the shapes."""
    from monai.data import Dataset
    from monai.transforms import LoadImaged

    items = [{"image": files} for files in cases]
    return [tuple(item["image"].shape) for item in Dataset(items, LoadImaged("image", ensure_channel_first=True))]


def verify_with_nnunet(folder):
    """Runs nnU-Net's own integrity check, and returns what it prints. NNUNET_PATH names the folder that has nnU-Net."""
    script = (
        "import sys; from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity;"
        "verify_dataset_integrity(sys.argv[1], 1)"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(os.environ["NNUNET_PATH"]).absolute())}
    return subprocess.check_output([sys.executable, "-c", script, folder], env=environment, text=True)
