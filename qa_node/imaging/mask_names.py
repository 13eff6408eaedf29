"""Name a mask by what it outlines. Only words from a fixed list are used, since a file's name may be a patient's."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from qa_node.imaging.file_names import is_called_mask, simplified
from qa_node.imaging.volume_files import stem_of

MASK = "Mask"

_ANATOMY = ("breast", "gland", "fgt", "tissue", "fat", "skin", "nipple", "muscle", "chest", "heart", "implant")
_ENHANCING = ("tumour", "lesion", "mass", "nme", "dcis", "roi", "node", "vessel", "necrosis", "oedema", "cyst")
_QUALIFIERS = ("left", "right", "benign", "malignant", "expert", "manual", "automatic", "consensus", "box")
_SPELLINGS = {"tumor": "tumour", "edema": "oedema", "auto": "automatic", "fibroglandular": "fgt", "bbox": "box"}
_NUMBERED = re.compile(r"(?<![a-z])(?:reader|rater|observer|annotator)_?(\d)(?!\d)")


def known_words(text: str) -> list[str]:
    """Returns the words of a text that say what a mask outlines, or who drew it."""
    name = simplified(text)
    words = [word for each in re.findall("[a-z]+", name) if (word := _known(each))]
    return list(dict.fromkeys([*words, *(f"reader{number}" for number in _NUMBERED.findall(name))]))


def _known(word: str) -> str | None:
    spellings = (_SPELLINGS.get(each, each) for each in (word, word.removesuffix("s")))
    return next((each for each in spellings if each in (*_ANATOMY, *_ENHANCING, *_QUALIFIERS)), None)


def names_no_case(text: str) -> bool:
    """Returns whether a name only says what a mask outlines, as `tumour_mask` and `expert` do."""
    words = _NUMBERED.sub("", simplified(text)).split("_")
    return all(_known(word) or is_called_mask(word) for word in words if word)


def words_of_file(path: Path, case_names: Sequence[str]) -> list[str]:
    """Returns the known words in the names of a mask's file and folder. `case_names` are those of the case's images.

    The name of the case does not count, so `Breast_MRI_001_mask` is no mask of the breast.
    """
    words = simplified(stem_of(path)).split("_")
    starts = (_shared_start(words, simplified(name).split("_")) for name in case_names)
    case_length = max((len(start) for start in starts if re.search(r"\d", "".join(start))), default=0)
    folder = path.parent.name if names_no_case(path.parent.name) and path.parent.name not in case_names else ""
    return known_words("_".join([*words[case_length:], folder]))


def _shared_start(words: Sequence[str], others: Sequence[str]) -> list[str]:
    return [word for word, _ in takewhile(lambda pair: pair[0] == pair[1], zip(words, others, strict=False))]


def unique_name(words: Sequence[str], taken: Iterable[str]) -> str:
    """Returns a name such as `Mask` or `Mask_tumour`. If that is `taken`, a number is added."""
    name, taken = "_".join([MASK, *words]), list(taken)
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def outlines_anatomy(name: str) -> bool:
    """Returns whether the mask with this name outlines something that shows without contrast agent."""
    words = set(known_words(name))
    return bool(words.intersection(_ANATOMY)) and words.isdisjoint(_ENHANCING)
