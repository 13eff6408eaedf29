"""What kind of image a stack holds, judged by its own header alone."""

import re
from enum import StrEnum
from typing import NamedTuple

from qa_node.dce.descriptions import normalised, parse_description, words
from qa_node.imaging.series import Series, Stack

MIN_SLICES = 4


class Role(StrEnum):
    """In the order in which they speak for a series that holds several."""

    DYNAMIC = "dynamic"
    PRE = "pre"
    POST = "post"
    LATER_POST = "later_post"
    T1 = "t1"
    SUBTRACTION = "subtraction"
    COMPONENT = "component"
    T2 = "t2"
    SPIN_ECHO = "spin_echo"
    DIFFUSION = "diffusion"
    LOCALISER = "localiser"
    PROJECTION = "projection"
    REFORMAT = "reformat"
    MAP = "map"
    OTHER_MODALITY = "other_modality"
    NOT_A_SCAN = "not_a_scan"
    NOT_A_PHASE = "not_a_phase"


class SeriesClassification(NamedTuple):
    role: Role
    reason: str


# (role, what to call it, ImageType values, description words), tried in this order.
_KINDS = [
    (
        Role.LOCALISER,
        "a localiser",
        "LOCALIZER|SCOUT",
        r"locs?|locali[sz]\w+|locator|scouts?|surv(?:ey)?|cal|calibration|3 ?pl(?:ane)?|smartbreast|ref ?scan",
    ),
    (
        Role.PROJECTION,
        "a projection",
        r"(?:CSA )?MIP.*|MAX_IP|PJN|PROJECTION.*",
        r"s?mips?|pjn|tumble|rotat\w+|projections?|spin(?! ?echo)",
    ),
    (
        Role.DIFFUSION,
        "diffusion imaging",
        "DIFFUSION|ADC|TRACEW",
        r"\w*dwi\w*|dw\w*se|diff(?:usion)?|dti|e?adc|tracew|b\d{2,4}(?!\))$",
    ),
    (Role.REFORMAT, "a reformat", r"(?:CSA )?MPR.*|REFORMATTED", r"mprs?|reform\w*|rfmts?"),
    (
        Role.MAP,
        "a map or a mapping sequence",
        r"SER|PE\d+|.*[ _]MAP|FAT_FRACTION|FF|TTP|PEI|WI|WO|WASH.*|SCREEN SAVE",
        r"ser|pe\d+|slope|wash ?(?:in|out)|ttp|pei|(?:field|t1|b0|b1)? ?map(?:s|ping)?|tram|voi|roi|b0|"
        r"multi ?flip|qmt|bloch|average|summary|\d+/\d+/\d+ \+ \d+/\d+/\d+|colou?r\w*|curves?|screen ?save",
    ),
    (
        Role.SUBTRACTION,
        "the scanner's subtraction",
        r"SUB|SUBTRACT.*",
        r"s?sub(?:s|t|s?tra[ck]\w*)?|soustr\w*|\d+/\d+/[\d ]+ \d+/\d+/[\d ]+",
    ),
]
_PATTERNS = [(role, name, re.compile(types), words(text)) for role, name, types, text in _KINDS]

_COMPONENTS = {
    "water": ({"WATER", "W"}, r"(?:^|: )water:| (?:w|water)$"),
    "fat": ({"FAT", "F"}, r"(?:^|: )fat:|(?<!no)(?<!non)(?<!w/o) (?:f|fat)$"),
    "in-phase": ({"IN_PHASE", "IP"}, r"in ?phase| (?:in|ip)$"),
    "opposed-phase": ({"OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE", "OP"}, r"out ?phase| (?:opp|op)$"),
    "phase": ({"P", "PHASE", "PHASE MAP"}, r"(?!)"),
    "real": ({"R", "REAL"}, r"(?!)"),
    "imaginary": ({"I", "IMAGINARY"}, r"(?!)"),
}
_T2 = re.compile(r"(?:(?<![a-z\d])s?|(?<=se))t2|stir|(?<![a-z])(?:tirm|fiesta|trufi\w*)(?![a-z])|bold")
_T1 = re.compile(r"(?<![a-z\d])t1")
_SPIN_ECHO = words(r"spin echo|[tf]?se|ssfse|haste|dfse|t1[tf]?se")
_COPY = words(r"moco|registered|reg|cropped|volser|cad\w*|dynacad|motion corr\w*|processed|filtered")
_DERIVED_OBJECTS = {"", "SR", "SEG", "PR", "KO", "REG", "DOC", "OT", "SC", "RWV", "RTSTRUCT", "RTDOSE", "RTPLAN"}
_BREAST = re.compile(r"breast|mamm|brust|borst|(?<![a-z])(?:seins?|senos?|mamas?|mam[aá]ri\w+)(?![a-z])")


def component(stack: Stack) -> str:
    """Which Dixon or complex component the stack holds; "magnitude" for a plain image."""
    text = normalised(stack.header.description)
    by_type = (name for name in reversed(_COMPONENTS) if _COMPONENTS[name][0] & set(stack.protocol.image_type))
    by_words = (name for name, (_, pattern) in _COMPONENTS.items() if re.search(pattern, text))
    return next(by_type, None) or next(by_words, "magnitude")


def is_copy(stack: Stack) -> bool:
    """Registered, cropped or filtered after the fact: used only when the original is absent."""
    header, types = stack.header, stack.protocol.image_type
    # Philips gives an acquisition the number n01, and what is made from it n02, n03...
    remade = (
        "philips" in header.scanner.lower() and 100 < (header.number or 0) < 10_000 and (header.number or 0) % 100 > 1
    )
    return (
        (remade and component(stack) == "magnitude")
        or "MOCO" in types
        or bool(_COPY.search(normalised(header.description)))
    )


def names_breast(series: Series) -> bool:
    header = series.header
    return bool(_BREAST.search(normalised(f"{header.body_part} {header.description} {header.context}")))


def classify_series(series: Series) -> SeriesClassification | None:
    """For a series that holds no MR image with a place in the patient; else None."""
    modality = series.header.modality
    if modality in _DERIVED_OBJECTS or not any(instance.has_pixels for instance in series.instances):
        return SeriesClassification(Role.NOT_A_SCAN, f"a {modality or 'DICOM'} object that is not an acquired image")
    if modality != "MR":
        return SeriesClassification(Role.OTHER_MODALITY, f"its modality is {modality}")
    return (
        None
        if series.stacks
        else SeriesClassification(Role.NOT_A_SCAN, "its images have no position in the patient, or are in colour")
    )


def classify_stack(stack: Stack) -> SeriesClassification:
    """Role.T1 marks a candidate for the dynamic run. ORIGINAL and DERIVED mean too many things to be used."""
    text, protocol = normalised(stack.header.description), stack.protocol
    for role, name, types, pattern in _PATTERNS:
        if value := next(filter(types.fullmatch, protocol.image_type), None):
            return SeriesClassification(role, f"{name}: its image type has {value}")
        if match := pattern.search(text):
            return SeriesClassification(role, f'{name}: its description has "{match[0].strip()}"')
    if (name := component(stack)) in ("fat", "phase", "real", "imaginary"):
        return SeriesClassification(Role.COMPONENT, f"the {name} component")
    if (protocol.echo_ms or 0) > 30 or (protocol.repetition_ms or 0) > 1500:
        return SeriesClassification(
            Role.T2, f"not T1-weighted: TR {protocol.repetition_ms or 0:g} ms, TE {protocol.echo_ms or 0:g} ms"
        )
    if (match := _T2.search(text)) and not (_T1.search(text) or parse_description(stack.header.description).dynamic):
        return SeriesClassification(Role.T2, f'T2-weighted: its description has "{match[0]}"')
    gradient_echo = {"GR", "GRADIENT"} & set(protocol.sequence)
    if not gradient_echo and ({"SE", "SPIN"} & set(protocol.sequence) or _SPIN_ECHO.search(text)):
        return SeriesClassification(Role.SPIN_ECHO, "a spin-echo sequence; dynamic runs use gradient echo")
    if stack.slices < MIN_SLICES:
        return SeriesClassification(Role.LOCALISER, f"too few slices for a volume ({stack.slices})")
    return SeriesClassification(Role.T1, "may be T1-weighted, but is not part of the chosen run")
