"""Protocol requirements: read a profile's `[requirements]` table, and compare a study with it (docs/quality.md)."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, StrictBool, TypeAdapter, ValidationError

from qa_node.errors import UsageError
from qa_node.quality.acquisition import UNKNOWN, Acquisition, Range
from qa_node.results import Requirement
from qa_node.taxonomy import Code, Finding

_DECIMALS = 2  # numbers are compared as they are shown, so that 3.0000001 mm meets a limit of 3 mm


class Kind(NamedTuple):
    """One key of the table. Its value is compared with `attribute` of `Acquisition`, in the way that `test` says."""

    title: str
    attribute: str
    test: Literal["at most", "at least", "one of", "is true"]
    unit: str = ""

    @property
    def ucum(self) -> str:
        """The unit's code in UCUM, as DICOM needs it."""
        return self.unit or "1"


KINDS = {
    "t2_series": Kind("T2-weighted series", "has_t2", "is true"),
    "diffusion_series": Kind("Diffusion series", "has_diffusion", "is true"),
    "subtraction_series": Kind("Subtraction series", "has_subtraction", "is true"),
    "min_field_tesla": Kind("Field strength", "field_tesla", "at least", "T"),
    "max_field_tesla": Kind("Field strength", "field_tesla", "at most", "T"),
    "planes": Kind("Plane", "plane", "one of"),
    "max_slice_thickness_mm": Kind("Slice thickness", "slice_thickness_mm", "at most", "mm"),
    "max_slice_gap_mm": Kind("Slice gap", "slice_gap_mm", "at most", "mm"),
    "max_pixel_mm": Kind("Acquired pixel size", "pixel_mm", "at most", "mm"),
    "min_post_contrast_phases": Kind("Post-contrast phases", "post_contrast_phases", "at least"),
    "max_early_phase_seconds": Kind("Injection to the end of the early phase", "early_phase_seconds", "at most", "s"),
    "max_phase_interval_seconds": Kind("First to second post-contrast phase", "phase_interval_seconds", "at most", "s"),
    "min_last_phase_seconds": Kind("First to last post-contrast phase", "last_phase_seconds", "at least", "s"),
    "same_technique": Kind("Same technique in all phases", "same_technique", "is true"),
    "fat_suppression": Kind("Fat suppression", "fat_suppressed", "is true"),
    "fat_suppression_or_subtraction": Kind(
        "Fat suppression or a subtraction", "fat_suppressed_or_subtracted", "is true"
    ),
    "both_breasts": Kind("Both breasts", "both_breasts", "is true"),
}

# While a study is still being scanned, a later series may yet meet these.
NEED_WHOLE_STUDY = frozenset(
    {
        "t2_series",
        "diffusion_series",
        "subtraction_series",
        "min_post_contrast_phases",
        "min_last_phase_seconds",
        "fat_suppression_or_subtraction",
        "both_breasts",
    }
)


def _lower_case_list(value: object) -> object:
    """Accepts one word in place of a list, and any letter case."""
    words = [value] if isinstance(value, str) else value
    return [str(word).strip().lower() for word in words] if isinstance(words, list) else value


_Number = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
_Planes = Annotated[
    list[Literal["axial", "sagittal", "coronal"]], BeforeValidator(_lower_case_list), Field(min_length=1)
]
_TYPES: dict[str, Any] = {"at most": _Number, "at least": _Number, "one of": _Planes, "is true": StrictBool}


def parse_requirements(table: Mapping[str, Any], profile: object) -> dict[str, Any]:
    """Returns the table with valid values, in the order of KINDS. Raises UsageError, which names `profile`.

    A key that is set to `false` is left out. So a profile can drop a requirement of the profile that it extends.
    """
    if unknown := sorted(set(table) - set(KINDS)):
        raise UsageError(f"wrong profile {profile}: {unknown[0]!r} is no requirement; there are {', '.join(KINDS)}")
    required = {}
    for name, kind in KINDS.items():
        if table.get(name, False) is False:
            continue
        try:
            required[name] = TypeAdapter(_TYPES[kind.test]).validate_python(table[name])
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise UsageError(f"wrong profile {profile}: requirements.{name} = {table[name]!r}: {problem}") from None
    if required.get("min_field_tesla", 0) > required.get("max_field_tesla", math.inf):
        raise UsageError(f"wrong profile {profile}: min_field_tesla is above max_field_tesla")
    return required


def compare(required: Mapping[str, Any], acquisitions: Sequence[Acquisition]) -> tuple[Requirement, ...]:
    """Compares a study with each requirement. `required` comes from `parse_requirements`.

    A study has two acquisitions if each breast was scanned by itself, and then the worse one counts. It has none if it
    could not be assessed, and then everything is unknown.
    """
    worst_first = [False, None, True]
    requirements = []
    for name, value in required.items():
        results = [_compare_one(name, value, acquisition) for acquisition in acquisitions or [Acquisition()]]
        requirements.append(min(results, key=lambda result: worst_first.index(result.met)))
    return tuple(requirements)


def _compare_one(name: str, required: Any, acquisition: Acquisition) -> Requirement:
    kind = KINDS[name]
    measured = getattr(acquisition, kind.attribute)
    if measured is None or measured == UNKNOWN:
        return Requirement(name, required, None, None)
    if kind.test == "is true":
        return Requirement(name, required, measured, measured)
    if kind.test == "one of":
        return Requirement(name, required, measured, measured in required)
    known = Range(round(measured.low, _DECIMALS), round(measured.high, _DECIMALS))
    ends_that_meet = [end <= required if kind.test == "at most" else end >= required for end in known]
    met = all(ends_that_meet) if len(set(ends_that_meet)) == 1 else None
    return Requirement(name, required, _number_or_bounds(known), met)


def _number_or_bounds(known: Range) -> float | str:
    if known.low == known.high:
        return known.low
    if known.high == math.inf:
        return f"at least {known.low:g}"
    return f"at most {known.high:g}" if known.low == 0 else f"{known.low:g} to {known.high:g}"


def in_words(requirement: Requirement) -> tuple[str, str, str]:
    """Returns the title, what is required and what was measured, such as "Slice thickness", "at most 3 mm", "5 mm"."""
    kind = KINDS[requirement.name]

    def text(value: Any) -> str:
        if value is None:
            return "unknown"
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, list):
            return " or ".join(value)
        return f"{value if isinstance(value, str) else format(value, 'g')} {kind.unit}".strip()

    is_limit = kind.test in ("at most", "at least")
    required = f"{kind.test} {text(requirement.required)}" if is_limit else text(requirement.required)
    return kind.title, required, text(requirement.measured)


def violations(requirements: Sequence[Requirement], profile_name: str) -> list[Finding]:
    """Returns a finding for each requirement that is not met. One that is unknown gives none."""
    findings = []
    for requirement in requirements:
        if requirement.met is False:
            title, required, measured = in_words(requirement)
            message = (
                f"The protocol does not meet the profile {profile_name}. {title}: {measured} (required: {required})."
            )
            value, limit = _if_number(requirement.measured), _if_number(requirement.required)
            findings.append(
                Finding(Code.PROTOCOL_VIOLATION, message, measurement=requirement.name, value=value, limit=limit)
            )
    return findings


def _if_number(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None
