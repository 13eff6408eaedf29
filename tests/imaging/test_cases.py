"""Volume files are grouped into cases as the tools that write them intend, and no file is lost among its neighbours."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qa_node.dce.load import load_scans
from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import series_table, unassessed_files
from qa_node.imaging.discover import cases_in_folder, find_studies
from qa_node.imaging.volume import Volume
from qa_node.imaging.volume_files import stem_of, write_nifti
from qa_node.settings import FileNames
from qa_node.simulate.dicom import study_attributes, write_files
from tests.support import layouts
from tests.support.phantoms import phases, qa_node


def write(root, names, *, one_grid=True):
    for number, name in enumerate(names.split()):
        affine = np.eye(4)
        affine[:3, 3] = 10 if one_grid else 10 + number
        write_nifti(Volume(np.zeros((2, 2, 2), np.float32), affine), root / f"{name}.nii")
    return root


def roles(case):
    """The case as a text such as "0:Pre 1:Post s1:Sub mask:seg"."""
    named = [*case.phases.items(), *((f"s{number}", path) for number, path in case.subtractions.items())]
    named += [("single", case.single)] if case.single else []
    named += sorted((companion.role, companion.path) for companion in case.companions)
    return " ".join(f"{role}:{stem_of(path)}" for role, path in named)


def found(root, names=None):
    cases = find_studies([root], names=names)
    assert sorted(path for case in cases for path in case.files) == sorted(root.rglob("*.nii"))
    assert len({case.id for case in cases}) == len(cases)
    return sorted(map(roles, cases))


@pytest.mark.parametrize(
    "expected",
    [
        "0:Pre 1:Post_1 3:Post_3 s1:Sub_1 s3:Sub_3 mask:breast_mask mask:tumor t1:T1 t2:T2",
        "0:T1_pre 1:T1_post_1 2:T1_post_2 t2:T2",
        "0:P7_T1_precontrast 1:P7_T1_postcontrast s1:P7_T1_sub mask:P7_seg t2:P7_T2",
        "0:pre-contrast 1:1st_post 2:2nd_post mask:Segmentation-label",
        "0:p7Pre 1:p7PostGad1 2:p7PostGad2",
        "0:pre 1:post_0 2:post_1",
        "0:pre_007 1:post_007",
        "0:pre_7 1:post_7",
        "0:P7_pre_0 1:P7_post_1 2:P7_post_2",
        "0:Pre_1 1:Post_1 2:Post_2",
        "0:sub01_pre 1:sub01_post s1:sub01_sub",
        "0:dyn0 1:dyn1 2:dyn2",
        "0:P7_phase_1 1:P7_phase_2",
        "0:dyn_pre 1:dyn_1 2:dyn_2",
        "0:P7_pre 1:P7_ph1",
        "0:P7_0 1:P7_1",
        "0:case7_duke_aqc_0 1:case7_duke_aqc_1",
        "0:P7_dyn0_left 1:P7_dyn1_left",
        "0:sub-01_ses-1_acq-pre_T1w 1:sub-01_ses-1_acq-post_T1w",
        "0:P7_0000 1:P7_0001 s1:P7_sub mask:P7",
        "0:p7_0000 1:p7_post1 2:p7_post2",
        "1:P7_0001 2:P7_0002",
        "s1:Sub_1 s2:Sub_2 t2:T2",
        "s1:P7_post1_sub",
        "single:case_007_0000",
        "single:P7 mask:P7_mask",
    ],
)
def test_names_that_make_one_case(tmp_path, expected):
    names = " ".join(each.partition(":")[2] for each in expected.split())
    assert found(write(tmp_path, names)) == [expected]


@pytest.mark.parametrize(
    ("names", "one_grid"),
    [
        ("case_0 case_1 case_2", True),
        ("case_0001 case_0002", True),
        ("case_0000 case_0001 case_0040", True),
        ("site1_case_0 site1_case_1", True),
        ("P7_1 P7_2", False),
        ("dce_1 dce_2", False),
        ("sub_01 sub_02 sub_03", False),
        ("P1_pre P2_post P3_t2", True),
        ("P7_pre_treatment P7_post_treatment", True),
        ("P7_pre_NAC_sub P7_post_NAC_sub", True),
        ("normal tumor_1 mip", True),
        ("Sub_1 subject_2 another_case", True),
        ("pre/P7 post/P7", False),
        ("pre/P7_sub post/P7_sub", True),
    ],
)
def test_files_that_are_each_a_case(tmp_path, names, one_grid):
    assert len(found(write(tmp_path, names, one_grid=one_grid))) == len(names.split())


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "images/DUKE_001/duke_001_0000 images/DUKE_001/duke_001_0001 images/DUKE_002/duke_002_0000 "
            "images/DUKE_002/duke_002_0001 segmentations/expert/DUKE_001 segmentations/automatic/DUKE_002",
            ["0:duke_001_0000 1:duke_001_0001 mask:DUKE_001", "0:duke_002_0000 1:duke_002_0001 mask:DUKE_002"],
        ),
        (
            "imagesTr/b_1_0000 imagesTr/b_10_0000 labelsTr/b_1 labelsTr/b_10",
            ["single:b_10_0000 mask:b_10", "single:b_1_0000 mask:b_1"],
        ),
        (
            "dce/P1_v1_dce_aqc_0 dce/P1_v1_dce_aqc_1 mask/P1_v1_mask",
            ["0:P1_v1_dce_aqc_0 1:P1_v1_dce_aqc_1 mask:P1_v1_mask"],
        ),
        ("P1/Pre P1/Post P1/masks/fgt P2/Sub masks/P2/a", ["0:Pre 1:Post mask:fgt", "s1:Sub mask:a"]),
        ("pre_1 post_1 pre_2 post_2", ["0:pre_1 1:post_1", "0:pre_2 1:post_2"]),
        ("images/P1/scan images/P2/scan labels/P2/scan", ["single:scan", "single:scan mask:scan"]),
        ("pre/P1 post_1/P1 post_2/P1 pre/P2 post_1/P2", ["0:P1 1:P1 2:P1", "0:P2 1:P2"]),
    ],
)
def test_several_cases_and_cases_that_span_folders(tmp_path, names, expected):
    assert found(write(tmp_path, names)) == expected
    for case in find_studies([tmp_path]):
        in_its_folder = cases_in_folder(case.files[0].parent)
        assert (case.id, case.source) in [(each.id, each.source) for each in in_its_folder]


WORDS = [
    "pre",
    "Post",
    "post1",
    "sub",
    "dyn0",
    "dyn1",
    "1",
    "2",
    "0000",
    "0001",
    "P1",
    "p1",
    "T1",
    "T2",
    "mask",
    "left",
]
FOLDERS = ["", "", "a/", "pre/", "post_1/", "labelsTr/"]
any_name = st.builds(
    lambda folder, words: folder + "_".join(words),
    st.sampled_from(FOLDERS),
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=3),
)


@settings(max_examples=200)
@given(st.sets(any_name, min_size=1, max_size=8), st.booleans())
def test_whatever_their_names_each_file_is_in_exactly_one_case(names, one_grid):
    with tempfile.TemporaryDirectory() as folder:
        found(write(Path(folder), " ".join(sorted(names)), one_grid=one_grid))
        for case in find_studies([Path(folder)]):
            assert len(series_table(plan_study(case))) == len(case.files)


def test_nnunets_description_names_the_channels(tmp_path):
    channels = {"0": "T2", "1": "pre-contrast", "2": "post1", "3": "subtraction"}
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": channels}))
    write(tmp_path / "imagesTr", "a_0000 a_0001 a_0002 a_0003")
    assert found(tmp_path) == ["0:a_0001 1:a_0002 s1:a_0003 t2:a_0000"]


def test_a_setting_gives_other_names(tmp_path):
    write(tmp_path, "A(1)_before A(1)_after2 A(1)_after1 A(1)_diff")
    assert all("file_names" in case.grouping_doubt for case in find_studies([tmp_path]))
    names = FileNames(pre="{case}_BEFORE", post="{case}_after{n}", subtraction="{case}_d*")
    assert found(tmp_path, names) == ["0:A(1)_before 1:A(1)_after1 2:A(1)_after2 s1:A(1)_diff"]


def test_inspect_uses_the_setting(tmp_path, capsys):
    (config := tmp_path / "settings.toml").write_text('[file_names]\npre = "a"\npost = "b"')
    assert qa_node("inspect", write(tmp_path / "in", "a b"), "--json", "--config", config) == 0
    (study,) = json.loads(capsys.readouterr().out)["studies"]
    assert [row["role"] for row in study["series"]] == ["pre", "post"]


def test_a_mask_without_a_case_is_not_judged_as_an_image(tmp_path):
    (case,) = find_studies([write(tmp_path, "P9_mask")])
    assert "named as a mask" in plan_study(case).problem.message


def test_both_breasts_of_a_patient_share_a_key(tmp_path):
    left, right, other = find_studies([write(tmp_path, "P1_left/dce P1_right/dce P2_left/dce")])
    assert left.patient == right.patient != other.patient and (left.side, right.side) == ("left", "right")


def test_a_phase_that_the_verdict_does_not_cover_is_named(tmp_path):
    plan = plan_study(*find_studies([write(tmp_path, "Pre Sub_1 T2")]))
    assert unassessed_files(plan) == [tmp_path / "Pre.nii"] and plan.notes[0].code == "not_assessed_files"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "flags"),
    [
        ("siemens", []),
        ("siemens", ["-b", "n", "-z", "y"]),
        ("siemens", ["-f", "%i_%s_%d"]),
        ("ge", ["-f", "%i_%d"]),
        ("named_with_shuffled_numbers", []),
        ("pre_then_posts", []),
        ("run_called_post", []),
        ("uncorrected_twins_of_one_name", []),
    ],
)
def test_the_output_of_dcm2niix(tmp_path, program, layout, flags):
    (tmp_path / "out").mkdir()
    for patient in ("A", "B"):
        folder = write_files(layouts.LAYOUTS[layout](phases(), study_attributes(patient)), tmp_path / patient)
        subprocess.run([program("dcm2niix"), *flags, "-o", tmp_path / "out", folder], check=True, capture_output=True)
    cases = find_studies([tmp_path / "out"])
    assert len(cases) == 2
    for case in cases:
        (scan,) = load_scans(plan_study(case))
        volumes = [scan.pre, scan.post, *(phase.load() for phase in scan.later_posts)]
        np.testing.assert_array_equal([each.voxels for each in volumes], [each.voxels for each in phases()])
        assert Path(case.source).exists()
