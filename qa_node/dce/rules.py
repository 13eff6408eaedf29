"""Apply a site's own choice of phases, which overrides the planner."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from qa_node.dce import timeline
from qa_node.dce.phase_plan import Pairing
from qa_node.imaging.series import Stack, StoredPhase, phases_of
from qa_node.settings import Choice, Rule
from qa_node.taxonomy import Code, Finding


def pair_by_rule(
    rules: Sequence[Rule], sender: str, candidates: Sequence[Stack], all_stacks: Sequence[Stack]
) -> Pairing | None:
    """Returns the phases that the first matching rule names, or None if no rule matches the study.

    `sender` is the calling AE title. `candidates` are those of `all_stacks` that may be T1-weighted.
    """
    for number, rule in enumerate(rules, 1):
        if not _applies(rule, sender, all_stacks):
            continue
        pres = _phases_from(rule.pre, candidates, all_stacks)
        posts = _phases_from(rule.post, candidates, all_stacks)
        reason = f"rule {number} in the settings names the phases"
        if not pres or not posts or pres[0] == posts[0]:
            absent = "post" if pres else "pre"
            message = (
                f"Rule {number} in the settings matches this study, but finds no {absent}-contrast volume of its own."
            )
            return Pairing([], reason, problem=Finding(Code.NO_DCE, message))
        phases = [pres[0], *(phase for phase in posts if phase != pres[0])]
        run = tuple(dict.fromkeys(phase.stack for phase in phases))
        return Pairing(phases, reason, run, injection_known=True, skips_phases=True)
    return None


def _applies(rule: Rule, sender: str, stacks: Sequence[Stack]) -> bool:
    return _matches(sender, rule.sender) and any(
        _matches(stack.header.scanner, rule.scanner) and _matches(stack.header.description, rule.description)
        for stack in stacks
    )


def _matches(text: str, pattern: str) -> bool:
    """Ignores letter case and repeated spaces. Only `*` and `?` are special, since descriptions hold brackets."""
    text, pattern = (" ".join(each.lower().split()) for each in (text, pattern))
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def _phases_from(choice: Choice, candidates: Sequence[Stack], all_stacks: Sequence[Stack]) -> list[StoredPhase]:
    """Returns the volume that `choice` picks, and those after it.

    The candidates are searched first, so that `*dyn*` does not pick a series called `dyn_SUB`.
    """
    for stacks in (candidates, all_stacks):
        matching = [
            stack
            for stack in stacks
            if _matches(stack.header.description, choice.description)
            and choice.series_number in (None, stack.header.number)
        ]
        if matching:
            ordered, _ = timeline.in_time_order(matching)
            return phases_of(ordered)[choice.index :]
    return []
