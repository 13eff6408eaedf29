"""Masks find their DICOM study, and get names that hold nothing of a patient."""

from pathlib import Path

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from qa_node.imaging.discover import find_studies
from qa_node.imaging.mask_names import unique_name, words_of_file
from qa_node.imaging.masks import lies_within, masks_of
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.dicom import study_datasets, write_files

IMAGE = Volume(np.ones((6, 8, 10), np.float32), np.array([[2, 0, 0, -9], [0, 3, 0, -5], [0, 0, 4, 7], [0, 0, 0, 1.0]]))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("Breast_MRI_001/Breast_MRI_001_mask.nii", "Mask"),
        ("Breast_MRI_001/breast_mask.nii", "Mask_breast"),
        ("segmentations/expert/Breast_MRI_001.nii.gz", "Mask_expert"),
        ("x/Quixote_19610203_Tumors_Reader2.nrrd", "Mask_tumour_reader2"),
    ],
)
def test_a_masks_name(path, name):
    assert unique_name(words_of_file(Path(path), ["Breast_MRI_001_0000"]), []) == name
    assert unique_name(words_of_file(Path(path), ["Breast_MRI_001_0000"]), [name]) == f"{name}_2"


def test_mask_files_find_their_dicom_study(tmp_path):
    for name in ("P1/dicom", "P2", "P3/first", "P3/second"):
        write_files(study_datasets([IMAGE], name), tmp_path / name)
    own = {"P1/dicom": ["P1/tumour.nii", "masks/P1.nii"], "P2": ["P2/seg.nii", "masks/P2/breast.nii"]}
    without_owner = ["masks/P3.nii", "masks/P9.nii"]
    for name in (*own["P1/dicom"], *own["P2"], *without_owner):
        write_nifti(IMAGE, tmp_path / name)
    found = {str(Path(each.source).relative_to(tmp_path)): each for each in find_studies([tmp_path])}
    assert set(found) == {*own, "P3/first", "P3/second", *without_owner}
    assert {name: [str(path.relative_to(tmp_path)) for path in found[name].masks] for name in own} == own
    (tmp_path / "masks/P1.nii").write_text("damaged")
    (changed,) = [each for each in find_studies([tmp_path]) if each.id == found["P1/dicom"].id]
    assert [(mask.name, bool(mask.volume)) for mask in masks_of(changed.read())] == [
        ("Mask_tumour", True),
        ("Mask", False),
    ]


def test_each_segment_of_a_dicom_segmentation_is_a_mask(tmp_path):
    images, labels = study_datasets([IMAGE], "A"), np.zeros(IMAGE.voxels.shape, np.uint8)
    labels[1:3, 2:4, 5:9], labels[4, 6, 1] = 1, 2
    segments = [
        hd.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, label in enumerate(("Tumor of Mrs Quixote", "Segment_2"), 1)
    ]
    segmentation = hd.seg.Segmentation(
        images, labels, "BINARY", segments, hd.UID(), 99, hd.UID(), 1, "a", "b", "1", "2"
    )
    (study,) = find_studies([write_files([*images, segmentation], tmp_path)])
    masks = list(masks_of(study.read()))
    assert [mask.name for mask in masks] == ["Mask_tumour", "Mask"]
    for number, mask in enumerate(masks, 1):
        assert (mask.volume.resampled(IMAGE.grid, nearest=True).voxels == (labels == number)).all()
        assert lies_within(mask.volume, [IMAGE.grid])
        assert not lies_within(mask.volume, [IMAGE.grid.window(np.array([10, 0, 0]), IMAGE.grid.size)])
