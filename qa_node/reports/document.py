"""Put a report's content into a Comprehensive SR document, with its patient, its evidence and its predecessor."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pydicom.charset import python_encoding
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, ComprehensiveSRStorage, ExplicitVRLittleEndian, generate_uid

from qa_node import __version__
from qa_node.imaging.frames import Instance
from qa_node.reports import codes
from qa_node.reports.subject import subject_attributes
from qa_node.runtime.identifiers import IMPLEMENTATION_CLASS_UID

SERIES_NUMBER = 9901
_UTF_8 = "ISO_IR 192"
# Latin 1, Latin 2, Cyrillic, Greek, Arabic, Hebrew, Turkish and Thai.
_ONE_BYTE_CHARACTER_SETS = [f"ISO_IR {number}" for number in (100, 101, 144, 126, 127, 138, 148, 166)]
_MAX_LENGTH_BY_VR = {"SH": 16, "LO": 64, "PN": 64}


class ReportReference(NamedTuple):
    """An earlier report about the same study. `number` is its InstanceNumber."""

    series_uid: str
    sop_class: str
    sop_uid: str
    number: int


def new_document(
    content: Dataset, description: str, evidence: Sequence[Instance], previous: ReportReference | None
) -> Dataset:
    """Returns the SR document with the root item `content`, in a new series of the study that `evidence` belongs to.

    `previous` is the report that this one replaces. highdicom's own class for this would load the tables of the whole
    standard, copy the content, and search it four times. That takes longer than measuring a study.
    """
    subject, document = subject_attributes(evidence[0]), Dataset()
    document.update(content)
    document.update(subject)
    document.file_meta = FileMetaDataset()
    document.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    document.file_meta.ImplementationClassUID = UID(IMPLEMENTATION_CLASS_UID)
    document.file_meta.ImplementationVersionName = f"QA_NODE_{__version__}"
    document.SOPClassUID = document.file_meta.MediaStorageSOPClassUID = ComprehensiveSRStorage
    document.Modality, document.Manufacturer, document.SoftwareVersions = "SR", "qa-node", __version__
    document.SeriesNumber, document.SeriesDescription = SERIES_NUMBER, description
    document.InstanceNumber = previous.number + 1 if previous else 1
    document.CompletionFlag, document.VerificationFlag = "COMPLETE", "UNVERIFIED"
    document.PreliminaryFlag = "PRELIMINARY"
    document.CodingSchemeIdentificationSequence = [codes.SCHEME_ITEM]
    document.ReferencedPerformedProcedureStepSequence, document.PerformedProcedureCodeSequence = [], []
    cited = {each.sop_uid: (each.series.uid, each.sop_class, each.sop_uid) for each in evidence}
    document.CurrentRequestedProcedureEvidenceSequence = _references(subject.StudyInstanceUID, cited.values())
    if previous:
        document.PredecessorDocumentsSequence = _references(subject.StudyInstanceUID, [previous[:3]])
    document.SpecificCharacterSet = _character_set(document, subject)
    return as_new_instance(document)


def as_new_instance(document: Dataset) -> Dataset:
    """Gives a document new UIDs and the present time, and returns it."""
    now = datetime.now()
    document.SeriesInstanceUID = generate_uid(prefix=None)
    document.SOPInstanceUID = document.file_meta.MediaStorageSOPInstanceUID = generate_uid(prefix=None)
    document.SeriesDate = document.ContentDate = document.InstanceCreationDate = f"{now:%Y%m%d}"
    document.SeriesTime = document.ContentTime = document.InstanceCreationTime = f"{now:%H%M%S.%f}"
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


def _references(study_uid: str, objects: Iterable[tuple[str, str, str]]) -> list[Dataset]:
    """Lists objects of one study by series. Each is given as its series UID, its SOP class and its own UID."""
    by_series: defaultdict[str, list[Dataset]] = defaultdict(list)
    for series_uid, sop_class, sop_uid in objects:
        item = Dataset()
        item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, sop_uid
        by_series[series_uid].append(item)
    study = Dataset()
    study.StudyInstanceUID, study.ReferencedSeriesSequence = study_uid, []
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
