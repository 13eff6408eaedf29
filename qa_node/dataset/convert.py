"""Convert studies: an export in ODELIA's layout that keeps every study, and writes no tables."""

from collections.abc import Sequence

from qa_node.dataset.apply import Announce, carry_out, check_plan
from qa_node.dataset.evidence import gather_evidence
from qa_node.dataset.fates import Standing
from qa_node.dataset.folder import DataSetFolder, DataSetRecord
from qa_node.dataset.images import ImageOptions, WrittenStudy
from qa_node.dataset.making import Made, Maker, MakingJob, entry_of
from qa_node.dataset.plan import make_plan
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.study import failed_assessment


def convert_studies(
    study_refs: Sequence[StudyRef], folder: DataSetFolder, maker: Maker, options: ImageOptions, announce: Announce
) -> list[WrittenStudy]:
    """Adds the studies to the folder, unless the maker's stage is that of a dry run. Returns the entry of each.

    The folder's other studies stay. So do the earlier images of a study that now gives none.
    """
    earlier, sources = folder.record, {each.id: each for each in study_refs}
    jobs = [MakingJob(each, each.stamp, options) for each in study_refs]
    with_images = {name: entry for name, entry in earlier.entries.items() if entry["folders"]}
    due = [job for job in jobs if with_images.get(job.id, {}).get("recipe") != maker.recipe(job)]
    results = maker.run("Converting", due)
    entries = {
        name: result.entry if isinstance(result, Made) else entry_of(failed_assessment(sources[name]), "")
        for name, result in results.items()
    }
    made = {name: result for name, result in results.items() if isinstance(result, Made) and result.files}

    wanted = {path: record for path, record in earlier.files.items() if record.study not in made}
    wanted |= {path: record for each in made.values() for path, record in each.records().items()}
    staged = {path: file for each in made.values() for path, file in each.files.items()}
    evidence = gather_evidence(
        folder, wanted, made.values(), maker, lambda ids: {name: sources[name] for name in ids}, lambda *_: Standing()
    )
    plan = check_plan(make_plan(earlier.files, wanted, evidence, {}), folder, "odelia", staged)
    announce(plan)
    if maker.stage.folder:
        listed = {name: entry for name, entry in entries.items() if name in made or name not in with_images}
        carry_out(plan, folder, staged, DataSetRecord("odelia", options.shift, None, earlier.entries | listed))
    return [entries.get(name) or with_images[name] for name in sources]
