"""Recipes: which detector to build, and with what options. The shipped ones lie in `qa_node.models`."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module, resources
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from qa_node.detectors.base import Detector, DetectorContext
from qa_node.errors import UsageError, needs_extra

DEFAULT = "patchcore-pe-robust"
SIZES = ("quick", "small", "paper")

# kind -> class, in the module of that name, beside its Options. Imported on use: some take seconds to load.
_KINDS = {
    "histogram": "Histogram",
    "patchcore": "PatchCore",
    "ra": "ReversedAutoEncoder",
    "transformer": "TokenTransformer",
    "ddpm": "LatentDiffusion",
}


@dataclass(frozen=True)
class Recipe:
    name: str
    kind: str
    options: dict[str, Any]

    def _module(self) -> ModuleType:
        if self.kind not in _KINDS:
            raise UsageError(f"recipe {self.name}: the kind {self.kind!r} is not one of {', '.join(_KINDS)}")
        with needs_extra("research", f"the detector {self.name}"):
            return import_module(f"qa_node.detectors.{self.kind}")

    def checked_options(self) -> object:
        try:
            return TypeAdapter(self._module().Options).validate_python(self.options, extra="forbid")
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise UsageError(f"recipe {self.name}: {problems}") from None

    def build(self, context: DetectorContext) -> Detector:
        return getattr(self._module(), _KINDS[self.kind])(self.checked_options(), context)


def shipped() -> list[str]:
    files = resources.files("qa_node.models").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if re.fullmatch(r"[\w-]+\.toml", file.name))


def _read(name: str) -> dict[str, Any]:
    own = resources.files("qa_node.models") / f"{name.lower()}.toml"
    if not name.lower().endswith(".toml") and not own.is_file():
        raise UsageError(f"{name!r} is neither a TOML file nor one of the recipes {', '.join(shipped())}")
    file = Path(name) if name.lower().endswith(".toml") else own
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the recipe {name}: {error}") from None


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base.get(key, {}), value) if isinstance(value, dict) else value for key, value in changes.items()
    }


def _options(name: str, size: str, within: tuple[str, ...] = ()) -> dict[str, Any]:
    """A recipe's own keys over those of the one it `extends`, and its table for `size` over both."""
    if name in within:
        raise UsageError(f"the recipe {name} refers to itself")
    table = _read(name)
    own = _merged({key: value for key, value in table.items() if key not in SIZES}, table.get(size, {}))
    return _merged(_options(own.pop("extends"), size, (*within, name)), own) if "extends" in own else own


def load_recipes(names: Sequence[str], size: str = "small", backbone: str | None = None) -> list[Recipe]:
    """An ensemble's recipe lists its `members`. `backbone` replaces that of every PatchCore recipe."""
    recipes: dict[str, Recipe] = {}
    pending, seen = list(names), set()
    while pending:
        name = pending.pop(0)
        if name in seen:
            continue
        seen.add(name)
        options = _options(name, size)
        if "members" in options:
            pending += options["members"]
            continue
        kind = options.pop("kind", "")
        if backbone and kind == "patchcore":
            options["backbone"] = backbone
        short = re.sub(r"[^a-z0-9-]+", "-", Path(name).stem.lower())[:40]
        if recipes.setdefault(short, Recipe(short, kind, options)).options != options:
            raise UsageError(f"two different recipes are called {short}; rename one")
    if not recipes:
        raise UsageError("the recipes name no detector")
    return list(recipes.values())
