"""Profiles: TOML files with the limits and parameters of the measurements, and any protocol requirements."""

import hashlib
import tomllib
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from qa_node.errors import UsageError
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.requirements import parse_requirements
from qa_node.quality.score import to_score
from qa_node.taxonomy import GRADES, Code

DEFAULT = "default"
_SHIPPED = Path(str(resources.files("qa_node.models"))) / "profiles"
_MAX_EXTENDS = 8


class Limit(BaseModel):
    """A value at or beyond `minor` gives a note, and one at or beyond `major` a finding. Either may be absent.

    `typical` is the value of a normal scan. It sets the scale of the score, and changes no verdict.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    code: Code
    typical: FiniteFloat
    minor: FiniteFloat | None = None
    major: FiniteFloat | None = None
    reason: str
    higher_is_worse: bool

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        levels = [level for level in (self.typical, self.minor, self.major) if level is not None]
        if levels != sorted(set(levels), reverse=not self.higher_is_worse):
            order = "rise" if self.higher_is_worse else "fall"
            raise ValueError(f"typical, minor and major must {order} in this order; they are {levels}")
        if self.code not in GRADES:
            raise ValueError(f"{self.code} is not a fault of an image")
        return self

    def level(self, value: float) -> Literal["minor", "major"] | None:
        """Returns the worst level that `value` reaches."""
        sign = 1 if self.higher_is_worse else -1
        if self.major is not None and sign * value >= sign * self.major:
            return "major"
        if self.minor is not None and sign * value >= sign * self.minor:
            return "minor"
        return None

    def score(self, value: float | None) -> float:
        """Returns `value` on the common scale from 0 to 1; 0 without a value or without a major limit."""
        return 0.0 if value is None or self.major is None else to_score(value, typical=self.typical, limit=self.major)


class Profile(BaseModel):
    """`limits` is keyed by the names of measurements. `parameters` and `requirements` are the file's tables."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    limits: dict[str, Limit]
    parameters: dict[str, Annotated[FiniteFloat, Field(gt=0)]]
    requirements: dict[str, Any] = Field(default_factory=dict)

    @property
    def digest(self) -> str:
        """Changes with any limit, parameter or requirement, and not with the name or a reason."""
        deciding = self.model_dump_json(exclude={"name": True, "limits": {"__all__": {"reason"}}})
        return hashlib.sha256(deciding.encode()).hexdigest()


def load_profile(name_or_path: str | Path = DEFAULT) -> Profile:
    """Reads a shipped profile by its name, or a user's file. Raises UsageError if it cannot be used."""
    path = _locate(str(name_or_path), Path())
    table = _read(path, _MAX_EXTENDS)
    limits = {}
    for name, values in table["limits"].items():
        if name not in MEASUREMENTS:
            raise UsageError(f"the profile {path} has a limit for {name!r}, which is not a measurement")
        levels = {key: value for key, value in values.items() if value is not False}  # `false` removes a level
        limits[name] = levels | {"higher_is_worse": MEASUREMENTS[name].higher_is_worse}
    requirements = parse_requirements(table.get("requirements", {}), path)
    try:
        return Profile.model_validate({"name": path.stem} | table | {"limits": limits, "requirements": requirements})
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise UsageError(f"wrong profile {path}: {'; '.join(problems)}") from None


@cache
def default_profile() -> Profile:
    """The shipped default, read once. Do not change it."""
    return load_profile()


def _locate(name_or_path: str, folder: Path) -> Path:
    """A path is relative to `folder`."""
    shipped = {path.stem: path for path in _SHIPPED.glob("*.toml")}
    path = shipped.get(name_or_path.lower(), folder / name_or_path)
    if not path.is_file():
        raise UsageError(f"the profile {name_or_path!r} is no file, and none of {', '.join(sorted(shipped))}")
    return path


def _read(path: Path, extends_left: int) -> dict[str, Any]:
    """A file's table, laid over that of the profile that it extends. Every profile extends the default one."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the profile {path}: {error}") from None
    if path == _SHIPPED / f"{DEFAULT}.toml":
        return table
    if not extends_left:
        raise UsageError(f"the profile {path} extends itself, or more than {_MAX_EXTENDS} others")
    base = _read(_locate(str(table.pop("extends", DEFAULT)), path.parent), extends_left - 1)
    base.pop("name", None)
    try:
        changed = {name: base["limits"].get(name, {}) | values for name, values in table.get("limits", {}).items()}
        requirements = base.get("requirements", {}) | table.get("requirements", {})
        parameters = base["parameters"] | table.get("parameters", {})
    except (AttributeError, TypeError):
        raise UsageError(f"wrong profile {path}: write tables such as [limits.motion_mm] and [requirements]") from None
    if unknown := parameters.keys() - base["parameters"].keys():
        raise UsageError(f"the profile {path} sets {min(unknown)!r}, which is not a parameter")
    return table | {"limits": base["limits"] | changed, "parameters": parameters, "requirements": requirements}
