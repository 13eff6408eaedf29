"""How a learned model's scores join a verdict. This is the same for a model, a batch on a GPU and `--learn`."""

import numpy as np

from qa_node.pipeline.model import DetectorResult
from qa_node.pipeline.scoring import with_detector_results
from qa_node.results import Assessment, BreastResult
from qa_node.taxonomy import Code, Finding, grade

OBJECTS = DetectorResult(0.9, 0.001, {"own": 7.0}, {"own": 5.0}, np.ones((2, 2, 2)))
AGREES = OBJECTS._replace(strength=0.1, p_value=0.5)


def measured(*findings, repairable=()):
    breasts = tuple(
        BreastResult(side, 0.2, grade(each for each in findings if each.side in (None, side)))
        for side in ("left", "right")
    )
    return Assessment("k1", "scan", None, 0.2, findings=findings, breasts=breasts, repairable=repairable)


def test_only_a_breast_without_a_measured_fault_is_unexplained_and_that_cannot_be_repaired():
    moved = measured(Finding(Code.MISREGISTRATION, "", "left"), repairable=("motion",))
    explained = with_detector_results(moved, [OBJECTS, AGREES])
    assert (explained.findings, explained.repairable, explained.score) == (moved.findings, ("motion",), 0.9)
    both = with_detector_results(moved, [OBJECTS, OBJECTS])
    assert [(each.code, each.side) for each in both.findings] == [("misregistration", "left"), ("unexplained", "right")]
    assert both.repairable == ()


def test_a_protocol_violation_explains_no_anomaly_and_is_listed_last():
    joined = with_detector_results(measured(Finding(Code.PROTOCOL_VIOLATION, "")), [AGREES, OBJECTS])
    assert joined.codes == ["unexplained", "protocol_violation"]
    assert [breast.grades.extent for breast in joined.breasts] == [0, 2]
