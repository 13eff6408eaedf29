"""From verdicts and standings to what a data set gets."""

from qa_node.cohort.leaks import Leak
from qa_node.dataset.fates import Review, Standing, fates

BOTH = ("left", "right")
ACCEPTED, REJECTED = (Standing(dict.fromkeys(BOTH, opinion)) for opinion in ("accept", "reject"))
CHOSEN, SET_ASIDE = Standing(copy="accept"), Standing(copy="reject")


def study(name, *findings, fingerprint=None, repairable=()):
    """Each finding is a text such as "ghosting" or "implant left"."""
    return {
        "id": name,
        "verdict": "flag" if findings else "pass",
        "findings": [{"code": code, "side": side or None} for code, _, side in (x.partition(" ") for x in findings)],
        "breasts": [{"side": side} for side in BOTH],
        "phases": {},
        "fingerprint": fingerprint or name,
        "repairable": list(repairable),
    }


def reasons(studies=None, duplicates=(), leaks=(), options=None, elsewhere=(), **standings):
    leaks = [Leak(each, ["test", "train"], "duplicate") for each in leaks]
    found = fates(studies or [*map(study, "abc")], duplicates, leaks, Review(standings, elsewhere), **options or {})
    assert all(fate.kept == fate.sentence.startswith(("Will be", "Only the")) for fate in found.values())
    return [fate.reason for fate in found.values()]


def test_a_copy_of_a_rejected_study_is_left_out_unless_it_is_wanted():
    copy, identical = "copy of the rejected study a", [study("a"), study("b", fingerprint="a"), study("c")]
    assert reasons(identical, a=REJECTED) == ["rejected", copy, "pass"]
    assert reasons(duplicates=["ab"], a=REJECTED) == ["rejected", copy, "pass"]
    assert reasons(duplicates=["ab"], a=Standing({"left": "reject"})) == ["right breast only", copy, "pass"]
    assert reasons(duplicates=["ab"], a=REJECTED, b=ACCEPTED) == ["rejected", "accepted", "pass"]
    assert reasons(duplicates=["ab"], a=REJECTED, b=CHOSEN) == ["rejected", "pass", "pass"]
    assert reasons(duplicates=["ab"], elsewhere=["a"]) == ["rejected under another path", copy, "pass"]


def test_the_sound_twin_of_a_rejected_faulty_copy_is_kept():
    assert reasons([study("a", "wrong_orientation"), study("b")], ["ab"], a=REJECTED) == ["rejected", "pass"]


def test_the_chosen_copy_is_kept():
    assert reasons(duplicates=["ab"]) == ["pass", "duplicate of a", "pass"]
    assert reasons(duplicates=["ab"], b=CHOSEN) == ["duplicate of b", "pass", "pass"]
    assert reasons(duplicates=["ab"], a=ACCEPTED, b=CHOSEN) == ["duplicate of b", "pass", "pass"]
    assert reasons(duplicates=["ab"], options={"with_masks": "b"}) == ["duplicate of b", "pass", "pass"]
    assert reasons(a=SET_ASIDE) == ["another copy was chosen", "pass", "pass"]


def test_another_copy_stands_in_for_one_that_cannot_be_exported():
    assert reasons([study("a", "ghosting"), study("b")], ["ab"], a=CHOSEN, b=SET_ASIDE) == ["flag", "pass"]
    assert reasons(duplicates=["ab"], options={"unavailable": {"a": "gone"}}) == ["gone", "pass", "pass"]
    disputed = Standing(copy="disputed")
    assert reasons(duplicates=["ab"], a=disputed, b=disputed) == ["pass", "duplicate of a", "pass"]


def test_a_leak_is_left_out_unless_only_one_of_its_studies_is_wanted():
    leak = "leak between test and train"
    assert reasons(leaks=["ab", "c"]) == [leak, leak, leak]
    assert reasons(leaks=["ab", "c"], a=ACCEPTED, b=ACCEPTED, c=ACCEPTED) == [leak, leak, leak]
    assert reasons(leaks=["ab"], a=ACCEPTED) == ["accepted", leak, "pass"]


def test_a_breast_is_kept_only_if_no_finding_touches_it():
    studies = [
        study("a", "mastectomy left"),
        study("b", "mastectomy left", "ghosting"),
        study("c", "ghosting left"),
        study("d", "mastectomy left", "metal_artefact right"),
    ]
    assert reasons(studies) == ["right breast only", "flag", "flag", "flag"]
    assert reasons(studies, options={"by_breast": False}) == ["flag"] * 4
    assert reasons([study("a")], a=Standing({"left": "disputed"})) == ["right breast only"]


def test_a_repair_is_used_if_a_reviewer_or_the_command_asks_for_it():
    moved = [study("a", "misregistration", repairable=["motion"])]
    use = Standing(dict.fromkeys(BOTH, "accept"), use_repair=True)
    assert reasons(moved) == ["flag"]
    assert reasons(moved, options={"repair": True}) == ["repaired"]
    assert reasons(moved, options={"repair": True}, a=ACCEPTED) == ["accepted"]
    assert reasons(moved, options={"reviewed_only": True}, a=use) == ["repaired"]
    assert fates(moved, [], [], Review({"a": use}))["a"].sentence == "Will be exported after repair"
    assert reasons(moved, a=Standing({"left": "reject"}, use_repair=True)) == ["right breast only"]


def test_the_faulty_images_are_not_kept_in_place_of_a_repair_that_fails():
    use = Standing(dict.fromkeys(BOTH, "accept"), use_repair=True)
    assert reasons([study("a", "misregistration")], options={"repaired": {}}, a=use) == ["flag"]
    assert reasons([study("a", "misregistration", "unexplained")], a=use) == ["flag"]


def test_no_turn_is_promised_once_one_breast_is_rejected():
    flipped = [study("a", "wrong_orientation", repairable=["orientation"])]
    assert reasons(flipped, a=Standing(dict.fromkeys(BOTH, "accept"), use_repair=True)) == ["repaired"]
    assert reasons(flipped, a=Standing({"left": "reject", "right": "accept"}, use_repair=True)) == ["rejected"]


def test_only_a_learned_finding_outlasts_a_repair():
    moved = study("a", "misregistration", "unexplained left")
    use = Standing(dict.fromkeys(BOTH, "accept"), use_repair=True)
    assert reasons([moved], a=use) == ["right breast only"]
    moved["findings"][1]["measurement"] = "anomaly_score"
    assert reasons([moved], a=use) == ["repaired"]


def test_two_unread_studies_with_as_many_files_are_no_copies():
    unread = {"verdict": "not_assessed", "breasts": []}
    studies = [study(name, "missing_slices", fingerprint="35", repairable=["missing_slices"]) | unread for name in "ab"]
    assert reasons(studies, options={"repair": True}, a=Standing({None: "reject"})) == ["rejected", "repaired"]
