"""`convert`: assess studies, and write them as a data set in ODELIA's layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.repair import RepairedStudy, repair_study
from qa_node.pipeline.study import failed_assessment, has_failed
from qa_node.results import Assessment
from qa_node.runtime.failures import attempt
from qa_node.runtime.locks import locked_folder
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.workflows.data_set import DataSet, Entry
from qa_node.workflows.known_ids import with_known_ids
from qa_node.workflows.loaded_models import assess_built_in, built_in_model
from qa_node.workflows.odelia import write_study
from qa_node.workflows.study_images import ImageOptions, Written


def convert_paths(paths: Sequence[Path], out: Path, settings: Settings, options: ImageOptions) -> list[Entry]:
    """Converts the studies under `paths` into `out`, and returns the entry of each. Earlier studies in `out` stay."""
    built_in_model(settings)  # a wrong profile shows before the long work starts
    study_refs, entries = studies_in(paths, out, names=settings.file_names), []
    with locked_folder(out):
        data_set = DataSet(out, shift=options.shift, layout="odelia")
        data_set.exported_from = None

        def keep(study_ref: StudyRef, entry: Entry | None) -> None:
            if entry is None:
                entry = failed_assessment(study_ref).to_json() | {"fingerprint": "", "repairs": []} | vars(Written())
            data_set.install(entry)
            entries.append(entry)

        work = partial(_convert, settings=settings, staging=data_set.staging, options=options)
        with data_set.writing():
            study_refs = with_known_ids(study_refs, data_set.assessments())
            map_on_processes("Converting", partial(attempt, work), study_refs, keep)
    return entries


def count_failed(entries: Sequence[Entry]) -> int:
    """Returns how many of the studies met a fault of the machine or of qa-node."""
    return sum(has_failed(Assessment.from_json(entry)) for entry in entries)


def _convert(study_ref: StudyRef, settings: Settings, staging: Path, options: ImageOptions) -> Entry:
    """A study is written as it was, unless it passes after its repairs."""
    assessed = assess_built_in(study_ref, settings)
    study = RepairedStudy(**vars(assessed))
    if options.repair:
        repaired = repair_study(assessed, built_in_model(settings), settings)
        if repaired.repairs and repaired.assessment.findings:
            still = ", ".join(repaired.assessment.codes)
            study = replace(study, not_repaired=f"After the repair it is still flagged: {still}.")
        else:
            study = repaired
    return entry_of(study, fingerprint(assessed), write_study(study, staging, options, None))


def entry_of(study: RepairedStudy, source_fingerprint: str, written: Written) -> Entry:
    """Returns a study's entry in conversion.json. It has the assessment of the images as they were written."""
    repairs = {"repairs": list(study.repairs), "not_repaired": study.not_repaired}
    return study.assessment.to_json() | {"fingerprint": source_fingerprint} | repairs | vars(written)
