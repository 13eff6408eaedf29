"""Have an archive send past studies to the running node."""

import os
import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from qa_node.errors import UsageError
from qa_node.node import query_retrieve
from qa_node.node.contexts import FIND, MOVE
from qa_node.node.ledger import Ledger, open_ledger
from qa_node.node.peers import PeerError, calling
from qa_node.runtime.addresses import Peer
from qa_node.runtime.site_key import using_key
from qa_node.runtime.user_tables import read_list
from qa_node.settings import Settings

_ANSWER_SECONDS = 900  # an archive may first have to fetch a study from tape
_DATE_SPELLINGS = (
    r"(?P<year>\d{4})[-./ ]?(?P<month>\d\d)[-./ ]?(?P<day>\d\d)",
    r"(?P<year>\d{4})[-./ ](?P<month>\d\d?)[-./ ](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
)


class PullRequest(NamedTuple):
    """Which studies to pull. The fields are the arguments of `pull`."""

    archive: str
    since: date | str | None
    until: date | str | None
    description: str
    accessions: Path | None
    send_reports: bool
    again: bool
    dry_run: bool


@dataclass(frozen=True)
class PullResult:
    """The UIDs of the studies that match, those of them that the node lacked, and a sentence for each problem."""

    found: list[str]
    requested: list[str]
    problems: list[str]


def pull(
    archive: str,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    description: str = "",
    accessions: str | os.PathLike[str] | None = None,
    send_reports: bool = False,
    again: bool = False,
    dry_run: bool = False,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> PullResult:
    """Does what `qa-node pull` does. `archive` is AET@HOST:PORT, and the setting `data` names the node's folder.

    Give either `since`, or `accessions`: a file of accession numbers. It returns when the archive has sent the
    studies; the node assesses them afterwards. A wrong call, or an archive that does not answer, raises UsageError.
    """
    accession_file = Path(accessions) if accessions else None
    request = PullRequest(archive, since, until, description, accession_file, send_reports, again, dry_run)
    loaded = Settings.load(Path(config) if config else None, **settings)
    with using_key(loaded.id_key):
        return pull_studies(request, loaded)


def pull_studies(request: PullRequest, settings: Settings, say: Callable[[str], None] = lambda _: None) -> PullResult:
    """Finds the studies with C-FIND, and has each sent with C-MOVE. In between, it gives `say` their number."""
    if bool(request.accessions) == bool(request.since):
        raise UsageError("give either --since (and --until), or --accessions")
    try:
        Peer.parse(request.archive)
    except ValueError as error:
        raise UsageError(str(error)) from None
    with closing(open_ledger(settings.data_folder())) as ledger:
        finished = {uid for (uid,) in ledger.run("SELECT study_uid FROM studies WHERE state = 'done'")}
        try:
            found, problems = _find(request, settings, say)
            requested = [uid for uid in found if request.again or uid not in finished]
            say(f"{len(found)} found, {len(requested)} to fetch.")
            if not request.dry_run:
                for uid in tqdm(requested, "Fetching", unit="study", disable=None):
                    problems += _fetch(uid, request, settings, ledger)
        except PeerError as error:
            raise UsageError(f"{request.archive}: {error}") from None
    return PullResult(found, requested, problems)


def _find(request: PullRequest, settings: Settings, say: Callable[[str], None]) -> tuple[list[str], list[str]]:
    """Returns the UIDs of the matching studies, and a problem for each accession number that names none."""
    found: list[str] = []
    problems = []
    with calling(request.archive, settings, [FIND], _ANSWER_SECONDS) as association:
        if request.since:
            first, last = parse_date(str(request.since)), parse_date(str(request.until or date.today()))
            if first > last:
                raise UsageError(f"--since {first} lies after --until {last}")
            found += _described_as(request.description, query_retrieve.find_by_dates(association, first, last), say)
        elif request.accessions:
            for number in _read_accessions(request.accessions):
                matches = query_retrieve.find_by_accession(association, number)
                if len(matches) == 1:
                    found += matches[0]
                else:
                    why = "several match with leading zeros" if matches else "not found"
                    problems.append(f"accession {number}: {why}")
    return list(dict.fromkeys(found)), problems


def _described_as(pattern: str, descriptions: Mapping[str, str], say: Callable[[str], None]) -> list[str]:
    """Returns the UIDs of the studies whose description matches. The pattern has DICOM's wildcards, * and ?.

    Archives differ in how they treat letter case and character sets, so they are not asked to match it.
    """
    if not pattern.strip("*"):
        return list(descriptions)
    undescribed = sum(not text for text in descriptions.values())
    if undescribed and undescribed == len(descriptions):
        raise UsageError(
            f"the archive gives no description for any of its {undescribed} MR studies of these days, "
            "so --description cannot be used; leave it out, or use --accessions"
        )
    if undescribed:
        say(f"MR studies that have no description, and are left out: {undescribed}.")
    pattern = _folded(pattern).replace("[", "[[]")
    return [uid for uid, text in descriptions.items() if fnmatchcase(_folded(text), pattern)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip()).casefold()


def _fetch(study_uid: str, request: PullRequest, settings: Settings, ledger: Ledger) -> list[str]:
    """Has one study sent to the node, and returns the problems."""
    with calling(request.archive, settings, [MOVE], _ANSWER_SECONDS) as association:
        study_id = ledger.intake.expect_pull(study_uid, send_reports=request.send_reports)
        problem: str | None = "it was interrupted"
        try:
            problem = query_retrieve.move(association, study_uid, settings.ae_title)
        finally:
            if problem:
                ledger.intake.note_failed_pull(study_id, Peer.parse(request.archive).ae_title)
    return [f"study {study_id}: {problem}; is the node running, and does it allow the archive?"] if problem else []


def parse_date(text: str) -> date:
    """Reads a date with the year first, or with the day first and dots. 01/05/2026 is unclear, and is refused."""
    for spelling in _DATE_SPELLINGS:
        if match := re.fullmatch(spelling, text.strip()):
            try:
                return date(int(match["year"]), int(match["month"]), int(match["day"]))
            except ValueError:
                break
    raise UsageError(f"{text!r} is not a clear date; write it as 2026-01-31")


def _read_accessions(path: Path) -> list[str]:
    numbers = read_list(path, "accession", ("accession number", "accession no", "acc"))
    for number in numbers:
        has_wildcard_or_odd_character = re.search(r"[*?\\]|[^ -~]", number)
        is_in_scientific_notation = re.fullmatch(r"\d[.,]\d+E\+\d+", number, re.IGNORECASE)
        if has_wildcard_or_odd_character or is_in_scientific_notation:
            raise UsageError(
                f"{path}: {number!r} is no accession number; it has a wildcard, or a spreadsheet rounded it"
            )
    return numbers
