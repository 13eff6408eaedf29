"""Decide which studies `export` keeps, and make the images in its folder match that."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.results import Verdict
from qa_node.review.fates import ExportDecision, is_undecided
from qa_node.runtime.identifiers import leading_id
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding
from qa_node.workflows.data_set import RECORD, DataSet, Entry
from qa_node.workflows.export_cohort import ExportCohort
from qa_node.workflows.export_images import CHANGED, GONE, Delivered, Job, deliver
from qa_node.workflows.odelia import BREASTS
from qa_node.workflows.results_folder import as_settings, find_checked_studies
from qa_node.workflows.study_images import ImageOptions

_NOT_REACHED = "the export stopped before it"
_MODEL_SETTINGS = ("model", "device", "false_alarm_rate")


class Delivery:
    """The images of one export. Without `options` there are none, and the tables point to the source files.

    Making it changes nothing. It raises UsageError if the folder `out` cannot take this export.

    Attributes:
        reasons: Why a study that was to be kept could not be read or written, by study id.
        not_repaired: Why a repair that was tried does not count, by study id.
        staged: For nnU-Net's layout, the entries of the studies that wait in the data set's staging folder.
    """

    def __init__(self, cohort: ExportCohort, out: Path, options: ImageOptions | None, *, reviewed_only: bool) -> None:
        self._cohort, self.options, self._reviewed_only = cohort, options, reviewed_only
        self.reasons: dict[str, str] = {}
        self.not_repaired: dict[str, str | None] = {}
        self.staged: list[Entry] = []
        self.data_set = DataSet(out, shift=options.shift, layout=options.layout) if options else None
        self._to_repair = self._studies_to_repair()
        self._repaired = self._earlier_repairs()
        self._decide()
        if self.data_set:
            self._refuse_other_studies(self.data_set)
            self._found = self._find({*self._kept(), *self._to_repair})
            self._refuse_last_copies(self.data_set)
        elif (out / RECORD).exists():
            raise UsageError(f"{out} holds images, which a new list may not match; add the --layout that they have")

    def _decide(self) -> None:
        # A list of source files cannot leave one breast out of an image.
        by_breast = self.options is not None
        self._decisions = self._cohort.decide(self._repaired, reviewed_only=self._reviewed_only, by_breast=by_breast)

    def _kept(self) -> list[str]:
        return [name for name, decision in self._decisions.items() if decision.kept]

    def _studies_to_repair(self) -> list[str]:
        """A reviewer who accepts a flagged study says that the finding is wrong or harmless. So it is not repaired."""
        if not (self.options and self.options.repair) or self._reviewed_only:
            return []
        studies, histories = self._cohort.studies, self._cohort.histories
        return [
            name for name, each in studies.items() if each["verdict"] != Verdict.PASS and is_undecided(each, histories)
        ]

    def _earlier_repairs(self) -> dict[str, Entry]:
        """What an earlier export repaired counts until it is repaired again. So it stays if its source has gone."""
        entries = {name: entry for name in self._to_repair if (entry := self.entry(name)) and entry.get("repairs")}
        return {
            name: each
            for name, each in entries.items()
            if each["fingerprint"] == self._cohort.studies[name]["fingerprint"]
        }

    def _find(self, ids: Collection[str]) -> dict[str, StudyRef]:
        """Returns the studies that can still be found, and notes the others as gone."""
        found = {each.id: each for each in find_checked_studies(self._cohort.folder, self._cohort.store, sorted(ids))}
        self.reasons |= {name: GONE for name in ids if name not in found}
        return found

    def _job(self, study_ref: StudyRef, *, rescue: bool = False) -> Job:
        study, decision = self._cohort.studies[study_ref.id], self._decisions[study_ref.id]
        # Today's checks find more than those of release 0.1.0 did. An acceptance from that time still holds.
        any_finding = decision.accepted and self._cohort.results["format"] == 1
        codes = None if any_finding else [finding["code"] for finding in study["findings"]]
        unexplained = [
            Finding(Code.UNEXPLAINED, each["message"], each["side"])
            for each in study["findings"]
            if each["code"] == Code.UNEXPLAINED
        ]
        sides = None if rescue else decision.sides
        is_reviewed = not is_undecided(study, self._cohort.histories)
        return Job(study_ref, study["fingerprint"], codes, sides, rescue, tuple(unexplained), is_reviewed)

    def _settings(self) -> Settings:
        """Returns the settings of the check. Its model is needed only to judge repairs."""
        used = self._cohort.settings
        names = _MODEL_SETTINGS if self.options and self.options.repair else ()
        return Settings.model_validate(as_settings(used).model_dump() | {name: used[name] for name in names})

    def verify_sources(self) -> None:
        """Reads each kept study again whose files are newer than its check. A node's results need no images."""
        if "paths" in self._cohort.settings:
            records = self._cohort.records
            touched = [each for each in self._find(self._kept()).values() if not records[each.id].is_about(each)]
            self._deliver("Verifying", [self._job(each) for each in touched], lambda delivered: None)

    def _deliver(self, label: str, jobs: Sequence[Job], keep: Callable[[Delivered], None]) -> None:
        staging = self.data_set.staging if self.data_set else None
        self.reasons |= deliver(label, jobs, self._settings(), self.options, staging, keep)

    def write_images(self) -> None:
        """Writes the kept studies. Those that need a repair come first, since it tells whether they are kept."""
        data_set = self.data_set
        assert data_set
        self._remove_unwanted(data_set)
        rescued = self._rescue()
        self._remove_unwanted(data_set)
        for name in self._kept():
            if name in rescued:
                self._keep(rescued[name])
        due = [name for name in self._kept() if name not in rescued and name not in self.reasons]
        if unseen := [name for name in due if name not in self._found]:
            self._found |= self._find(unseen)
        self._deliver("Exporting", [self._job(self._found[name]) for name in due if name in self._found], self._keep)
        for name, reason in self.reasons.items():
            if reason == CHANGED and "fingerprint" not in (data_set.entry(name) or {}):
                data_set.remove(name)  # nothing shows that its files are sound

    def _rescue(self) -> dict[str, Delivered]:
        """Repairs studies into the staging folder, and decides again. Returns those that were written, by study id."""
        tried: list[Delivered] = []
        jobs = [self._job(self._found[name], rescue=True) for name in self._to_repair if name in self._found]
        self._deliver("Repairing", jobs, tried.append)
        for each in tried:
            self._repaired.pop(each.entry["id"], None)
            self.not_repaired[each.entry["id"]] = each.entry["not_repaired"]
        rescued = {each.entry["id"]: each for each in tried if each.entry["folders"]}
        self._repaired |= {name: each.entry for name, each in rescued.items()}
        if rescued:
            self._cohort.compare_repaired(
                {name: each.descriptors for name, each in rescued.items() if each.descriptors}
            )
        self._decide()
        return rescued

    def _keep(self, delivered: Delivered) -> None:
        assert self.data_set
        if self.data_set.layout == "nnunet":
            self.staged.append(delivered.entry)
        else:
            self.data_set.install(delivered.entry)

    def install_staged(self) -> None:
        """Replaces all that the data set holds by the `staged` studies."""
        assert self.data_set
        for name in self.data_set.study_ids():
            self.data_set.remove(name)
        for entry in self.staged:
            self.data_set.install(entry)

    def entry(self, study_id: str) -> Entry | None:
        """Returns the study's entry in conversion.json, if the data set holds its images."""
        return self.data_set.entry(study_id) if self.data_set else None

    def final_decisions(self) -> dict[str, ExportDecision]:
        """Returns what became of each study. Images from an earlier export stay listed if their source has gone."""
        decisions = dict(self._decisions)
        for name, decision in self._decisions.items():
            is_delivered = bool(self.entry(name)) if self.data_set else name not in self.reasons
            reason = self.reasons.get(name, _NOT_REACHED)
            if (decision.kept and not is_delivered) or (not decision.kept and reason not in (GONE, _NOT_REACHED)):
                decisions[name] = decision._replace(kept=False, reason=reason)
        return decisions

    def _refuse_other_studies(self, data_set: DataSet) -> None:
        """`export` deletes what it does not list. So the folder may hold only these studies, and those it put there."""
        results_folder = str(self._cohort.folder.resolve())
        allowed_ids: set[str | None] = set(map(leading_id, self._cohort.studies))
        if data_set.exported_from == results_folder:
            allowed_ids |= data_set.study_ids()
        if others := data_set.folders_of_others(allowed_ids):
            raise UsageError(
                f"{data_set.root} holds {others[0]}, which is not from these results; export into a new folder"
            )
        data_set.exported_from = results_folder

    def _refuse_last_copies(self, data_set: DataSet) -> None:
        """Files whose source has gone must be kept. That needs their record, and a layout that need not rename them."""
        for name in self.reasons:
            if not (folders := data_set.folders(name)):
                continue
            if data_set.layout == "nnunet":
                raise UsageError(f"{data_set.root} holds {folders[0]}, whose source has gone; export into a new folder")
            if not data_set.entry(name):
                raise UsageError(
                    f"{data_set.root} holds {folders[0]}, which {RECORD} does not list, and whose source "
                    f"has gone; restore {RECORD}, or export into a new folder"
                )

    def _remove_unwanted(self, data_set: DataSet) -> None:
        """Deletes the studies and breasts that are no longer kept, and files that hold other images than checked."""
        wanted = {leading_id(name): name for name in self._kept()}
        for study in data_set.study_ids():
            name, entry = wanted.get(study), data_set.entry(study)
            checked = self._cohort.studies[name]["fingerprint"] if name else None
            sides = self._decisions[name].sides if name else None
            # Release 0.1.0 recorded no fingerprint.
            if not name or not entry or entry.get("fingerprint", checked) != checked:
                data_set.remove(study)
            elif sides:
                is_crop = data_set.layout == "odelia"
                crops = [folder for folder in entry["folders"] if is_crop and folder.startswith(f"{BREASTS}/")]
                data_set.remove(study, but=[folder for folder in crops if folder.endswith(sides)])
