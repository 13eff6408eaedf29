"""The planner on made-up headers: what it picks, and when it declines to."""

from pathlib import Path

import pytest

from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import series_role
from qa_node.imaging.frames import Frame, Instance, Plane, Scaling, SequenceParameters, SeriesHeader, Timing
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
            source,
            0,
            plane,
            place,
            more.get("protocol", SequenceParameters()),
            timing,
            Scaling(),
            False,
            more.get("injection"),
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
            [
                series(3, "t1", protocol=SequenceParameters(flip_degrees=5)),
                series(4, "t1", protocol=SequenceParameters(flip_degrees=15)),
            ],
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


def notes(result):
    return [note.code for note in result.notes]


def timed(names, starts, numbers=range(3, 20)):
    return [series(number, name, start=start) for number, name, start in zip(numbers, names, starts, strict=False)]


@pytest.mark.parametrize(
    ("instances", "pair"),
    [
        ([series(3, "dyn", 5, start=0), series(4, "dyn", 5, start=1600)], [(4, 0), (4, 1)]),
        ([series(3, "dyn", 2, start=0), series(4, "dyn repeat", 5, start=1200)], [(4, 0), (4, 1)]),
        ([series(3, "dyn", 5, start=0), series(4, "dyn wdh", 5, start=1600)], [(4, 0), (4, 1)]),
        (timed(["dyn"] * 6, [0, 90, 180, 1400, 1490, 1580]), [(6, 0), (7, 0)]),
        (timed(["dyn pre", "dyn 1st pass"] * 2, [0, 90, 1400, 1490]), [(5, 0), (6, 0)]),
        (timed(["t1 mask", "dyn post 1", "dyn post 2"] * 2, [0, 90, 180, 1400, 1490, 1580]), [(6, 0), (7, 0)]),
    ],
)
def test_a_run_that_was_repeated_gives_the_later_one(instances, pair):
    result = plan(*instances)
    assert picked(result) == pair and notes(result) == ["repeated_run"]


@pytest.mark.parametrize(
    "instances",
    [
        timed(["dyn"] * 6, [0, 90, 180, 270, 1400, 1490]),
        timed(["dyn pre", "dyn post", "dyn post"], [0, 900, 990]),
        timed(["dyn pre", "dyn post", "dyn delayed", "dyn delayed"], [0, 90, 1400, 1490]),
    ],
)
def test_a_long_pause_alone_is_no_repeat(instances):
    result = plan(*instances)
    assert picked(result) == [(3, 0), (4, 0)] and "repeated_run" not in notes(result)


@pytest.mark.parametrize(
    ("instances", "numbers", "expected_notes"),
    [
        ([series(3, "dyn", positions=[1, 2, 4])], (0, 1, 3), ["missing_phase"]),
        ([series(3, "dyn pre"), series(4, "Ph1/dyn"), series(7, "Ph4/dyn")], (0, 1, 4), ["missing_phase"]),
        ([series(3, "dyn 1"), series(4, "dyn 2"), series(6, "dyn 4")], (0, 1, 3), ["missing_phase"]),
        (timed(["dyn"] * 3, [0, 90, 270], [5, 6, 8]), (0, 1, 3), ["missing_phase"]),
        (timed(["dyn"] * 3, [0, 210, 300], [5, 7, 8]), (0, 2, 3), ["late_first_post"]),
        # A pause for the injection, subtractions that were left out, and another series between two phases:
        (timed(["dyn"] * 4, [0, 180, 270, 360]), (0, 1, 2, 3), []),
        (timed(["dyn"] * 4, [0, 90, 180, 270], [8, 9, 13, 15]), (0, 1, 2, 3), []),
        (timed(["dyn", "dyn", "t2", "dyn"], [0, 90, 180, 270]), (0, 1, 2), []),
    ],
)
def test_a_gap_in_the_run_is_noted_and_keeps_its_number(instances, numbers, expected_notes):
    result = plan(*instances)
    assert (result.pairings[0].numbers, notes(result)) == (numbers, expected_notes)


def test_a_run_that_begins_with_its_second_phase_is_noted():
    result = plan(series(4, "dyn", positions=[2]), series(5, "dyn", positions=[3]))
    assert notes(result) == ["missing_phase"] and result.is_incomplete and not result.pair_is_whole


@pytest.mark.parametrize(
    ("name", "scanner", "expected_notes"),
    [("dyn_eTHRIVE_8minPost", "", []), ("DYNAMIC POST", "Philips", []), ("dyn post", "", ["missing_phase"])],
)
def test_a_whole_run_may_be_called_post(name, scanner, expected_notes):
    result = plan(series(701, name, 5, scanner=scanner))
    assert picked(result) == [(701, 0), (701, 1)] and notes(result) == expected_notes


def test_a_cropped_copy_is_never_used_silently():
    assert notes(plan(series(61800, "VOLSER: uni-lateral cropped: original DCE", 5))) == ["processed_copy"]


def test_two_reconstructions_of_one_scan_are_no_pair():
    twins = [series(3, "t1 dyn", start=500), series(4, "t1 dyn DL", start=500)]
    assert plan(series(1, "localiser", start=100), *twins).lacks_pair


def test_phases_that_share_the_start_time_of_their_run_are_still_phases():
    result = plan(series(1, "localiser", start=100), *timed(["dyn"] * 3, [500] * 3))
    assert picked(result) == [(3, 0), (4, 0)]


def test_the_message_names_the_parameter_that_differs():
    pre, post = (SequenceParameters(flip_degrees=degrees) for degrees in (10, 20))
    message = plan(series(3, "dyn pre", protocol=pre), series(4, "dyn post", protocol=post)).problem.message
    assert "flip angle (10 and 20 degrees)" in message
    result = plan(series(3, "dyn", protocol=pre), series(4, "dyn", protocol=post), series(5, "dyn", protocol=post))
    assert "series 3 (dyn) may be the pre-contrast phase" in result.notes[0].message


@pytest.mark.parametrize(("volumes", "is_whole"), [(3, False), (12, False), (22, False), (23, True)])
def test_an_arriving_ultrafast_run_has_no_pair_before_its_peak(volumes, is_whole):
    assert plan(series(3, "twist", volumes, start=0, every=6)).pair_is_whole == is_whole
