"""A study's Structured Report (SR), after the template TID 1500: one measurement group for the study, and one for
each breast.
"""

import unicodedata
from collections.abc import Sequence

from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code as Concept
from pydicom.uid import generate_uid

from qa_node import __version__
from qa_node.imaging.frames import Instance
from qa_node.imaging.series import Phase
from qa_node.imaging.study import DicomStudy
from qa_node.reports import codes
from qa_node.reports.document import encoded, new_document
from qa_node.results import Assessment, BreastResult, ModelIdentity
from qa_node.taxonomy import Category, Finding

__all__ = ["DISCLAIMER", "build_report", "can_report", "encoded"]

DISCLAIMER = "technical QA, not diagnostic"

_PROCEDURE = Concept("241615005", "SCT", "MRI of breast")
_BREAST = Concept("76752008", "SCT", "Breast")
_LATERALITY = {
    "left": Concept("7771000", "SCT", "Left"),
    "right": Concept("24028007", "SCT", "Right"),
    None: Concept("66459002", "SCT", "Unilateral"),
}
_UNDETERMINED = Concept("373068000", "SCT", "Undetermined")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_NO_UNITS = Concept("1", "UCUM", "no units")


def can_report(study: DicomStudy) -> bool:
    """Returns whether the study has a readable object, from which a report can take the patient."""
    return any(map(_can_be_cited, study.instances))


def _can_be_cited(instance: Instance) -> bool:
    return bool(instance.sop_uid and instance.sop_class and instance.series.uid)


def build_report(
    study: DicomStudy,
    used: Sequence[Phase],
    assessment: Assessment,
    model: ModelIdentity,
    previous: Dataset | None = None,
) -> Dataset:
    """Returns the SR of an assessment.

    `used` are the phases that were assessed; their images are listed as evidence. `previous` is the report that this
    one replaces.
    """
    citable = list(filter(_can_be_cited, study.instances))
    used_sources = {frame.source for phase in used for frame in phase.frames}
    evidence = [instance for instance in citable if instance.source in used_sources] or citable[:1]
    algorithm = sr.AlgorithmIdentification(
        "qa-node", __version__, [f"model={model.name}", f"digest={model.digest}", f"device={model.device}"]
    )
    device = sr.DeviceObserverIdentifyingAttributes(uid=generate_uid(entropy_srcs=["qa-node"]), name="qa-node")
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        procedure_reported=_PROCEDURE,
        imaging_measurements=[
            _study_group(assessment, algorithm),
            *(_breast_group(breast, assessment.findings, algorithm) for breast in assessment.breasts),
        ],
    )
    return new_document(content, f"qa-node {assessment.verdict}: {DISCLAIMER}", evidence, previous)


def _text(name: Concept, text: str) -> sr.TextContentItem:
    """Messages quote descriptions and file names, which may hold characters that DICOM text may not."""
    printable = "".join(" " if unicodedata.category(character)[0] == "C" else character for character in text)
    return sr.TextContentItem(name, printable, sr.RelationshipTypeValues.CONTAINS)


def _number(name: Concept, value: float, algorithm: sr.AlgorithmIdentification | None = None) -> sr.Measurement:
    return sr.Measurement(name, float(f"{value:.6g}"), _NO_UNITS, algorithm_id=algorithm)


def _group(
    label: str,
    algorithm: sr.AlgorithmIdentification,
    category: Category | None,
    findings: Sequence[Finding],
    numbers: Sequence[sr.Measurement],
    evaluations: Sequence[sr.QualitativeEvaluation] = (),
    site: sr.FindingSite | None = None,
) -> sr.MeasurementsAndQualitativeEvaluations:
    return sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(generate_uid(prefix=None), label),
        algorithm_id=algorithm,
        finding_sites=[site] if site else None,
        measurements=list(numbers),
        qualitative_evaluations=[
            *evaluations,
            sr.QualitativeEvaluation(codes.CATEGORY, codes.CATEGORIES[category] if category else _UNDETERMINED),
            *(
                sr.QualitativeEvaluation(codes.FINDING, codes.FINDINGS[code])
                for code in dict.fromkeys(f.code for f in findings)
            ),
        ],
    )


def _study_group(
    assessment: Assessment, algorithm: sr.AlgorithmIdentification
) -> sr.MeasurementsAndQualitativeEvaluations:
    numbers = [] if assessment.score is None else [_number(codes.SCORE, assessment.score, algorithm)]
    verdict = sr.QualitativeEvaluation(codes.VERDICT, codes.VERDICTS[assessment.verdict])
    group = _group("Study", algorithm, assessment.category, assessment.findings, numbers, [verdict])
    summary = (
        f"Verdict: {assessment.verdict} ({DISCLAIMER}). This report is about the images, "
        "and says nothing about disease."
    )
    items = group[0].ContentSequence
    items.append(_text(codes.SUMMARY, summary))
    for finding in assessment.findings:
        items.append(
            _text(codes.EXPLANATION, f"{finding.code}{f' ({finding.side})' if finding.side else ''}: {finding.message}")
        )
    for note in assessment.notes:
        items.append(_text(codes.NOTE, f"{note.code}: {note.message}"))
    return group


def _breast_group(
    breast: BreastResult, findings: Sequence[Finding], algorithm: sr.AlgorithmIdentification
) -> sr.MeasurementsAndQualitativeEvaluations:
    numbers = [_number(codes.SCORE, breast.score, algorithm)]
    if breast.p_value is not None:
        numbers.append(_number(codes.P_VALUE, breast.p_value))
    numbers += [
        _number(codes.DETECTOR_SCORE, value, sr.AlgorithmIdentification(name, __version__))
        for name, value in breast.detectors.items()
    ]
    grades = breast.grades._asdict()
    numbers += [_number(codes.GRADES[name], value) for name, value in grades.items() if value is not None]
    unknown = [
        sr.QualitativeEvaluation(codes.GRADES[name], _UNDETERMINED) for name, value in grades.items() if value is None
    ]
    own = [finding for finding in findings if finding.side in (None, breast.side)]
    site = sr.FindingSite(_BREAST, laterality=_LATERALITY[breast.side])
    return _group(
        f"{breast.side or 'one'} breast".capitalize(), algorithm, breast.grades.category, own, numbers, unknown, site
    )
