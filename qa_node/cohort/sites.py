"""Which site each study comes from."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from qa_node.cohort.lookup import Table
from qa_node.cohort.store import Record
from qa_node.errors import UsageError
from qa_node.pipeline import privacy
from qa_node.pipeline.details import SITE_HEADERS

UNKNOWN = "unknown"
_ALWAYS_PLAUSIBLE = 12  # sites


class Sites:
    """From a folder level below the inputs, a header or a table. With none of them, the institution or the scanner."""

    def __init__(
        self, roots: Sequence[Path] = (), level: int | None = None, header: str | None = None, table: Path | None = None
    ) -> None:
        if sum(each is not None for each in (level, header, table)) > 1:
            raise UsageError("take the sites from one of a folder level, a header and a table")
        if level is not None and level < 0:
            raise UsageError(f"the site's folder level is {level}; 0 is each PATH itself, and 1 the folders in it")
        self._header = header and next((each for each in SITE_HEADERS if each.lower() == header.lower()), None)
        if header and not self._header:
            raise UsageError(f"{header} names no site; choose one of {', '.join(SITE_HEADERS)}")
        self._roots, self._level = {root.absolute() for root in roots}, level
        self._table = table and Table(table, "site", ("centre", "center", "institution", "hospital"))
        self.are_named = level is not None or header is not None or table is not None

    def of(self, records: Sequence[Record]) -> dict[str, str]:
        """Names that differ only in letter case or spacing are one site."""
        rows, spellings = self._table.match(records) if self._table else {}, dict[str, str]()
        sites = {}
        for record in records:
            name = " ".join(self._name(record, rows.get(record.assessment.id, [])).split()) or UNKNOWN
            sites[record.assessment.id] = spellings.setdefault(name.casefold(), name)
        if self._level is not None:
            self._refuse_patients_folders(records, sites)
        return sites

    def _name(self, record: Record, rows: list[dict[str, str]]) -> str:
        headers = record.details.headers
        if self._table:
            if len({row["site"].casefold() for row in rows}) > 1:
                raise UsageError(
                    f"{self._table.path} gives several sites for {record.assessment.source}; name it by its study UID "
                    "or its path, and see that no leading zeros were lost"
                )
            return rows[0]["site"] if rows else ""
        if self._level is not None:
            return self._folder(record, self._level)
        if self._header:
            return headers.get(self._header, "")
        scanner = " ".join(headers.get(name, "") for name in ("Manufacturer", "ManufacturerModelName"))
        return headers.get("InstitutionName") or scanner

    def _folder(self, record: Record, level: int) -> str:
        """A case's own folder or file is no site."""
        place = Path(next(iter(record.details.places), record.assessment.source))
        place = place if record.assessment.study_uid and place.is_dir() else place.parent
        root = next((folder for folder in (*reversed(place.parents), place) if folder in self._roots), None)
        names = [root.resolve().name, *place.relative_to(root).parts] if root else []
        return names[level] if level < len(names) else ""

    def _refuse_patients_folders(self, records: Sequence[Record], sites: dict[str, str]) -> None:
        """Sites are shown in the report, and patients' names must not be."""
        patients: defaultdict[str, set[str]] = defaultdict(set)
        named = set()
        for record in records:
            patients[site := sites[record.assessment.id]].add(record.details.patient)
            if privacy.without(site, record.details.identity) != site:
                named.add(site)
        alone = {site for site, own in patients.items() if len(own) == 1} - {UNKNOWN}
        if alone & named or len(alone) > max(_ALWAYS_PLAUSIBLE, len(patients) / 2):
            raise UsageError(f"the folders at level {self._level} are patients' own, and not sites; choose another")
