"""Faults that users of other DICOM tools have reported in public."""

import copy

import numpy as np
import pytest
from pydicom.uid import JPEGBaseline8Bit, JPEGLosslessSV1, MRImageStorage

from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import series_role
from qa_node.imaging.series import StoredPhase
from qa_node.imaging.volume import Volume
from qa_node.node.contexts import transfer_syntaxes
from qa_node.simulate.dicom import series_datasets, study_attributes, study_datasets
from tests.support import encodings
from tests.support.layouts import enhanced, tagged
from tests.support.phantoms import check, codes, phases, read_studies


def numbered(volumes, slices):
    """Each pixel says which volume and slice it belongs to."""
    values = 100 * np.arange(volumes)[:, None] + np.arange(slices)
    stack = [Volume(np.broadcast_to(row[:, None, None], (slices, 4, 4)), np.diag([1, 1, 2.0, 1])) for row in values]
    return series_datasets(stack, 1, **study_attributes("N")), values


def read(datasets, folder):
    (study,) = read_studies([encodings.write(datasets, folder)])
    return study


def corners(stack):
    return [StoredPhase(stack, index).load().voxels[:, 0, 0] for index in range(len(stack.volumes))]


def test_a_time_series_is_not_one_thick_volume(tmp_path):
    datasets, values = numbered(25, 4)
    (stack,) = read(datasets, tmp_path).series[0].stacks
    assert stack.grid.spacing_mm[2] == pytest.approx(2)
    np.testing.assert_array_equal(corners(stack), values)


def test_a_slope_for_each_slice_is_not_truncated(tmp_path):
    datasets, _ = numbered(1, 4)
    (stack,) = read(tagged(datasets, 1, RescaleSlope=lambda _, i: 1.5 if i else 1), tmp_path).series[0].stacks
    np.testing.assert_array_equal(corners(stack), [[0, 1.5, 3, 4.5]])


def test_twist_whose_instance_numbers_restart_in_each_phase(tmp_path):
    datasets, values = numbered(50, 6)
    tagged(datasets, 50, AcquisitionNumber=lambda phase, _: phase + 1, InstanceNumber=lambda _, i: i + 1)
    np.testing.assert_array_equal(corners(read(datasets, tmp_path).series[0].stacks[0]), values)


def test_philips_instance_numbers_follow_neither_time_nor_space(tmp_path):
    datasets, values = numbered(5, 8)
    numbers = np.random.default_rng(0).permutation(40).reshape(5, 8).tolist()
    tagged(
        datasets, 5, TemporalPositionIdentifier=lambda phase, _: phase + 1, InstanceNumber=lambda p, i: numbers[p][i]
    )
    np.testing.assert_array_equal(corners(read(datasets, tmp_path).series[0].stacks[0]), values)


def test_dixon_components_in_one_object_are_all_accounted_for(tmp_path):
    datasets, values = numbered(3, 4)
    kinds = ["WATER", "FAT", "FAT_FRACTION"]
    study = read([enhanced(tagged(datasets, 3, ImageType=lambda i, _: ["DERIVED", "PRIMARY", kinds[i]]), 1)], tmp_path)
    (series,) = study.series
    found = {stack.protocol.image_type[2]: corners(stack)[0].tolist() for stack in series.stacks}
    assert found == dict(zip(kinds, values.tolist(), strict=True))
    reason = series_role(plan_study(study), series).reason
    assert "the fat component" in reason and "FAT_FRACTION" in reason


def test_an_anonymiser_removed_the_ordering(tmp_path):
    datasets, _ = numbered(3, 8)
    tagged(datasets, 3, ContentTime=lambda *_: "120000", TemporalPositionIdentifier=lambda *_: 1)
    study = read(datasets, tmp_path / "in order")
    assert "in order of instance number" in series_role(plan_study(study), study.series[0]).reason
    numbers = np.random.default_rng(0).permutation(24).reshape(3, 8).tolist()
    study = read(tagged(datasets, 3, InstanceNumber=lambda phase, i: numbers[phase][i]), tmp_path / "shuffled")
    assert plan_study(study).problem.code == "ambiguous_phases"


def test_a_constant_temporal_index_is_passed_over(tmp_path):
    datasets, values = numbered(3, 4)
    objects = [enhanced(datasets[4 * i : 4 * i + 4], 1) for i in range(3)]
    for second, whole in enumerate(objects):
        whole.InstanceNumber = 3 - second
        for frame in whole.PerFrameFunctionalGroupsSequence:
            frame.FrameContentSequence[0].FrameAcquisitionDateTime = f"2026010112000{second}"
    np.testing.assert_array_equal(corners(read(objects, tmp_path).series[0].stacks[0]), values)


def test_an_object_without_a_position_is_set_aside(tmp_path):
    datasets = study_datasets(phases()[:2], "N")
    extra = copy.deepcopy(datasets[9])
    extra.SOPInstanceUID = "2.25.1"
    del extra.ImagePositionPatient, extra.ImageOrientationPatient
    (study,) = check(encodings.write([*datasets, extra], tmp_path / "in"))
    assert (study["verdict"], codes(study, "notes")) == ("pass", ["object_set_aside"])


def test_mr_is_negotiated_only_in_lossless_or_decodable_syntaxes():
    assert JPEGLosslessSV1 in transfer_syntaxes(MRImageStorage)
    assert JPEGBaseline8Bit not in transfer_syntaxes(MRImageStorage)


@pytest.mark.parametrize("blank", [(0,), (1,), (0, 1)])
def test_a_phase_that_decoded_to_zeros_is_flagged(tmp_path, blank):
    pair = [phase.with_voxels(phase.voxels * (index not in blank)) for index, phase in enumerate(phases()[:2])]
    (study,) = check(encodings.write(study_datasets(pair, "N"), tmp_path / "in"))
    assert (study["verdict"], codes(study)) == ("flag", ["no_enhancement"])
    assert "blank" in study["findings"][0]["message"]
