"""`convert`: assess studies, and write them as a data set in ODELIA's layout."""

from collections.abc import Sequence
from pathlib import Path

from qa_node.dataset.apply import Announce, carry_out, check_place, opened
from qa_node.dataset.changes import plan_changes
from qa_node.dataset.folder import DataSetFolder, DataSetRecord
from qa_node.dataset.images import ImageOptions, WrittenStudy
from qa_node.dataset.making import Made, Maker, MakingJob, entry_of
from qa_node.dataset.sources import files_of
from qa_node.errors import UsageError
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.study import failed_assessment, has_failed
from qa_node.results import Assessment
from qa_node.settings import Settings
from qa_node.workflows.loaded_models import assess_built_in, built_in_model
from qa_node.workflows.results_folder import with_known_ids


def convert_paths(
    paths: Sequence[Path],
    out: Path,
    settings: Settings,
    options: ImageOptions,
    *,
    dry_run: bool = False,
    announce: Announce = lambda plan: None,
) -> list[WrittenStudy]:
    """Converts the studies under `paths` into `out`, and returns the entry of each. Earlier studies in `out` stay."""
    model = built_in_model(settings)  # a wrong profile shows before the long work starts
    study_refs, folder = studies_in(paths, out, names=settings.file_names), DataSetFolder(out)
    check_place(folder, "odelia", [], (path for each in study_refs for path in files_of(each)))
    with opened(folder, dry_run=dry_run) as stage:
        folder.refuse_other_kind(options)
        if folder.lists_its_images:  # its repaired images would be replaced, and its rejected ones would come back
            raise UsageError(
                f"{out} is an exported data set, which only export may change; convert into another folder"
            )
        earlier = {study: Assessment.from_json(entry) for study, entry in folder.record.entries.items()}
        study_refs = with_known_ids(study_refs, earlier)
        maker = Maker(settings, stage, assess_built_in, built_in_model, model.identity.digest)
        return _convert({each.id: each for each in study_refs}, folder, maker, options, announce)


def _convert(
    sources: dict[str, StudyRef], folder: DataSetFolder, maker: Maker, options: ImageOptions, announce: Announce
) -> list[WrittenStudy]:
    """The earlier images of a study stay if they are up to date, or if the study now gives none."""
    earlier, jobs = folder.record, [MakingJob(each, each.stamp, options) for each in sources.values()]
    with_images = {name: entry for name, entry in earlier.entries.items() if entry["folders"]}
    due = [job for job in jobs if with_images.get(job.id, {}).get("recipe") != maker.recipe(job)]
    results = maker.run("Converting", due)
    entries = {
        name: result.entry if isinstance(result, Made) else entry_of(failed_assessment(sources[name]), "")
        for name, result in results.items()
    }
    made = {name: result for name, result in results.items() if isinstance(result, Made) and result.files}
    staying = {path: record for path, record in earlier.files.items() if record.study not in made}
    staged = {path: file for each in made.values() for path, file in each.files.items()}
    plan = plan_changes(folder, "odelia", staying, staged, maker, lambda ids: {name: sources[name] for name in ids})
    announce(plan)
    if maker.stage.folder:
        listed = {name: entry for name, entry in entries.items() if name in made or name not in with_images}
        carry_out(plan, folder, staged, DataSetRecord("odelia", options.shift, None, earlier.entries | listed))
    return [entries.get(name) or with_images[name] for name in sources]


def count_failed(entries: Sequence[WrittenStudy]) -> int:
    """Returns how many of the studies met a fault of the machine or of qa-node."""
    return sum(has_failed(Assessment.from_json(entry)) for entry in entries)
