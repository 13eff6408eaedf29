"""The folder that `check` and `report` write: open it, read it, tidy it, and find the images that it is about."""

import filecmp
import json
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from qa_node import __version__
from qa_node.cohort import store as audit_store
from qa_node.cohort.audit import Audit
from qa_node.cohort.store import AuditStore
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.study_refs import StudyRef
from qa_node.node.worklist import Worklist
from qa_node.reports.output import PAGE, RESULTS, SETTINGS, picture_path
from qa_node.reports.tables import read_json, write_csv, write_json
from qa_node.review.html import write_page, write_shared_page
from qa_node.review.standing import remarks_on
from qa_node.runtime.files import replace_file, replacing
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import current_id, leading_id
from qa_node.settings import Settings
from qa_node.workflows.known_ids import with_known_ids

SHARE = "share"
_STORED_SETTINGS = {"model", "device", "false_alarm_rate", "false_discovery_rate", "rules"}


def report_path(folder: Path, study_id: str) -> Path:
    """Returns where `check` writes the Structured Report of a study."""
    return folder / "sr" / f"{study_id}.dcm"


@contextmanager
def open_store(folder: Path) -> Iterator[AuditStore]:
    """Opens the folder's audit.sqlite. To SQLite an empty file is a new one, but beside results it has been cut off."""
    path = folder / audit_store.FILE
    if (folder / RESULTS).exists() and path.exists() and not path.stat().st_size:
        raise UsageError(f"{path} is damaged (it is empty). {AuditStore.recovery}")
    with closing(AuditStore(folder)) as store:
        yield store


def write_audit(audit: Audit, out: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    """Writes the tables, the settings and the page into the folder `out`.

    `inputs` says where the images are. It is stored with the settings, so that `export` can find them.
    """
    studies = [entry.private_json() for entry in audit.entries]
    write_json(audit, studies, out / RESULTS)
    write_csv(studies, out / "results.csv")
    stored_settings = settings.model_dump(mode="json", include=_STORED_SETTINGS) | inputs
    stored_settings |= {"profile_name": audit.settings.get("profile"), "personal_sites": sorted(audit.personal_sites)}
    stored_settings |= {"version": __version__, "limits": audit.settings.get("limits", {})}
    replace_file(out / SETTINGS, json.dumps(stored_settings, indent=1), private=True)
    write_page(audit.for_sharing(), out / PAGE, lambda study_id: picture_path(out, study_id))
    audit.remarks += remarks_on(audit.decisions, studies)  # the page counts these itself, as they change


def write_results(audit: Audit, folder: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    """Writes the tables and the page, removes the files of studies that are gone, and fills the folder `share`.

    `inputs` says where the images are, for `export` and `review`.
    """
    profile = Path(settings.profile)
    stored_profile = str(profile.absolute()) if profile.is_file() else settings.profile
    write_audit(
        audit, folder, settings, inputs | {"profile": stored_profile, "file_names": settings.file_names.model_dump()}
    )

    make_folder(folder / SHARE)
    write_shared_page(folder / PAGE, folder / SHARE / PAGE)
    ids = [entry.assessment.id for entry in audit.entries]
    pictures = [path for study in ids if (path := picture_path(folder, study)).exists()]
    shared = {path: folder / SHARE / path.relative_to(folder) for path in pictures}
    for original, copy in shared.items():
        if not (copy.exists() and filecmp.cmp(original, copy)):
            make_folder(copy.parent)
            with replacing(copy) as partial:
                shutil.copy2(original, partial)

    wanted = {*pictures, *shared.values(), *(report_path(folder, study) for study in ids)}
    for example in (report_path(folder, "id"), picture_path(folder, "id"), picture_path(folder / SHARE, "id")):
        for path in example.parent.glob("*"):
            if path not in wanted and leading_id(path.name):  # a file of the user's own stays
                path.unlink()


def read_results(folder: Path) -> dict[str, Any]:
    """Returns results.json. If release 0.1.0 wrote it, its ids are replaced by today's."""
    return with_current_ids(read_json(folder / RESULTS))


def with_current_ids(results: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of the content of results.json, in which each study has today's id."""
    return {
        **results,
        "studies": [study | {"id": current_id(study["id"])} for study in results["studies"]],
        "duplicates": [list(map(current_id, group)) for group in results["duplicates"]],
        "leaks": [leak | {"studies": list(map(current_id, leak["studies"]))} for leak in results["leaks"]],
    }


def settings_used(folder: Path) -> dict[str, Any]:
    """Returns settings.json: the settings of the run, and its input `paths` or the node's `data` folder."""
    try:
        return json.loads((folder / SETTINGS).read_bytes())
    except (OSError, ValueError):
        raise UsageError(f"{folder / SETTINGS} is absent or damaged; run `check` or `report` again") from None


def as_settings(used: Mapping[str, Any]) -> Settings:
    """Returns the settings in a settings.json by which studies were found, read and checked. No model is among them."""
    defaults = {"rules": (), "file_names": {}, "profile": "default"}  # not those of today's environment
    return Settings.model_validate({name: used.get(name, default) for name, default in defaults.items()})


def find_checked_studies(folder: Path, store: AuditStore, ids: Collection[str]) -> list[StudyRef]:
    """Returns the studies with these ids whose images can still be found, whether they have changed or not."""
    used = settings_used(folder)
    if "data" in used:
        with Worklist(Path(used["data"])) as worklist:
            return [study_ref for study in ids if (study_ref := worklist.images(study))]
    records = {study: record for study in ids if (record := store.record(study))}

    def search(paths: list[Path]) -> dict[str, StudyRef]:
        with store.grouping_writes():
            found = find_studies(paths, skip=folder, cache=store, names=as_settings(used).file_names)
        return {each.id: each for each in with_known_ids(found, (record.assessment for record in records.values()))}

    # Looking only where the studies were is quick. It is enough if they are all there, and unchanged.
    places = [Path(place) for record in records.values() for place in record.details.places]
    found = search(sorted({place if place.is_dir() else place.parent for place in places if place.exists()}))
    if not all(study in found and study in records and records[study].is_about(found[study]) for study in ids):
        found = search([Path(path) for path in used["paths"]])
    return [found[study] for study in ids if study in found]
