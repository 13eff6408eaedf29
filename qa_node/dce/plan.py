"""Choose a study's pre-contrast and post-contrast phases, from headers and file names alone."""

from collections.abc import Sequence
from itertools import combinations

from qa_node.dce import runs, timeline
from qa_node.dce.coverage import coverage_problem
from qa_node.dce.descriptions import description_of
from qa_node.dce.file_plan import plan_files
from qa_node.dce.messages import late_first_post
from qa_node.dce.phase_plan import Pairing, PhasePlan
from qa_node.dce.roles import Role, classify_series, classify_stack, is_processed_copy
from qa_node.dce.rules import pair_by_rule
from qa_node.dce.run_choice import choose_runs, on_opposite_sides
from qa_node.imaging.pixels import has_philips_scale
from qa_node.imaging.series import Phase, Series, Stack
from qa_node.imaging.study import DicomStudy, FileStudy, Study
from qa_node.settings import Rule
from qa_node.taxonomy import Code, Finding, Note

_MIN_SUBTRACTION_SLICES = 8  # a subtraction with fewer is a set of projections or key images
_MIN_FILES_OF_A_VOLUME = 16
_MAX_LISTED_SERIES = 8


def plan_study(study: Study, rules: Sequence[Rule] = ()) -> PhasePlan:
    """Returns what to read from a DICOM study or a case of volume files. No pixels are read.

    `rules` are the site's own choices for DICOM. Bad input raises nothing: it gives a plan with a `problem`.
    """
    return plan_files(study) if isinstance(study, FileStudy) else _plan_dicom(study, rules)


def _plan_dicom(study: DicomStudy, rules: Sequence[Rule]) -> PhasePlan[Phase]:
    notes = _notes_on_unplaced_files(study.series)
    if problem := study.problem():
        return PhasePlan(study, problem=problem, notes=notes)
    stacks = [stack for series in study.series if not classify_series(series) for stack in series.stacks]
    roles = {stack: classify_stack(stack).role for stack in stacks}
    candidates = _without_workstation_series([stack for stack in stacks if roles[stack] is Role.T1])
    by_rule = pair_by_rule(rules, study.sender, candidates, stacks)
    if pairings := [by_rule] if by_rule else choose_runs(candidates):
        if problem := next((pairing.problem for pairing in pairings if pairing.problem), None):
            return PhasePlan(study, problem=problem, notes=notes)
        run_notes = [note for pairing in pairings for note in pairing.notes]
        if not by_rule and not run_notes and _another_post_came_first(pairings, candidates):
            run_notes.append(late_first_post(pairings[0].post.label))
        return PhasePlan(study, tuple(pairings), notes=(*notes, *run_notes, *_notes_on_scale(pairings)))
    if problem := next((stack.problem for stack in candidates if stack.problem), None) or _phases_apart(candidates):
        return PhasePlan(study, problem=problem, notes=notes)
    subtractions = [
        stack for stack in stacks if roles[stack] is Role.SUBTRACTION and stack.slices >= _MIN_SUBTRACTION_SLICES
    ]
    if subtractions:
        return _plan_scanner_subtraction(study, subtractions, notes)
    return PhasePlan(study, problem=_why_no_pair(study.series, candidates), notes=notes)


def _without_workstation_series(stacks: list[Stack]) -> list[Stack]:
    """Where the scanner names its series, one that has no name and is not ORIGINAL was made at a workstation."""
    if not any(stack.header.description for stack in stacks):
        return stacks
    return [stack for stack in stacks if stack.header.description or "ORIGINAL" in stack.protocol.image_type]


def _plan_scanner_subtraction(
    study: DicomStudy, subtractions: Sequence[Stack], notes: tuple[Note, ...]
) -> PhasePlan[Phase]:
    """Plans to assess the earliest of the scanner's own subtractions."""
    (first, *_), _ = timeline.in_time_order(subtractions)
    if first.problem:
        return PhasePlan(study, problem=first.problem, notes=notes)
    message = f"There is no pair of phases; the scanner's subtraction was assessed: {first.label}."
    return PhasePlan(study, subtraction=Phase(first, 0), notes=(*notes, Note("scanner_subtraction", message)))


def _notes_on_unplaced_files(all_series: Sequence[Series]) -> tuple[Note, ...]:
    """Returns a note for each image series that also holds files without a position in the patient."""
    notes = []
    for series in all_series:
        unplaced = [instance for instance in series.instances if not instance.frames]
        if series.stacks and unplaced:
            message = (
                f"{series.header.label}: {len(unplaced)} of its files have no position in the patient and were set "
                f"aside, first {unplaced[0].source.name}."
            )
            notes.append(Note("object_set_aside", message))
    return tuple(notes)


def _notes_on_scale(pairings: Sequence[Pairing[Phase]]) -> list[Note]:
    note = Note("scale_slope_absent", "Only one phase has the Philips scale slope, so the two may differ in scale.")
    return [note for pairing in pairings if has_philips_scale(pairing.pre) != has_philips_scale(pairing.post)]


def _another_post_came_first(pairings: Sequence[Pairing[Phase]], candidates: Sequence[Stack]) -> bool:
    """Returns whether an unused post-contrast series was acquired between the two phases of the chosen pair.

    This happens when an axial pair is scanned around a sagittal dynamic run that cannot be paired.
    """
    used = {phase.stack for pairing in pairings for phase in pairing.phases}

    def lies_within(stack: Stack, pairing: Pairing[Phase]) -> bool:
        return bool(timeline.is_before(pairing.pre.stack, stack) and timeline.is_before(stack, pairing.post.stack))

    return any(
        all(lies_within(stack, pairing) for pairing in pairings)
        for stack in candidates
        if stack not in used and description_of(stack).timing == "post" and not is_processed_copy(stack)
    )


def _phases_apart(candidates: Sequence[Stack]) -> Finding | None:
    """Returns a finding if two stacks would be a pair, but their fields of view lie in different places."""
    for a, b in combinations(candidates, 2):
        timings = {description_of(a).timing, description_of(b).timing}
        would_be_a_pair = (
            runs.same_name(a, b)
            and timings not in ({"pre"}, {"post"})
            and runs.same_contrast(a, b)
            and (a.grid.size == b.grid.size or timings == {"pre", "post"})
        )
        if would_be_a_pair and not runs.overlap(a, b) and not on_opposite_sides(a, b):
            return coverage_problem(a.grid, b.grid, a.label, b.label)
    return None


def _why_no_pair(all_series: Sequence[Series], candidates: Sequence[Stack]) -> Finding:
    """Returns the finding for a study that has neither a pair of phases nor a subtraction."""
    not_mr = [(series, found.role) for series in all_series if (found := classify_series(series))]
    modalities = sorted({series.header.modality for series, role in not_mr if role is Role.OTHER_MODALITY})
    if modalities and len(not_mr) == len(all_series):
        return Finding(
            Code.WRONG_MODALITY,
            f"The study holds {' and '.join(modalities)} images and no MR. Send the patient's breast MR study.",
        )
    for series in all_series:
        is_mr_volume = len(series.instances) >= _MIN_FILES_OF_A_VOLUME and series.header.modality == "MR"
        if is_mr_volume and series.instances[0].has_pixels and not series.stacks:
            return Finding(
                Code.GEOMETRY_MISMATCH,
                f"{series.header.label} has no valid position, orientation or pixel spacing (see file "
                f"{series.instances[0].source.name}). Export it again with these attributes kept.",
            )
    found_t1 = "; ".join(stack.label for stack in candidates[:_MAX_LISTED_SERIES]) or "none"
    return Finding(
        Code.NO_DCE,
        "The study has no pre-contrast and post-contrast pair of one sequence. "
        f"Possible T1-weighted volumes: {found_t1}. "
        "Send the whole dynamic run, or name its phases with a rule in the settings.",
    )
