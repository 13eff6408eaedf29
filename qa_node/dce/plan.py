"""Choose a study's pre-contrast and post-contrast phases, from headers and file names."""

from collections.abc import Sequence

from qa_node.dce.converted_plan import plan_converted
from qa_node.dce.file_plan import plan_files
from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.series_plan import plan_series
from qa_node.imaging.study import FileStudy, Study
from qa_node.settings import Rule


def plan_study(study: Study, rules: Sequence[Rule] = ()) -> PhasePlan:
    """Returns what to read from a DICOM study or a case of volume files.

    `rules` are the site's own choices of series. Bad input raises nothing: it gives a plan with a `problem`. The only
    pixels that are read are single slices, to tell whether two images with equal headers are copies.
    """
    if isinstance(study, FileStudy):
        return plan_converted(study, rules) if study.converted else plan_files(study)
    if problem := study.problem():
        return PhasePlan(study, problem=problem)
    return plan_series(study, study.series, rules, study.sender)
