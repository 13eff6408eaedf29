"""The result of planning: which volumes of a study are its pre-contrast and post-contrast phases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from qa_node.dce.roles import names_breast
from qa_node.dce.time_points import Repeat
from qa_node.imaging.series import Series, Stack, StoredPhase
from qa_node.imaging.sources import Source
from qa_node.imaging.study import DicomStudy, Study
from qa_node.taxonomy import Code, Finding, Note

_MAX_LISTED_SERIES = 12
_BODY_PARTS_OF_BREAST_MR = ("", "CHEST", "THORAX")


@dataclass(frozen=True)
class Pairing:
    """The phases of one dynamic run, in time order.

    Attributes:
        phases: The pre-contrast phase, then the post-contrast phases. With a `problem`, these are only candidates.
        reason: How the order was found, in words for the user.
        run: All DICOM stacks of the run, with those of repeated pre-contrast scans and of partial phases.
        failed: The stacks of the earlier attempts that this run repeats.
        injection_known: Whether names or tags say where the contrast agent arrives. If not, the earliest phase was
            taken as the pre-contrast one.
        ultrafast: Whether the run has a frame every few seconds.
        skips_phases: Whether phases between `pre` and `post` may have been passed over on purpose.
        post_numbers: The number of each post-contrast phase in the run. See `numbers`.
        is_incomplete: Whether the headers show that images of the run are absent.
        pair_is_in_doubt: Whether those absent images belong to the pair, or would change it.
        pair_may_change: Whether it is an ultrafast run that has not passed its peak.
        notes: Remarks on this choice.
        problem: Why the run cannot be used, or None.
    """

    phases: list[StoredPhase]
    reason: str
    run: tuple[Stack, ...] = ()
    failed: tuple[Stack, ...] = ()
    injection_known: bool = False
    ultrafast: bool = False
    skips_phases: bool = False
    post_numbers: tuple[int, ...] = ()
    is_incomplete: bool = False
    pair_is_in_doubt: bool = False
    pair_may_change: bool = False
    notes: tuple[Note, ...] = ()
    problem: Finding | None = None

    @property
    def pre(self) -> StoredPhase:
        """The pre-contrast phase."""
        return self.phases[0]

    @property
    def post(self) -> StoredPhase:
        """The first post-contrast phase."""
        return self.phases[1]

    @property
    def numbers(self) -> tuple[int, ...]:
        """The number of each phase: 0 for `pre`, and n for the nth post-contrast phase of the run."""
        return (0, *self.post_numbers) if self.post_numbers else tuple(range(len(self.phases)))

    def with_pair(self, pre: int, post: int) -> Self:
        """Returns the run from a later pair on. `pre` and `post` are places in `phases`."""
        post_numbers = tuple(number - self.numbers[post - 1] for number in self.numbers[post:])
        return replace(self, phases=[self.phases[pre], *self.phases[post:]], post_numbers=post_numbers)


@dataclass(frozen=True)
class PhasePlan:
    """What to read from a DICOM study, or from a case of volume files.

    Exactly one of `pairings`, `subtraction` and `problem` is set.

    Attributes:
        pairings: One dynamic run; or two, left then right, if each breast was scanned by itself.
        subtraction: A stored subtraction, which is assessed because there is no pair of phases.
        stored_subtractions: The other subtraction files of a case, by the number of their post-contrast phase.
        converted: For each file that dcm2niix wrote, what is known of the DICOM series behind it.
        repeats: The stacks that were set aside because another one shows the same time point.
        problem: Why the study cannot be assessed.
        notes: Remarks that change no verdict.
    """

    study: Study
    pairings: tuple[Pairing, ...] = ()
    subtraction: StoredPhase | None = None
    stored_subtractions: dict[int, StoredPhase] = field(default_factory=dict)
    converted: dict[Path, Series] = field(default_factory=dict)
    repeats: dict[Stack, Repeat] = field(default_factory=dict)
    problem: Finding | None = None
    notes: tuple[Note, ...] = ()

    @property
    def series(self) -> list[Series]:
        """The study's DICOM series. Volume files have none."""
        return self.study.series if isinstance(self.study, DicomStudy) else []

    @property
    def used(self) -> list[StoredPhase]:
        """The DICOM phases that are assessed: the pair of each run, or else the stored subtraction."""
        phases = [phase for pairing in self.pairings for phase in (pairing.pre, pairing.post)]
        return [phase for phase in (*phases, self.subtraction) if phase and not phase.stack.file]

    @property
    def lacks_pair(self) -> bool:
        """Whether there is no pair of phases, so that the rest of the dynamic run may be still to come."""
        return self.problem is not None and self.problem.code is Code.NO_DCE

    @property
    def is_incomplete(self) -> bool:
        """Whether the headers show that slices or phases of the dynamic run are absent, and so may be still to come."""
        if self.problem:
            return self.problem.code is Code.MISSING_SLICES
        return any(pairing.is_incomplete for pairing in self.pairings)

    @property
    def pair_is_whole(self) -> bool:
        """Whether there is a pair, and nothing in the headers suggests that further images would change it.

        Later phases may be partial or absent. Slices that are absent from the same end of both phases do not always
        show in the headers, so a study that is still arriving should also be quiet for a moment.
        """
        unsettled = any(pairing.pair_is_in_doubt or pairing.pair_may_change for pairing in self.pairings)
        return bool(self.pairings) and not unsettled

    @property
    def run_sources(self) -> list[Source]:
        """The files of all phases of the chosen runs, or those of the scanner's subtraction if that is assessed."""
        stacks = [stack for pairing in self.pairings for stack in pairing.run] or [each.stack for each in self.used]
        return list(dict.fromkeys(frame.source for stack in stacks for volume in stack.volumes for frame in volume))

    @property
    def names_breast(self) -> bool:
        """Whether the header of any MR series names the breast."""
        return any(names_breast(series) for series in self.series if series.header.modality == "MR")

    @property
    def may_be_breast_mr(self) -> bool:
        """Whether the study has a dynamic run, and its headers name no other part of the body."""
        body_parts = {series.header.body_part for series in self.series}
        return self.problem is None and body_parts.issubset(_BODY_PARTS_OF_BREAST_MR)

    def phases_json(self) -> dict[str, Any] | None:
        """Returns the `phases` entry of results.json, or None if there is no pair."""
        pairs = [{"pre": pairing.pre.to_json(), "post": pairing.post.to_json()} for pairing in self.pairings]
        if len(pairs) == 2:
            return pairs[0] | {"other_side": pairs[1]}
        return pairs[0] if pairs else None


def ambiguous_phases(candidates: Sequence[Stack], why: str) -> Finding:
    """Returns the finding that headers do not decide between `candidates`. `why` completes its first sentence."""
    distinct = list(dict.fromkeys(candidates))
    names = "; ".join(stack.label for stack in distinct[:_MAX_LISTED_SERIES])
    return Finding(
        Code.AMBIGUOUS_PHASES,
        f"The phases cannot be told from the headers: {why}. Candidates: {names}. "
        "A rule in the settings can name the phases.",
    )


def late_first_post(label: str) -> Note:
    """Returns the note that the phase called `label` was used in place of the first post-contrast phase."""
    return Note(
        "late_first_post", f"The first post-contrast phase is absent or has no pre; a later one was used: {label}."
    )


def notes_on_absent_phases(post_numbers: Sequence[int], post_label: str) -> tuple[Note, ...]:
    """Returns notes on the gaps in a run that has these post-contrast phases. `post_label` names the first of them."""
    notes = [late_first_post(post_label)] if post_numbers[0] > 1 else []
    gaps = [
        str(before + 1) if after == before + 2 else f"{before + 1} to {after - 1}"
        for before, after in pairwise(post_numbers)
        if after > before + 1
    ]
    if gaps:
        notes.append(Note("missing_phase", f"The run lacks post-contrast phase {' and '.join(gaps)}."))
    return tuple(notes)
