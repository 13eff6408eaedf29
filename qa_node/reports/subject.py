"""The patient and the study that a report is filed under. They are taken from a source image, and made valid."""

import re
from datetime import datetime

from pydicom.dataset import Dataset

from qa_node.imaging.frames import Instance
from qa_node.imaging.headers import attributes_of

# A PACS matches on these, so they are copied as they are, even if they are longer than DICOM allows.
_COPIED_WHOLE = ("PatientID", "PatientName", "AccessionNumber")
_MAX_LENGTHS = {"StudyID": 16, "ReferringPhysicianName": 64, "StudyDescription": 64}
_DICOM_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")


def subject_attributes(instance: Instance) -> Dataset:
    """Returns the instance's patient and study attributes, with their text decoded to Unicode.

    A required attribute that is absent or invalid, as after anonymisation, is returned empty. Of several values, only
    the first is kept.
    """
    source = attributes_of(instance.source)

    def first_value(keyword: str) -> str:
        return source.text(keyword).split("\\")[0]

    subject = Dataset()
    subject.StudyInstanceUID = instance.study_uid
    for keyword in _COPIED_WHOLE:
        setattr(subject, keyword, first_value(keyword))
    for keyword, max_length in _MAX_LENGTHS.items():
        setattr(subject, keyword, first_value(keyword)[:max_length])
    if issuer := first_value("IssuerOfPatientID"):
        subject.IssuerOfPatientID = issuer
    sex = source.text("PatientSex").upper()
    subject.PatientSex = sex if sex in ("F", "M", "O") else ""
    subject.PatientBirthDate = _valid_date(source.text("PatientBirthDate"))
    subject.StudyDate = _valid_date(source.text("StudyDate"))
    subject.StudyTime = _valid_time(source.text("StudyTime"))
    return subject


def _valid_date(text: str) -> str:
    """Returns the date as YYYYMMDD, or "" if the text is not a date that starts with its year."""
    digits = re.sub(r"[-./]", "", text)
    if not re.match(r"[12]\d{3}", text) or len(digits) != 8:
        return ""
    try:
        datetime.strptime(digits, "%Y%m%d")
    except ValueError:
        return ""
    return digits


def _valid_time(text: str) -> str:
    time = text.replace(":", "")
    return time if _DICOM_TIME.fullmatch(time) else ""
