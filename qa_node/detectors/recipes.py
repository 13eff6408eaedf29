"""Recipes: TOML files that say which detector to build, and with what options.

The shipped recipes are in `qa_node.models`.
"""

import pkgutil
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from qa_node.detectors.base import Detector, DetectorContext, DetectorInput, Lazy, Need
from qa_node.detectors.foreign_code import import_code, is_code_name, source_digest
from qa_node.errors import UsageError, needs_extra

DEFAULT = "default"
DEFAULT_WITH_BACKBONE = "patchcore-pe-robust"  # the default detector has no backbone to replace
SIZES = ("quick", "small", "paper")
FUSIONS = ("mean", "highest")

# Some of these take seconds to import, so a class is imported only when a recipe needs it.
_CLASSES = {
    "tiles": "qa_node.detectors.tiles.detector:TileDetector",
    "histogram": "qa_node.detectors.histogram:Histogram",
    "patchcore": "qa_node.detectors.patchcore:PatchCore",
    "patchcore-phases": "qa_node.detectors.phase_patchcore:PhasePatchCore",
    "ra": "qa_node.detectors.ra:ReversedAutoEncoder",
    "transformer": "qa_node.detectors.transformer:TokenTransformer",
    "ddpm": "qa_node.detectors.ddpm:LatentDiffusion",
}

# The part of a `DetectorInput` that each of these kinds takes. All others take the crop.
_NEEDS = {"tiles": Need.FEATURES, "patchcore-phases": Need.SLICES}


@dataclass(frozen=True)
class Recipe:
    """One detector: its name in results, its kind, and the options as the TOML file gives them.

    `fusion` is that of the ensemble that lists it: how that joins the scores of its members.
    """

    name: str
    kind: str
    options: dict[str, Any]
    fusion: str = "mean"

    @property
    def needs(self) -> Need:
        """What the detector needs to score a breast."""
        return _NEEDS.get(self.kind, Need.CROP)

    def source_digests(self) -> list[str | None]:
        """Returns the `source_digest` of each class or function of another package that it names."""
        return [source_digest(name) for name in (self.kind, self.options.get("backbone", "")) if is_code_name(name)]

    def parts_of(self, inputs: Sequence[DetectorInput]) -> Sequence[Any]:
        """Returns the part of each input that the detector takes. An input is read only when its part is used."""

        def part(index: int) -> object:
            breast = inputs[index]
            return {Need.CROP: breast.crop, Need.FEATURES: breast.features, Need.SLICES: breast.slices}[self.needs]

        return Lazy([partial(part, index) for index in range(len(inputs))])

    def _class(self, context: DetectorContext) -> type[Detector]:
        if is_code_name(self.kind):
            found = import_code(self.kind, context)
            if not (isinstance(found, type) and issubclass(found, Detector)):
                raise UsageError(f"recipe {self.name}: {self.kind} is not a subclass of qa_node.Detector")
            if missing := sorted(found.__abstractmethods__):
                raise UsageError(f"recipe {self.name}: {self.kind} lacks the methods {', '.join(missing)}")
            return found
        if self.kind not in _CLASSES:
            kinds = ", ".join(_CLASSES)
            raise UsageError(f"recipe {self.name}: the kind {self.kind!r} is not one of {kinds}, or module:Class")
        with needs_extra("research", f"the detector {self.name}"):
            return pkgutil.resolve_name(_CLASSES[self.kind])

    def checked_options(self) -> object:
        """Returns the kind's `Options`. Raises UsageError for a key that is missing, unknown or of the wrong type."""
        try:
            return TypeAdapter(self._class(DetectorContext()).Options).validate_python(self.options, extra="forbid")
        except ValidationError as error:
            problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise UsageError(f"recipe {self.name}: {problems}") from None

    def build(self, context: DetectorContext) -> Detector:
        """Returns the detector, not yet fitted."""
        detector_class = self._class(context)
        return detector_class(self.checked_options(), context)


def shipped() -> list[str]:
    """Returns the names of the recipes that come with qa-node."""
    files = resources.files("qa_node.models").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if re.fullmatch(r"[\w-]+\.toml", file.name))


def load_recipes(names: Sequence[str], size: str = "small", backbone: str | None = None) -> list[Recipe]:
    """Reads recipes at one of SIZES. Each of `names` is a shipped recipe or the path of a TOML file.

    A recipe that lists `members` stands for those. `backbone` replaces the backbone of every PatchCore recipe.
    """
    recipes: dict[str, Recipe] = {}
    pending, seen = [(name, "mean") for name in names], set()
    while pending:
        name, fusion = pending.pop(0)
        if (name, fusion) in seen:
            continue
        seen.add((name, fusion))
        options = _options(name, size)
        if "members" in options:
            if (fusion := options.get("fusion", fusion)) not in FUSIONS:
                raise UsageError(f"recipe {name}: fusion must be {' or '.join(FUSIONS)}")
            pending += [(member, fusion) for member in options["members"]]
            continue
        kind = options.pop("kind", "")
        if backbone and kind == "patchcore":
            options["backbone"] = backbone
        short_name = name_in_results(name)
        if short_name in recipes and recipes[short_name].options != options:
            raise UsageError(f"two different recipes are called {short_name}; rename one")
        recipes[short_name] = Recipe(short_name, kind, options, fusion)
    if not recipes:
        raise UsageError("the recipes name no detector")
    return list(recipes.values())


def name_in_results(name_or_path: str) -> str:
    """Returns the name under which results list a recipe."""
    return re.sub(r"[^a-z0-9-]+", "-", Path(name_or_path).stem.lower())[:40]


def _options(name: str, size: str, extended_by: tuple[str, ...] = ()) -> dict[str, Any]:
    """Returns a recipe's keys. Its table for `size` overrides its other keys, and those override what it `extends`."""
    if name in extended_by:
        raise UsageError(f"the recipe {name} refers to itself")
    table = _read(name)
    for_all_sizes = {key: value for key, value in table.items() if key not in SIZES}
    options = _merged(for_all_sizes, table.get(size, {}))
    if "extends" not in options:
        return options
    base = _options(options.pop("extends"), size, (*extended_by, name))
    return _merged(base, options)


def _read(name: str) -> dict[str, Any]:
    is_path = name.lower().endswith(".toml")
    file = Path(name) if is_path else resources.files("qa_node.models") / f"{name.lower()}.toml"
    if not is_path and not file.is_file():
        raise UsageError(f"{name!r} is neither a TOML file nor one of the recipes {', '.join(shipped())}")
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the recipe {name}: {error}") from None


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Returns `base` with `changes` applied, also inside nested tables."""
    merged = dict(base)
    for key, value in changes.items():
        merged[key] = _merged(base.get(key, {}), value) if isinstance(value, dict) else value
    return merged
