"""Results folders whose studies are made up, with no images, and review servers for them."""

import json
import re
import select
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import uvicorn

from qa_node.cohort.audit import compare
from qa_node.cohort.patients import patients_of
from qa_node.cohort.store import AuditStore, StudyRecord
from qa_node.pipeline.details import StudyDetails
from qa_node.pipeline.result import CheckResult
from qa_node.pipeline.scoring import Model
from qa_node.reports.output import shown_settings
from qa_node.results import Assessment, BreastResult
from qa_node.review.decision_log import take_decisions
from qa_node.review.server.app import make_app
from qa_node.review.server.guard import Guard
from qa_node.review.server.sources import ResultsSource
from qa_node.settings import Settings
from qa_node.taxonomy import Code, Finding, grade
from qa_node.workflows import results_folder
from tests.support.phantoms import qa_node, rows_of

TOKEN = "token-of-the-tests"
# Modules that Windows lacks.
WITHOUT_POSIX = "import sys; sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'grp', 'resource', 'termios']))"


def study_id(number):
    return f"k{number:015x}"


def made_up(number, site="Cork", code=Code.IMPLANT, measurements=None, assessment=None, **details):
    """A study with a finding `code` in both breasts, or one that passes. A lower number comes first in the gallery.

    `measurements` has the left and the right breast's. `assessment` and `details` override fields of those classes.
    """
    findings = (Finding(code, "Made up."),) if code else ()
    score = round((0.9 if code else 0.4) - number / 100_000, 5)
    breasts = tuple(
        BreastResult(side, score, grade(findings), measurements=values)
        for side, values in zip(("left", "right"), measurements or ({}, {}), strict=True)
    )
    fields = {"score": score, "findings": findings, "breasts": breasts} | (assessment or {})
    result = Assessment(study_id(number), f"/scans/folder-{number}", f"1.2.{number}", **fields)
    return site, StudyRecord(result, StudyDetails(**{"fingerprint": f"f{number}", "patient": f"p{number}"} | details))


def write_results(out, studies, duplicates=()):
    """Writes what `check` would write for `studies`, which come from `made_up`. `duplicates` lists their numbers."""
    out.mkdir(exist_ok=True)
    records, sites = [record for _, record in studies], {record.id: site for site, record in studies}
    groups = [[study_id(number) for number in group] for group in duplicates]
    with closing(AuditStore(out)) as store:
        for record in records:
            store.keep(CheckResult(record.assessment, record.details), record.stamp)
        audit = compare(records, store, Model().identity, sites, patients_of(records, sites), groups)
        audit.decisions = take_decisions(out)
    audit.settings = shown_settings(Settings(), Model())
    results_folder.write_results(audit, out, Settings(), {"paths": [str(out.parent / "gone")]})
    return out


def exported(folder, *flags):
    """Runs `export`. Returns the reasons of the kept studies and those of the others, each by id."""
    out = folder.with_name(folder.name + "-set")
    # Made-up studies have no files.
    with mock.patch("qa_node.dataset.selection.Selection._is_untouched", return_value=True):
        assert qa_node("export", folder, "--out", out, *flags) == 0
    return [{row["id"]: row["reason"] for row in rows_of(out / name)} for name in ("manifest.csv", "excluded.csv")]


def ids_by_folder(results_folder):
    studies = json.loads((results_folder / "results.json").read_bytes())["studies"]
    return {Path(study["source"]).name: study["id"] for study in studies}


@contextmanager
def served(source, port=0, token=TOKEN):
    """Serves a Source or a results folder, and gives the page's address."""
    source = ResultsSource(source) if isinstance(source, Path) else source
    config = uvicorn.Config(Guard(make_app(source), token), log_level="error", lifespan="off", ws="none")
    server = uvicorn.Server(config)
    with closing(source), socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextmanager
def forwarded(address, flowing=None):
    """Gives the page's address behind another local port, as `ssh -L` does.

    While the event `flowing` is cleared, connections stay open and nothing passes, as with a server that hangs.
    """
    port = urlsplit(address).port

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    if flowing:
                        flowing.wait()
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, args=(0.05,)).start()
        try:
            yield address.replace(f":{port}/", f":{tunnel.server_address[1]}/")
        finally:
            tunnel.shutdown()


@contextmanager
def review_command(*arguments):
    """Runs `qa-node review`, and gives the printed address. At the end the process is killed."""
    program = f"{WITHOUT_POSIX}; from qa_node.cli import main; main()"
    command = [sys.executable, "-c", program, "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.fullmatch(r"Open (http://127\.0\.0\.1:\d+/\?token=\S{32})\n", process.stdout.readline())[1]
        finally:
            process.kill()
