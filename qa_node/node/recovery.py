"""Bring the ledger in line with the files when the node starts. Nothing is deleted or sent on a guess."""

import json
import logging
from pathlib import Path

from qa_node import __version__
from qa_node.imaging.sources import ByteRange
from qa_node.node import upgrade
from qa_node.node.encoding import read_file_header
from qa_node.node.folder import DataFolder
from qa_node.node.identity import arrival_of, stored_attributes
from qa_node.node.ledger import Ledger
from qa_node.node.ledger.intake import Origin
from qa_node.node.notifier import target_of
from qa_node.quality.profile import load_profile
from qa_node.runtime import spool
from qa_node.runtime.identifiers import file_stamp, short_hash
from qa_node.settings import Route, Settings

log = logging.getLogger(__name__)


def recover(folder: DataFolder, ledger: Ledger, settings: Settings) -> None:
    """Checks the ledger, indexes what the spools hold beyond it, and makes all that was interrupted due again."""
    if (problem := ledger.run("PRAGMA quick_check(1)")[0][0]) != "ok":
        raise ledger.damaged(problem.splitlines()[-1])
    ledger.start_clock()
    indexed = ledger.intake.indexed_bytes()
    if not indexed:  # the ledger that was lost may have been one of an earlier release
        upgrade.rename_files(folder)
    recovered = 0
    for path in folder.spools.glob("*.spool"):
        if path.stem in indexed:
            _index(path, indexed[path.stem], ledger)
        else:
            recovered += _adopt(path, ledger)
    if recovered:
        log.error(
            "the ledger did not know %d studies in %s, so it has been lost or replaced. They will be assessed again, "
            "but nothing of them will be sent, since it may have been sent before or may not be wanted. Find them with "
            "`qa-node status`, and run `qa-node retry STUDY` for each one that is to be reported and routed",
            recovered,
            folder.spools,
        )
    ledger.note_worker_ended("the node ended during the assessment")
    ledger.studies.restart_idle_times()
    ledger.alerts.follow_targets([target_of(url) for url in settings.notify])
    ledger.hurry_deliveries()
    _apply_rules(ledger, settings)


def _apply_rules(ledger: Ledger, settings: Settings) -> None:
    """Has each pending study judged again if its route's rules have changed, and stores the rules for commands."""
    rules = {route.label: _hash_of_rules(route, settings) for route in settings.route}
    with ledger.transaction(durable=True):
        for name, route_rules in rules.items():
            if ledger.recall(f"rules of {name}") != route_rules:
                for study_id in ledger.routings.hold_unreleased(name, "the route's rules have changed"):
                    ledger.studies.queue_for_new_rules(study_id)
                ledger.remember(f"rules of {name}", route_rules)
        ledger.remember("routes", json.dumps(list(rules)))
        ledger.remember("settings", settings.model_dump_json(exclude={"notify", "id_key", "ui_auth"}))  # no secrets
        ledger.remember("working_folder", str(Path.cwd()))
    for name in ledger.routings.pending_routes().keys() - rules.keys():
        log.warning("studies wait for the route %s, which is not in the settings; their images are kept", name)


def _hash_of_rules(route: Route, settings: Settings) -> str:
    """Returns a hash of all that decides about a study on a route. A profile or a model may be changed in place."""
    deciding = {"shadow", "model", "false_alarm_rate", "rules", "senders", "scanners"}
    profiles = [load_profile(each).digest for each in (settings.profile, route.profile) if each]
    models = [file_stamp(file) for folder in settings.model_paths() if folder for file in sorted(folder.rglob("*"))]
    values = [settings.model_dump_json(include=deciding), route.model_dump_json(exclude={"to", "tls"})]
    return short_hash(" ".join([__version__, *values, *profiles, *models]))


def _adopt(path: Path, ledger: Ledger) -> bool:
    """Enters the study of a spool that the ledger does not know. Returns False if that is not possible."""
    first = next(filter(None, spool.scan(path)), None)
    if first is None or ledger.intake.id_of(first.label.study_uid):
        log.error("%s is left alone: it holds no intact object, or its study has another spool", path)
        return False
    study_id = ledger.intake.expect(first.label.study_uid, Origin.RECOVERED, path.stem)
    if not _index(path, 0, ledger):
        ledger.studies.fail(study_id, "a part of its spool is damaged; send the whole study again")
    return True


def _index(path: Path, start: int, ledger: Ledger) -> bool:
    """Indexes a spool from byte `start` on. Returns whether all of that was intact.

    Broken bytes after the ledger's index are harmless: they are an object that was never acknowledged.
    """
    is_intact = True
    for record in spool.scan(path, start):
        if record is None:
            is_intact = False
            continue
        label = record.label
        file = ByteRange(path, record.offset, record.length, label.sop_uid)
        arrival = arrival_of(stored_attributes(file), read_file_header(file).sop_class, label.sender)
        ledger.intake.describe(path.stem, arrival)
        ledger.intake.add(path.stem, record)
    return is_intact
