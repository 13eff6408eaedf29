"""What an object's header says about its study, its scanner and its patient."""

import zlib
from collections.abc import Iterable

from pydicom.uid import UID

from qa_node.imaging.attributes import Attributes
from qa_node.imaging.elements import Elements
from qa_node.imaging.sources import Source
from qa_node.node.contexts import MR_CLASSES
from qa_node.node.encoding import read_file_header
from qa_node.node.ledger.intake import Arrival, Priority
from qa_node.node.transport import IN_MEMORY_BYTES
from qa_node.pipeline import privacy
from qa_node.runtime.identifiers import opaque_id

_STUDY_UID = 0x0020000D
_MAX_INFLATED_BYTES = 2**24
_MAX_TEXT = 64  # characters; the longest that DICOM allows for the attributes read here
_MAY_BE_BREAST = ("", "CHEST", "THORAX")
_PATIENT = ("PatientID", "PatientName", "AccessionNumber", "PatientBirthDate")


def leading_attributes(data_set: bytes, syntax: UID) -> Attributes:
    """Returns the attributes of an encoded data set, up to its StudyInstanceUID. Malformed bytes raise an error."""
    if syntax.is_deflated:
        data_set = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data_set, _MAX_INFLATED_BYTES)
    return Attributes([Elements(data_set, little=syntax.is_little_endian, last=_STUDY_UID)])


def stored_attributes(file: Source) -> Attributes:
    """Returns the leading attributes of an object in a spool. The receiver has read them before, so they are sound."""
    header = read_file_header(file)
    start, _ = file.start(header.length + IN_MEMORY_BYTES)
    return leading_attributes(start[header.length :], header.syntax)


def priority_of(attributes: Attributes, sop_class: str) -> Priority:
    """Returns how urgent an object makes its study."""
    if sop_class not in MR_CLASSES:
        return Priority.NOT_MR
    body_part = attributes.text("BodyPartExamined").upper()
    if "BREAST" in body_part:
        return Priority.BREAST_MR
    return Priority.MAYBE_BREAST_MR if body_part in _MAY_BE_BREAST else Priority.OTHER_MR


def sequence_of(attributes: Attributes, sop_class: str) -> str | None:
    """Returns a text that is the same for all phases of a run, and differs for other sequences. None if it is no MR."""
    if sop_class not in MR_CLASSES:
        return None
    return " ".join(attributes.text(keyword)[:_MAX_TEXT] for keyword in ("ScanningSequence", "RepetitionTime"))


def arrival_of(attributes: Attributes, sop_class: str, sender: str, *, is_moved: bool = False) -> Arrival:
    """Returns what the ledger keeps of an arriving object's header."""
    study_uid, priority = attributes.text("StudyInstanceUID"), priority_of(attributes, sop_class)
    return Arrival(study_uid, sender, is_moved, priority, scanner_name(attributes), accession_of(attributes))


def accession_of(attributes: Attributes) -> str | None:
    """Returns the accession number, or None if it is empty."""
    return attributes.text("AccessionNumber")[:_MAX_TEXT] or None


def scanner_name(attributes: Attributes) -> str | None:
    """Returns the institution, the model, and the station name or serial number; or None if the header has none.

    The name may be shared: any word in it that identifies the patient is withheld.
    """
    station = attributes.text("StationName") or attributes.text("DeviceSerialNumber")
    parts = attributes.text("InstitutionName"), attributes.text("ManufacturerModelName"), station
    name = " ".join(part[:_MAX_TEXT] for part in parts if part)
    printable = "".join(character if character.isprintable() else " " for character in name)
    return privacy.without(printable, privacy.identity_of(attributes)) or None


def _patient(attributes: Attributes) -> dict[str, str]:
    """Returns the values that file a report under a patient, without the differences that do not matter in DICOM."""
    return {keyword: attributes.text(keyword).split("\\")[0].rstrip("^= ").upper() for keyword in _PATIENT}


def patient_hash(attributes: Attributes) -> str:
    """Returns a keyed hash that changes when the patient's ID, name, birth date or accession number does."""
    return opaque_id("\\".join(_patient(attributes).values()))


def conflicting_attribute(headers: Iterable[Attributes]) -> str | None:
    """Returns the keyword of a patient attribute that has two different values in these headers, or None."""
    first: dict[str, str] = {}
    for attributes in headers:
        for keyword, value in _patient(attributes).items():
            if value and first.setdefault(keyword, value) != value:
                return keyword
    return None
