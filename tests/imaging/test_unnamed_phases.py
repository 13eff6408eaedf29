"""Phases on one grid in one folder are one study, whatever they are called."""

import numpy as np
import pytest

from qa_node.imaging.volume_files import stem_of, write_nifti
from qa_node.pipeline.study import load_study
from tests.support.phantoms import check, codes, phases, read_studies


def images(seed=0):
    pre, first, second = (phase.voxels for phase in phases(seed))
    sub = first - pre
    return {
        **{"0": pre, "1": first, "2": second, "mask": pre > 100, "blank": 0 * pre},
        **{"sub": sub, "shifted": sub - sub.min(), "clipped": np.maximum(sub, 0)},
    }


def write(folder, files, seed=0):
    """`files` is a text such as "P0=0 P1=1", with each file's name and the image that it holds."""
    for name, _, image in (each.partition("=") for each in files.split()):
        write_nifti(phases()[0].with_voxels(images(seed)[image]), folder / f"{name}.nii")
    return folder


def test_phases_with_masks_in_a_numbered_folder_pass_as_one_study(tmp_path):
    write(tmp_path / "in/23", "P0=0 P1=1 P2=2 GT=mask Breast_mask=mask")
    (study,) = check(tmp_path / "in")
    assert study["verdict"] == "pass" and "guessed_order" in codes(study, "notes")
    (case,) = read_studies([tmp_path / "in"])
    assert [companion.role for companion in case.companions] == ["mask", "mask"]


@pytest.mark.parametrize(
    "files",
    [
        "t0=0 t1=1 t2=2",
        "T1=0 T2=1 T3=2",
        "1=0 2=1 3=2 T2=0 ann=mask",
        "series8=0 series9=1 series10=2",
        "0s_reg=0 90s_reg=1 180s_reg=2",
        "img_a=0 img_b=1 img_c=2",
        "P7_baseline=0 P7_early=1 P7_delayed=2 P7_mask=mask",
        "pre=0 arterial=1 venous=2",
        "scan=0 post1=1 post2=2",
        "T1=0 T1c1=1 T1c2=2",
        "T1=0 T1_gd=1",
        "P0=0 P1=1 P2=2 T1=1",
        "P0=0 P1=1 P2=2 sub=sub",
        "P0=0 P1=1 P2=2 diff=sub",
        "P0=0 P1=1 P2=2 P3=blank",
        "zebra=0 apple=1",
        "apple=0 zebra=1",
        "Pre=0 Post_1=1 other=2",
    ],
)
def test_names_and_pixels_give_the_order(tmp_path, files):
    (case,) = read_studies([write(tmp_path, files)])
    (scan,) = load_study(case).scans
    found = [scan.pre, scan.post, *(phase.load() for phase in scan.later_posts)]
    assert len(found) == (3 if "=2" in files and "other" not in files else 2)
    np.testing.assert_array_equal([each.voxels for each in found], [each.voxels for each in phases()[: len(found)]])


@pytest.mark.parametrize("files", ["P0=1 P1=0", "P0=1 P1=2 P2=0", "foo=0 bar=1 baz=2", "foo=0 bar=0"])
def test_an_order_that_is_in_doubt_is_ambiguous(tmp_path, files):
    (case,) = read_studies([write(tmp_path, files)])
    problem = load_study(case).problem
    assert problem.code == "ambiguous_phases" and "file_names" in problem.message


def test_a_gap_in_the_numbers_shows(tmp_path):
    (case,) = read_studies([write(tmp_path, "P0=0 P2=2")])
    assert "late_first_post" in [note.code for note in load_study(case).notes]


def test_two_cases_in_one_folder_on_one_grid(tmp_path):
    write(write(tmp_path, "A_before=0 A_after=1 A_mask=mask"), "B_before=0 B_after=1", seed=1)
    found = [[stem_of(path) for path in case.files] for case in read_studies([tmp_path])]
    assert found == [["A_before", "A_after", "A_mask"], ["B_before", "B_after"]]


@pytest.mark.parametrize(
    "files",
    [
        "P0=sub P1=sub P2=sub",
        "P0=shifted P1=shifted",
        "P0=clipped P1=clipped",
        "P0=sub P1=sub P2=1",
        "case_1=1 case_2=1",
        "good=sub copy=sub single=1",
    ],
)
def test_subtractions_and_numbered_cases_stay_apart(tmp_path, files):
    assert len(read_studies([write(tmp_path, files)])) == len(files.split())
