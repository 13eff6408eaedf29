"""What the report and the comparisons need to know of a study, beside its assessment."""

import json
import re
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Self

import numpy as np

from qa_node.dce.roles import Role
from qa_node.dce.series_table import SeriesRow, series_table
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.file_names import is_only_a_role
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.study import DicomStudy, FileStudy
from qa_node.imaging.volume_files import stem_of
from qa_node.pipeline import privacy
from qa_node.pipeline.model import method_of
from qa_node.pipeline.protocol import Value, read_protocol
from qa_node.pipeline.study import StudyCheck
from qa_node.results import Assessment
from qa_node.runtime.identifiers import opaque_id, short_hash
from qa_node.runtime.user_tables import Name

SITE_HEADERS = (
    *("InstitutionName", "InstitutionalDepartmentName", "StationName", "Manufacturer", "ManufacturerModelName"),
    *("DeviceSerialNumber", "ClinicalTrialSiteName", "ClinicalTrialSiteID", "IssuerOfPatientID"),
)
OLDEST_AGE_YEARS = 90  # stands for any higher age too, which is rare enough to identify a patient
_IMPOSSIBLE_AGE_YEARS = 120
_EARLIEST_BIRTH = "19020101"  # an earlier date is an anonymiser's placeholder
_MAX_HEADER_LENGTH = 64  # characters, as DICOM allows
_MAX_IDENTITIES = 8  # of one study, whose names are looked up
_STORED_TWICE_FROM = 1.5  # files for each instance UID


@dataclass(frozen=True, slots=True)
class StudyDetails:
    """`series` and `headers` may leave the site. So may a message, once it has gone through `public`.

    The patient's name and birth date are not kept. Her ID and the accession number are kept as keyed hashes.
    `birth` is a keyed hash of her ID together with her birth date. It is empty if that cannot tell patients apart.
    """

    fingerprint: str
    patient: str  # a pseudonym that the studies of one patient share
    patient_id: Name | None = None
    accession: Name | None = None
    places: list[str] = field(default_factory=list)  # the study's folders, archives or files
    personal_folders: list[str] = field(default_factory=list)  # the names in `places` that identify the patient
    date: str = ""  # YYYYMMDD
    headers: dict[str, str] = field(default_factory=dict)  # those of SITE_HEADERS that it has
    protocol: dict[str, Value] = field(default_factory=dict)
    series: list[SeriesRow] = field(default_factory=list)
    public_wording: dict[str, str] = field(default_factory=dict)
    stored_twice: bool = False
    has_phases: bool = False
    has_picture: bool = False
    has_mask: bool = False
    birth: str = ""
    has_running_number: bool = True  # another hospital may have given her ID to another patient
    age_years: int | None = None
    time: str = ""  # HHMMSS
    coil: str = ""
    method: str = ""  # as from `method_of`. Measurements can be compared only if it is the same.

    @property
    def iso_date(self) -> str:
        """The study's date as YYYY-MM-DD, or "" if it has no valid one."""
        try:
            return date.fromisoformat(self.date).isoformat()
        except ValueError:
            return ""

    @property
    def scanner_model(self) -> str:
        """The scanner's make and model."""
        return " ".join(filter(None, map(self.headers.get, ("Manufacturer", "ManufacturerModelName"))))

    @property
    def scanner(self) -> str:
        """The make and model, with the station name or else the serial number, which tell two of a kind apart."""
        station = self.headers.get("StationName") or self.headers.get("DeviceSerialNumber", "")
        return f"{self.scanner_model} {station}".strip()

    def public(self, message: str) -> str:
        """Returns the message of a finding or a note, without file names and the patient's identity."""
        return self.public_wording.get(message, message)

    def to_json(self) -> str:
        """Returns the form in which the details are stored."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Reads what `to_json` returned."""
        values = json.loads(text)
        names = {key: Name(*values[key]) for key in ("patient_id", "accession") if values[key]}
        return cls(**values | names | {"series": [SeriesRow(*row) for row in values["series"]]})

    @classmethod
    def unknown(cls, assessment: Assessment, *, may_quote: bool = False) -> Self:
        """Stands in where a study's headers could not be read.

        If its messages `may_quote` its files, they cannot be cleared of names, and so they are not shared.
        """
        wording = dict.fromkeys(_messages(assessment), "See results.csv.") if may_quote else {}
        return cls("", assessment.id, places=[assessment.source], public_wording=wording)


def _keyed_name(identifier: str) -> Name | None:
    return Name.of(identifier).keyed() if identifier else None


def _messages(assessment: Assessment) -> list[str]:
    return [each.message for each in assessment.findings] + [each.message for each in assessment.notes]


def fingerprint(loaded: StudyCheck) -> str:
    """Returns a hash that changes with the study's images, so that a decision about other images is not applied.

    It rests on whether the subtraction rises or falls between some of its voxels. A study with too few voxels is
    known by its number of files. Stored decisions cite the fingerprint, so this formula must never change.
    """
    rises = [np.diff(scan.subtraction.voxels[::3, ::7, ::7]) > 0 for scan in loaded.scans]
    if bits := "".join(np.packbits(each).tobytes().hex() for each in rises):
        return short_hash(bits)
    study = loaded.study
    return short_hash(str(len(study.files if isinstance(study, FileStudy) else study.instances)))


def describe(assessed: StudyCheck) -> StudyDetails:
    """Returns the details of a study. For DICOM it reads the header of one file again."""
    study = assessed.study
    if isinstance(study, DicomStudy):
        header = _header(assessed, study)
        identity = _identity(study, header)
        file_names = [instance.source.name for instance in study.instances]
        places = {instance.source.place for instance in study.instances}
    else:
        header, identity = None, []
        file_names = [path.name for path in study.files if not is_only_a_role(stem_of(path))]
        places = {Path(study.source)}
    text = (header or Attributes([])).text
    rows = series_table(assessed.plan)
    messages, descriptions = _messages(assessed.assessment), [row.description for row in rows]
    wording = privacy.public_wording(messages + descriptions, file_names, descriptions if header else (), identity)
    headers = {name: text(name)[:_MAX_HEADER_LENGTH] for name in SITE_HEADERS}
    return StudyDetails(
        fingerprint=fingerprint(assessed),
        patient=opaque_id(study.patient),
        patient_id=_keyed_name(text("PatientID")),
        accession=_keyed_name(text("AccessionNumber")),
        places=sorted(map(str, places)),
        personal_folders=privacy.personal_folders(places, identity),
        date=_date(text("StudyDate")),
        headers={name: privacy.without(value, identity) for name, value in headers.items() if value},
        protocol=read_protocol(assessed.plan, assessed.scans, header),
        series=[row._replace(description=wording.get(row.description, row.description)) for row in rows],
        public_wording={message: wording[message] for message in messages if message in wording},
        stored_twice=isinstance(study, DicomStudy) and _is_stored_twice(study),
        has_phases=any(scan.pre for scan in assessed.scans),
        has_picture=bool(assessed.scoring.tissue_maps),
        has_mask=any(row.role == Role.MASK for row in rows)
        or any(each.header.modality == "SEG" for each in assessed.plan.series),
        birth=_birth(text("PatientID"), _date(text("PatientBirthDate"))),
        has_running_number=privacy.is_running_number(text("PatientID")),
        age_years=_age_years(text("PatientAge"), _date(text("PatientBirthDate")), _date(text("StudyDate"))),
        time=text("StudyTime")[:6],
        coil=privacy.without(text("ReceiveCoilName")[:_MAX_HEADER_LENGTH], identity),
        method=method_of(assessed.scoring.qualities[0].profile) if assessed.scoring.qualities else "",
    )


def _date(text: str) -> str:
    return "".join(filter(str.isdigit, text))[:8]


def _birth(patient_id: str, born: str) -> str:
    """Anonymisers set the birth date to 1 January. Beside a running number, that is too little to know a patient by."""
    is_vague = born.endswith("0101") and privacy.is_running_number(patient_id)
    return "" if len(born) < 8 or born < _EARLIEST_BIRTH or is_vague else opaque_id(f"{patient_id} {born}")


def _age_years(stated: str, born: str, study_date: str) -> int | None:
    """Returns the age that Patient's Age states, or else the one that the two dates (YYYYMMDD) give."""
    if years := re.fullmatch(r"(\d{1,3}) ?Y?", stated.upper()):
        age = int(years[1])
    elif len(born) == len(study_date) == 8 and born >= _EARLIEST_BIRTH:
        age = (int(study_date) - int(born)) // 10_000
    else:
        return None
    return min(age, OLDEST_AGE_YEARS) if 0 < age < _IMPOSSIBLE_AGE_YEARS else None


def _header(loaded: StudyCheck, study: DicomStudy) -> Attributes | None:
    """Returns the header of a post-contrast image or else of the first readable file, or None if there is none."""
    if loaded.plan.used:
        return attributes_of(loaded.plan.used[-1].frames[0].source)
    return next((attributes_of(instance.source) for instance in study.instances if not instance.damage), None)


def _identity(study: DicomStudy, header: Attributes | None) -> list[str]:
    """A study of several patients has the others' names in some of its series, so those count too."""
    identity = privacy.identity_of(header) if header else []
    readable = (each for each in study.instances if not each.damage)
    by_patient = {(each.patient_id, each.patient_name, each.birth_date): each for each in readable}
    if len(by_patient) > 1:
        for instance in list(by_patient.values())[:_MAX_IDENTITIES]:
            identity += privacy.identity_of(attributes_of(instance.source))
    return identity


def _is_stored_twice(study: DicomStudy) -> bool:
    uids = [instance.sop_uid for instance in study.instances if instance.sop_uid]
    return bool(uids) and len(uids) >= _STORED_TWICE_FROM * len(set(uids))
