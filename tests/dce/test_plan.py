"""The planner on made-up headers: what it picks, and when it declines to."""

from pathlib import Path

import pytest

from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import series_role
from qa_node.imaging.frames import Frame, Instance, Plane, Protocol, Scaling, SeriesHeader, Timing
from qa_node.imaging.sources import File
from qa_node.imaging.study import DicomStudy
from qa_node.settings import Rule

AXIAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1)


def series(number, description="", volumes=1, *, slices=20, start=None, every=90, pixel=1.0, z=0, x=None, **more):
    """`x` lists the slice positions of a sagittal series."""
    source = File(Path(), f"{number}.dcm")
    header = SeriesHeader(str(number), number, description, more.get("modality", "MR"), scanner=more.get("scanner", ""))
    plane = Plane(int(340 / pixel), int(340 / pixel), (pixel, pixel), AXIAL if x is None else SAGITTAL)
    places = [(-170, -170, z + 160 * i / slices) for i in range(slices)] if x is None else [(at, -170, 170) for at in x]
    frames = tuple(
        Frame(
            source, 0, plane, place, more.get("protocol", Protocol()), timing, Scaling(), False, more.get("injection")
        )
        for volume, position in enumerate(more.get("positions", range(1, volumes + 1)))
        for place in places
        for timing in [Timing(position, None, None if start is None else start + every * volume)]
    )
    return Instance(source, "1", "P", "", str(number), header, True, frames)


def plan(*instances, rules=(), sender=""):
    return plan_study(DicomStudy("s", "", "1", list(instances), sender), [Rule(**rule) for rule in rules])


def picked(result):
    assert result.problem is None, result.problem
    return [(phase.stack.header.number, phase.volume) for phase in result.used]


@pytest.mark.parametrize(
    ("pre", "post"),
    [
        ("T1 nativ", "T1 KM"),
        ("T1 FS ohne KM", "T1 FS mit KM"),
        ("T1 sin contraste", "T1 post"),
        ("RT_3DPREGAD", "RT_3DPOSTCONT"),
        ("eThrivePre", "eThrivePost"),
        ("AX VIBRANT PRE", "+C AX VIBRANT"),
        ("T1 AX FS PRE", "T1 AX DYNA"),
        ("Ax dyn NO DELAY", "Ph1/Ax dyn NO DELAY"),
        ("t1 VIBE -pre sat", "t1 VIBE -pre sat"),
        ("AX T1 DYN FS GD", "AX T1 DYN FS GD"),
        ("DYN 1 PRE 1 POST", "DYN 1 PRE 1 POST"),
        ("dyn 0", "dyn 1"),
    ],
)
def test_names_that_sites_use(pre, post):
    decoys = [series(1, "3 Plane Loc"), series(2, "STIR AX"), series(3, "ax t1 pre", slices=9), series(9, "AXIAL SUB")]
    assert picked(plan(*decoys, series(5, pre), series(6, post))) == [(5, 0), (6, 0)]


@pytest.mark.parametrize(
    ("instances", "code"),
    [
        ([series(3, "dyn pre")], "no_dce"),
        ([series(3, "dyn pre"), series(4, "dyn pre")], "no_dce"),
        ([series(4, "dyn 1st pass"), series(5, "dyn 2nd pass")], "no_dce"),
        ([series(4, "dyn", positions=[2, 3, 4])], "no_dce"),
        ([series(3, "t1 no fs"), series(4, "t1 post")], "no_dce"),
        (
            [series(3, "t1", protocol=Protocol(flip_degrees=5)), series(4, "t1", protocol=Protocol(flip_degrees=15))],
            "no_dce",
        ),
        ([series(3, "dyn", 3), series(4, "dyn", 5)], "ambiguous_phases"),
        ([series(3, "dyn a", 3), series(4, "dyn b", 5)], "ambiguous_phases"),
        ([series(3, "dyn pre", start=500), series(4, "dyn post", start=100)], "ambiguous_phases"),
        ([series(3, "dyn pre"), series(4, "dyn 1st pass"), series(5, "dyn 1st pass")], "ambiguous_phases"),
        ([series(3, "dyn", 3, start=500, every=-90)], "ambiguous_phases"),
        ([series(3, "t1 pre", 5), series(4, "t1 post")], "ambiguous_phases"),
        ([series(3, "twist", 25)], "ambiguous_phases"),
        ([series(3, "dyn pre"), series(4, "dyn post", z=500)], "geometry_mismatch"),
        ([series(3, "dyn pre"), series(4, "dyn post", z=61)], "geometry_mismatch"),
        ([series(3, modality="CT"), series(4, modality="CT")], "wrong_modality"),
        ([series(3, modality="SEG")], "no_dce"),
    ],
)
def test_no_guess_without_evidence(instances, code):
    result = plan(*instances)
    assert (result.problem.code, result.phases_json()) == (code, None)


def test_an_ambiguous_study_names_its_candidates():
    message = plan(series(3, "dyn a", 3), series(4, "dyn b", 5)).problem.message
    assert "series 3 (dyn a)" in message and "series 4 (dyn b)" in message


@pytest.mark.parametrize(
    "instances",
    [
        [series(3, "dyn pre"), series(5, "dyn 3rd pass"), series(6, "dyn 2nd pass")],
        [series(3, "dyn", positions=[1, 3])],
    ],
)
def test_an_absent_first_pass_is_noted(instances):
    result = plan(*instances)
    assert picked(result)[1] in [(6, 0), (3, 1)]
    assert [note.code for note in result.notes] == ["late_first_post"]


def test_an_unnamed_series_between_the_pre_and_the_second_pass_is_the_first():
    assert picked(plan(series(3, "dyn pre"), series(4, "dyn"), series(5, "dyn 2nd pass"))) == [(3, 0), (4, 0)]


def test_a_pair_around_an_unpaired_run_is_noted_as_late():
    result = plan(series(4, "AX PRE"), series(5, "SAG POST", x=range(40, 140, 4)), series(6, "AX POST"))
    assert picked(result) == [(4, 0), (6, 0)] and [note.code for note in result.notes] == ["late_first_post"]


def test_the_original_run_wins_over_its_copies():
    copies = [
        series(500, "Registered dyn", 5),
        series(61800, "VOLSER: cropped: original DCE", 5),
        series(7, "dyn_MOCO", 5),
    ]
    assert picked(plan(*copies, series(6, "dyn", 5))) == [(6, 0), (6, 1)]


def test_other_objects_are_accounted_for():
    others = [series(1, modality="MG"), series(2, modality="SEG"), series(3, "dyn MIP"), series(4, "dyn: SER")]
    result = plan(*others, series(6, "dyn", 2))
    roles = [series_role(result, each).role for each in result.series]
    assert roles == ["other_modality", "not_a_scan", "projection", "map", "dynamic"]


def test_a_pause_for_the_injection_shows_that_a_run_has_its_own_pre():
    run = [series(number, "dyn", start=start) for number, start in ((5, 200), (6, 340), (7, 420), (8, 500))]
    assert picked(plan(series(4, "dyn pre", start=0), *run)) == [(5, 0), (6, 0)]


def test_the_injection_time_marks_the_last_of_several_baselines():
    assert picked(plan(series(3, "dyn", 6, start=1000, every=60, injection=1125))) == [(3, 1), (3, 2)]


def test_an_ultrafast_run_alone_is_read_at_two_minutes():
    result = plan(series(3, "twist", 30, start=0, every=6))
    assert picked(result) == [(3, 0), (3, 21)] and [note.code for note in result.notes] == ["ultrafast_only"]


def test_phases_on_different_grids_are_paired():
    assert picked(plan(series(3, "t1 pre"), series(4, "t1 post", pixel=0.8, slices=30))) == [(3, 0), (4, 0)]


def test_one_sagittal_series_with_a_gap_between_the_breasts():
    result = plan(series(3, "dyn", 3, x=[*range(-140, -30, 4), *range(32, 140, 4)]))
    assert [round(pairing.pre.stack.grid.centre_mm[0]) for pairing in result.pairings] == [84, -86]


def test_the_scanner_subtraction_stands_in_for_an_absent_pair():
    result = plan(series(5, "dyn post"), series(7, "dyn_SUB"), series(6, "dyn_SUB"))
    assert picked(result) == [(6, 0)] and result.phases_json() is None


@pytest.mark.parametrize("match", [{"sender": "mr?"}, {"scanner": "*AERA*"}, {"description": "DYN [B]"}])
def test_a_rule_settles_it_for_the_studies_it_matches(match):
    rule = match | {"pre": {"description": "dyn [b]", "index": 1}, "post": {"description": "dyn [b]", "index": 2}}
    study = [series(3, "dyn a", 3), series(4, "dyn [b]", 5, scanner="Siemens Aera")]
    assert picked(plan(*study, rules=[rule], sender="MR1")) == [(4, 1), (4, 2)]
    other = [series(3, "dyn a", 3), series(4, "dyn c", 5)]
    assert plan(*other, rules=[rule], sender="CT1").problem.code == "ambiguous_phases"
