"""Tell which site each study comes from."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from qa_node.cohort.audit import records_by_site
from qa_node.cohort.lookup import StudyTable
from qa_node.cohort.patients import MAX_STUDIES_OF_A_PATIENT
from qa_node.cohort.store import StudyRecord
from qa_node.errors import UsageError
from qa_node.pipeline.details import SITE_HEADERS, StudyDetails
from qa_node.runtime.user_tables import Row

UNKNOWN = "unknown"
_MAX_ONE_PATIENT_SITES = 12  # up to this many are plausible in a cohort of any size
_SHARED_BY_HOSPITALS = ("Manufacturer", "ManufacturerModelName", "StationName", "InstitutionalDepartmentName")
# What de-identification leaves in place of an institution's name, in lower case and without spaces or punctuation.
_PLACEHOLDER = re.compile(
    r"(unknown|anon|anonym\w*|deidentified|removed|redacted|none|null|na|not(available|given|provided|specified)|x+|0+)?"
    r"(hospital|institution|institutionname|site)?"
)


class Sites:
    """Where the sites come from: a folder `level` below the input paths `roots`, a DICOM `header`, or a `table`.

    With none of the three, a study's site is its institution, or else its scanner.
    """

    def __init__(
        self, roots: Sequence[Path] = (), level: int | None = None, header: str | None = None, table: Path | None = None
    ) -> None:
        given = sum(each is not None for each in (level, header, table))
        if given > 1:
            raise UsageError("take the sites from one of a folder level, a header and a table")
        if level is not None and level < 0:
            raise UsageError(f"the site's folder level is {level}; 0 is each PATH itself, and 1 the folders in it")
        self.are_named = given == 1
        self._roots = {root.absolute() for root in roots}
        self._level = level
        self._header = _site_header(header) if header else None
        self._table = StudyTable.read(table, "site", ("centre", "center", "institution", "hospital")) if table else None

    def of(self, records: Sequence[StudyRecord]) -> dict[str, str]:
        """Returns the site of each study, by study id. Names that differ only in case or spacing are one site."""
        rows = self._table.match(records) if self._table else {}
        first_spelling: dict[str, str] = {}
        sites = {}
        for record in records:
            name = " ".join(self._name(record, rows.get(record.id, [])).split()) or UNKNOWN
            sites[record.id] = first_spelling.setdefault(name.casefold(), name)
        if self._level is not None:
            self._refuse_patients_folders(records_by_site(records, sites))
        return sites

    def possibly_personal(self, records: Sequence[StudyRecord], sites: Mapping[str, str]) -> set[str]:
        """Returns the sites that may really be one patient's folder, and whose names therefore must not be shared.

        Volume files do not say who the patient is. So a folder of them is surely a site only if it holds more cases
        than one patient can have.
        """
        if self._level is None:
            return set()
        doubtful = set()
        for site, site_records in records_by_site(records, sites).items():
            patient_ids = {record.details.patient_id for record in site_records} - {None}
            patients = {record.details.patient for record in site_records}
            has_several_patients = len(patient_ids) > 1 or len(patients) > MAX_STUDIES_OF_A_PATIENT
            if not has_several_patients or _names_a_patient(site, site_records):
                doubtful.add(site)
        return doubtful - {UNKNOWN}

    def _name(self, record: StudyRecord, rows: list[Row]) -> str:
        headers = record.details.headers
        if self._table:
            if len({row["site"].casefold() for row in rows}) > 1:
                raise UsageError(
                    f"{self._table.path} gives several sites for {record.assessment.source}; name it by its study UID "
                    "or its path, and see that no leading zeros were lost"
                )
            return rows[0]["site"] if rows else ""
        if self._level is not None:
            folders = self._folders_from_root(record)
            return folders[self._level] if self._level < len(folders) else ""
        if self._header:
            return headers.get(self._header, "")
        return headers.get("InstitutionName") or record.details.scanner_model

    def _folders_from_root(self, record: StudyRecord) -> list[str]:
        """Returns the folder names from the input path down to the study."""
        place = Path(record.details.places[0] if record.details.places else record.assessment.source)
        if not (record.assessment.study_uid and place.is_dir()):
            place = place.parent  # an archive, a volume file or the folder of one case is not a site
        for folder in (*reversed(place.parents), place):
            if folder in self._roots:
                return [folder.resolve().name, *place.relative_to(folder).parts]
        return []

    def _refuse_patients_folders(self, by_site: Mapping[str, Sequence[StudyRecord]]) -> None:
        with_one_patient = [
            site
            for site, site_records in by_site.items()
            if site != UNKNOWN and len({each.details.patient for each in site_records}) == 1
        ]
        too_many = len(with_one_patient) > max(_MAX_ONE_PATIENT_SITES, len(by_site) / 2)
        if too_many or any(_names_a_patient(site, by_site[site]) for site in with_one_patient):
            raise UsageError(f"the folders at level {self._level} are patients' own, and not sites; choose another")


def names_one_hospital(site: str, studies: Sequence[StudyDetails]) -> bool:
    """Returns False for a name that several hospitals may have: a placeholder, or the name of a kind of scanner."""
    shared = {study.headers.get(header, "") for study in studies for header in _SHARED_BY_HOSPITALS}
    shared |= {study.scanner_model for study in studies}
    return not _PLACEHOLDER.fullmatch(_letters(site)) and _letters(site) not in map(_letters, shared)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _names_a_patient(site: str, records: Sequence[StudyRecord]) -> bool:
    folders = {" ".join(name.casefold().split()) for record in records for name in record.details.personal_folders}
    return site.casefold() in folders


def _site_header(keyword: str) -> str:
    """Returns the DICOM keyword in its right letter case."""
    for header in SITE_HEADERS:
        if header.lower() == keyword.lower():
            return header
    raise UsageError(f"{keyword} names no site; choose one of {', '.join(SITE_HEADERS)}")
