"""Commands and flags."""

import argparse
import os
from pathlib import Path

from qa_node import __version__

# Flags that set the setting of the same name: (placeholder, help).
SETTING_FLAGS = {
    "data": ("DIR", "the node's folder: received images, ledger and reports"),
    "host": ("ADDRESS", "address to listen on (default 127.0.0.1)"),
    "port": ("N", "DICOM port (default 11112)"),
    "ae_title": ("T", "the node's AE title (default QA_NODE)"),
    "forward": ("AET@HOST:PORT", "send reports to this PACS"),
    "forward_scope": ("SCOPE", "which reports to send: breast-mr (default) or all"),
    "idle_seconds": ("S", "quiet time after which a study is complete (default 60)"),
    "pair_wait_seconds": ("S", "quiet time for a study that still lacks its DCE pair (default 1800)"),
    "ui_port": ("N", "port of the Prefect UI, on loopback (default 4200)"),
    "http_port": ("N", "serve /health and /metrics on this port"),
    "allow": ("AET@ADDRESS", "a sender that may connect, or `any`; may be repeated; needed beyond loopback"),
    "dask_scheduler": ("ADDRESS", "spread the studies over the workers of this Dask scheduler"),
    "model": ("DIR", "a model from `qa-node fit`, used beside the built-in checks"),
    "device": ("NAME", "auto (default), cpu, cuda or cuda:N"),
    "false_alarm_rate": ("RATE", "share of normal patients that a fitted model may flag (default 0.01)"),
    "false_discovery_rate": ("RATE", "with --learn: rough share of its flags that may be false (default 0.1)"),
}
_MODEL = ("model", "device", "false_alarm_rate")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="qa-node",
        description="Technical QA of breast DCE-MRI, for research and data curation. Not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"qa-node {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, job: str, *settings: str, paths: bool = False, out: str | None = None
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
        if paths:
            sub.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="folders, zip archives or files")
        if out:
            sub.add_argument("--out", type=Path, required=True, metavar="DIR", help=out)
        for setting in settings:
            placeholder, text = SETTING_FLAGS[setting]
            action = "append" if setting == "allow" else "store"
            sub.add_argument("--" + setting.replace("_", "-"), action=action, metavar=placeholder, help=text)
        sub.set_defaults(module=name)
        default = os.environ.get("QA_NODE_CONFIG") or None
        sub.add_argument("--config", type=Path, default=default, metavar="FILE", help="a TOML file of settings")
        return sub

    demo = command("demo", "start a node, send it phantom studies, and show the verdicts")
    demo.add_argument("--out", type=Path, default=Path("qa-node-demo"), metavar="DIR", help="default: qa-node-demo")

    node = [name for name in SETTING_FLAGS if name not in ("dask_scheduler", "false_discovery_rate")]
    command("serve", "run the DICOM node", *node)
    command("doctor", "check settings, ports, disk, GPU, model and destination", *node)
    status = command("status", "list the studies that a node has received", "data")
    status.add_argument("--json", action="store_true", help="print JSON")

    for name, job in (
        ("retry", "assess studies again and hurry waiting reports; with no STUDY, all that failed"),
        ("complete", "assess studies now, without waiting for more images"),
        ("discard", "delete the images of held, failed or waiting studies, so that a resend starts afresh"),
    ):
        manage = command(name, job, "data")
        manage.add_argument(
            "studies", nargs="*" if name == "retry" else "+", metavar="STUDY", help="its id or study UID"
        )
        manage.set_defaults(module="manage")

    pull = command("pull", "have an archive send past studies to the running node", "data", "ae_title")
    pull.add_argument("archive", metavar="AET@HOST:PORT")
    pull.add_argument("--since", metavar="DATE", help="MR studies from this day on")
    pull.add_argument("--until", metavar="DATE", help="up to this day (default: today)")
    pull.add_argument(
        "--description", default="", metavar="PATTERN", help="with --since: study description, as in '*BREAST*'"
    )
    pull.add_argument("--accessions", type=Path, metavar="FILE", help="a list, or a table with an `accession` column")
    pull.add_argument("--send-reports", action="store_true", help="forward these studies' reports too")
    pull.add_argument("--again", action="store_true", help="also fetch studies that the node has finished")
    pull.add_argument("--dry-run", action="store_true", help="only count")

    check = command(
        "check",
        "assess studies on disk, compare them, and write a report; a rerun does only what changed",
        *_MODEL,
        "false_discovery_rate",
        "dask_scheduler",
        paths=True,
        out="where to write results and reports",
    )
    check.add_argument("--strict", action="store_true", help="exit with status 1 if any study does not pass")
    check.add_argument("--learn", action="store_true", help="also flag what is unlike the rest of the cohort")
    check.add_argument("--site-level", type=int, metavar="N", help="sites are the folders N levels below PATH")
    check.add_argument("--site-header", metavar="KEYWORD", help="sites come from this header, such as StationName")
    check.add_argument("--sites", type=Path, metavar="CSV", help="a table with each study's or patient's `site`")
    check.add_argument("--split", type=Path, metavar="CSV", help="a table with each one's `split`, to find leaks")

    report = command("report", "write the report of all that a node has received", "data")
    report.add_argument("--out", type=Path, metavar="DIR", help="default: `report` in the node's folder")

    export = command("export", "write the studies that are accepted, or that pass", out="the data set's folder")
    export.add_argument("results", type=Path, metavar="RESULTS", help="the folder that `check` or `report` wrote")
    export.add_argument(
        "--layout", choices=("manifest", "odelia"), help="manifest.csv alone (default), or with the images as NIfTI"
    )
    export.add_argument("--reviewed-only", action="store_true", help="keep no study that was not accepted")

    inspect = command("inspect", "show each series' role and why, from headers alone", paths=True)
    inspect.add_argument("--json", action="store_true", help="print JSON")

    convert = command("convert", "write studies as NIfTI in ODELIA's layout", paths=True, out="the data set's folder")
    for writer in (convert, export):
        writer.add_argument(
            "--shift", action="store_true", help="shift Sub_1 by its minimum as ODELIA does (default: signed)"
        )

    fit = command(
        "fit",
        "learn and calibrate a model from your scans",
        *_MODEL[1:],
        "dask_scheduler",
        paths=True,
        out="the model's folder",
    )
    fit.add_argument("--seed", type=int, default=0)
    fit.add_argument("--keep-odd", action="store_true", help="also learn from scans that pass but look unlike the rest")
    calibrate = command(
        "calibrate",
        "adapt a model to a new site, from about ten normal studies",
        *_MODEL,
        paths=True,
        out="the adapted model's folder",
    )
    calibrate.set_defaults(module="fit")
    for reader in (check, report, export, fit, calibrate):
        reader.add_argument("--decisions", type=Path, metavar="CSV", help="the decisions exported from report.html")

    benchmark = command(
        "benchmark",
        "train detectors and evaluate them",
        "device",
        "dask_scheduler",
        out="where to write tables and models",
    )
    benchmark.add_argument("--suite", choices=("phantom", "folder", "open", "paper"), help="default: phantom")
    benchmark.add_argument("--quick", action="store_true", help="tiny networks, few faults and one seed")
    benchmark.add_argument(
        "--ensemble", action="store_true", help="also rate the built-in checks, alone and with the default detector"
    )
    benchmark.add_argument("--seeds", type=int, metavar="N", help="default: 5")
    benchmark.add_argument("--normal", nargs="+", type=Path, metavar="PATH", help="folder suite: your normal scans")
    benchmark.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="folder suite: real scans of one anomaly group, or external_normal",
    )
    benchmark.add_argument("--cases", type=Path, metavar="CSV", help="paper suite: ODELIA's implants and mastectomies")

    for trainer in (fit, benchmark):
        trainer.add_argument(
            "--detector", action="append", metavar="NAME", help="a recipe's name or TOML file; may be repeated"
        )
        trainer.add_argument("--size", choices=("quick", "small", "paper"), help="of the recipes (default: small)")
        trainer.add_argument(
            "--backbone", metavar="ID", help="PatchCore's feature extractor: a Hugging Face id or a folder"
        )

    datasets = command("datasets", "list the benchmark's public data sets, and download them")
    datasets.add_argument("names", nargs="*", metavar="NAME")
    datasets.add_argument("--suite", choices=("open", "paper"), help="all that this suite needs")
    datasets.add_argument("--download", action="store_true", help="fetch what is missing; resumes where it stopped")
    for user in (benchmark, datasets):
        user.add_argument(
            "--datasets", type=Path, default=Path("datasets"), metavar="DIR", help="their folder (default: datasets)"
        )
    return parser
