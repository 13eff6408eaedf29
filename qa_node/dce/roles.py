"""Tell what kind of image a series holds, from its own header alone."""

import re
from enum import StrEnum
from typing import NamedTuple

from qa_node.dce.descriptions import description_of, normalised
from qa_node.imaging.file_names import whole_words
from qa_node.imaging.series import Series, Stack

MIN_SLICES = 4
_MAX_T1_ECHO_MS = 30
_MAX_T1_REPETITION_MS = 1500


class Role(StrEnum):
    """What a series is used for. A series that holds several kinds of image gets the role that is listed first."""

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
    MASK = "mask"
    OTHER_MODALITY = "other_modality"
    NOT_A_SCAN = "not_a_scan"
    NOT_A_PHASE = "not_a_phase"


class SeriesClassification(NamedTuple):
    """A role, and the reason for it in words for the user."""

    role: Role
    reason: str


class _Kind(NamedTuple):
    """A kind of image, with the values of Image Type and the words of a description that mark it."""

    role: Role
    name: str
    image_type: re.Pattern[str]
    description: re.Pattern[str]


# These are tried in order: a projection of a subtraction is a projection.
_KINDS = [
    _Kind(
        Role.LOCALISER,
        "a localiser",
        re.compile("LOCALIZER|SCOUT"),
        whole_words(
            r"locs?|locali[sz]\w+|locator|scouts?|surv(?:ey)?|cal|calibration|3 ?pl(?:ane)?|smartbreast|ref ?scan"
        ),
    ),
    _Kind(
        Role.PROJECTION,
        "a projection",
        re.compile(r"(?:CSA )?MIP.*|MAX_IP|PJN|PROJECTION.*"),
        whole_words(r"s?mips?|pjn|tumble|rotat\w+|projections?|spin(?! ?echo)"),
    ),
    _Kind(
        Role.DIFFUSION,
        "diffusion imaging",
        re.compile("DIFFUSION|ADC|TRACEW"),
        whole_words(r"\w*dwi\w*|dw\w*se|diff(?:usion)?|dti|e?adc|tracew|b\d{2,4}(?!\))$"),
    ),
    _Kind(
        Role.REFORMAT, "a reformat", re.compile(r"(?:CSA )?MPR.*|REFORMATTED"), whole_words(r"mprs?|reform\w*|rfmts?")
    ),
    _Kind(
        Role.MAP,
        "a map or a mapping sequence",
        re.compile(r"SER|PE\d+|.*[ _]MAP|FAT_FRACTION|FF|TTP|PEI|WI|WO|WASH.*|SCREEN SAVE"),
        whole_words(
            r"ser|pe\d+|slope|wash ?(?:in|out)|ttp|pei|(?:field|t1|b0|b1)? ?map(?:s|ping)?|tram|voi|roi|b0|"
            r"multi ?flip|qmt|bloch|average|summary|\d+/\d+/\d+ \+ \d+/\d+/\d+|colou?r\w*|curves?|screen ?save"
        ),
    ),
    _Kind(
        Role.SUBTRACTION,
        "the scanner's subtraction",
        re.compile(r"SUB|SUBTRACT.*"),
        # GE names a subtraction after its two inputs, as in "(601/1/1)-(600/1/1)".
        whole_words(r"s?sub(?:s|t|s?tra[ck]\w*)?|soustr\w*|\d+/\d+/[\d ]+ \d+/\d+/[\d ]+"),
    ),
]

# An image of a Dixon component may also be marked as phase, real or imaginary. That mark comes first, and decides.
_COMPONENT_IMAGE_TYPES = {
    "imaginary": {"I", "IMAGINARY"},
    "real": {"R", "REAL"},
    "phase": {"P", "PHASE", "PHASE MAP"},
    "opposed-phase": {"OUT_PHASE", "OPP_PHASE", "OUT_OF_PHASE", "OP"},
    "in-phase": {"IN_PHASE", "IP"},
    "fat": {"FAT", "F"},
    "water": {"WATER", "W"},
}
# GE puts the component before the description ("WATER: "), and Siemens after it ("_W").
_COMPONENT_DESCRIPTIONS = {
    "water": re.compile(r"(?:^|: )water:| (?:w|water)$"),
    "fat": re.compile(r"(?:^|: )fat:|(?<!no)(?<!non)(?<!w/o) (?:f|fat)$"),
    "in-phase": re.compile(r"in ?phase| (?:in|ip)$"),
    "opposed-phase": re.compile(r"out ?phase| (?:opp|op)$"),
}
_T2 = re.compile(r"(?:(?<![a-z\d])s?|(?<=se))t2|stir|(?<![a-z])(?:tirm|fiesta|trufi\w*)(?![a-z])|bold")
_T1 = re.compile(r"(?<![a-z\d])t1")
_SPIN_ECHO = whole_words(r"spin echo|[tf]?se|ssfse|haste|dfse|t1[tf]?se")
_PROCESSED = whole_words(r"moco|registered|reg|cropped|volser|cad\w*|dynacad|motion corr\w*|processed|filtered")
# Values of Scan Options (0018,0022): fat saturation, water excitation, and spectral inversion recovery.
_FAT_SUPPRESSION_OPTIONS = re.compile(r"S?FS.?|WEX?|SPA?IR|FAT.*", re.IGNORECASE)
_NON_IMAGE_MODALITIES = {"", "SR", "SEG", "PR", "KO", "REG", "DOC", "OT", "SC", "RWV", "RTSTRUCT", "RTDOSE", "RTPLAN"}
_BREAST = re.compile(r"breast|mamm|brust|borst|(?<![a-z])(?:seins?|senos?|mamas?|mam[aá]ri\w+)(?![a-z])")


def component(stack: Stack) -> str:
    """Returns which Dixon or complex component the stack holds, such as "water". A plain image is "magnitude"."""
    for name, image_types in _COMPONENT_IMAGE_TYPES.items():
        if image_types.intersection(stack.protocol.image_type):
            return name
    text = normalised(stack.header.description)
    for name, pattern in _COMPONENT_DESCRIPTIONS.items():
        if pattern.search(text):
            return name
    return "magnitude"


def is_processed_copy(stack: Stack) -> bool:
    """Returns whether the stack was registered, cropped or filtered after it was acquired."""
    header = stack.header
    if "MOCO" in stack.protocol.image_type or _PROCESSED.search(normalised(header.description)):
        return True
    # Philips gives an acquisition a series number such as 401, and what is made from it 402, 403 and so on.
    number = header.number or 0
    has_derived_number = "philips" in header.scanner.lower() and 100 < number < 10_000 and number % 100 > 1
    return has_derived_number and component(stack) == "magnitude"


def lacks_distortion_correction(stack: Stack) -> bool:
    """Returns whether Siemens has marked the stack "ND", as it does an image that keeps the gradients' distortion."""
    image_type = set(stack.protocol.image_type)
    return "nd" in description_of(stack).stem or ("ND" in image_type and not image_type & {"DIS2D", "DIS3D"})


def names_breast(series: Series) -> bool:
    """Returns whether the series' body part, description, protocol or coil names the breast."""
    header = series.header
    return bool(_BREAST.search(normalised(f"{header.body_part} {header.description} {header.context}")))


def classify_series(series: Series) -> SeriesClassification | None:
    """Returns the role of a series that holds no MR image with a position in the patient, and None for any other."""
    modality = series.header.modality
    if series.header.is_fractional:
        return SeriesClassification(Role.NOT_A_SCAN, "a fractional segmentation, which is not exported as a mask")
    if modality in _NON_IMAGE_MODALITIES or not any(instance.has_pixels for instance in series.instances):
        return SeriesClassification(Role.NOT_A_SCAN, f"a {modality or 'DICOM'} object that is not an acquired image")
    if modality != "MR":
        return SeriesClassification(Role.OTHER_MODALITY, f"its modality is {modality}")
    if not series.stacks:
        return SeriesClassification(Role.NOT_A_SCAN, "its images have no position in the patient, or are in colour")
    return None


def classify_stack(stack: Stack) -> SeriesClassification:
    """Returns the role of a stack of MR images. `Role.T1` marks a candidate for the dynamic run."""
    found = classify_contrast(stack)
    if found.role is Role.T1 and stack.slices < MIN_SLICES:
        return SeriesClassification(Role.LOCALISER, f"too few slices for a volume ({stack.slices})")
    return found


def classify_contrast(stack: Stack) -> SeriesClassification:
    """Returns the role that a stack's image type, description and sequence give it, however few slices it has.

    ORIGINAL and DERIVED in Image Type are not used: Dixon water images can be DERIVED, and projections ORIGINAL.
    """
    text, protocol = normalised(stack.header.description), stack.protocol
    for kind in _KINDS:
        if value := next(filter(kind.image_type.fullmatch, protocol.image_type), None):
            return SeriesClassification(kind.role, f"{kind.name}: its image type has {value}")
        if match := kind.description.search(text):
            return SeriesClassification(kind.role, f'{kind.name}: its description has "{match[0].strip()}"')
    if (name := component(stack)) in ("fat", "phase", "real", "imaginary"):
        return SeriesClassification(Role.COMPONENT, f"the {name} component")
    echo_ms, repetition_ms = protocol.echo_ms or 0, protocol.repetition_ms or 0
    if echo_ms > _MAX_T1_ECHO_MS or repetition_ms > _MAX_T1_REPETITION_MS:
        return SeriesClassification(Role.T2, f"not T1-weighted: TR {repetition_ms:g} ms, TE {echo_ms:g} ms")
    if (match := _T2.search(text)) and not (_T1.search(text) or description_of(stack).dynamic):
        return SeriesClassification(Role.T2, f'T2-weighted: its description has "{match[0]}"')
    gradient_echo = {"GR", "GRADIENT"}.intersection(protocol.sequence)
    spin_echo = {"SE", "SPIN"}.intersection(protocol.sequence) or _SPIN_ECHO.search(text)
    if spin_echo and not gradient_echo:
        return SeriesClassification(Role.SPIN_ECHO, "a spin-echo sequence; dynamic runs use gradient echo")
    return SeriesClassification(Role.T1, "may be T1-weighted, but is not part of the chosen run")


def fat_suppression_option(stack: Stack) -> bool | None:
    """Returns whether Scan Options lists a kind of fat suppression, or None if that attribute is empty."""
    options = stack.protocol.options
    return any(map(_FAT_SUPPRESSION_OPTIONS.fullmatch, options)) if options else None


def is_fat_suppressed(stack: Stack) -> bool | None:
    """Returns whether the headers say that fat is suppressed (True), say that it is not (False), or do not say (None).

    A Dixon water image counts as fat-suppressed. Attributes are trusted before the series description.
    """
    suppression, description = stack.protocol.spectral_suppression, description_of(stack)
    if fat_suppression_option(stack) or "FAT" in suppression or component(stack) == "water":
        return True
    if description.no_fat_suppression:
        return False
    if description.fat_suppression:
        return True
    if component(stack) in ("in-phase", "opposed-phase"):
        return False
    return None
