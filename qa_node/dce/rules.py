"""A site's own choice of phases, which overrides the planner."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from qa_node.dce import timeline
from qa_node.dce.pairing import Pairing, checked, phases_of
from qa_node.imaging.series import Phase, Stack
from qa_node.settings import Choice, Rule
from qa_node.taxonomy import Code, Finding


def _matches(text: str, pattern: str) -> bool:
    """Only `*` and `?` are special: descriptions hold brackets."""
    return fnmatchcase(" ".join(text.lower().split()), re.sub(r"\[", "[[]", " ".join(pattern.lower().split())))


def _from(choice: Choice, candidates: Sequence[Stack], everything: Sequence[Stack]) -> list[Phase]:
    """The chosen volume and those after it. Candidates go first, so that `*dyn*` passes over `dyn_SUB`."""
    for stacks in (candidates, everything):
        found = [
            stack
            for stack in stacks
            if _matches(stack.header.description, choice.description)
            and choice.series_number in (None, stack.header.number)
        ]
        if found:
            return phases_of(timeline.in_order(found)[0])[choice.index :]
    return []


def pair_by_rule(
    rules: Sequence[Rule], sender: str, candidates: Sequence[Stack], everything: Sequence[Stack]
) -> Pairing | None:
    """By the first rule that matches the study; None if none does."""
    for number, rule in enumerate(rules, 1):
        if _matches(sender, rule.sender) and any(
            _matches(stack.header.scanner, rule.scanner) and _matches(stack.header.description, rule.description)
            for stack in everything
        ):
            pre, posts = _from(rule.pre, candidates, everything)[:1], _from(rule.post, candidates, everything)
            reason = f"rule {number} in the settings names the phases"
            if not pre or not posts or pre[0] == posts[0]:
                absent = "post" if pre else "pre"
                message = (
                    f"Rule {number} in the settings matches this study, "
                    f"but finds no {absent}-contrast volume of its own."
                )
                return Pairing([], reason, problem=Finding(Code.NO_DCE, message))
            phases = pre + [phase for phase in posts if phase != pre[0]]
            return checked(Pairing(phases, reason, named=True), [phase.stack for phase in phases])
    return None
