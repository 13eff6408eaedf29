"""The commands that run and manage the DICOM node."""

from pathlib import Path

from qa_node.cli.arguments.common import DATA, MODEL_FLAGS, PROFILE, Commands, SettingFlag, add_command

AE_TITLE = SettingFlag("ae_title", "T", "the node's AE title (default QA_NODE)")
NODE_FLAGS = (
    DATA,
    SettingFlag("host", "ADDRESS", "address to listen on (default 127.0.0.1)"),
    SettingFlag("port", "N", "DICOM port (default 11112)"),
    AE_TITLE,
    SettingFlag("forward", "AET@HOST:PORT", "send reports to this PACS"),
    SettingFlag("forward_scope", "SCOPE", "which reports to send: breast-mr (default) or all"),
    SettingFlag("route", "AET@HOST:PORT", "send the images of passing studies here; may be repeated", repeatable=True),
    SettingFlag("notify", "URL", "send an alert here for a study that does not pass; may be repeated", repeatable=True),
    SettingFlag("idle_seconds", "S", "quiet time after which a study is complete (default 60)"),
    SettingFlag("pair_wait_seconds", "S", "quiet time for a study that still lacks its DCE pair (default 1800)"),
    SettingFlag("ui_port", "N", "port of the Prefect UI, on loopback (default 4200)"),
    SettingFlag("http_port", "N", "serve /health and /metrics on this port"),
    SettingFlag(
        "allow",
        "AET@ADDRESS",
        "a sender that may connect, or `any`; may be repeated; needed beyond loopback",
        repeatable=True,
    ),
    PROFILE,
    *MODEL_FLAGS,
)


def add_commands(commands: Commands) -> None:
    """Adds `demo`, `serve`, `doctor`, `status`, `release`, `retry`, `complete`, `discard` and `pull`."""
    demo = add_command(
        commands, "demo", "start a node, send it phantom studies, and show what it routes, holds and alerts"
    )
    demo.add_argument("--out", type=Path, default=Path("qa-node-demo"), metavar="DIR", help="default: qa-node-demo")

    serve = add_command(commands, "serve", "run the DICOM node", NODE_FLAGS)
    shadow = "route every study whatever its verdict, send no alerts, and record what would have been held"
    serve.add_argument("--shadow", action="store_true", default=None, help=shadow)
    serve.get_default("setting_flags").append("shadow")
    add_command(commands, "doctor", "check settings, ports, disk, GPU, model and destinations", NODE_FLAGS)
    status = add_command(commands, "status", "list the studies that a node has received", [DATA])
    status.add_argument("--json", action="store_true", help="print JSON")

    for name, count, summary in (
        ("retry", "*", "assess studies again and hurry what waits to be sent; with no STUDY, all that failed"),
        ("complete", "+", "assess studies now, without waiting for more images"),
        ("discard", "+", "delete the images of held, failed or waiting studies, so that a resend starts afresh"),
    ):
        manage = add_command(commands, name, summary, [DATA], module="manage")
        manage.add_argument("studies", nargs=count, metavar="STUDY", help="its id or study UID")

    release = add_command(commands, "release", "route studies although they did not pass", [DATA], module="manage")
    release.add_argument("studies", nargs="+", metavar="STUDY", help="its id or study UID")
    release.add_argument("--by", metavar="NAME", help="who releases them (default: your login name)")
    release.add_argument("--reason", default="", metavar="TEXT", help="why")
    release.add_argument("--seen", metavar="TEXT", help="`seen` of `status --json`: refuse if its faults have changed")

    _add_pull(commands)


def _add_pull(commands: Commands) -> None:
    pull = add_command(commands, "pull", "have an archive send past studies to the running node", [DATA, AE_TITLE])
    pull.add_argument("archive", metavar="AET@HOST:PORT", help="the archive to ask")
    pull.add_argument("--since", metavar="DATE", help="MR studies from this day on")
    pull.add_argument("--until", metavar="DATE", help="up to this day (default: today)")
    pull.add_argument(
        "--description", default="", metavar="PATTERN", help="with --since: study description, as in '*BREAST*'"
    )
    pull.add_argument("--accessions", type=Path, metavar="FILE", help="a list, or a table with an `accession` column")
    pull.add_argument("--send-reports", action="store_true", help="forward these studies' reports too")
    pull.add_argument("--again", action="store_true", help="also fetch studies that the node has finished")
    pull.add_argument("--dry-run", action="store_true", help="only count")
