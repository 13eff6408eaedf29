"""`qa-node status`"""

import json
from argparse import Namespace

from qa_node.cli.common import show_table
from qa_node.errors import UsageError
from qa_node.node.folder import DataFolder
from qa_node.node.ledger import Ledger
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    folder = DataFolder(settings.data_folder())
    if not folder.ledger.exists():
        raise UsageError(f"no node has run on the data folder {folder.root}")
    studies = Ledger(folder.ledger).overview()
    for study in studies:
        version = study.pop("version")
        study["report"] = version and str(folder.report(study["id"], version))
    if arguments.json:
        print(json.dumps({"studies": studies}, indent=1))
        return 0
    columns = ("id", "study_uid", "state", "instances", "verdict", "delivery")
    rows = (
        [
            *(study[column] for column in columns),
            "; ".join(filter(None, [*study["findings"], study["reason"], study["delivery_error"]])),
        ]
        for study in studies
    )
    show_table([[*columns, "remarks"], *rows])
    return 0
