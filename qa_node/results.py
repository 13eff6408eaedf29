"""What qa-node concludes about a study, and its JSON form (docs/results.md)."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from qa_node.taxonomy import GRADES, Category, Code, Finding, Grades, Note, Side, grade, worst

FORMAT = 4


class Verdict(StrEnum):
    """`pass`: assessed, with no finding. `flag`: the images have a major fault. `not_assessed`: none was judged."""

    PASS = "pass"
    FLAG = "flag"
    NOT_ASSESSED = "not_assessed"


@dataclass(frozen=True)
class ModelIdentity:
    """What made a verdict. `digest` changes with anything that can change a verdict."""

    name: str
    digest: str
    device: str = "cpu"


@dataclass(frozen=True)
class Requirement:
    """One protocol requirement of a profile. `met` is None if the study does not tell."""

    name: str
    required: Any
    measured: Any
    met: bool | None


@dataclass(frozen=True)
class BreastResult:
    """One breast's result. `score` runs from 0 to 1.

    `detectors` holds the raw score of each learned detector, and `detector_z_scores` its standardised score.
    `measurements` has each value under a name that ends in its unit. For each None, `not_measured` gives the reason.
    """

    side: Side | None
    score: float
    grades: Grades
    p_value: float | None = None
    detectors: dict[str, float] = field(default_factory=dict)
    measurements: dict[str, float | None] = field(default_factory=dict)
    not_measured: dict[str, str] = field(default_factory=dict)
    detector_z_scores: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"grades": self.grades._asdict(), "category": self.grades.category}

    @classmethod
    def from_json(cls, breast: dict[str, Any]) -> Self:
        stored = {name: value for name, value in breast.items() if name not in ("category", "grades")}
        return cls(**stored, grades=Grades(**breast["grades"]))


@dataclass(frozen=True)
class Assessment:
    """One study's result. `score` is that of its worst breast, and is None exactly when no image was judged.

    `repairable` names the repairs that will probably make it pass.
    """

    id: str
    source: str
    study_uid: str | None
    score: float | None = None
    phases: dict[str, Any] | None = None
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] = ()
    breasts: tuple[BreastResult, ...] = ()
    requirements: tuple[Requirement, ...] = ()
    repairable: tuple[str, ...] = ()

    def __repr__(self) -> str:
        findings = ", ".join(f"{each.code} ({each.side})" if each.side else each.code for each in self.findings)
        return f"<Assessment of {self.id}: {self.verdict}, score {self.score}{', ' if findings else ''}{findings}>"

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
            "findings": [_code_first(finding) for finding in self.findings],
            "notes": [_code_first(note) for note in self.notes],
            "breasts": [breast.to_json() for breast in self.breasts],
            "requirements": [asdict(requirement) for requirement in self.requirements],
            "repairable": list(self.repairable),
        }

    @classmethod
    def from_json(cls, study: Mapping[str, Any]) -> Self:
        """Reads a study of results.json. Format 1 has no measurements and no requirements; 1 and 2 name no repairs."""
        return cls(
            **{name: study[name] for name in ("id", "source", "study_uid", "score", "phases")},
            findings=tuple(map(Finding.from_json, study["findings"])),
            notes=tuple(Note(**each) for each in study["notes"]),
            breasts=tuple(BreastResult.from_json(each) for each in study["breasts"]),
            requirements=tuple(Requirement(**each) for each in study.get("requirements", [])),
            repairable=tuple(study.get("repairable", [])),
        )


def _code_first(remark: Finding | Note) -> dict[str, Any]:
    return {"code": remark.code, "side": remark.side, "message": remark.message} | asdict(remark)
