"""`qa-node pull`"""

import re
from argparse import Namespace
from datetime import date
from pathlib import Path

from tqdm import tqdm

from qa_node.cli.common import open_ledger, show
from qa_node.errors import UsageError
from qa_node.node import pull
from qa_node.node.contexts import FIND, MOVE
from qa_node.node.peers import PeerError, calling
from qa_node.runtime.addresses import Peer
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.user_tables import read_list
from qa_node.settings import Settings

_ANSWER_SECONDS = 900


def parse_date(text: str) -> date:
    """Year first with any separator, or day first with dots. With slashes, day and month could be either way round."""
    numbers = re.fullmatch(r"(\d{4})[-./ ]?(\d\d)[-./ ]?(\d\d)|(\d{4})[-./ ](\d\d?)[-./ ](\d\d?)", text.strip())
    dotted = re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", text.strip())
    parts = [part for part in numbers.groups() if part] if numbers else dotted.groups()[::-1] if dotted else (0, 0, 0)
    try:
        return date(*map(int, parts))
    except ValueError:
        raise UsageError(f"{text!r} is not a clear date; write it as 2026-01-31") from None


def _accessions(path: Path) -> list[str]:
    numbers = read_list(path, "accession", ("accession number", "accession no", "acc"))
    for number in numbers:
        if re.search(r"[*?\\]|[^ -~]", number) or re.fullmatch(r"\d[.,]\d+E\+\d+", number, re.IGNORECASE):
            raise UsageError(
                f"{path}: {number!r} is no accession number; it has a wildcard, or a spreadsheet rounded it"
            )
    return numbers


def run(arguments: Namespace, settings: Settings) -> int:
    if bool(arguments.accessions) == bool(arguments.since):
        raise UsageError("give either --since (and --until), or --accessions")
    try:
        archive = Peer.parse(arguments.archive)
    except ValueError as error:
        raise UsageError(str(error)) from None
    ledger, problems = open_ledger(settings), []
    known = {study["study_uid"]: study["state"] for study in ledger.overview()}
    try:
        with calling(archive, settings, [FIND], _ANSWER_SECONDS) as association:
            if arguments.since:
                last = parse_date(arguments.until) if arguments.until else date.today()
                found = list(pull.by_dates(association, parse_date(arguments.since), last, arguments.description))
            else:
                found = []
                for number in _accessions(arguments.accessions):
                    matches = pull.by_accession(association, number)
                    found += matches[0] if len(matches) == 1 else []
                    if len(matches) != 1:
                        why = "several match with leading zeros" if matches else "not found"
                        problems.append(f"accession {number}: {why}")
        wanted = [uid for uid in dict.fromkeys(found) if known.get(uid) != "done" or arguments.again]
        show(f"{len(set(found))} found, {len(wanted)} to fetch.")
        for uid in tqdm([] if arguments.dry_run else wanted, "Fetching", unit="study", disable=None):
            ledger.mark_pulled(opaque_id(uid), forward=arguments.send_reports)
            with calling(archive, settings, [MOVE], _ANSWER_SECONDS) as association:
                if problem := pull.move(association, uid, settings.ae_title):
                    problems.append(
                        f"study {opaque_id(uid)}: {problem}; is the node running, and does it allow the archive?"
                    )
    except PeerError as error:
        raise UsageError(f"{arguments.archive}: {error}") from None
    for problem in problems:
        show(problem)
    return 1 if problems else 0
