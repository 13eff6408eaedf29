"""From readings to findings: no major fault is hidden by another."""

from hypothesis import given
from hypothesis import strategies as st

from qa_node.quality.causes import faults_among, without_meaningless
from qa_node.quality.findings import remarks
from qa_node.quality.profile import default_profile
from qa_node.quality.readings import Reading
from qa_node.taxonomy import Code, Finding

PROFILE, SIDES = default_profile(), ("left", "right")
WITH_MAJOR_LIMIT = sorted(name for name, limit in PROFILE.limits.items() if limit.major is not None)


def major(name, side=None, phase=None, **more):
    return Reading(name, PROFILE.limits[name].major, side, phase, **more)


def judged(*readings):
    kept = without_meaningless(readings, PROFILE, SIDES)
    return kept, [remark for _, remark in remarks(faults_among(kept, PROFILE))]


def findings(*readings):
    return [(each.code, each.side) for each in judged(*readings)[1] if isinstance(each, Finding)]


def test_a_fault_of_one_side_does_not_hide_one_of_both():
    for name, code in (("flat_chest_percent", "mastectomy"), ("signal_loss_percent", "signal_loss")):
        assert findings(major("ghost_ratio"), major(name, "left")) == [(code, "left"), ("ghosting", None)]


def test_noise_does_not_hide_a_failed_injection():
    found = findings(major("peak_enhancement_percent"), major("snr", "left"))
    assert found == [("low_snr", "left"), ("no_enhancement", None)]


def test_a_void_and_motion_stand_beside_a_loss_of_signal():
    found = findings(*(major(name, "left") for name in ("largest_void_mm", "motion_mm", "signal_loss_percent")))
    assert [code for code, _ in found] == ["signal_loss", "misregistration", "metal_artefact"]


def test_each_phase_keeps_its_own_finding():
    _, found = judged(major("motion_mm", "left", "Post_1"), major("motion_mm", "left", "Post_3"))
    assert [each.phase for each in found] == ["Post_1", "Post_3"]


def test_nothing_is_said_about_a_patient_where_an_artefact_hides_her_anatomy():
    patient = major("implant_volume_ml", "left"), major("flat_chest_percent", "right")
    assert findings(*patient, major("stripe_strength_percent")) == [("stripes", None)]
    assert findings(*patient, major("anomaly_score", "right")) == [("implant", "left"), ("unexplained", "right")]


def test_the_network_names_a_cause_and_measures_the_extent():
    (named, unnamed) = judged(
        major("anomaly_score", "left", cause=Code.SIGNAL_LOSS, extent=1), major("anomaly_score", "right", extent=2)
    )[1]
    assert (named.code, named.grades.category) == ("signal_loss", "near_ood")
    assert (unnamed.code, unnamed.grades.category) == ("unexplained", "medium_far_ood")


@given(st.sets(st.tuples(st.sampled_from(WITH_MAJOR_LIMIT), st.sampled_from([None, *SIDES])), min_size=1, max_size=6))
def test_a_value_past_its_major_limit_is_named_or_withdrawn_and_the_study_is_flagged(drawn):
    kept, found = judged(*(major(name, side) for name, side in sorted(drawn, key=str)))
    assert any(isinstance(each, Finding) for each in found)
    for reading in kept:
        named = [each for each in found if (each.code, each.side) == (PROFILE.limits[reading.name].code, reading.side)]
        assert reading.reason if reading.value is None else named
