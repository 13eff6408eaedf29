"""`export`: choose the studies to keep, write their images if asked, and describe the set (docs/exporting.md)."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

from filelock import FileLock

from qa_node.dataset import tables
from qa_node.dataset.apply import Announce, check_place, opened
from qa_node.dataset.cohort import Cohort
from qa_node.dataset.export import Export, export_cohort, refuse_other_studies
from qa_node.dataset.fates import Opinion
from qa_node.dataset.folder import LAYOUT_TABLES, DataSetFolder
from qa_node.dataset.images import TISSUE_MAP, ImageOptions
from qa_node.dataset.key_table import KeyTable
from qa_node.dataset.making import Maker
from qa_node.dataset.outcomes import CaseNumbers
from qa_node.dataset.plan import FileRecord
from qa_node.dataset.selection import Selection
from qa_node.dataset.sources import case_numbers, files_of
from qa_node.errors import UsageError
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.worklist import Worklist
from qa_node.review.decision_log import stored_decisions, take_decisions
from qa_node.review.standing import remarks_on, review_of, standing_of_images
from qa_node.settings import Settings
from qa_node.taxonomy import Side
from qa_node.workflows.loaded_models import assess_built_in, model_for
from qa_node.workflows.results_folder import (
    as_settings,
    find_checked_studies,
    open_records,
    read_audit,
    read_results,
    settings_used,
)

Layout = Literal["manifest", "odelia", "nnunet"]

_CHANNEL = re.compile(r"Pre|T2|(?:Post|Sub)_\d+")
_MODEL_SETTINGS = ("model", "device", "false_alarm_rate")


@dataclass(frozen=True)
class ExportRequest:
    """The arguments of `qa-node export`, under the names of its flags."""

    results: Path
    out: Path
    layout: Layout | None = None
    decisions: Path | None = None
    reviewed_only: bool = False
    split: Path | None = None
    test_percent: int | None = None
    labels: Path | None = None
    label_columns: Sequence[str] = ()
    repair: bool = False
    shift: bool = False
    tissue_map: bool = False
    channels: Sequence[str] = ()
    target: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (self.test_percent or 0) < 100:
            raise UsageError(f"--test-percent is from 0 to 99; got {self.test_percent}")
        if self.label_columns and not self.labels:
            raise UsageError("--label-columns chooses among the columns of --labels; give that table too")

    def image_options(self, *, uses_a_repair: bool) -> ImageOptions | None:
        """Returns how to write the images, or None for the tables alone. Raises UsageError if flags conflict.

        `uses_a_repair` says that a reviewer wants a repaired study, which only written images can give.
        """
        needs_images = self.repair or self.tissue_map
        layout = self.layout or ("odelia" if needs_images or uses_a_repair else "manifest")
        if layout not in get_args(Layout):
            raise UsageError(f"the layout is manifest, odelia or nnunet; got {layout!r}")
        if (self.channels or self.target) and layout != "nnunet":
            raise UsageError("--channels and --target are for --layout nnunet")
        if layout == "manifest":
            if needs_images:
                raise UsageError("--repair and --tissue-map write images; choose --layout odelia or nnunet")
            return None
        channels = tuple(dict.fromkeys(name.capitalize() for name in self.channels))
        if unknown := [name for name in channels if not _CHANNEL.fullmatch(name)]:
            raise UsageError(f"there is no channel {unknown[0]}; choose from Pre, Post_1, Post_2, ..., Sub_1 and T2")
        target = self.target and self.target.capitalize()
        if target and target != TISSUE_MAP and not target.startswith("Mask"):
            raise UsageError(f"no study has the mask {target}; a target is {TISSUE_MAP}, or a name such as Mask_tumour")
        return ImageOptions(layout, self.shift, self.repair, self.tissue_map, channels, target)


def export_results(request: ExportRequest, settings: Settings, announce: Announce = lambda plan: None) -> Export:
    """Writes the data set into `request.out`, and the key table and the hospitals' sheets into the results folder.

    Of today's `settings`, only the permission to run a bundle's code counts. The others are those of the check.
    """
    has_stamps = read_results(request.results)["format"] > 1  # release 0.1.0 stored stamps of another kind
    used = settings_used(request.results)
    node = Path(used["data"]) if "data" in used else None
    # Without the lock, another export from these results would lose this one's rows of the key table.
    with open_records(request.results) as store, FileLock(request.results / ".key.lock"):
        key, audit = KeyTable(request.results, request.out / tables.MANIFEST), read_audit(request.results, store)
        cohort = Cohort(request.results, audit, store, has_source_files=not node, has_stamps=has_stamps)
        histories = (stored_decisions if request.dry_run else take_decisions)(request.results, request.decisions)
        cohort.review = review_of(studies := list(cohort.studies.values()), histories)
        options = request.image_options(uses_a_repair=cohort.review.uses_a_repair)

        def find(ids: Collection[str]) -> dict[str, StudyRef]:
            known = sorted(name for name in ids if name in cohort.studies)
            found = find_checked_studies(request.results, store, known) if known and (not node or node.is_dir()) else []
            return {each.id: each for each in found}

        def rejected_sides(file: FileRecord) -> list[Side | None]:
            # Release 0.1.0 stored no fingerprint with its images.
            fingerprint = file.fingerprint or cohort.studies.get(file.study, {}).get("fingerprint", "")
            opinions = standing_of_images(fingerprint, histories.get(file.study, ())).breasts
            return [side for side, opinion in opinions.items() if opinion == Opinion.REJECT]

        found, folder = find(cohort.studies), DataSetFolder(request.out)
        inputs = [
            *filter(None, (request.results, request.decisions, request.split, request.labels)),
            *(Path(study["source"]) for study in studies),
            *(path for each in found.values() for path in files_of(each)),
        ]
        layout = options.layout if options else "manifest"
        check_place(folder, layout, [*tables.TABLES, *LAYOUT_TABLES[layout]], inputs)
        cohort.numbers = _case_numbers(cohort, found, key, node)
        cohort.read_tables(request.split, request.labels, request.label_columns)
        if folder.record.test_percent is not None:  # the folder's own split outranks that of the last export
            key.test_percent = folder.record.test_percent
        remarks = remarks_on(histories, studies) + _set_test_percent(request.test_percent, cohort, key)
        with opened(folder, dry_run=request.dry_run) as stage:
            folder.refuse_other_kind(options)
            refuse_other_studies(folder, cohort)
            maker = Maker(_settings(used, settings), stage, assess_built_in, model_for, audit.model.digest)
            selection = Selection(cohort, found, folder, maker, options, reviewed_only=request.reviewed_only)
            export = export_cohort(selection, key, find, rejected_sides, announce)
    return replace(export, remarks=remarks + export.remarks)


def _case_numbers(
    cohort: Cohort, found: Mapping[str, StudyRef], key: KeyTable, node: Path | None
) -> dict[str, CaseNumbers]:
    """If a study's headers are gone, key.csv may have its numbers, and a node's ledger its accession number."""
    known = dict(cohort.numbers)
    if node and node.is_dir():
        with Worklist(node) as worklist:
            for status in (status for status in worklist.studies() if status.id in known):
                known[status.id] = known[status.id]._replace(accession=status.accession or "")
    known |= key.numbers()
    # The headers of a study that a node gave up on may be what ended its worker.
    readable = (each for name, each in found.items() if not node or cohort.studies[name]["fingerprint"])
    return known | {each.id: numbers for each in readable if (numbers := case_numbers(each))}


def _set_test_percent(test_percent: int | None, cohort: Cohort, key: KeyTable) -> list[str]:
    """Returns remarks for the user."""
    if test_percent is not None and cohort.split_rows:
        raise UsageError("--test-percent is for a new split, but you have given your own with --split")
    if test_percent is None or test_percent == key.test_percent:
        return []
    key.forget_splits(test_percent)
    return ["The size of the test set has changed, so the split was drawn again."] if key.pseudonyms() else []


def _settings(used: Mapping[str, Any], today: Settings) -> Settings:
    """Returns the settings of the check. Its model is loaded only to judge repairs."""
    model = {name: used[name] for name in _MODEL_SETTINGS if name in used}
    return Settings.model_validate(as_settings(used).model_dump() | model | {"allow_code": today.allow_code})
