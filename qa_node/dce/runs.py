"""Group T1-weighted stacks into runs: repeats of one sequence over one field of view."""

import math
from collections.abc import Sequence

import numpy as np

from qa_node.dce.descriptions import ParsedDescription, parse_description
from qa_node.dce.roles import component, is_copy
from qa_node.dce.timeline import is_before
from qa_node.imaging.series import Stack

_FAT_SUPPRESSION = {"FS", "SFS", "WE", "FSA", "FSI", "FSS"}


def wording(stack: Stack) -> ParsedDescription:
    return parse_description(stack.header.description)


def _parameters(a: Stack, b: Stack) -> list[tuple[float, float]]:
    """TR, TE and flip angle, as far as both have them."""
    return [(x, y) for x, y in zip(a.protocol[3:], b.protocol[3:], strict=True) if x and y]


def same_contrast(a: Stack, b: Stack) -> bool:
    """Whether nothing speaks against subtracting one from the other."""
    options = [bool(_FAT_SUPPRESSION & set(stack.protocol.options)) for stack in (a, b) if stack.protocol.options]
    return (
        len(set(options)) < 2
        and (component(a), is_copy(a), wording(a).no_fat_suppression)
        == (component(b), is_copy(b), wording(b).no_fat_suppression)
        and all(math.isclose(x, y, rel_tol=0.15) for x, y in _parameters(a, b))
    )


def same_sequence(a: Stack, b: Stack) -> bool:
    """Whether TR, TE and flip angle are known, and prove it."""
    parameters = _parameters(a, b)
    return len(parameters) == 3 and all(math.isclose(x, y, rel_tol=0.02) for x, y in parameters)


def overlap(a: Stack, b: Stack) -> bool:
    return a.grid.matches(b.grid) or max(a.grid.share_inside(b.grid), b.grid.share_inside(a.grid)) > 0.5


def same_voxels(a: Stack, b: Stack) -> bool:
    """Equal matrix, voxel size and plane, over much the same place. The number of slices may differ."""
    damaged = a.problem or b.problem
    axes = 2 if damaged else 3
    return bool(
        a.grid.size[:2] == b.grid.size[:2]
        and np.allclose(a.grid.spacing_mm[:axes], b.grid.spacing_mm[:axes], rtol=0.01)
        and abs(a.grid.direction[:, 2] @ b.grid.direction[:, 2]) > 0.99
        and overlap(a, b)
    )


def group_into_runs(stacks: Sequence[Stack]) -> list[list[Stack]]:
    runs: list[list[Stack]] = []
    for stack in stacks:
        for run in runs:
            if (
                wording(run[0]).stem == wording(stack).stem
                and same_contrast(run[0], stack)
                and same_voxels(run[0], stack)
            ):
                run.append(stack)
                break
        else:
            runs.append([stack])
    return runs


def separate_pre(run: Sequence[Stack], others: Sequence[Stack]) -> Stack | None:
    """The run's pre-contrast series, under another name or on another grid."""
    first = run[0]
    dynamic = wording(first).dynamic or len(run) > 1 or len(first.volumes) > 1
    named_post = wording(first).timing == "post" or wording(first).with_agent

    def evidence(stack: Stack) -> tuple[bool, ...] | None:
        said = wording(stack)
        named_pre = said.timing == "pre"
        if not named_pre and (said.timing or len(stack.volumes) > 1 or said.with_agent or not is_before(stack, first)):
            return None
        if not (same_contrast(stack, first) and overlap(stack, first)):
            return None
        same_name, proven = said.stem == wording(first).stem, same_sequence(stack, first)
        same_grid = same_voxels(stack, first) and stack.slices == first.slices
        if not same_name and is_before(first, stack) and not (named_pre and named_post):
            return None
        # Any two of these make the case; a name that says "pre" needs a run that looks like its sequel.
        named = named_post or (named_pre and (same_name or dynamic))
        return (same_grid, same_name, proven, named_pre) if same_grid + same_name + proven + named >= 2 else None

    found = {stack: rank for stack in others if (rank := evidence(stack)) is not None}
    best = None
    for stack in found:
        if found[stack] == max(found.values()) and (
            best is None or (is_before(best, stack) and is_before(stack, first))
        ):
            best = stack
    return best
