"""Look up the verdicts of the studies that lie at a path, without reading any image."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from qa_node.dce.plan import plan_study
from qa_node.dce.series_table import unassessed_files
from qa_node.errors import UsageError
from qa_node.imaging.discover import cases_in_folder, find_studies
from qa_node.imaging.study import FileStudy
from qa_node.imaging.study_refs import DicomStudyRef, StudyRef
from qa_node.imaging.volume_files import SUFFIX
from qa_node.results import Assessment, Verdict
from qa_node.workflows.results_folder import as_settings

REFUSED = "refused"


class PathVerdicts:
    """The verdicts of `studies`, by path. `used` is the settings.json of their results.

    A study whose id is in `refused` has REFUSED in place of its verdict.
    It goes by UID and source, since ids depend on the site's key.
    """

    def __init__(self, studies: Sequence[Assessment], used: Mapping[str, Any], refused: Container[str]) -> None:
        self._inputs, self._settings = [Path(path) for path in used.get("paths", [])], as_settings(used)
        self._by_uid: defaultdict[str | None, set[str]] = defaultdict(set)
        self._by_place: dict[tuple[str | None, Path], str] = {}
        for study in studies:
            verdict = REFUSED if study.id in refused else study.verdict
            self._by_uid[study.study_uid].add(verdict)
            self._by_place[study.study_uid, Path(study.source).resolve()] = verdict
        self._cases_in = cache(lambda folder: self._by_file(cases_in_folder(folder, self._settings.file_names)))

    def at(self, path: Path) -> set[str]:
        """Returns the verdicts of the studies in a file or folder. Raises UsageError if one was never checked."""
        path = path.absolute()
        if SUFFIX.search(path.name):
            verdicts = [self._of_volume_file(path)]
        else:
            verdicts = [self._of(study_ref) for study_ref in find_studies([path], names=self._settings.file_names)]
        if not verdicts or not all(verdicts):
            raise UsageError(f"{path} is not among the studies that were checked")
        return set.union(*verdicts)

    def _of_volume_file(self, path: Path) -> set[str]:
        """A phase or subtraction that its case's verdict does not cover counts as not assessed."""
        case = self._cases_in(path.parent).get(path) or self._cases_of_all_inputs.get(path)
        if case is None:
            study_ref = self._dicom_study_of_mask.get(path)
            return self._of(study_ref) if study_ref else set()
        verdicts = self._of(case)
        return {Verdict.NOT_ASSESSED} if REFUSED not in verdicts and self._is_left_out(case, path) else verdicts

    def _is_left_out(self, case: FileStudy, path: Path) -> bool:
        plan = plan_study(case, self._settings.rules)
        return not plan.problem and path in unassessed_files(plan)

    @cached_property
    def _all_studies(self) -> list[StudyRef]:
        """Only a search of all inputs tells to which study a mask in a folder of masks belongs."""
        return find_studies(self._inputs, names=self._settings.file_names)

    @cached_property
    def _cases_of_all_inputs(self) -> dict[Path, FileStudy]:
        return self._by_file(self._all_studies)

    @cached_property
    def _dicom_study_of_mask(self) -> dict[Path, StudyRef]:
        return {mask: each for each in self._all_studies if isinstance(each, DicomStudyRef) for mask in each.masks}

    def _by_file(self, study_refs: Iterable[StudyRef]) -> dict[Path, FileStudy]:
        checked_cases = [each for each in study_refs if isinstance(each, FileStudy) and self._of(each)]
        return {path: case for case in checked_cases for path in case.files}

    def _of(self, study_ref: StudyRef) -> set[str]:
        """A DICOM study that has moved, or a part of one, gets the verdicts of all its copies."""
        if verdict := self._by_place.get((study_ref.uid, Path(study_ref.source).resolve())):
            return {verdict}
        return self._by_uid[study_ref.uid] if study_ref.uid else set()
