"""What the printable sheets share: their templates, and counts as they are shown."""

from datetime import UTC, datetime
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from qa_node import __version__

_REPAIR_TITLES = {
    "missing_slices": "cropped at a missing slice",
    "orientation": "orientation corrected",
    "phase_order": "phases put in order",
    "scale": "intensity scales matched",
    "motion": "motion corrected",
    "subtraction": "subtraction made again",
}
_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("qa_node", f"{package}/sheets") for package in ("reports", "dataset")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Every character is escaped, so that the text cannot end a string in a style sheet.
_TEMPLATES.filters["css_text"] = lambda text: "".join(f"\\{ord(character):06x}" for character in text)


def render(template: str, **values: Any) -> bytes:
    """Returns the page that a file of sheets/ makes of `values`, in UTF-8. All text in them is escaped."""
    made = datetime.now(UTC).strftime("%Y-%m-%d")
    page = _TEMPLATES.get_template(template).render(made=made, version=__version__, share=share, **values)
    return page.encode(errors="backslashreplace")  # the name of a site's folder may be invalid Unicode


def share(count: int, total: int) -> str:
    """Returns a count with its share, such as "12 (40 %)"."""
    return f"{count} ({100 * count / total:.0f} %)" if total else "0"


def repair_title(kind: str) -> str:
    """Returns a kind of repair in words."""
    return _REPAIR_TITLES.get(kind, kind)


def code_title(code: str) -> str:
    """Returns the code of a finding in words."""
    return code.replace("_", " ").replace("snr", "SNR").replace("dce", "DCE")
