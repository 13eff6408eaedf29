"""Put a report's content into a Comprehensive SR document, with its patient, its evidence and its predecessor."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from highdicom import sr
from pydicom.charset import python_encoding
from pydicom.dataset import Dataset
from pydicom.uid import UID, generate_uid

from qa_node import __version__
from qa_node.imaging.frames import Instance
from qa_node.reports import codes
from qa_node.reports.subject import subject_attributes
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID

SERIES_NUMBER = 9901
_UTF_8 = "ISO_IR 192"
# Latin 1, Latin 2, Cyrillic, Greek, Arabic, Hebrew and Turkish.
_ONE_BYTE_CHARACTER_SETS = [f"ISO_IR {number}" for number in (100, 101, 144, 126, 127, 138, 148)]
_MAX_LENGTH_BY_VR = {"SH": 16, "LO": 64, "PN": 64}


class _Document(sr.ComprehensiveSR):
    def copy_patient_and_study_information(self, dataset: Dataset) -> None:
        """Copies nothing. highdicom's own method fails if the source has a private SOP class."""


def new_document(
    content: sr.MeasurementReport, description: str, evidence: Sequence[Instance], previous: Dataset | None
) -> Dataset:
    """Returns the SR document, in a new series of the study that `evidence` belongs to.

    `previous` is the report that this one replaces. Only its UIDs and its InstanceNumber are read.
    """
    subject = subject_attributes(evidence[0])
    first = _reference(evidence[0])
    # highdicom reads the patient and the study from this reference. It gets no name, because it would quote a
    # name of unusual form in a warning, and so in the log.
    first.update(subject)
    first.add_new("PatientName", "PN", "")
    document = _Document(
        evidence=[first],
        content=_without_children(content),
        series_instance_uid=generate_uid(prefix=None),
        series_number=SERIES_NUMBER,
        series_description=description,
        sop_instance_uid=generate_uid(prefix=None),
        instance_number=1 if previous is None else previous.InstanceNumber + 1,
        previous_versions=None if previous is None else [previous],
        manufacturer="qa-node",
        software_versions=__version__,
        is_complete=True,
        specific_character_set=_UTF_8,
        coding_schemes=[codes.SCHEME_ITEM],
    )
    # highdicom would copy the content and search it four times, which takes longer than all the rest.
    document.ContentSequence = content[0].ContentSequence
    document.CurrentRequestedProcedureEvidenceSequence = _evidence_sequence(evidence)
    document.update(subject)
    document.SpecificCharacterSet = _character_set(document, subject)
    document.SeriesDate, document.SeriesTime = document.ContentDate, document.ContentTime
    document.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
    document.file_meta.ImplementationVersionName = f"QA_NODE_{__version__}"
    return document


def as_new_instance(document: Dataset) -> Dataset:
    """Gives a changed document new UIDs and the present time, and returns it."""
    now = datetime.now()
    document.SeriesInstanceUID = generate_uid(prefix=None)
    document.SOPInstanceUID = document.file_meta.MediaStorageSOPInstanceUID = generate_uid(prefix=None)
    document.SeriesDate = document.ContentDate = document.InstanceCreationDate = f"{now:%Y%m%d}"
    document.SeriesTime = document.ContentTime = document.InstanceCreationTime = f"{now:%H%M%S}"
    return document


def _character_set(document: Dataset, subject: Dataset) -> str:
    """Returns UTF-8, unless that makes a value of `subject` too long and one byte for each character is enough.

    DICOM's length limits count characters, but some validators and archives count bytes.
    """
    limited = [element for element in subject if element.VR in _MAX_LENGTH_BY_VR]
    if all(len(str(element.value).encode()) <= _MAX_LENGTH_BY_VR[element.VR] for element in limited):
        return _UTF_8
    text = "".join(str(element.value) for element in document.iterall() if element.VR != "SQ")
    for character_set in _ONE_BYTE_CHARACTER_SETS:
        with suppress(UnicodeEncodeError):
            text.encode(python_encoding[character_set])
            return character_set
    return _UTF_8


def _reference(instance: Instance) -> Dataset:
    reference = Dataset()
    reference.StudyInstanceUID = instance.study_uid
    reference.SeriesInstanceUID = instance.series.uid
    reference.SOPClassUID = instance.sop_class
    reference.SOPInstanceUID = instance.sop_uid
    return reference


def _without_children(content: sr.MeasurementReport) -> Dataset:
    root = Dataset(dict(content[0].items()))
    root.add_new("ContentSequence", "SQ", [])
    return root


def _evidence_sequence(evidence: Sequence[Instance]) -> list[Dataset]:
    """Lists each instance once, by series. All belong to one study."""
    by_series: defaultdict[str, list[Dataset]] = defaultdict(list)
    for instance in {instance.sop_uid: instance for instance in evidence}.values():
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = instance.sop_class, instance.sop_uid
        by_series[instance.series.uid].append(item)
    study = Dataset()
    study.StudyInstanceUID, study.ReferencedSeriesSequence = evidence[0].study_uid, []
    for series_uid, items in by_series.items():
        series = Dataset()
        series.SeriesInstanceUID, series.ReferencedSOPSequence = series_uid, items
        study.ReferencedSeriesSequence.append(series)
    return [study]


def encoded(document: Dataset) -> bytes:
    """Returns the content of the document's DICOM file."""
    content = io.BytesIO()
    document.save_as(content, enforce_file_format=True)
    return content.getvalue()
