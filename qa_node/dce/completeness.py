"""Check that the phases of a run are whole, and that its pair can be subtracted."""

from collections.abc import Sequence
from dataclasses import replace

from qa_node.dce.coverage import coverage_problem
from qa_node.dce.phase_plan import Pairing
from qa_node.imaging.series import Phase, Stack


def check_completeness(pairing: Pairing[Phase], stacks: Sequence[Stack]) -> Pairing[Phase]:
    """Returns the pairing with the first reason why it cannot be used, if any. `stacks` are those of its run."""
    used = [stack for stack in stacks if any(phase.stack is stack for phase in pairing.phases)]
    problem = next((stack.problem for stack in used if stack.problem), None) or pairing.problem
    if problem is None:
        pre, post = pairing.pre.stack, pairing.post.stack
        problem = coverage_problem(pre.grid, post.grid, pre.label, post.label)
    return replace(pairing, problem=problem)
