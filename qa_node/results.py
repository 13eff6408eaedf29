"""What qa-node concludes about a study, and its JSON form (docs/results.md)."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from qa_node.taxonomy import GRADES, Category, Code, Finding, Grades, Note, Side, grade, worst

FORMAT = 1


class Verdict(StrEnum):
    PASS = "pass"
    FLAG = "flag"
    NOT_ASSESSED = "not_assessed"


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    digest: str
    device: str = "cpu"


@dataclass(frozen=True)
class BreastResult:
    side: Side | None
    score: float
    grades: Grades
    p_value: float | None = None
    detectors: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"grades": self.grades._asdict(), "category": self.grades.category}


@dataclass(frozen=True)
class Assessment:
    """`score` is None exactly when no image was judged."""

    id: str
    source: str
    study_uid: str | None
    score: float | None = None
    phases: dict[str, Any] | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    breasts: tuple[BreastResult, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if self.score is None:
            return Verdict.NOT_ASSESSED
        return Verdict.FLAG if self.findings else Verdict.PASS

    @property
    def category(self) -> Category | None:
        categories = [breast.grades.category for breast in self.breasts]
        if any(finding.code in GRADES for finding in self.findings):
            categories.append(grade(self.findings).category)
        return worst(categories)

    @property
    def codes(self) -> list[Code]:
        return list(dict.fromkeys(finding.code for finding in self.findings))

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "source": self.source,
            "study_uid": self.study_uid,
            "verdict": self.verdict,
            "score": self.score,
            "category": self.category,
            "phases": self.phases,
            "findings": [{"code": f.code, "side": f.side, "message": f.message} for f in self.findings],
            "notes": [asdict(note) for note in self.notes],
            "breasts": [breast.to_json() for breast in self.breasts],
        }

    @classmethod
    def from_json(cls, study: dict[str, Any]) -> Self:
        return cls(
            **{name: study[name] for name in ("id", "source", "study_uid", "score", "phases")},
            findings=tuple(Finding(Code(each["code"]), each["message"], each["side"]) for each in study["findings"]),
            notes=tuple(Note(**each) for each in study["notes"]),
            breasts=tuple(
                BreastResult(each["side"], each["score"], Grades(**each["grades"]), each["p_value"], each["detectors"])
                for each in study["breasts"]
            ),
        )
