"""Check that the phases of a run are whole, and that its pair can be subtracted."""

from collections.abc import Sequence
from dataclasses import replace

from qa_node.dce.coverage import coverage_problem, is_slice_subset
from qa_node.dce.phase_plan import Pairing
from qa_node.dce.runs import same_voxels
from qa_node.imaging.series import Phase, Stack
from qa_node.taxonomy import Code, Finding


def check_completeness(pairing: Pairing[Phase], stacks: Sequence[Stack]) -> Pairing[Phase]:
    """Returns the pairing with the first reason why it cannot be used, if any. `stacks` are those of its run."""
    used = [stack for stack in stacks if any(phase.stack is stack for phase in pairing.phases)]
    problem = next((stack.problem for stack in used if stack.problem), None) or pairing.problem
    if problem is None:
        pre, post = pairing.pre.stack, pairing.post.stack
        problem = _missing_end_slices(pre, used) or coverage_problem(pre.grid, post.grid, pre.label, post.label)
    return replace(pairing, problem=problem)


def _missing_end_slices(pre: Stack, stacks: Sequence[Stack]) -> Finding | None:
    """Returns a finding if `pre` and another stack are on one grid, and one of them lacks slices at an end."""
    for stack in stacks:
        short, full = sorted((pre, stack), key=lambda each: each.slices)
        if is_slice_subset(short.grid, full.grid) and same_voxels(short, full):
            first_file, last_file = short.volumes[0][0].source.name, short.volumes[0][-1].source.name
            return Finding(
                Code.MISSING_SLICES,
                f"{short.label} has {short.slices} slices, and {full.label} has {full.slices} on the same grid; "
                f"it runs from file {first_file} to {last_file}. Send the series again, complete.",
            )
    return None
