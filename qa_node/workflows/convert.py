"""`convert`: assess studies, and write them as a data set in ODELIA's layout."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.study import AssessedStudy, failed_assessment, has_failed
from qa_node.results import Assessment
from qa_node.runtime.failures import attempt
from qa_node.runtime.locks import locked_folder
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.workflows.data_set import DataSet, Entry
from qa_node.workflows.known_ids import with_known_ids
from qa_node.workflows.loaded_models import assess_built_in, built_in_model
from qa_node.workflows.odelia import Written, write_study


def convert_paths(paths: Sequence[Path], out: Path, settings: Settings, *, shift: bool = False) -> list[Entry]:
    """Converts the studies under `paths` into `out`, and returns the entry of each. Earlier studies in `out` stay."""
    built_in_model(settings)  # a wrong profile shows before the long work starts
    study_refs, entries = studies_in(paths, out, names=settings.file_names), []
    with locked_folder(out):
        data_set = DataSet(out, shift=shift)
        data_set.exported_from = None

        def keep(study_ref: StudyRef, entry: Entry | None) -> None:
            entry = entry or failed_assessment(study_ref).to_json() | {"fingerprint": "", "folders": [], "omitted": []}
            data_set.install(entry)
            entries.append(entry)

        work = partial(_convert, settings=settings, staging=data_set.staging, shift=shift)
        with data_set.writing():
            study_refs = with_known_ids(study_refs, data_set.assessments())
            map_on_processes("Converting", partial(attempt, work), study_refs, keep)
    return entries


def count_failed(entries: Sequence[Entry]) -> int:
    """Returns how many of the studies met a fault of the machine or of qa-node."""
    return sum(has_failed(Assessment.from_json(entry)) for entry in entries)


def _convert(study_ref: StudyRef, settings: Settings, staging: Path, *, shift: bool) -> Entry:
    assessed = assess_built_in(study_ref, settings)
    return entry_of(assessed, write_study(assessed, staging, shift=shift))


def entry_of(assessed: AssessedStudy, written: Written) -> Entry:
    """Returns a study's entry in conversion.json."""
    return assessed.assessment.to_json() | {"fingerprint": fingerprint(assessed)} | written._asdict()
