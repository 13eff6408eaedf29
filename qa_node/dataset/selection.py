"""Settle each study's fate together with its images: a repair may save a study, and a lost source may cost one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from qa_node.dataset.cohort import Cohort
from qa_node.dataset.fates import Fate, is_to_be_repaired
from qa_node.dataset.folder import DataSetFolder
from qa_node.dataset.images import ImageOptions, WrittenStudy, sides_in, was_turned
from qa_node.dataset.making import FAILED, GONE, Made, Maker, MakingJob
from qa_node.dataset.plan import FileRecord
from qa_node.imaging.study_refs import StudyRef

NEEDS_REPAIR = "needs its repair, which writes images"


class Selection:
    """The studies of one export. Without `options` it has no images, and the tables point to the source files.

    All its mappings are by study id. `sources` has the studies that can still be found.

    Attributes:
        fates: What becomes of each study.
        made: The kept studies whose images are staged.
        reused: The entries of the kept studies whose images stay as an earlier export wrote them.
        not_repaired: Why a repair that was tried does not count.
    """

    def __init__(
        self,
        cohort: Cohort,
        sources: Mapping[str, StudyRef],
        folder: DataSetFolder,
        maker: Maker,
        options: ImageOptions | None,
        *,
        reviewed_only: bool,
    ) -> None:
        self.cohort, self._sources, self.folder, self.maker = cohort, sources, folder, maker
        self.options, self._reviewed_only = options, reviewed_only
        self._repair = bool(options and options.repair)
        self._results: dict[str, Made | str] = {}
        self._repaired: dict[str, WrittenStudy] = {}
        self._unavailable: dict[str, str] = {}
        self._reused: dict[str, WrittenStudy] = {}
        self.not_repaired: dict[str, str] = {}

        self._rescue()
        settled: set[str] = set()
        self.fates = self._decide()
        # If a study cannot be had, another copy may stand in. That one then has to be made too.
        while due := [name for name, fate in self.fates.items() if fate.kept and name not in settled]:
            self._obtain(due)
            settled.update(due)
            self.fates = self._decide()
        for name, result in self._results.items():  # what stopped a repair says more than the verdict
            if isinstance(result, str) and result != GONE and not self.fates[name].kept:
                self.fates[name] = Fate(False, result)
        kept = [name for name in self.fates if self.fates[name].kept]
        self.made = {name: made for name in kept if isinstance(made := self._results.get(name), Made) and made.files}
        self.reused = {name: self._reused[name] for name in kept if name in self._reused}
        for name, entry in self.reused.items():  # a source that is gone cannot give a breast that was not written
            if len(sides := sides_in(*entry["folders"])) == 1 < len(entry["breasts"]):
                self.fates[name] = self.fates[name]._replace(cause=f"{sides[0]} breast only", sides=sides)

    @property
    def failed(self) -> int:
        """How many studies met a fault of the machine or of qa-node."""
        return sum(result == FAILED for result in self._results.values())

    def may_be_readable(self, study_id: str) -> bool:
        """Returns False if this run has failed to read the study. Its files may look unchanged all the same."""
        return self._results.get(study_id) not in (GONE, FAILED)

    def entries(self) -> dict[str, WrittenStudy]:
        """Returns the entry of each kept study that has images."""
        entries = self.reused | {name: made.entry for name, made in self.made.items()}
        return {name: entries[name] for name in self.fates if name in entries}

    def reused_files(self) -> dict[str, FileRecord]:
        """Returns the files of the reused studies, by path."""
        return {
            path: record
            for name, entry in self.reused.items()
            for path, record in self.folder.files_of(name).items()
            if str(PurePosixPath(path).parent) in entry["folders"]
        }

    def _decide(self) -> dict[str, Fate]:
        # A list of source files cannot leave one breast out of an image.
        return self.cohort.fates(
            by_breast=self.options is not None,
            repair=self._repair,
            reviewed_only=self._reviewed_only,
            repaired=self._repaired if self.options else None,
            unavailable=self._unavailable,
        )

    def _rescue(self) -> None:
        """Repairs the studies whose fate depends on it. An earlier repair counts if the source cannot be had."""
        cohort, repair = self.cohort, self._repair and not self._reviewed_only
        names = [
            name
            for name, each in cohort.studies.items()
            if is_to_be_repaired(each, cohort.review.of(name), repair=repair)
        ]
        if not self.options:
            self._unavailable = dict.fromkeys(names, NEEDS_REPAIR)
            return
        options = replace(self.options, repair=True)
        self._run("Repairing", names, lambda job: job._replace(options=options, is_rescue=True))
        descriptors = {}
        for name in names:
            result = self._results.pop(name)
            if isinstance(result, str):
                self._results[name] = result
                if (earlier := self._earlier(name)) and earlier.get("repairs"):
                    self._repaired[name] = earlier
                else:
                    self.not_repaired[name] = f"It could not be tried: {result}."
            elif result.descriptors:
                self._results[name], self._repaired[name], descriptors[name] = result, result.entry, result.descriptors
            else:
                self.not_repaired[name] = result.entry["not_repaired"] or ""
        if descriptors:
            cohort.compare_repaired(descriptors)

    def _obtain(self, names: Sequence[str]) -> None:
        """Makes these kept studies, unless their images are up to date. For a list, it reads the touched ones."""
        if self.options:
            self._run("Exporting", [name for name in names if name not in self._results], self._unless_up_to_date)
        elif self.cohort.has_source_files:
            self._run("Verifying", [name for name in names if not self._is_untouched(name)], lambda job: job)
        for name in names:
            if isinstance(reason := self._results.get(name), str):
                if earlier := self._earlier(name, self.fates[name].sides):
                    self._reused[name] = earlier
                else:
                    self._unavailable[name] = reason

    def _unless_up_to_date(self, job: MakingJob) -> MakingJob | None:
        fate, study = self.fates[job.id], self.cohort.studies[job.id]
        assert job.options
        job = job._replace(
            options=replace(job.options, repair=self._repair and not study["findings"]),  # of its minor faults
            sides=fate.sides,
            may_have_new_findings=fate.accepted and (self._is_untouched(job.id) or not self.cohort.has_stamps),
        )
        earlier = self._earlier(job.id)
        if not earlier or earlier.get("recipe") != self.maker.recipe(job):
            return job
        self._reused[job.id] = earlier
        return None

    def _run(self, label: str, names: Collection[str], adjusted: Callable[[MakingJob], MakingJob | None]) -> None:
        self._results |= {name: GONE for name in names if name not in self._sources}
        cohort, found = self.cohort, [self._sources[name] for name in names if name in self._sources]
        jobs = (
            MakingJob(each, each.stamp, self.options, cohort.studies[each.id], cohort.review.of(each.id))
            for each in found
        )
        self._results |= self.maker.run(label, list(filter(None, map(adjusted, jobs))))

    def _is_untouched(self, name: str) -> bool:
        return name in self._sources and self.cohort.is_untouched(self._sources[name])

    def _earlier(self, name: str, sides: Collection[str] | None = None) -> WrittenStudy | None:
        """Returns the entry of the images that the folder holds of a study, if they are the ones that were checked.

        With `sides`, it has only the folders of those breasts. nnU-Net's files cannot stay, since their names depend
        on the whole set.
        """
        entry, checked = self.folder.record.entries.get(name), self.cohort.studies[name]["fingerprint"]
        if not (entry and self.options and self.options.layout == "odelia"):
            return None
        if entry.get("fingerprint", checked) != checked:  # release 0.1.0 recorded none
            return None
        folders = [each for each in entry["folders"] if not sides or set(sides_in(each)) <= set(sides)]
        if folders != entry["folders"]:
            entry = entry | {"folders": [] if was_turned(entry) else folders, "recipe": ""}
        return entry if entry["folders"] else None
