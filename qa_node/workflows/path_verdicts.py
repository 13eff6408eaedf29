"""Look up the verdicts of the studies that lie at a path, without reading any image."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.imaging.discover import cases_in_folder, find_studies
from qa_node.imaging.study_refs import StudyRef
from qa_node.imaging.volume_files import SUFFIX
from qa_node.results import Assessment, Verdict


class PathVerdicts:
    """The verdicts of `studies`, by path. It goes by UID and source, since ids depend on the site's key."""

    def __init__(self, studies: Sequence[Assessment]) -> None:
        self._by_uid: defaultdict[str | None, set[Verdict]] = defaultdict(set)
        self._by_place: dict[tuple[str | None, Path], Verdict] = {}
        for study in studies:
            self._by_uid[study.study_uid].add(study.verdict)
            self._by_place[study.study_uid, Path(study.source).resolve()] = study.verdict
        self._cases_by_file = cache(_cases_by_file)

    def at(self, path: Path) -> set[Verdict]:
        """Returns the verdicts of the studies in a file or folder. Raises UsageError if one was never checked."""
        path = path.absolute()
        found = self._cases_by_file(path.parent).get(path, []) if SUFFIX.search(path.name) else find_studies([path])
        verdicts = [self._of(study_ref) for study_ref in found]
        if not verdicts or not all(verdicts):
            raise UsageError(f"{path} is not among the studies that were checked")
        return set.union(*verdicts)

    def _of(self, study_ref: StudyRef) -> set[Verdict]:
        """A DICOM study that has moved, or a part of one, gets the verdicts of all its copies."""
        if verdict := self._by_place.get((study_ref.uid, Path(study_ref.source).resolve())):
            return {verdict}
        return self._by_uid[study_ref.uid] if study_ref.uid else set()


def _cases_by_file(folder: Path) -> dict[Path, list[StudyRef]]:
    return {path: [case] for case in cases_in_folder(folder) for path in case.files}
