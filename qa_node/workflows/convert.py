"""`convert`: write studies as a data set in ODELIA's layout, and list them in conversion.json."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qa_node.errors import UsageError
from qa_node.imaging.discover import studies_in
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import fingerprint
from qa_node.pipeline.scoring import Model
from qa_node.pipeline.study import assess, assessment_of_lost_study, load_study, problem_from
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import make_folder
from qa_node.runtime.parallel import map_on_processes
from qa_node.settings import Settings
from qa_node.workflows.odelia import folders_of, write_study

FORMAT = 1
RECORD = "conversion.json"

Entry = dict[str, Any]  # a study as in results.json, with the `folders` that were written for it


class _Job(NamedTuple):
    study_ref: StudyRef
    expected_fingerprint: str | None


def convert_paths(paths: Sequence[Path], out: Path, settings: Settings, *, shift: bool = False) -> list[Entry]:
    """Converts the studies under `paths` into `out`, and returns the entry of each."""
    return convert_studies(studies_in(paths, out), out, settings, shift=shift)


def convert_studies(
    study_refs: Sequence[StudyRef],
    out: Path,
    settings: Settings,
    *,
    shift: bool,
    fingerprints: Mapping[str, str] | None = None,
) -> list[Entry]:
    """Converts studies, and returns the entry of each. One that differs from its fingerprint is not written."""
    earlier = read_record(out)
    if earlier and (earlier["subtraction"] == "shifted") != shift:
        raise UsageError(f"{out} holds {earlier['subtraction']} subtractions; one data set must not mix both kinds")
    _add_to_record(make_folder(out), [], shift=shift)
    entries: list[Entry] = []

    def keep(job: _Job, entry: Entry | None) -> None:
        entries.append(entry or assessment_of_lost_study(job.study_ref).to_json() | {"folders": []})

    jobs = [_Job(study_ref, (fingerprints or {}).get(study_ref.id)) for study_ref in study_refs]
    try:
        map_on_processes("Converting", partial(_convert, out=out, settings=settings, shift=shift), jobs, keep)
    finally:
        _add_to_record(out, entries, shift=shift)
    return entries


def _convert(job: _Job, out: Path, settings: Settings, *, shift: bool) -> Entry:
    """Writes all of a study's folders, or none."""
    loaded, folders = load_study(job.study_ref.read(), settings.rules), []
    if not job.expected_fingerprint or job.expected_fingerprint == fingerprint(loaded):
        try:
            write_study(loaded, out, shift=shift)
            folders = folders_of(loaded)
        except Exception as error:
            for folder in folders_of(loaded):
                shutil.rmtree(out / folder, ignore_errors=True)
            loaded = replace(loaded, problem=problem_from(error, loaded.study.id))
    return assess(loaded, Model.load(None, settings)).assessment.to_json() | {"folders": folders}


def read_record(out: Path) -> dict[str, Any] | None:
    """Returns the conversion.json of a folder, or None if it has none."""
    return json.loads((out / RECORD).read_bytes()) if (out / RECORD).exists() else None


def _add_to_record(out: Path, entries: list[Entry], *, shift: bool) -> None:
    """Studies that were converted into the same folder earlier stay listed."""
    earlier = (read_record(out) or {}).get("studies", [])
    by_id = {entry["id"]: entry for entry in earlier + entries}
    record = {"format": FORMAT, "subtraction": "shifted" if shift else "signed", "studies": list(by_id.values())}
    replace_file(out / RECORD, json.dumps(record, indent=1))
