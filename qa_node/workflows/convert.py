"""`convert`: assess studies, and write them as a data set in ODELIA's layout."""

from collections.abc import Sequence
from pathlib import Path

from qa_node.dataset.apply import Announce, check_place, opened
from qa_node.dataset.convert import convert_studies
from qa_node.dataset.folder import DataSetFolder
from qa_node.dataset.images import ImageOptions, WrittenStudy
from qa_node.dataset.making import Maker
from qa_node.dataset.sources import files_of
from qa_node.errors import UsageError
from qa_node.imaging.discover import studies_in
from qa_node.pipeline.study import has_failed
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
        return convert_studies(study_refs, folder, maker, options, announce)


def count_failed(entries: Sequence[WrittenStudy]) -> int:
    """Returns how many of the studies met a fault of the machine or of qa-node."""
    return sum(has_failed(Assessment.from_json(entry)) for entry in entries)
