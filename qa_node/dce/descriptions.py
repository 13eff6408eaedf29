"""Read what a series description says about the contrast agent and the sequence.

Only whole words count: "2nd" does not hold the word "nd".
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from qa_node.imaging.file_names import whole_words
from qa_node.imaging.series import Stack

ContrastTiming = Literal["pre", "post", "both"]

LATE = 99  # the phase number of a series that is only called "delayed" or "late"


def normalised(description: str) -> str:
    """Returns the text in lower case, with spaces in place of punctuation.

    Words that were typed as one are separated: "eThrivePost" becomes "ethrive post", and "3DPREGAD" "3d pregad".
    """
    text = re.sub(r"(?<=[a-z]{2})(?=Pre|Post|PRE|POST|SUB|Sub|MIP)", " ", description).lower()
    text = re.sub(r"(3d|ax|sag|fs|t1)(?=pre|post)|([a-z])(?=(?:pre|post)(?:gad|cont))", r"\1\2 ", text)
    return " ".join(re.sub(r"[^\w+:/=#]|_", " ", text).split())


_AGENT = r"gad\w*|gd|km|contrast\w*|kontrast\w*|cont?|cm|inj\w*"
# "pre", "mask", "nativ", "ohne KM"; but not "pre sat" or "prescan norm".
_PRE = whole_words(
    rf"pr[eé](?! ?(?:sat|scan norm))(?: ?(?:{_AGENT}))?|mask|nati(?:ve?|f)|baseline|plain|unenhanced|leer"
    rf"|(?:non?|without|w/?o|before|sans|sin|sem|senza|ohne|vor|zonder) ?(?:{_AGENT})"
)
# "post", "post gad", "nach KM".
_POST = whole_words(rf"p[oó]s(?:ts?)?x?(?: ?(?:{_AGENT}))?|pg|(?:after|nach|apr[eè]s) (?:{_AGENT})")
# "delayed", "spät"; but not "no delay" or "30 sec delay", which describe the start of a run.
_LATE = whole_words(r"(?<!no )(?<!sec )(?<!\ds )(?<!\dsec )delay|delayed|late|tardi\w+|sp(?:ae|ä)t")
# "+C", "C+", "with Gd".
_WITH_AGENT = re.compile(rf"\+ ?c(?![a-z])|(?<![a-z])(?:c ?\+|(?:with |w/ ?|mit |avec )?(?:{_AGENT})(?![a-z]))")
# "1+5" (one phase before the injection and five after it) and "w/wo".
_WHOLE_RUN = re.compile(r"(?<![\d.])1 ?\+ ?\d|(?<![a-z])(?:w/wo|wo/w)(?![a-z])")
_ORDINAL_WORDS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5}
# "Ph1/", "2nd", "second", "post 2"; but not "30 second" or "post 2 min".
_PHASE_NUMBER = re.compile(
    r"(?<![a-z\d])(?:ph ?(?P<ge_prefix>\d+) ?/"
    r"|(?P<ordinal>\d+) ?(?:st|nd|rd|th)(?![a-z])"
    r"|(?<!\d )(?P<word>first|second|third|fourth|fifth)(?![a-z]))"
    r"|(?<![a-z])post(?: ?(?:gad|gd|contrast))? ?#?(?P<after_post>\d)(?![\da-z]| ?(?:min|mm|sec|\d))"
)
# "TT=42.5s", which Siemens adds to each frame of a TWIST run.
_SECONDS = re.compile(r"tt= ?(\d+)(?: \d+)? ?s")
# A number at the end: "dyn 3", "phase2", "6 min".
_COUNTER = re.compile(r"(?:(?<![\w=/])|(?<=dyn)|(?<=dynamic)|(?<=phase)|(?<=dce))#?\d{1,2}(?: ?min\w*)?$")
# Words that may differ between the phases of one run.
_IGNORED = whole_words(r"pass?|run|phase|repeat\w*|rpt|redo|test|again|early|immediate|x|and|\+")
_DURATION = re.compile(r"\d ?min\w* ?post|post ?\d+ ?min")
_DYNAMIC = re.compile(r"d[yi]n|dce|multi ?phase|(?<![a-z])(?:mph?|perf\w*)(?![a-z])")
_ULTRAFAST = whole_words(r"twist|disco|u(?:ltra)? ?fast|grasp|4d|tricks")
_FAT_SUPPRESSION = whole_words(r"fs|fat ?(?:sat|supp?)\w*|spai?r|vibrant|e?thrive|special")
_NO_FAT_SUPPRESSION = whole_words(r"(?:no[nt]?|without|w/?o|ohne) ?(?:fs|fat ?(?:sat|supp?)\w*|sat|spair)|nfs")


class ParsedDescription(NamedTuple):
    """What a series description says.

    Attributes:
        stem: The words that remain without those about timing. The phases of one run have the same stem.
        timing: Whether the series is called pre-contrast, post-contrast or both; None if it is called neither.
        post_number: Which post-contrast phase it is, counted from 1; LATE if it is only called delayed.
        with_agent: Whether it has "+C", "Gd" or the like. Some sites put that on the pre-contrast phase too.
        counter: A number or a time at its end. It can order series, but does not say which is pre-contrast.
        seconds: The time since the start of the run, if the description gives it.
        states_duration: Whether it gives minutes beside "post", as in "8minPost".
        dynamic: Whether it has a word for a dynamic run, such as "dyn" or "DCE".
        ultrafast: Whether it names an ultrafast sequence.
        fat_suppression: Whether it names fat suppression, or a sequence that always has it.
        no_fat_suppression: Whether it says that fat is not suppressed.
    """

    stem: frozenset[str]
    timing: ContrastTiming | None
    post_number: int | None
    with_agent: bool
    counter: int | None
    seconds: int | None
    states_duration: bool
    dynamic: bool
    ultrafast: bool
    fat_suppression: bool
    no_fat_suppression: bool


def description_of(stack: Stack) -> ParsedDescription:
    """Returns what the stack's series description says."""
    return parse_description(stack.header.description)


@lru_cache(maxsize=4096)
def parse_description(description: str) -> ParsedDescription:
    """Returns what a series description says."""
    text = normalised(description)
    timing, post_number = _contrast_timing(text)
    rest = text
    for pattern in (_SECONDS, _PHASE_NUMBER, _PRE, _POST, _LATE, _WITH_AGENT):
        rest = pattern.sub(" ", rest)
    rest = rest.strip()
    seconds = counter = None
    if match := _SECONDS.search(text):
        seconds = counter = int(match[1])
    elif match := _COUNTER.search(rest):
        counter = int(re.sub(r"\D", "", match[0]))
    rest = _IGNORED.sub(" ", _COUNTER.sub(" ", rest))
    return ParsedDescription(
        stem=frozenset(re.findall(r"\w+", rest)),
        timing=timing,
        post_number=post_number,
        with_agent=bool(_WITH_AGENT.search(_PRE.sub(" ", text))),
        counter=counter,
        seconds=seconds,
        states_duration=bool(_DURATION.search(text)),
        dynamic=bool(_DYNAMIC.search(text)),
        ultrafast=bool(_ULTRAFAST.search(text)),
        fat_suppression=bool(_FAT_SUPPRESSION.search(text)),
        no_fat_suppression=bool(_NO_FAT_SUPPRESSION.search(text)),
    )


def _contrast_timing(text: str) -> tuple[ContrastTiming | None, int | None]:
    """Returns `timing` and `post_number` of a normalised description."""
    pre, post, numbered = _PRE.search(text), _POST.search(text), _PHASE_NUMBER.search(text)
    if numbered and numbered["ge_prefix"]:
        # GE puts "Ph1/" before the whole name of the pre-contrast series, even if that name holds "pre".
        return "post", int(numbered["ge_prefix"])
    if (pre and post) or _WHOLE_RUN.search(text):
        return "both", None
    if pre:
        return "pre", None
    if numbered and numbered["word"]:
        return "post", _ORDINAL_WORDS[numbered["word"]]
    if numbered:
        return "post", int(numbered["ordinal"] or numbered["after_post"])
    if _LATE.search(text):
        return "post", LATE
    return ("post" if post else None), None
