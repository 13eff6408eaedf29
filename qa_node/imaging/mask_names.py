"""Name a mask by what it outlines. Only words from a fixed list are used, since a file's name may be a patient's."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from qa_node.imaging.file_names import first_words, is_called_mask, simplified
from qa_node.imaging.volume_files import stem_of
from qa_node.runtime.identifiers import opaque_id

MASK = "Mask"

_ANATOMY = ("breast", "gland", "fgt", "tissue", "fat", "skin", "nipple", "muscle", "chest", "heart", "implant")
_ENHANCING = ("tumour", "lesion", "mass", "nme", "dcis", "roi", "node", "vessel", "necrosis", "oedema", "cyst")
_QUALIFIERS = ("left", "right", "benign", "malignant", "expert", "manual", "automatic", "consensus", "box")
_SPELLINGS = {
    "tumor": "tumour",
    "edema": "oedema",
    "auto": "automatic",
    "fibroglandular": "fgt",
    "dense": "fgt",
    "bbox": "box",
}
_DEFAULT_LABEL = re.compile(r"(?:segment|segmentation|label|mask)?_?\d*")  # as drawing programs name a new segment
_HASH_LENGTH = 7  # characters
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
    folder = path.parent.name if names_no_case(path.parent.name) and path.parent.name not in case_names else ""
    return known_words(f"{_without_case(stem_of(path), case_names)}_{folder}")


def words_of_segments(labels: Sequence[str], file_words: Sequence[str], case_names: Sequence[str]) -> list[list[str]]:
    """Returns the words that name each segment of one file. Equal labels get equal words in every case.

    A label that the known words do not tell from the others gets a keyed hash, since it may hold a patient's name.
    """
    texts = [_without_case(label, case_names) for label in labels]
    known = [known_words(text) for text in texts]
    qualifiers = [word for word in file_words if word not in (*_ANATOMY, *_ENHANCING)]
    named = []
    for text, words in zip(texts, known, strict=True):
        if len(labels) == 1 and not words and (file_words or _DEFAULT_LABEL.fullmatch(text)):
            named.append(list(file_words))
        else:
            is_clear = known.count(words) == 1 and (words or _DEFAULT_LABEL.fullmatch(text))
            named.append(
                list(dict.fromkeys([*words, *qualifiers, *([] if is_clear else [opaque_id(text)[:_HASH_LENGTH]])]))
            )
    return named


def says_nothing(label: str) -> bool:
    """Returns whether a segment has the label that a drawing program gives it, such as `Segment_2`."""
    return bool(_DEFAULT_LABEL.fullmatch(simplified(label)))


def _without_case(text: str, case_names: Sequence[str]) -> str:
    """Takes a case's name out of a text, wherever it stands. That is the start of a name, up to a word with a digit."""
    starts = {start for name in case_names for start in first_words(name) if re.search(r"\d[^_]*$", start)}
    text = f"_{simplified(text)}_"
    for start in sorted(starts, key=len, reverse=True):
        text = text.replace(f"_{start}_", "_")
    return text.strip("_")


def unique_name(words: Sequence[str], taken: Iterable[str]) -> str:
    """Returns a name such as `Mask` or `Mask_tumour`. If that is `taken`, a number is added."""
    name, taken = "_".join([MASK, *words]), list(taken)
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)


def outlines_anatomy(name: str) -> bool:
    """Returns whether the mask with this name outlines something that shows without contrast agent."""
    words = set(known_words(name))
    return bool(words.intersection(_ANATOMY)) and words.isdisjoint(_ENHANCING)
