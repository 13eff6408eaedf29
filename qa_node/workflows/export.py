"""`export`: choose the studies to keep, write their images if asked, and describe the set (docs/exporting.md)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from qa_node.cohort.outcomes import StudyOutcome
from qa_node.cohort.patients import with_earlier_pseudonyms
from qa_node.cohort.splits import DEFAULT_TEST_PERCENT, Placement
from qa_node.errors import UsageError
from qa_node.pipeline.details import OLDEST_AGE_YEARS
from qa_node.reports.data_sheet import SetFacts, write_data_sheet
from qa_node.reports.hospital_sheets import write_hospital_sheets
from qa_node.review.decision_log import take_decisions
from qa_node.review.standing import remarks_on
from qa_node.runtime.locks import locked_folder
from qa_node.workflows import nnunet, odelia
from qa_node.workflows.export_cohort import ExportCohort
from qa_node.workflows.export_delivery import Delivery
from qa_node.workflows.export_images import FAILED
from qa_node.workflows.export_tables import MANIFEST, write_cases, write_private_tables
from qa_node.workflows.key_table import KeyTable, open_key_table
from qa_node.workflows.results_folder import open_store, read_results
from qa_node.workflows.study_images import ImageOptions

Layout = Literal["manifest", "odelia", "nnunet"]

DATA_SHEET = "datasheet.html"  # in the data set
HOSPITALS = "hospitals"  # in the results folder
_CHANNEL = re.compile(r"Pre|T2|(?:Post|Sub)_\d+")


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

    def image_options(self) -> ImageOptions | None:
        """Returns how to write the images, or None for the tables alone. Raises UsageError if flags conflict."""
        needs_images = self.repair or self.tissue_map
        layout = self.layout or ("odelia" if needs_images else "manifest")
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
        return ImageOptions(layout, self.shift, self.repair, self.tissue_map, channels, target)


@dataclass(frozen=True)
class Export:
    """The rows of manifest.csv and of excluded.csv, and remarks for the user.

    `failed` counts the studies that met a fault of the machine or of qa-node.
    """

    kept: list[dict[str, Any]] = field(default_factory=list)
    excluded: list[dict[str, Any]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failed: int = 0


def export_results(request: ExportRequest) -> Export:
    """Writes the data set into `request.out`, and the key table and the hospitals' sheets into the results folder.

    With images, `out` then holds exactly those that the manifest lists, even if the export is interrupted.
    """
    options, folder, out = request.image_options(), request.results, request.out
    if not 0 <= (request.test_percent or 0) < 100:
        raise UsageError(f"--test-percent is from 0 to 99; got {request.test_percent}")
    if request.label_columns and not request.labels:
        raise UsageError("--label-columns chooses among the columns of --labels; give that table too")
    results = read_results(folder)
    with open_store(folder) as store, locked_folder(out), open_key_table(folder, out / MANIFEST) as key:
        cohort = ExportCohort(folder, store, take_decisions(store, folder, request.decisions), results)
        cohort.read_tables(request.split, request.labels, request.label_columns)
        if request.test_percent is not None and cohort.split_rows:
            raise UsageError("--test-percent is for a new split, but you have given your own with --split")
        delivery = Delivery(cohort, out, options, reviewed_only=request.reviewed_only)
        writer = _SetWriter(cohort, delivery, key, request)
        if delivery.data_set:
            try:
                with delivery.data_set.writing():
                    writer.write_images()
            finally:
                export = writer.write_descriptions()
            return export
        delivery.verify_sources()
        return writer.write_descriptions()


class _SetWriter:
    """Gives the delivered studies their pseudonyms and splits, and writes all that describes them."""

    def __init__(self, cohort: ExportCohort, delivery: Delivery, key: KeyTable, request: ExportRequest) -> None:
        self._cohort, self._delivery, self._key, self._request = cohort, delivery, key, request
        self._remarks = remarks_on(cohort.histories, list(cohort.studies.values()))
        if request.test_percent not in (None, self._test_percent):
            if key.pseudonyms():
                self._remarks.append("The size of the test set has changed, so the split was drawn again.")
            key.forget_splits(request.test_percent or 0)

    @property
    def _test_percent(self) -> int:
        return DEFAULT_TEST_PERCENT if self._key.test_percent is None else self._key.test_percent

    def _patients_and_placements(self, kept: Sequence[str]) -> tuple[dict[str, str], dict[str, Placement]]:
        patients = with_earlier_pseudonyms(self._cohort.patients(), self._key.pseudonyms())
        return patients, self._cohort.place(set(kept), self._key.placements(patients), self._test_percent)

    def write_images(self) -> None:
        """ODELIA's layout takes each study as it comes. nnU-Net's needs them all before it can name a file."""
        delivery, options = self._delivery, self._delivery.options
        assert delivery.data_set and options
        if options.layout == "odelia":
            delivery.write_images()
        else:
            nnunet.remove_descriptions(self._request.out)
            delivery.write_images()
            _, placements = self._patients_and_placements([entry["id"] for entry in delivery.staged])
            arrangement = nnunet.arrange(delivery.staged, delivery.data_set.staging, placements, options)
            delivery.install_staged()
            nnunet.write_descriptions(self._request.out, arrangement)
            self._remarks += arrangement.remarks

    def write_descriptions(self) -> Export:
        """Writes the tables and the sheets."""
        cohort, options, out = self._cohort, self._delivery.options, self._request.out
        outcomes = self._outcomes()
        kept = [study for study in outcomes if study.decision.kept]
        self._key.save(kept)
        kept_rows, excluded_rows = write_private_tables(out, outcomes)
        write_cases(out, kept, cohort.labels)
        if options and options.layout == "odelia":
            odelia.write_metadata(out, kept, cohort.labels)
        facts = SetFacts(
            layout=options.layout if options else "manifest",
            is_shifted=bool(options and options.shift),
            model=cohort.results["model"],
            profile=cohort.profile_name,
            duplicates=cohort.duplicates,
            labels=cohort.labels.names,
            split_is_new=not cohort.split_rows,
        )
        write_data_sheet(out / DATA_SHEET, outcomes, facts)
        write_hospital_sheets(cohort.folder / HOSPITALS, outcomes, cohort.duplicates)
        failed = sum(reason == FAILED for reason in self._delivery.reasons.values())
        return Export(kept_rows, excluded_rows, self._remarks + _remarks_on_set(kept, cohort), failed)

    def _outcomes(self) -> list[StudyOutcome]:
        cohort, decisions = self._cohort, self._delivery.final_decisions()
        patients, placements = self._patients_and_placements([name for name in decisions if decisions[name].kept])
        sites, outcomes = cohort.shared_sites(), []
        for name, study in cohort.studies.items():
            details = cohort.records[name].details
            age_years = details.age_years or cohort.labels.age_years(name)
            outcome = StudyOutcome(
                checked=study,
                delivered=_after_delivery(study, self._delivery.entry(name) if decisions[name].kept else None),
                not_repaired=self._delivery.not_repaired.get(name) or "",
                details=details,
                decision=decisions[name],
                numbers=cohort.numbers[name],
                patient=patients[name],
                placement=placements.get(name, Placement()),
                shared_site=sites[name],
                age_years=age_years and min(age_years, OLDEST_AGE_YEARS),
            )
            outcomes.append(outcome)
        return outcomes


def _after_delivery(study: Mapping[str, Any], entry: Mapping[str, Any] | None) -> dict[str, Any]:
    """The check's assessment knows of the cohort and of any fitted model, so it stands unless a repair replaced it."""
    entry = entry or {}
    return {**study, **entry} if entry.get("repairs") else {**entry, **study}


def _remarks_on_set(kept: Sequence[StudyOutcome], cohort: ExportCohort) -> list[str]:
    labels = cohort.labels
    omitted = Counter(name for study in kept for name in study.delivered.get("omitted", ()))
    counts = {
        "Kept studies that have no split, since your table lists neither them nor their patient": sum(
            not study.placement.split for study in kept
        ),
        "Kept studies that the table of labels does not list": sum(
            study.id not in labels.rows for study in kept if labels.rows
        ),
        **{
            f"Studies whose {name} is unreadable, incomplete or misplaced, and was not written": count
            for name, count in omitted.items()
        },
    }
    remarks = [f"{what}: {count}." for what, count in counts.items() if count]
    if labels.withheld:
        remarks.append(
            f"Columns that may identify a patient, and were not exported: {', '.join(labels.withheld)}. "
            "To choose the columns yourself, use --label-columns."
        )
    return remarks
