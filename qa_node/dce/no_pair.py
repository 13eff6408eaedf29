"""Say why a study has no pair of phases."""

from collections.abc import Sequence
from itertools import combinations

from qa_node.dce import runs
from qa_node.dce.coverage import coverage_problem, on_opposite_sides
from qa_node.dce.descriptions import description_of
from qa_node.dce.roles import Role, classify_series
from qa_node.imaging.series import Series, Stack, phases_of
from qa_node.taxonomy import Code, Finding

_MIN_FILES_OF_A_VOLUME = 16
_MAX_LISTED_SERIES = 8


def broken_pair(candidates: Sequence[Stack]) -> Finding | None:
    """Returns a finding if the T1-weighted `candidates` would hold a pair, but for missing slices or their position."""
    if problem := next((phase.problem for phase in phases_of(candidates) if phase.problem), None):
        return problem
    for a, b in _named_as_pairs(candidates):
        called_pre_and_post = {description_of(a).timing, description_of(b).timing} == {"pre", "post"}
        alike = runs.same_contrast(a, b) and (a.grid.size == b.grid.size or called_pre_and_post)
        if alike and not runs.overlap(a, b) and not on_opposite_sides(a.grid, b.grid):
            return coverage_problem(a.grid, b.grid, a.label, b.label)
    return None


def why_no_pair(all_series: Sequence[Series], candidates: Sequence[Stack]) -> Finding:
    """Returns the finding for a study that has neither a pair of phases nor a subtraction."""
    return (
        _not_mr(all_series)
        or _without_geometry(all_series)
        or _different_contrast(candidates)
        or _nothing_to_pair(all_series, candidates)
    )


def _named_as_pairs(candidates: Sequence[Stack]) -> list[tuple[Stack, Stack]]:
    """Returns each two stacks of the same name that are not both called pre-contrast, or both post-contrast."""
    return [
        (a, b)
        for a, b in combinations(candidates, 2)
        if runs.same_name(a, b) and {description_of(a).timing, description_of(b).timing} not in ({"pre"}, {"post"})
    ]


def _not_mr(all_series: Sequence[Series]) -> Finding | None:
    not_mr = [(series, found.role) for series in all_series if (found := classify_series(series))]
    modalities = sorted({series.header.modality for series, role in not_mr if role is Role.OTHER_MODALITY})
    if not modalities or len(not_mr) < len(all_series):
        return None
    message = f"The study holds {' and '.join(modalities)} images and no MR. Send the patient's breast MR study."
    return Finding(Code.WRONG_MODALITY, message)


def _without_geometry(all_series: Sequence[Series]) -> Finding | None:
    for series in all_series:
        is_mr_volume = len(series.instances) >= _MIN_FILES_OF_A_VOLUME and series.header.modality == "MR"
        if is_mr_volume and series.instances[0].has_pixels and not series.stacks:
            return Finding(
                Code.GEOMETRY_MISMATCH,
                f"{series.header.label} has no valid position, orientation or pixel spacing (see file "
                f"{series.instances[0].source.name}). Export it again with these attributes kept.",
            )
    return None


def _different_contrast(candidates: Sequence[Stack]) -> Finding | None:
    called = {stack: description_of(stack).timing for stack in candidates}
    pre_and_post = [(a, b) for a in candidates for b in candidates if (called[a], called[b]) == ("pre", "post")]
    for a, b in _named_as_pairs(candidates) + pre_and_post:
        if runs.overlap(a, b) and (difference := runs.contrast_difference(a, b)):
            return Finding(
                Code.NO_DCE,
                f"{a.label} and {b.label} cannot be subtracted, because they differ in {difference}. "
                "Scan all phases with the same parameters. A rule in the settings can still pair the two.",
            )
    return None


def _nothing_to_pair(all_series: Sequence[Series], candidates: Sequence[Stack]) -> Finding:
    found = "; ".join(stack.label for stack in candidates[:_MAX_LISTED_SERIES]) or "none"
    message = (
        f"The study has no pre-contrast and post-contrast pair of one sequence. Possible T1-weighted volumes: {found}."
    )
    if len(all_series) == 1:
        what = "image" if len(all_series[0].instances) == 1 else "series"
        message += f" It holds only one {what}; an anonymiser may have given each {what} its own study UID."
    return Finding(
        Code.NO_DCE, f"{message} Send the whole dynamic run, or name its phases with a rule in the settings."
    )
