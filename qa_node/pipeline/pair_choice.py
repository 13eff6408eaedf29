"""Let the pixels settle what headers and file names leave open about the phases of a run.

They leave out filler volumes, test an order that was only guessed, and skip the phases before the contrast agent.
Phases whose order is stated are never swapped.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qa_node.dce.load import load_pair
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.scan import DeferredPhase, Scan, sample
from qa_node.imaging.study import ADVICE_ON_NAMES, FileStudy
from qa_node.taxonomy import Code, NotAssessable, Note

# Gains are shares of the signal of bright tissue before contrast.
_MAX_GAIN = 0.25  # a repeated pre-contrast scan gains no more, even with another receiver gain
_NOISE_GAIN = 0.05  # two scans of one state differ by no more
_MIN_GAIN = 0.15  # the agent gives at least this much
_TIMES_MORE = 3  # after the agent has arrived, no later phase gains this much more than the first did


class SubtractedPair(NamedTuple):
    """A scan, the pairing that it was made from, and the notes on that choice."""

    pairing: Pairing
    scan: Scan
    notes: tuple[Note, ...] = ()

    def changed_to(self, plan: PhasePlan, pairing: Pairing, note: Note) -> "SubtractedPair":
        """Returns another pair of the same run. `note` says why."""
        return SubtractedPair(pairing, load_pair(plan, pairing), (*self.notes, note))


def subtract_pair(plan: PhasePlan, pairing: Pairing) -> SubtractedPair:
    """Subtracts the planned pair, or the one that the pixels show to be right. Raises NotAssessable."""
    pair = SubtractedPair(pairing, load_pair(plan, pairing))
    if isinstance(case := plan.study, FileStudy) and not case.converted:
        pair = _without_filler_volumes(pair, are_named=case.order == "named")
        if case.order in ("guessed", "unknown"):
            pair = _in_tested_order(plan, pair, is_guessed=case.order == "guessed")
    return pair if pair.pairing.injection_known else _from_arrival_of_agent(plan, pair)


def _without_filler_volumes(pair: SubtractedPair, *, are_named: bool) -> SubtractedPair:
    """Tools give all cases the same number of phases, by appending constant volumes or copies."""
    pairing, scan, _ = pair
    later = list(scan.later_posts)
    while later and _is_filler(later[-1], scan, is_named=are_named):
        later.pop()
    count = 2 + len(later)
    if count == len(pairing.phases):
        return pair
    labels = ", ".join(phase.label for phase in pairing.phases[count:])
    return SubtractedPair(
        replace(pairing, phases=pairing.phases[:count], post_numbers=pairing.post_numbers[: count - 1]),
        replace(scan, later_posts=tuple(later)),
        (Note("filler", f"Filler was left out, since it is constant or a copy of another phase: {labels}."),),
    )


def _is_filler(phase: DeferredPhase, scan: Scan, *, is_named: bool) -> bool:
    """In a file that is called post-contrast, zeros or a copy are a fault of the export, and stay."""
    if (voxels := _voxels(phase)) is None:
        return False
    if np.isnan(voxels).all():
        return True
    if not np.ptp(voxels):
        return bool(voxels.any()) or not is_named
    return not is_named and any(each and np.array_equal(voxels, each.voxels) for each in (scan.pre, scan.post))


def _voxels(phase: DeferredPhase) -> np.ndarray | None:
    try:
        return phase.load().voxels
    except NotAssessable:  # the measurements report it
        return None


def _in_tested_order(plan: PhasePlan, pair: SubtractedPair, *, is_guessed: bool) -> SubtractedPair:
    """No phase may show clearly less agent than the first. Without an order from the names, only two can be ordered."""
    phases, gains = pair.pairing.phases, _gains(pair.scan)
    is_first_darkest = min(gains) > -_MIN_GAIN
    if not (is_first_darkest if is_guessed else len(phases) == 2 and abs(gains[1]) >= _MIN_GAIN):
        why = f"{phases[int(np.argmin(gains))].label} shows less contrast agent than {phases[0].label}"
        raise NotAssessable(
            Code.AMBIGUOUS_PHASES,
            f"{', '.join(phase.label for phase in phases)} are the phases of one study, but "
            f"{why if is_guessed else 'neither their names nor their pixels give their order'}. {ADVICE_ON_NAMES}",
        )
    ordered = phases if is_first_darkest else phases[::-1]
    labels = ", ".join(phase.label for phase in ordered)
    note = Note("guessed_order", f"No name says pre or post. Names and pixels give the order {labels}.")
    if is_first_darkest:
        return pair._replace(notes=(*pair.notes, note))
    renumbered = [replace(phase, index=index) for index, phase in enumerate(ordered)]
    return pair.changed_to(plan, replace(pair.pairing, phases=renumbered, post_numbers=(1,)), note)


def _from_arrival_of_agent(plan: PhasePlan, pair: SubtractedPair) -> SubtractedPair:
    """If the planned pair shows no agent and the run plainly enhances later, returns the pair around that rise."""
    pairing, scan, _ = pair
    # A subtraction of zeros comes from a copied series, and not from a repeated scan.
    if not scan.later_posts or abs(_net_gain(scan)) > _MAX_GAIN or not scan.subtraction.voxels.any():
        return pair
    if (found := _around_first_rise(_gains(scan))) is None:
        return pair
    later = pairing.with_pair(*found)
    message = (
        f"{pairing.post.label} shows no contrast agent yet, so the pair is {later.pre.label} and {later.post.label}."
    )
    return pair.changed_to(plan, later, Note("repeated_pre", message))


def _around_first_rise(gains: Sequence[float]) -> tuple[int, int] | None:
    """Returns the last phase without agent and the first that plainly shows it; or None if there is no such rise."""
    post = next(index for index, gain in enumerate(gains) if _TIMES_MORE * gain >= max(gains))
    unenhanced = [index for index in range(post) if abs(gains[index]) <= max(abs(gains[1]), _NOISE_GAIN)]
    return (unenhanced[-1], post) if post > 1 and gains[post] - gains[unenhanced[-1]] > _MIN_GAIN else None


def _gains(scan: Scan) -> list[float]:
    """Returns each phase's gain over the first. A phase that cannot be read has the gain of the one before it."""
    gains = [0.0, _net_gain(scan)]
    for phase in scan.later_posts:
        voxels = _voxels(phase)
        gains.append(gains[-1] if voxels is None else _net_gain(scan, voxels))
    return gains


def _net_gain(scan: Scan, phase: np.ndarray | None = None) -> float:
    """The strongest gain less the strongest loss of a phase, by default the first post-contrast one.

    Noise and motion add and remove signal equally, so they give about 0.
    """
    assert scan.pre and scan.post
    pre, post = (
        sample(each[::2, ::3, ::3]) for each in (scan.pre.voxels, scan.post.voxels if phase is None else phase)
    )
    air, bright = np.percentile(pre, [1, 99])
    return float(np.percentile(np.nan_to_num(post - pre), [0.3, 99.7]).sum() / (bright - air or 1))
