"""Group T1-weighted stacks into runs. A run is one sequence, repeated over one field of view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qa_node.dce.coverage import missing_slices
from qa_node.dce.descriptions import description_of
from qa_node.dce.roles import component, fat_suppression_option, is_processed_copy, lacks_distortion_correction
from qa_node.dce.timeline import is_before
from qa_node.imaging.series import Stack


def _shared_parameters(a: Stack, b: Stack) -> list[tuple[str, float, float, str]]:
    """Returns the name, the two values and the unit of TR, TE and flip angle, but not of one that a stack lacks."""
    parameters = [
        ("TR", a.protocol.repetition_ms, b.protocol.repetition_ms, "ms"),
        ("TE", a.protocol.echo_ms, b.protocol.echo_ms, "ms"),
        ("flip angle", a.protocol.flip_degrees, b.protocol.flip_degrees, "degrees"),
    ]
    return [(name, first, second, unit) for name, first, second, unit in parameters if first and second]


def parameter_difference(a: Stack, b: Stack) -> str | None:
    """Returns which of TR, TE and flip angle differs by more than 15 %, with both values; None if none does."""
    for name, first, second, unit in _shared_parameters(a, b):
        if not math.isclose(first, second, rel_tol=0.15):
            return f"{name} ({first:g} and {second:g} {unit})"
    return None


def contrast_difference(a: Stack, b: Stack) -> str | None:
    """Returns what makes two stacks show tissue differently, so that they cannot be subtracted; or None."""
    a_says, b_says = description_of(a), description_of(b)
    options_differ = {fat_suppression_option(a), fat_suppression_option(b)} == {True, False}
    if options_differ or a_says.no_fat_suppression != b_says.no_fat_suppression:
        return "fat suppression"
    if component(a) != component(b):
        return f"component ({component(a)} and {component(b)})"
    if is_processed_copy(a) != is_processed_copy(b):
        return "post-processing"
    if lacks_distortion_correction(a) != lacks_distortion_correction(b):
        return "distortion correction"
    return parameter_difference(a, b)


def same_contrast(a: Stack, b: Stack) -> bool:
    """Returns whether two stacks show tissue alike, as far as their headers tell."""
    return contrast_difference(a, b) is None


def same_sequence(a: Stack, b: Stack) -> bool:
    """Returns whether both stacks state TR, TE and flip angle, and all three agree within 2 %."""
    parameters = _shared_parameters(a, b)
    return len(parameters) == 3 and all(math.isclose(one, other, rel_tol=0.02) for _, one, other, _ in parameters)


def overlap(a: Stack, b: Stack) -> bool:
    """Returns whether more than half of either field of view lies in the other."""
    return a.grid.matches(b.grid) or max(a.grid.fraction_inside(b.grid), b.grid.fraction_inside(a.grid)) > 0.5


def same_voxels(a: Stack, b: Stack) -> bool:
    """Returns whether two stacks overlap, with equal matrix, voxel size and plane. The slice count may differ."""
    if a.grid.size[:2] != b.grid.size[:2]:
        return False
    axes = 2 if a.problem or b.problem else 3  # where slices are missing, the slice spacing is only a guess
    same_spacing = np.allclose(a.grid.spacing_mm[:axes], b.grid.spacing_mm[:axes], rtol=0.01)
    if same_spacing and abs(a.grid.direction[:, 2] @ b.grid.direction[:, 2]) > 0.99 and overlap(a, b):
        return True
    part, whole = sorted((a, b), key=lambda stack: stack.slices)
    return missing_slices(part.grid, whole.grid) is not None


def same_name(a: Stack, b: Stack) -> bool:
    """Returns whether two series descriptions are equal apart from their words about timing."""
    return description_of(a).stem == description_of(b).stem


def group_into_runs(stacks: Sequence[Stack]) -> list[list[Stack]]:
    """Returns the stacks in groups that have the same name, contrast and voxels."""
    runs: list[list[Stack]] = []
    for stack in stacks:
        for run in runs:
            if same_name(run[0], stack) and same_contrast(run[0], stack) and same_voxels(run[0], stack):
                run.append(stack)
                break
        else:
            runs.append([stack])
    return runs


class _PreEvidence(NamedTuple):
    """Reasons to take a stack as a run's pre-contrast phase, the strongest first."""

    same_grid: bool
    same_name: bool
    same_sequence: bool
    called_pre: bool


def find_separate_pre(run: Sequence[Stack], others: Sequence[Stack]) -> Stack | None:
    """Returns the run's pre-contrast series from among `others`, where it has another name or grid; or None.

    Of equally good candidates, the last one before the run is taken.
    """
    evidence = {stack: found for stack in others if (found := _evidence_of_pre(stack, run)) is not None}
    if not evidence:
        return None
    strongest = max(evidence.values())
    best, *rivals = (stack for stack in evidence if evidence[stack] == strongest)
    for rival in rivals:
        if is_before(best, rival) and is_before(rival, run[0]):
            best = rival
    return best


def _evidence_of_pre(candidate: Stack, run: Sequence[Stack]) -> _PreEvidence | None:
    """Returns the reasons to take `candidate` as the run's pre-contrast phase; None if they are too few."""
    first = run[0]
    candidate_says, run_says = description_of(candidate), description_of(first)
    called_pre = candidate_says.timing == "pre"
    run_called_post = run_says.timing == "post" or run_says.with_agent
    unlabelled_volume = not candidate_says.timing and not candidate_says.with_agent and len(candidate.volumes) == 1
    if not (called_pre or (unlabelled_volume and is_before(candidate, first))):
        return None
    if not (same_contrast(candidate, first) and overlap(candidate, first)):
        return None
    evidence = _PreEvidence(
        same_grid=same_voxels(candidate, first) and candidate.slices == first.slices,
        same_name=same_name(candidate, first),
        same_sequence=same_sequence(candidate, first),
        called_pre=called_pre,
    )
    if is_before(first, candidate) and not evidence.same_name and not (called_pre and run_called_post):
        return None
    run_is_dynamic = run_says.dynamic or len(run) > 1 or len(first.volumes) > 1
    names_fit = run_called_post or (called_pre and (evidence.same_name or run_is_dynamic))
    reasons = [evidence.same_grid, evidence.same_name, evidence.same_sequence, names_fit]
    return evidence if reasons.count(True) >= 2 else None
