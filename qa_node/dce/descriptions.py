"""What a series description says about contrast timing. Only whole words count: "2nd" holds no "nd"."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

LATE = 99


def words(pattern: str) -> re.Pattern[str]:
    """Matches in `normalised` text where no letter touches it; digits may, as in "post2"."""
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


def normalised(description: str) -> str:
    """Lower case, with punctuation as spaces, and words parted that were typed as one ("3DPREGAD", "eThrivePost")."""
    text = re.sub(r"(?<=[a-z]{2})(?=Pre|Post|PRE|POST|SUB|Sub|MIP)", " ", description).lower()
    text = re.sub(r"(3d|ax|sag|fs|t1)(?=pre|post)|([a-z])(?=(?:pre|post)(?:gad|cont))", r"\1\2 ", text)
    return " ".join(re.sub(r"[^\w+:/=#]|_", " ", text).split())


_AGENT = r"gad\w*|gd|km|contrast\w*|kontrast\w*|cont?|cm|inj\w*"
_PRE = words(
    rf"pr[eé](?! ?(?:sat|scan norm))(?: ?(?:{_AGENT}))?|mask|nati(?:ve?|f)|baseline|plain|unenhanced|leer"
    rf"|(?:non?|without|w/?o|before|sans|sin|sem|senza|ohne|vor|zonder) ?(?:{_AGENT})"
)
_POST = words(rf"p[oó]s(?:ts?)?x?(?: ?(?:{_AGENT}))?|pg|(?:after|nach|apr[eè]s) (?:{_AGENT})")
_LATE = words(r"(?<!no )(?<!sec )(?<!\ds )(?<!\dsec )delay|delayed|late|tardi\w+|sp(?:ae|ä)t")
_WITH_AGENT = re.compile(rf"\+ ?c(?![a-z])|(?<![a-z])(?:c ?\+|(?:with |w/ ?|mit |avec )?(?:{_AGENT})(?![a-z]))")
_COUNTED_RUN = re.compile(r"(?<![\d.])1 ?\+ ?\d|(?<![a-z])(?:w/wo|wo/w)(?![a-z])")
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
_ORDINAL = re.compile(
    r"(?<![a-z\d])(?:ph ?(\d+) ?/|(\d+) ?(?:st|nd|rd|th)(?![a-z])|(?<!\d )(first|second|third|fourth|fifth)(?![a-z]))"
    r"|(?<![a-z])post(?: ?(?:gad|gd|contrast))? ?#?(\d)(?![\da-z]| ?(?:min|mm|sec|\d))"
)
_SECONDS = re.compile(r"tt= ?(\d+)(?: \d+)? ?s")
_COUNTER = re.compile(r"(?:(?<![\w=/])|(?<=dyn)|(?<=dynamic)|(?<=phase)|(?<=dce))#?\d{1,2}(?: ?min\w*)?$")
_FILLER = words(r"pass?|run|phase|repeat\w*|rpt|redo|test|again|early|immediate|x|and|\+")
_DYNAMIC = re.compile(r"d[yi]n|dce|multi ?phase|(?<![a-z])(?:mph?|perf\w*)(?![a-z])")
_FAST = words(r"twist|disco|u(?:ltra)? ?fast|grasp|4d|tricks")
_NO_FAT_SUPPRESSION = words(r"(?:no[nt]?|without|w/?o|ohne) ?(?:fs|fat ?(?:sat|supp?)\w*|sat|spair)|nfs")


class ParsedDescription(NamedTuple):
    """`stem` is what remains without the timing words: the phases of one run share it."""

    stem: frozenset[str]
    timing: Literal["pre", "post", "both"] | None
    ordinal: int | None  # which post-contrast phase; LATE for one only called delayed
    with_agent: bool  # "+C" or "Gd": sites put these on a whole run, its pre-contrast phase included
    counter: int | None  # a trailing number or a time, good for ordering only
    seconds: int | None
    dynamic: bool
    fast: bool
    no_fat_suppression: bool


@lru_cache(maxsize=4096)
def parse_description(description: str) -> ParsedDescription:
    text = normalised(description)
    pre, post, late = _PRE.search(text), _POST.search(text), _LATE.search(text)
    ordinal = None
    timing: Literal["pre", "post", "both"] | None = None
    numbered = _ORDINAL.search(text)
    if numbered and numbered[1]:  # GE puts "Ph1/" before the whole name of the pre-contrast series
        timing, ordinal = "post", int(numbered[1])
    elif (pre and post) or _COUNTED_RUN.search(text):
        timing = "both"
    elif pre:
        timing = "pre"
    elif numbered:
        timing, ordinal = "post", _ORDINALS.get(numbered[3]) or int(numbered[2] or numbered[4])
    elif post or late:
        timing, ordinal = "post", LATE if late else None
    seconds = _SECONDS.search(text)
    rest = text
    for pattern in (_SECONDS, _ORDINAL, _PRE, _POST, _LATE, _WITH_AGENT):
        rest = pattern.sub(" ", rest)
    counter = _COUNTER.search(rest.strip())
    rest = _FILLER.sub(" ", _COUNTER.sub(" ", rest.strip()))
    return ParsedDescription(
        stem=frozenset(re.findall(r"\w+", rest)),
        timing=timing,
        ordinal=ordinal,
        with_agent=bool(_WITH_AGENT.search(_PRE.sub(" ", text))),
        counter=int(seconds[1]) if seconds else int(re.sub(r"\D", "", counter[0])) if counter else None,
        seconds=int(seconds[1]) if seconds else None,
        dynamic=bool(_DYNAMIC.search(text)),
        fast=bool(_FAST.search(text)),
        no_fat_suppression=bool(_NO_FAT_SUPPRESSION.search(text)),
    )
