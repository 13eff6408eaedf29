"""Real scanners' series equal an independent converter's output, in patient coordinates and in phase order."""

import nibabel as nib
import numpy as np
import pytest

from qa_node.imaging.series import StoredPhase
from qa_node.imaging.volume import Volume
from tests.support.phantoms import read_studies

SETS = [
    "d2n-hitachi-3d",
    "d2n-j2k",
    "d2n-jpeg",
    "d2n-jpegls",
    "d2n-rle",
    "d2n-siemens-classic-4d",
    "ge-classic-4d",
    "philips-classic-4d",
    "philips-classic-multiphase",
    "philips-enhanced-3dasl-4d",
    "siemens-xa10-enhanced-4d",
]


@pytest.mark.parametrize("name", SETS)
def test_series_equals_its_reference(samples, name):
    (study,) = read_studies([samples / "vendor" / name / "dicom"])
    (series,) = study.series
    phases = [StoredPhase(stack, index) for stack in series.stacks for index in range(len(stack.volumes))]
    assert study.problem() is None and not any(stack.problem for stack in series.stacks)
    reference = nib.load(next((samples / "vendor" / name / "ref").glob("*.nii*")))
    # With a slope for each phase, the reference stores the publicly rescaled values, under one phase's private slope.
    private = name != "philips-classic-multiphase"
    expected = reference.get_fdata() if private else reference.dataobj.get_unscaled()
    for phase, voxels in zip(phases, expected.reshape(*reference.shape[:3], -1).T, strict=True):
        theirs = Volume(voxels, np.diag([-1, -1, 1, 1]) @ reference.affine).reoriented()
        ours = phase.load(philips_scale=private).reoriented()
        assert phase.has_philips_scale == name.startswith("philips")
        assert ours.grid.matches(theirs.grid)
        np.testing.assert_allclose(ours.voxels, theirs.voxels, rtol=1e-5)
