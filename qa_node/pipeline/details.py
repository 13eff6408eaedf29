"""What the report and the comparisons need to know of a study, beside its assessment."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from qa_node.dce.series_table import SeriesRow, series_rows
from qa_node.imaging.attributes import Attributes
from qa_node.imaging.cases import names_a_role
from qa_node.imaging.headers import attributes_of
from qa_node.imaging.study import DicomStudy, FileStudy
from qa_node.pipeline import privacy
from qa_node.pipeline.protocol import Value, read_protocol
from qa_node.pipeline.study import AssessedStudy, LoadedStudy
from qa_node.results import Assessment
from qa_node.runtime.identifiers import opaque_id

SITE_HEADERS = (
    *("InstitutionName", "InstitutionalDepartmentName", "StationName", "Manufacturer", "ManufacturerModelName"),
    *("DeviceSerialNumber", "ClinicalTrialSiteName", "ClinicalTrialSiteID", "IssuerOfPatientID"),
)


@dataclass(frozen=True, slots=True)
class StudyDetails:
    """`series` and `headers` may leave the site, and so may a message once it has gone through `public`."""

    fingerprint: str  # changes with the images, so that a decision about other images is not applied
    patient: str
    patient_id: str = ""
    accession: str = ""
    identity: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # its folders, archives or files
    date: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    protocol: dict[str, Value] = field(default_factory=dict)
    series: list[SeriesRow] = field(default_factory=list)
    public_wording: dict[str, str] = field(default_factory=dict)
    stored_twice: bool = False
    has_phases: bool = False
    has_picture: bool = False

    def public(self, message: str) -> str:
        return self.public_wording.get(message, message)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        return cls(**values | {"series": [SeriesRow(*row) for row in values["series"]]})

    @classmethod
    def unknown(cls, assessment: Assessment, *, may_quote: bool = False) -> Self:
        """Messages that `may_quote` the study's files cannot be cleared of names, and are not shown."""
        wording = dict.fromkeys(_messages(assessment) if may_quote else (), "See results.csv.")
        return cls("", assessment.id, places=[assessment.source], public_wording=wording)


def _messages(assessment: Assessment) -> list[str]:
    return [each.message for each in assessment.findings] + [each.message for each in assessment.notes]


def fingerprint(examination: LoadedStudy) -> str:
    """Stored decisions cite it, so it must stay as it is. It rests on where a few voxels rise and fall."""
    rises = [np.diff(scan.subtraction.voxels[::3, ::7, ::7]) > 0 for scan in examination.scans]
    study = examination.study
    count = len(study.files if isinstance(study, FileStudy) else study.instances)
    return opaque_id("".join(np.packbits(each).tobytes().hex() for each in rises) or str(count))


def describe(examination: AssessedStudy) -> StudyDetails:
    study, assessment = examination.study, examination.assessment
    header = _header(examination, study) if isinstance(study, DicomStudy) else None
    text, identity = (header or Attributes([])).text, privacy.identity_of(header) if header else []
    rows = series_rows(study, examination.plan, examination.phases)
    if isinstance(study, DicomStudy):
        sources = [instance.source for instance in study.instances]
        names, places = [source.name for source in sources], {source.place for source in sources}
        uids = [instance.sop_uid for instance in study.instances if instance.sop_uid]
        stored_twice = len(uids) >= 1.5 * len(set(uids)) > 0
        # A study with two identities has the other patient's name in some of its series.
        firsts = {instance.patient_id: instance for instance in study.instances if not instance.damage}
        for instance in list(firsts.values())[:8] if len(firsts) > 1 else ():
            identity += privacy.identity_of(attributes_of(instance.source))
    else:
        names = [path.name for path in study.files if not names_a_role(path)]
        places, stored_twice = {Path(study.source)}, False
    messages, descriptions = _messages(assessment), [row.description for row in rows]
    wording = privacy.public_wording(messages + descriptions, names, descriptions if header else (), identity)
    return StudyDetails(
        fingerprint=fingerprint(examination),
        patient=study.patient,
        patient_id=text("PatientID"),
        accession=text("AccessionNumber"),
        identity=identity,
        places=sorted(map(str, places)),
        date="".join(filter(str.isdigit, text("StudyDate")))[:8],
        headers={name: privacy.without(text(name)[:64], identity) for name in SITE_HEADERS if text(name)},
        protocol=read_protocol(examination, header),
        series=[row._replace(description=wording.get(row.description, row.description)) for row in rows],
        public_wording={message: wording[message] for message in messages if message in wording},
        stored_twice=stored_twice,
        has_phases=any(scan.pre for scan in examination.scans),
        has_picture=examination.scoring.heat is not None,
    )


def _header(examination: LoadedStudy, study: DicomStudy) -> Attributes | None:
    used = [phase.frames[0].source for phase in (examination.plan.used if examination.plan else [])]
    for source in [*used[-1:], *[instance.source for instance in study.instances if instance.study_uid][:1]]:
        with suppress(Exception):  # it has gone, or changed, since it was read
            return attributes_of(source)
    return None
