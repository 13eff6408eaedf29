"""Choose a study's pre-contrast and post-contrast phases, from headers and file names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from qa_node.dce import runs, timeline
from qa_node.dce.completeness import check_completeness
from qa_node.dce.coverage import missing_slices, notes_on_overlap
from qa_node.dce.descriptions import description_of
from qa_node.dce.file_plan import plan_files
from qa_node.dce.no_pair import broken_pair, why_no_pair
from qa_node.dce.phase_plan import Pairing, PhasePlan, late_first_post
from qa_node.dce.roles import MIN_SLICES, Role, classify_contrast, classify_series, classify_stack, is_processed_copy
from qa_node.dce.rules import pair_by_rule
from qa_node.dce.run_choice import choose_runs
from qa_node.dce.time_points import Repeat, find_repeats
from qa_node.imaging.dcm2niix import series_of
from qa_node.imaging.series import Series, Stack, StoredPhase
from qa_node.imaging.study import DicomStudy, Study
from qa_node.imaging.volume_files import VolumeFile
from qa_node.settings import Rule
from qa_node.taxonomy import Note

_MIN_SUBTRACTION_SLICES = 8  # a subtraction with fewer is a set of projections or key images


def plan_study(study: Study, rules: Sequence[Rule] = ()) -> PhasePlan:
    """Returns what to read from a DICOM study or a case of volume files.

    `rules` are the site's own choices of series. Bad input raises nothing: it gives a plan with a `problem`. The only
    pixels that are read are single slices, to tell whether two images with equal headers are copies.
    """
    if isinstance(study, DicomStudy):
        problem = study.problem()
        return PhasePlan(study, problem=problem) if problem else plan_series(study, study.series, rules, study.sender)
    if not study.converted:
        return plan_files(study)
    # The files that dcm2niix made from one study are planned as if they were still DICOM series.
    converted = {path: series_of(VolumeFile(path)) for path in study.converted}
    for (stack,) in (series.stacks for series in converted.values()):
        if stack.problem and classify_contrast(stack).role is Role.T1:  # a damaged localiser does no harm
            return PhasePlan(study, problem=stack.problem)
    all_series = sorted(converted.values(), key=lambda series: series.header.number or 0)
    return replace(plan_series(study, all_series, rules, ""), converted=converted)


def plan_series(study: Study, all_series: Sequence[Series], rules: Sequence[Rule], sender: str) -> PhasePlan:
    """Returns the plan for a study with these series. `sender` is the calling AE title, which a rule may name."""
    stacks = [stack for series in all_series if not classify_series(series) for stack in series.stacks]
    t1_weighted = _t1_weighted(stacks)
    by_rule = pair_by_rule(rules, sender, t1_weighted, stacks)
    repeats = {} if by_rule else find_repeats(t1_weighted, stacks)
    candidates = [stack for stack in t1_weighted if stack not in repeats]
    plan = PhasePlan(study, repeats=repeats, notes=tuple(_notes_on_unplaced_files(all_series)))
    if pairings := [check_completeness(each, stacks) for each in ([by_rule] if by_rule else choose_runs(candidates))]:
        if problem := next((pairing.problem for pairing in pairings if pairing.problem), None):
            return replace(plan, problem=problem)
        notes = [note for pairing in pairings for note in (*pairing.notes, *_notes_on_images(pairing, repeats))]
        if not by_rule:
            notes += _notes_on_choice(pairings, candidates)
        return replace(plan, pairings=tuple(pairings), notes=(*plan.notes, *notes))
    if problem := broken_pair(candidates):
        return replace(plan, problem=problem)
    if subtraction := _first_subtraction(stacks):
        if subtraction.problem:
            return replace(plan, problem=subtraction.problem)
        message = f"There is no pair of phases; the scanner's subtraction was assessed: {subtraction.stack.label}."
        return replace(plan, subtraction=subtraction, notes=(*plan.notes, Note("scanner_subtraction", message)))
    return replace(plan, problem=why_no_pair(all_series, candidates))


def _t1_weighted(stacks: Sequence[Stack]) -> list[Stack]:
    """Returns the stacks that may be phases of the dynamic run."""
    t1 = [stack for stack in stacks if classify_contrast(stack).role is Role.T1]
    if any(stack.header.description for stack in t1):
        # Where the scanner names its series, one that has no name and is not ORIGINAL was made at a workstation.
        t1 = [stack for stack in t1 if stack.header.description or "ORIGINAL" in stack.protocol.image_type]
    volumes = [stack for stack in t1 if stack.slices >= MIN_SLICES]

    def is_start_of_a_phase(thin: Stack) -> bool:
        return any(runs.same_name(thin, stack) and missing_slices(thin.grid, stack.grid) for stack in volumes)

    return [stack for stack in t1 if stack.slices >= MIN_SLICES or is_start_of_a_phase(stack)]


def _first_subtraction(stacks: Sequence[Stack]) -> StoredPhase | None:
    thick_enough = [stack for stack in stacks if stack.slices >= _MIN_SUBTRACTION_SLICES]
    subtractions = [stack for stack in thick_enough if classify_stack(stack).role is Role.SUBTRACTION]
    if not subtractions:
        return None
    ordered, _ = timeline.in_time_order(subtractions)
    return StoredPhase(ordered[0], 0)


def _notes_on_unplaced_files(all_series: Sequence[Series]) -> Iterator[Note]:
    """Yields a note for each image series that also holds files without a position in the patient."""
    for series in all_series:
        unplaced = [instance for instance in series.instances if not instance.frames]
        if series.stacks and unplaced:
            message = (
                f"{series.header.label}: {len(unplaced)} of its files have no position in the patient and were set "
                f"aside, first {unplaced[0].source.name}."
            )
            yield Note("object_set_aside", message)


def _notes_on_images(pairing: Pairing, repeats: Mapping[Stack, Repeat]) -> Iterator[Note]:
    """Yields notes on the overlap and the scale of a run's images, and on copies of them."""
    yield from notes_on_overlap(pairing.pre.stack.grid, pairing.post.stack.grid)
    if pairing.pre.has_philips_scale != pairing.post.has_philips_scale:
        yield Note("scale_slope_absent", "Only one phase has the Philips scale slope, so the two may differ in scale.")
    copied = {repeat.original for repeat in repeats.values() if repeat.is_copy}
    if labels := [stack.label for stack in pairing.run if stack.has_copies or stack in copied]:
        yield Note(
            "copied_images", f"Images are stored twice under different UIDs, and count once: {'; '.join(labels)}."
        )


def _notes_on_choice(pairings: Sequence[Pairing], candidates: Sequence[Stack]) -> Iterator[Note]:
    """Yields notes where the chosen runs may not be the acquisition that the user expects."""
    first = pairings[0]
    unused = [stack for stack in candidates if not any(stack in pairing.run for pairing in pairings)]
    if is_processed_copy(first.post.stack):
        yield Note("processed_copy", f"Only a registered, cropped or filtered copy was found: {first.post.label}.")
    is_noted_as_late = any(note.code in ("late_first_post", "ultrafast_only", "repeated_run") for note in first.notes)
    if not is_noted_as_late and any(_came_first(stack, pairings) for stack in unused):
        yield late_first_post(first.post.label)
    if first.injection_known:
        return
    pre = first.pre.stack
    for stack in unused:
        is_earlier_phase = (
            runs.same_name(stack, pre) and timeline.is_before(stack, pre) and runs.same_voxels(stack, pre)
        )
        if is_earlier_phase and (difference := runs.parameter_difference(stack, pre)):
            message = f"{stack.label} may be the pre-contrast phase, but differs from {pre.label} in {difference}."
            yield Note("missing_phase", message)
            return


def _came_first(stack: Stack, pairings: Sequence[Pairing]) -> bool:
    """Returns whether an unused stack is a post-contrast series from between the two phases of the chosen pairs.

    This happens when an axial pair is scanned around a sagittal dynamic run that cannot be paired.
    """
    if description_of(stack).timing != "post" or is_processed_copy(stack):
        return False
    return all(
        timeline.is_before(pairing.pre.stack, stack) and timeline.is_before(stack, pairing.post.stack)
        for pairing in pairings
    )
