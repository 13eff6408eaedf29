"""Tell from headers whether a series was meant to be fat-suppressed."""

import re

from qa_node.dce.descriptions import description_of
from qa_node.dce.roles import component
from qa_node.imaging.series import Stack

# Values of Scan Options (0018,0022): fat saturation, water excitation, and spectral inversion recovery.
_SCAN_OPTIONS = re.compile(r"S?FS.?|WEX?|SPA?IR|FAT.*", re.IGNORECASE)


def in_scan_options(stack: Stack) -> bool | None:
    """Returns whether Scan Options lists a kind of fat suppression, or None if that attribute is empty."""
    options = stack.protocol.options
    return any(map(_SCAN_OPTIONS.fullmatch, options)) if options else None


def is_fat_suppressed(stack: Stack) -> bool | None:
    """Returns whether the headers say that fat is suppressed (True), say that it is not (False), or do not say (None).

    A Dixon water image counts as fat-suppressed. Attributes are trusted before the series description.
    """
    suppression, description = stack.protocol.spectral_suppression, description_of(stack)
    if in_scan_options(stack) or "FAT" in suppression or component(stack) == "water":
        return True
    if description.no_fat_suppression:
        return False
    if description.fat_suppression:
        return True
    if component(stack) in ("in-phase", "opposed-phase"):
        return False
    return None
