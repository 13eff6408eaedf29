"""Run the repairs on volumes, on DICOM files and on volume files."""

from functools import cache

import numpy as np

from qa_node.imaging.volume_files import write_nifti
from qa_node.pipeline.repair import repair_study
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import assess, load_study
from qa_node.settings import Settings
from qa_node.simulate.phantom import Site, make_phantom
from tests.support.phantoms import read_studies

FINE = Site(spacing_mm=(2.0, 2.0, 3.0), field_mm=(340.0, 340.0, 168.0), noise=0.02, gain=400)

TURNS = {
    "flipped": lambda voxels: voxels[:, ::-1],
    "mirrored": lambda voxels: voxels[..., ::-1],
    "half a turn, which exchanges left and right": lambda voxels: voxels[:, ::-1, ::-1],
    "half a turn, which exchanges head and feet": lambda voxels: voxels[::-1, ::-1],
    "feet first": lambda voxels: voxels[::-1, :, ::-1],
    "a quarter turn": lambda voxels: np.rot90(voxels, 1, (1, 2)),
    "transposed": lambda voxels: voxels.transpose(0, 2, 1),
}


def each_changed(change, volumes):
    return [each.with_voxels(change(each.voxels)) for each in volumes]


@cache
def fine_phases(seed=0):
    phantom = make_phantom(seed, FINE)
    return [phantom.phase(number) for number in range(3)]


def repair_folder(folder):
    """Returns the one study in a folder as assessed, and as repaired."""
    (study,) = read_studies([folder])
    assessed = assess(load_study(study), Model())
    return assessed, repair_study(assessed, Model(), Settings(device="cpu"))


def repair_files(folder, **volumes):
    for name, volume in volumes.items():
        write_nifti(volume, folder / "case" / f"{name}.nii")
    return repair_folder(folder / "case")


def kinds(repaired):
    return [record["kind"] for record in repaired.repairs]


def relative_error(found, expected):
    return np.linalg.norm(found.voxels - expected.voxels) / np.linalg.norm(expected.voxels)
