"""A study's Structured Report (SR), after the template TID 1500. docs/conformance.md describes it."""

import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from highdicom import sr
from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code as Concept
from pydicom.uid import generate_uid

from qa_node import __version__
from qa_node.imaging.frames import Instance
from qa_node.imaging.series import StoredPhase
from qa_node.imaging.study import DicomStudy
from qa_node.quality.catalogue import MEASUREMENTS, Measurement
from qa_node.quality.requirements import KINDS, Kind, in_words
from qa_node.reports import codes
from qa_node.reports.document import ReportReference, as_new_instance, new_document
from qa_node.reports.wording import DISCLAIMER, heading, what_was_seen
from qa_node.results import Assessment, BreastResult, ModelIdentity, Requirement
from qa_node.taxonomy import RADIOGRAPHER_ADVICE, Category, Finding, Note

_PROCEDURE = Concept("241615005", "SCT", "MRI of breast")
_BREAST = Concept("76752008", "SCT", "Breast")
_LATERALITY = {
    "left": Concept("7771000", "SCT", "Left"),
    "right": Concept("24028007", "SCT", "Right"),
    None: Concept("66459002", "SCT", "Unilateral"),
}
_UNDETERMINED = Concept("373068000", "SCT", "Undetermined")
_ANSWERS = {True: Concept("373066001", "SCT", "Yes"), False: Concept("373067005", "SCT", "No"), None: _UNDETERMINED}
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_NO_UNITS = Concept("1", "UCUM", "no units")
_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_HAS_PROPERTIES = sr.RelationshipTypeValues.HAS_PROPERTIES


def can_report(study: DicomStudy) -> bool:
    """Returns whether the study has a readable object, from which a report can take the patient."""
    return any(map(_can_be_cited, study.instances))


def _can_be_cited(instance: Instance) -> bool:
    return bool(instance.sop_uid and instance.sop_class and instance.series.uid)


def build_report(
    study: DicomStudy,
    used: Sequence[StoredPhase],
    assessment: Assessment,
    model: ModelIdentity,
    previous: ReportReference | None = None,
    *,
    for_radiographer: bool = False,
) -> Dataset:
    """Returns the SR of an assessment.

    `used` are the phases that were assessed; their images are listed as evidence. `previous` is the report that this
    one replaces. With `for_radiographer`, findings say what to do at the scanner, and not what a curator can do.
    """
    citable = list(filter(_can_be_cited, study.instances))
    used_sources = {frame.source for phase in used for frame in phase.frames}
    evidence = [instance for instance in citable if instance.source in used_sources] or citable[:1]
    description = _description(assessment)
    if previous is not None:  # a series description has at most 64 characters
        description = f"qa-node {assessment.verdict}: replaces report {previous.number}; QA, not diagnostic"
    return new_document(_content(assessment, model, for_radiographer), description, evidence, previous)


def revised_report(report: bytes, earlier: Assessment, assessment: Assessment, model: ModelIdentity) -> Dataset:
    """Returns a new SR with the patient and the evidence of `report`, which is the file of the `earlier` assessment."""
    # Building the content is slow. If the assessment is the same, only the model's digest has to change.
    document = dcmread(io.BytesIO(re.sub(rb"digest=[0-9a-f]{64}", f"digest={model.digest}".encode(), report)))
    if assessment != earlier:
        document.ContentSequence = _content(assessment, model, for_radiographer=False).ContentSequence
        document.SeriesDescription = _description(assessment)
    return as_new_instance(document)


def _description(assessment: Assessment) -> str:
    return f"qa-node {assessment.verdict}: {DISCLAIMER}"


def _content(assessment: Assessment, model: ModelIdentity, for_radiographer: bool) -> Dataset:
    algorithm = sr.AlgorithmIdentification(
        "qa-node", __version__, [f"model={model.name}", f"digest={model.digest}", f"device={model.device}"]
    )
    groups = [_study_group(assessment, algorithm, for_radiographer)]
    groups += [_breast_group(breast, assessment.findings, algorithm) for breast in assessment.breasts]
    device = sr.DeviceObserverIdentifyingAttributes(uid=generate_uid(entropy_srcs=["qa-node"]), name="qa-node")
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        procedure_reported=_PROCEDURE,
        imaging_measurements=groups,
    )
    _label_values(content[0])
    return content[0]


def _label_values(container: Dataset) -> None:
    """Viewers show the items of a SEPARATE container with their names, and those of a CONTINUOUS one without."""
    container.ContinuityOfContent = "SEPARATE"
    for item in container.ContentSequence:
        if item.ValueType == "CONTAINER":
            _label_values(item)


def _study_group(
    assessment: Assessment, algorithm: sr.AlgorithmIdentification, for_radiographer: bool
) -> sr.MeasurementsAndQualitativeEvaluations:
    verdict = assessment.verdict
    summary = f"Verdict: {verdict} ({DISCLAIMER}). This report is about the images, and says nothing about disease."
    items = [_text(codes.SUMMARY, summary), _code(codes.VERDICT, codes.VERDICTS[verdict])]
    items += _finding_codes(assessment.findings)
    for finding in assessment.findings:
        if for_radiographer:
            items.append(_remark(codes.EXPLANATION, finding, what_was_seen(finding)))
            items.append(_text(codes.ADVICE, RADIOGRAPHER_ADVICE[finding.code]))
        else:
            items.append(_remark(codes.EXPLANATION, finding, finding.message))
    items += [_remark(codes.NOTE, note, note.message) for note in assessment.notes]
    items += map(_requirement, assessment.requirements)
    if assessment.score is not None:
        items.append(_number(codes.SCORE, assessment.score))
    items.append(_category(assessment.category))
    return _group("Study", algorithm, items)


def _breast_group(
    breast: BreastResult, findings: Sequence[Finding], algorithm: sr.AlgorithmIdentification
) -> sr.MeasurementsAndQualitativeEvaluations:
    items = _finding_codes([finding for finding in findings if finding.side in (None, breast.side)])
    items += _measurements(breast)
    items.append(_number(codes.SCORE, breast.score))
    if breast.p_value is not None:
        items.append(_number(codes.P_VALUE, breast.p_value))
    for name, scores in ((codes.DETECTOR_SCORE, breast.detectors), (codes.DETECTOR_Z_SCORE, breast.detector_z_scores)):
        for detector, score in scores.items():
            items.append(_number(name, score))
            items[-1].ContentSequence = sr.AlgorithmIdentification(detector, __version__)
    for dimension, grade in breast.grades._asdict().items():
        name = codes.GRADES[dimension]
        items.append(_code(name, _UNDETERMINED) if grade is None else _number(name, grade))
    items.append(_category(breast.grades.category))
    label = f"{breast.side or 'one'} breast".capitalize()
    return _group(label, algorithm, items, sr.FindingSite(_BREAST, laterality=_LATERALITY[breast.side]))


def _group(
    label: str,
    algorithm: sr.AlgorithmIdentification,
    items: Sequence[sr.ContentItem],
    site: sr.FindingSite | None = None,
) -> sr.MeasurementsAndQualitativeEvaluations:
    """Returns a measurement group (TID 1501). Its items stay in their order, so the verdict is read first."""
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(generate_uid(prefix=None), label),
        algorithm_id=algorithm,
        finding_sites=[site] if site else None,
    )
    group[0].ContentSequence.extend(items)
    return group


def _measurements(breast: BreastResult) -> list[sr.ContentItem]:
    """Returns a number for each measurement that was made, and one text for each reason why others were not."""
    items = [
        _number(codes.measurement(name), value, MEASUREMENTS[name])
        for name, value in breast.measurements.items()
        if value is not None
    ]
    titles_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name, reason in breast.not_measured.items():
        titles_by_reason[reason].append(MEASUREMENTS[name].title)
    for reason, titles in titles_by_reason.items():
        items.append(_text(codes.NOT_MEASURED, f"{'; '.join(titles)}: {reason}"))
    return items


def _finding_codes(findings: Sequence[Finding]) -> list[sr.ContentItem]:
    return [_code(codes.FINDING, codes.FINDINGS[code]) for code in dict.fromkeys(each.code for each in findings)]


def _category(category: Category | None) -> sr.ContentItem:
    return _code(codes.CATEGORY, codes.CATEGORIES[category] if category else _UNDETERMINED)


def _remark(name: Concept, remark: Finding | Note, message: str) -> sr.ContentItem:
    """Returns the text of a finding or a note. Its measured value and its limit, if any, are numbers below it."""
    measured = MEASUREMENTS.get(remark.measurement or "") or KINDS.get(remark.measurement or "")
    properties = [
        _number(concept, number, measured, _HAS_PROPERTIES)
        for concept, number in ((codes.VALUE, remark.value), (codes.LIMIT, remark.limit))
        if measured and number is not None
    ]
    item = _text(name, f"{heading(remark)}: {message}")
    if properties:
        item.ContentSequence = sr.ContentSequence(properties)
    return item


def _requirement(requirement: Requirement) -> sr.ContentItem:
    title, required, measured = in_words(requirement)
    item = _text(codes.REQUIREMENT, f"{title}: {measured} (required: {required})")
    item.ContentSequence = sr.ContentSequence([_code(codes.MET, _ANSWERS[requirement.met], _HAS_PROPERTIES)])
    return item


def _text(name: Concept, text: str) -> sr.ContentItem:
    """Messages quote descriptions and file names, which may hold control characters. DICOM text may not."""
    printable = "".join(" " if unicodedata.category(character)[0] == "C" else character for character in text)
    return sr.TextContentItem(name, printable, _CONTAINS)


def _code(name: Concept, value: Concept, relationship: sr.RelationshipTypeValues = _CONTAINS) -> sr.ContentItem:
    return sr.CodeContentItem(name, value, relationship)


def _number(
    name: Concept,
    value: float,
    of: Measurement | Kind | None = None,
    relationship: sr.RelationshipTypeValues = _CONTAINS,
) -> sr.ContentItem:
    """`of` is the measurement or the requirement that gives the number its unit."""
    unit = Concept(of.ucum, "UCUM", of.unit) if of and of.unit else _NO_UNITS
    return sr.NumContentItem(name, float(f"{value:.6g}"), unit, relationship_type=relationship)
