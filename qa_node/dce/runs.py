"""Group T1-weighted stacks into runs. A run is one sequence, repeated over one field of view."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qa_node.dce import fat_suppression
from qa_node.dce.descriptions import description_of
from qa_node.dce.roles import component, is_processed_copy
from qa_node.dce.timeline import is_before
from qa_node.imaging.series import Stack


def _shared_parameters(a: Stack, b: Stack) -> list[tuple[float, float]]:
    """Returns the two stacks' TR, TE and flip angle side by side, leaving out any that one of them lacks."""
    pairs = [
        (a.protocol.repetition_ms, b.protocol.repetition_ms),
        (a.protocol.echo_ms, b.protocol.echo_ms),
        (a.protocol.flip_degrees, b.protocol.flip_degrees),
    ]
    return [(first, second) for first, second in pairs if first and second]


def same_contrast(a: Stack, b: Stack) -> bool:
    """Returns whether two stacks show tissue alike, as far as their headers tell, so that they can be subtracted."""
    return (
        {fat_suppression.in_scan_options(a), fat_suppression.in_scan_options(b)} != {True, False}
        and description_of(a).no_fat_suppression == description_of(b).no_fat_suppression
        and component(a) == component(b)
        and is_processed_copy(a) == is_processed_copy(b)
        and all(math.isclose(first, second, rel_tol=0.15) for first, second in _shared_parameters(a, b))
    )


def same_sequence(a: Stack, b: Stack) -> bool:
    """Returns whether both stacks state TR, TE and flip angle, and all three agree within 2 %."""
    parameters = _shared_parameters(a, b)
    return len(parameters) == 3 and all(math.isclose(first, second, rel_tol=0.02) for first, second in parameters)


def overlap(a: Stack, b: Stack) -> bool:
    """Returns whether more than half of either field of view lies in the other."""
    return a.grid.matches(b.grid) or max(a.grid.fraction_inside(b.grid), b.grid.fraction_inside(a.grid)) > 0.5


def same_voxels(a: Stack, b: Stack) -> bool:
    """Returns whether two stacks overlap, with equal matrix, voxel size and plane. The slice count may differ."""
    # Where slices are missing, the slice spacing is only a guess.
    axes = 2 if a.problem or b.problem else 3
    return bool(
        a.grid.size[:2] == b.grid.size[:2]
        and np.allclose(a.grid.spacing_mm[:axes], b.grid.spacing_mm[:axes], rtol=0.01)
        and abs(a.grid.direction[:, 2] @ b.grid.direction[:, 2]) > 0.99
        and overlap(a, b)
    )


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
