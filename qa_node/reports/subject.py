"""The patient and study that a report is filed under, taken from a source image and made valid."""

import re
from datetime import datetime

from pydicom.dataset import Dataset

from qa_node.imaging.headers import Instance, attributes_of

# A PACS matches on these, so their first value is copied as it is, even where it breaks the length limit.
_VERBATIM = ("PatientID", "PatientName", "AccessionNumber")
_LONGEST = {"StudyID": 16, "ReferringPhysicianName": 64, "StudyDescription": 64}


def subject(instance: Instance) -> Dataset:
    """Type 2 attributes that an anonymiser removed or spoiled come back empty. Text is decoded to Unicode."""
    source = attributes_of(instance.source)
    dataset = Dataset()
    dataset.StudyInstanceUID = instance.study_uid
    for keyword in _VERBATIM:
        setattr(dataset, keyword, source.text(keyword).split("\\")[0])
    for keyword, longest in _LONGEST.items():
        setattr(dataset, keyword, source.text(keyword).split("\\")[0].encode()[:longest].decode(errors="ignore"))
    if issuer := source.text("IssuerOfPatientID"):
        dataset.IssuerOfPatientID = issuer
    sex = source.text("PatientSex").upper()
    dataset.PatientSex = sex if sex in ("F", "M", "O") else ""
    dataset.PatientBirthDate, dataset.StudyDate = (
        _date(source.text("PatientBirthDate")),
        _date(source.text("StudyDate")),
    )
    time = source.text("StudyTime").replace(":", "")
    dataset.StudyTime = time if re.fullmatch(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?", time) else ""
    return dataset


def _date(text: str) -> str:
    digits = re.sub(r"[-./]", "", text) if re.match(r"[12]\d{3}", text) else ""
    try:
        datetime.strptime(digits, "%Y%m%d")
    except ValueError:
        return ""
    return digits if len(digits) == 8 else ""
