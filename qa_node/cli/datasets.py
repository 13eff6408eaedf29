"""`qa-node datasets`"""

from argparse import Namespace

from qa_node.cli.common import show, show_table
from qa_node.errors import UsageError, needs_extra
from qa_node.runtime.folders import make_folder
from qa_node.settings import Settings

with needs_extra("research", "listing the data sets"):
    from qa_node.benchmark import idc, odelia
    from qa_node.benchmark.suites import DATASETS


def run(arguments: Namespace, settings: Settings) -> int:
    known = list(dict.fromkeys(name for names in DATASETS.values() for name in names))
    names = [name.lower() for name in arguments.names] or DATASETS.get(arguments.suite, [])
    if unknown := set(names) - set(known):
        raise UsageError(f"no data set is called {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    if arguments.download and not names:
        raise UsageError("say what to download: data set names, or --suite")
    rows = [("name", "suites", "patients", "series", "GB", "licence", "on disk")]
    for name in names or known:
        folder, used = arguments.datasets / name, " ".join(suite for suite in DATASETS if name in DATASETS[suite])
        if name == "odelia":
            if arguments.download:
                odelia.download(make_folder(folder))
            rows.append(
                (
                    name,
                    used,
                    "",
                    "",
                    "",
                    "CC BY-NC 4.0 and a usage agreement; needs HF_TOKEN",
                    f"{len(odelia.exams(folder))} exams",
                )
            )
            continue
        selection = idc.SELECTIONS[name]()
        if arguments.download:
            idc.download(selection, make_folder(folder))
        here = sum(idc.is_complete(folder, row) for _, row in selection.iterrows())
        counts = (
            str(selection.PatientID.nunique()),
            str(len(selection)),
            f"{selection.series_size_MB.sum() / 1000:.1f}",
        )
        rows.append((name, used, *counts, ", ".join(selection.license_short_name.unique()), f"{here} series"))
    show_table(rows)
    show(f"Folder: {arguments.datasets}")
    return 0
