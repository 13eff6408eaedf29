"""How the gate, a release and an alert name a fault."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class StudyFault:
    """One reason to hold a study. Two faults are the same only if all four fields are equal.

    `code` is that of a finding, or one of `gate.CIRCUMSTANCES`. `run` is a hash of the UIDs of the images that have
    the fault, so the same finding in a repeated run is another fault.
    """

    code: str
    side: str | None
    phase: str | None
    run: str

    def __str__(self) -> str:
        where = ", ".join(filter(None, [self.side, self.phase]))
        return f"{self.code} ({where})" if where else str(self.code)


def to_json(faults: Iterable[StudyFault]) -> str:
    """Returns the faults as the ledger stores them: each once, in their order."""
    return json.dumps([astuple(fault) for fault in dict.fromkeys(faults)])


def from_json(text: str) -> list[StudyFault]:
    """Reads back what `to_json` has written."""
    return [StudyFault(*fields) for fields in json.loads(text)]
