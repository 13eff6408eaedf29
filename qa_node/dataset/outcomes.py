"""What became of each study in an export. The tables and the sheets are all written from these records."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from qa_node.dataset.fates import REFUSALS, Fate, Standing, Study
from qa_node.dataset.splits import Placement
from qa_node.pipeline.details import StudyDetails
from qa_node.results import Verdict


class CaseNumbers(NamedTuple):
    """What a hospital knows a study by. Each is empty if it is unknown. None of this may be shared.

    `identity` has the words that would identify the patient. `study_date` is YYYYMMDD.
    """

    patient_id: str = ""
    accession: str = ""
    study_date: str = ""
    identity: tuple[str, ...] = ()


@dataclass(frozen=True)
class StudyOutcome:
    """One study of an export.

    Attributes:
        checked: The study as results.json has it.
        delivered: The same after its repairs, with its entry of conversion.json if images were written.
        not_repaired: Why a repair that was tried does not count, or "".
        patient: The pseudonym of its patient.
        shared_site: The name of its site that may be shared.
    """

    checked: Study
    delivered: Study
    not_repaired: str
    details: StudyDetails
    fate: Fate
    standing: Standing
    numbers: CaseNumbers
    patient: str
    placement: Placement
    shared_site: str
    age_years: int | None

    @property
    def id(self) -> str:
        """The study's id."""
        return self.checked["id"]

    @property
    def folders(self) -> list[str]:
        """Its folders or files in the data set."""
        return self.delivered.get("folders", [])

    @property
    def repairs(self) -> list[str]:
        """The kinds of repair that it has had."""
        return list(dict.fromkeys(repair["kind"] for repair in self.delivered.get("repairs", ())))

    @property
    def kept_breasts(self) -> list[dict[str, Any]]:
        """The breasts that are in the data set, as results.json describes them."""
        sides = self.fate.sides
        return [each for each in self.delivered["breasts"] if self.fate.kept and (not sides or each["side"] in sides)]

    @property
    def is_lost_to_its_verdict(self) -> bool:
        """Whether it did not pass and is left out for that. A rejection of such a study only confirms its verdict."""
        is_confirmed = self.checked["verdict"] != Verdict.PASS and self.fate.cause in REFUSALS.values()
        return is_confirmed or self.fate.cause in (Verdict.FLAG, Verdict.NOT_ASSESSED)
