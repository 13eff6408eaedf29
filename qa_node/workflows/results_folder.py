"""The folder that `check` and `report` write: open it, read it, tidy it, and find the images that it is about."""

import filecmp
import json
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from qa_node import __version__
from qa_node.cohort import store as audit_store
from qa_node.cohort.audit import Audit, AuditEntry
from qa_node.cohort.leaks import Leak
from qa_node.cohort.store import AuditStore
from qa_node.cohort.trends import Trend
from qa_node.errors import UsageError
from qa_node.imaging.discover import find_studies
from qa_node.imaging.study_refs import StudyRef
from qa_node.pipeline.details import StudyDetails
from qa_node.reports.output import RESULTS, SETTINGS, picture_path
from qa_node.reports.tables import read_json, write_csv, write_json
from qa_node.results import Assessment, ModelIdentity
from qa_node.review.html import write_pages
from qa_node.review.standing import remarks_on
from qa_node.runtime.files import replace_file, replacing
from qa_node.runtime.folders import make_folder
from qa_node.runtime.identifiers import leading_id
from qa_node.settings import Settings
from qa_node.workflows.upgrade import complete_audit, upgraded_results, upgraded_settings

SHARE = "share"
_STORED_SETTINGS = {"model", "device", "false_alarm_rate", "false_discovery_rate", "rules", "file_names"}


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


def open_records(folder: Path) -> AbstractContextManager[AuditStore]:
    """Opens the audit.sqlite that has the folder's studies. For a node's report that is the node's, while it exists."""
    data = Path(settings_used(folder).get("data", folder))
    return open_store(data if data.is_dir() else folder)


def _write_settings(audit: Audit, folder: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    profile = Path(settings.profile)
    stored = settings.model_dump(mode="json", include=_STORED_SETTINGS) | inputs
    stored |= {
        "version": __version__,
        "profile": str(profile.absolute()) if profile.is_file() else settings.profile,
        "profile_name": audit.settings.get("profile"),
        "personal_sites": sorted(audit.personal_sites),
        "limits": audit.settings.get("limits", {}),
        "thresholds": {name: value for name, value in audit.settings.items() if name != "limits"},
        "remarks": audit.remarks,
    }
    replace_file(folder / SETTINGS, json.dumps(stored, indent=1), private=True)


def write_results(audit: Audit, folder: Path, settings: Settings, inputs: dict[str, Any]) -> None:
    """Writes the tables and the page, removes the files of studies that are gone, and fills the folder `share`.

    `inputs` says where the images are, for `export` and `review`.
    """
    studies = [entry.private_json() for entry in audit.entries]
    write_json(audit, studies, folder / RESULTS)
    write_csv(studies, folder / "results.csv")
    _write_settings(audit, folder, settings, inputs)
    write_pages(audit.for_sharing(), folder, folder / SHARE)
    audit.remarks += remarks_on(audit.decisions, studies)  # the page counts these itself, as they change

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
    """Returns results.json, as today's release would have written it."""
    return upgraded_results(read_json(folder / RESULTS))


def settings_used(folder: Path) -> dict[str, Any]:
    """Returns settings.json: the settings of the run, and its input `paths` or the node's `data` folder."""
    try:
        return upgraded_settings(json.loads((folder / SETTINGS).read_bytes()), folder)
    except (OSError, ValueError):
        raise UsageError(f"{folder / SETTINGS} is absent or damaged; run `check` or `report` again") from None


def read_audit(folder: Path, store: AuditStore) -> Audit:
    """Returns the audit that `write_results` wrote, without the decisions. `store` is from `open_records`."""
    results, used, entries = read_results(folder), settings_used(folder), []
    for study in results["studies"]:
        assessment, record = Assessment.from_json(study), store.record(study["id"])
        details = record.details if record else StudyDetails.unknown(assessment)
        details = replace(details, fingerprint=study["fingerprint"], protocol=study["protocol"])
        entries.append(AuditEntry(assessment, details, study["site"], study["patient"], study["splits"]))
    audit = Audit(
        ModelIdentity(**results["model"]),
        entries,
        results["duplicates"],
        [Leak(**leak) for leak in results["leaks"]],
        results["sites"],
        settings={"profile": used["profile_name"], "limits": used["limits"]} | used["thresholds"],
        remarks=used["remarks"],
        personal_sites=set(used["personal_sites"] or ()),
        trends=[Trend(**trend) for trend in results["trends"]],
        scanners=results["scanners"],
    )
    complete_audit(audit, used)
    return audit


def as_settings(used: Mapping[str, Any]) -> Settings:
    """Returns the settings in a settings.json by which studies were found, read and checked. No model is among them."""
    defaults = {"rules": (), "file_names": {}, "profile": "default"}  # not those of today's environment
    return Settings.model_validate({name: used.get(name, default) for name, default in defaults.items()})


def with_known_ids(study_refs: Sequence[StudyRef], earlier: Mapping[str, Assessment]) -> list[StudyRef]:
    """Returns the studies, each with the id that it has in `earlier` if it is there with the same UID and source.

    Decisions cite those ids. New ones would differ if the key has changed, as for a colleague or in a new container.
    """
    known = {(study.study_uid, study.source): study_id for study_id, study in earlier.items()}
    taken = {study_ref.id for study_ref in study_refs}
    renamed = []
    for study_ref in study_refs:
        known_id = known.get((study_ref.uid, study_ref.source), study_ref.id)
        renamed.append(study_ref if known_id in taken else replace(study_ref, id=known_id))  # type: ignore[type-var]
        taken.add(known_id)
    return renamed


def find_checked_studies(folder: Path, store: AuditStore, ids: Collection[str]) -> list[StudyRef]:
    """Returns the studies with these ids whose images can still be found, whether they have changed or not."""
    used = settings_used(folder)
    if "data" in used:
        from qa_node.node.worklist import Worklist  # `check` starts sooner without the node

        with Worklist(Path(used["data"])) as worklist:
            return [study_ref for study in ids if (study_ref := worklist.images(study))]
    records = {study: record for study in ids if (record := store.record(study))}

    def search(paths: list[Path]) -> dict[str, StudyRef]:
        with store.grouping_writes():
            found = find_studies(paths, skip=folder, cache=store, names=as_settings(used).file_names)
        earlier = {study: record.assessment for study, record in records.items()}
        return {each.id: each for each in with_known_ids(found, earlier)}

    # Looking only where the studies were is quick. It is enough if they are all there, and unchanged.
    places = [Path(place) for record in records.values() for place in record.details.places]
    found = search(sorted({place if place.is_dir() else place.parent for place in places if place.exists()}))
    if not all(study in found and study in records and records[study].is_about(found[study]) for study in ids):
        found = search([Path(path) for path in used["paths"]])
    return [found[study] for study in ids if study in found]
