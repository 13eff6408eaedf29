"""Read a volume file's name: which case it belongs to, and what it holds."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from qa_node.imaging.study import CompanionRole
from qa_node.settings import FileNames
from qa_node.taxonomy import Side

PhaseRole = Literal["pre", "post", "subtraction"]

_SIDE = re.compile(r"(?P<name>.*)[_ -](?P<side>left|right)", re.IGNORECASE)
# Here "sub" means a subject: "sub-01_pre" as in BIDS, "sub01_0", "sub1_post".
_SUBJECT = re.compile(r"^sub(?:-(?=[a-z\d]+_)|_?(?=\d\d+[_-]|\d[_-](?:pre|post|dyn|dce)))", re.IGNORECASE)
# Before or after a treatment is not before or after contrast.
_NOT_CONTRAST = r"(?!_?(?:treat|therap|chemo|nac|nat_|op(?:_|$)|surg|proc))"
_AGENT = r"(?:_?(?:contrast|kontrast|gad|gd|km|c)(?![a-z]))?"
_ORDINALS = {"1st": 1, "first": 1, "2nd": 2, "second": 2, "3rd": 3, "third": 3, "4th": 4, "fourth": 4, "5th": 5}
_ORDINAL = "|".join(_ORDINALS)


def whole_words(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern that matches whole words of lower-case text. A digit may touch the word, as in "post2"."""
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


_NUMBER = r"(?:_?(?P<number>\d{1,2})(?![\da-z]))?"
# These are tried in order: "post1_sub" is a subtraction.
_PHASE_WORDS: dict[PhaseRole, re.Pattern[str]] = {
    "subtraction": whole_words(rf"(?:(?:post_?)(?P<ordinal>\d)_)?(?:sub|subtraction|subtracted|subt){_NUMBER}"),
    "post": whole_words(rf"(?:(?P<ordinal>{_ORDINAL})_(?:post|pass)|post{_NOT_CONTRAST}){_AGENT}{_NUMBER}"),
    "pre": whole_words(rf"(?:pre{_NOT_CONTRAST}{_AGENT}|native?){_NUMBER}"),
}
_COMPANION_WORDS: dict[CompanionRole, re.Pattern[str]] = {
    "mask": whole_words(r"[a-z]*masks?|seg|segs|segmentations?|[a-z]*labels?|label_?map|gt|annotations?"),
    "t2": whole_words(r"t2(?:w|fs|tse)?(?!\d)|stir|tirm"),
    "diffusion": whole_words("dwi|adc|diffusion"),
    "projection": whole_words("mip"),
    "map": whole_words("ser|ktrans|map"),
    "t1": whole_words(r"t1w?(?!\d)"),
}
_OUTLINED_TISSUE = whole_words("tumou?rs?|lesions?|rois?|fgt")
_MASK_FOLDER = re.compile(r"(?:[a-z]+_)?(?:masks?|seg|segs|segmentations?|labels?|rois?|gt|annotations?)(?:_[a-z]+)?")
_COUNTER = re.compile(r"(?P<case>.*?)_?(?P<number>\d{1,4})")
_PHASE_COUNTERS = "dyn|dynamic|phase|ph|acq|aqc|tp|timepoint|frame"
_COUNTS_PHASES = re.compile(rf"(?<![a-z])(?:{_PHASE_COUNTERS})$")
_MAY_COUNT_PHASES = re.compile(r"(?:\d|(?:^|_)(?:dce|time|vol|volume|series))$")
_KIND_OF_SCAN = re.compile(rf"(?:(?:^|_)(?:{_PHASE_COUNTERS}|dce|t1w?|mri?|image|img))+$")


class PhaseName(NamedTuple):
    """One way to read a name. `number` is that of the post-contrast phase, and 0 for the pre-contrast one."""

    case: str
    role: PhaseRole
    number: int


class CountedName(NamedTuple):
    """A name that ends in a number. `is_phase` is True if a word such as "dyn" says that it counts phases."""

    case: str
    number: int
    is_phase: bool


def simplified(name: str) -> str:
    """Returns a name in lower case, with "_" between its words: "P01 T1-PostGad" becomes "p01_t1_post_gad"."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _SUBJECT.sub("subject_", name))
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def first_words(name: str) -> list[str]:
    """Returns a name's first words, the most words first: "p1_left_mask", "p1_left", "p1"."""
    words = simplified(name).split("_")
    return ["_".join(words[:count]) for count in range(len(words), 0, -1)]


def split_side(name: str) -> tuple[str, Side | None]:
    """Returns a name without an ending such as `_left`, and the side that this ending gives, or None."""
    match = _SIDE.fullmatch(name)
    if not match:
        return name, None
    return match["name"], "left" if match["side"].lower() == "left" else "right"


def phase_names(stem: str) -> list[PhaseName]:
    """Returns the ways to read a name that has a word such as "pre", "post" or "sub"; none if it has no such word.

    "post_2" is usually the second post-contrast phase, which is listed last. Beside "pre_2", 2 is the case.
    """
    name = simplified(stem)
    if _COMPANION_WORDS["mask"].search(name) or _COMPANION_WORDS["projection"].search(name):
        return []
    for role, pattern in _PHASE_WORDS.items():
        if not (match := pattern.search(name)):
            continue
        before, after = name[: match.start()], name[match.end() :]
        ordinal = match.groupdict().get("ordinal") or ""
        number = 0 if role == "pre" else _ORDINALS.get(ordinal) or int(ordinal or match["number"] or 1)
        usual = PhaseName(simplified(f"{before}_{after}"), role, number)
        if not match["number"]:
            return [usual]
        numbered_case = PhaseName(simplified(f"{before}_{match['number']}_{after}"), role, 0 if role == "pre" else 1)
        return [numbered_case, usual]
    return []


def counted_name(stem: str) -> CountedName | None:
    """Returns the case and the number of a name whose last number may count phases, or None.

    In "case_3" the number counts cases. It may count phases after a word such as "dyn", or after a case's own number.
    """
    name, side = split_side(simplified(stem))
    if not (match := _COUNTER.fullmatch(name)):
        return None
    is_phase = bool(_COUNTS_PHASES.search(match["case"]))
    if not (is_phase or _MAY_COUNT_PHASES.search(match["case"])):
        return None
    return CountedName(simplified(f"{match['case']}_{side or ''}"), int(match["number"]), is_phase)


def without_kind_of_scan(case: str) -> str:
    """Returns a case's name without last words such as "dce" or "t1", which the names of its companions lack."""
    return _KIND_OF_SCAN.sub("", case)


def companion_role(stem: str) -> CompanionRole | None:
    """Returns what a file is that is neither a phase nor a subtraction, if its name says so."""
    name = simplified(stem)
    role = next((role for role, pattern in _COMPANION_WORDS.items() if pattern.search(name)), None)
    return role or ("mask" if _OUTLINED_TISSUE.search(name) else None)


def has_case_number(stem: str) -> bool:
    """Returns whether a name has a number other than that of "T1" or "T2"."""
    return bool(re.search(r"\d", re.sub(r"(?<![a-z])t[12](?!\d)", "", simplified(stem))))


def is_called_mask(stem: str) -> bool:
    """Returns whether a name has a word such as "mask", "seg" or "label"."""
    return bool(_COMPANION_WORDS["mask"].search(simplified(stem)))


def is_mask_folder(name: str) -> bool:
    """Returns whether a folder has a name such as MAMA-MIA's "segmentations" or nnU-Net's "labelsTr"."""
    return bool(_MASK_FOLDER.fullmatch(simplified(name)))


def is_phase_folder(name: str) -> bool:
    """Returns whether a folder is named after one phase, as in `pre/case1.nii` and `post_1/case1.nii`."""
    return any(not each.case and each.role != "subtraction" for each in phase_names(name))


def is_only_a_role(stem: str) -> bool:
    """Returns whether a name says nothing but a role, as `Pre` and `T2` do. Any other name may be a patient's."""
    return any(not each.case for each in phase_names(stem)) or simplified(stem) in ("t1", "t2", "mask", "seg", "label")


def name_by_setting(stem: str, patterns: FileNames) -> PhaseName | None:
    """Returns how the user's own patterns read a name, or None."""
    roles: tuple[PhaseRole, ...] = ("subtraction", "pre", "post")
    for role in roles:
        if (pattern := getattr(patterns, role)) and (match := _compiled(pattern).fullmatch(stem)):
            parts = match.groupdict()
            return PhaseName(simplified(parts.get("case", "")), role, 0 if role == "pre" else int(parts.get("n") or 1))
    return None


@lru_cache(maxsize=8)
def _compiled(pattern: str) -> re.Pattern[str]:
    wildcards = {"{case}": "(?P<case>.+?)", "{n}": r"(?P<n>\d{1,6})", "*": ".*"}
    parts = re.split(r"(\{case\}|\{n\}|\*)", pattern)
    return re.compile("".join(wildcards.get(part) or re.escape(part) for part in parts), re.IGNORECASE)
