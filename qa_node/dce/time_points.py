"""Keep one stack for each time point.

A scanner may store one acquisition twice, for example with and without distortion correction. A study may also hold a
series twice. The difference between two such stacks must never be taken for enhancement.
"""

from collections.abc import Sequence
from typing import NamedTuple

from qa_node.dce.descriptions import description_of
from qa_node.dce.roles import component, is_processed_copy, lacks_distortion_correction
from qa_node.dce.runs import overlap
from qa_node.imaging.decoding import pixels_for_comparison
from qa_node.imaging.series import Stack
from qa_node.runtime.groups import grouped


class Repeat(NamedTuple):
    """A stack shows the same time point as `original`: as an exact copy, or as another reconstruction."""

    original: Stack
    is_copy: bool


def find_repeats(candidates: Sequence[Stack], all_stacks: Sequence[Stack]) -> dict[Stack, Repeat]:
    """Returns those of the T1-weighted `candidates` that repeat a better one. `all_stacks` are the whole study's."""
    groups = grouped(sorted(candidates, key=_preference), _time_point)
    shared = [group for group in groups.values() if len(group) > 1]
    # An anonymiser may have given all series one time, which then proves nothing.
    times_are_real = len({_start(stack) for stack in all_stacks} - {None}) > 1
    several_times_are_shared = len({_start(group[0]) for group in shared}) > 1
    repeats = {}
    for group in shared:
        kept: list[Stack] = []
        for stack in group:
            for original in kept:
                is_copy = _same_pixels(original, stack)
                # Some scanners give all phases the start time of the run. Equal times alone are therefore not enough.
                looks_reconstructed = several_times_are_shared or _differ_in_kind(original, stack)
                same_time = times_are_real and _start(stack) is not None
                if (is_copy or (same_time and looks_reconstructed)) and overlap(original, stack):
                    repeats[stack] = Repeat(original, is_copy)
                    break
            else:
                kept.append(stack)
    return repeats


def _start(stack: Stack) -> float | None:
    return stack.volumes[0][0].timing.acquisition_time


def _time_point(stack: Stack) -> tuple:
    """Returns all that the headers say about when the stack was acquired, and which signal it shows."""
    says = description_of(stack)
    times = tuple(frames[0].timing.acquisition for frames in stack.volumes)
    return times, says.timing, says.post_number, says.counter, component(stack), stack.protocol.echo_ms


def _preference(stack: Stack) -> tuple:
    """Sorts the stack to keep first. "ORIG" is GE's name for an image before it is filtered."""
    is_unfiltered = "orig" in description_of(stack).stem
    damaged = stack.problem is not None
    return damaged, is_processed_copy(stack), lacks_distortion_correction(stack), not is_unfiltered, -stack.slices


def _differ_in_kind(a: Stack, b: Stack) -> bool:
    return a.protocol.image_type != b.protocol.image_type or description_of(a).stem != description_of(b).stem


def _same_pixels(a: Stack, b: Stack) -> bool:
    """Compares the middle slice of the last volume of `b` with the slice of `a` at the same position."""
    frames = b.volumes[-1]
    middle = frames[len(frames) // 2]
    counterpart = next((frame for frame in a.volumes[-1] if frame.position_mm == middle.position_mm), None)
    pixels = pixels_for_comparison(middle) if counterpart else None
    if not counterpart or pixels is None or not pixels.strip(b"\0"):
        return False
    return pixels == pixels_for_comparison(counterpart)
