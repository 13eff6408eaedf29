"""`qa-node status`"""

import json
from argparse import Namespace

from qa_node.cli.common import open_ledger, show_table
from qa_node.node.folder import DataFolder
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    folder = DataFolder(settings.data_folder())
    studies = open_ledger(settings).overview()
    for study in studies:
        study["site"] = settings.site_of(study["sender"]).label
        version = study.pop("version")
        study["report"] = version and str(folder.report(study["id"], version))
    if arguments.json:
        print(json.dumps({"studies": studies}, indent=1))
        return 0
    columns = ("id", "study_uid", "sender", "state", "instances", "verdict", "delivery")
    rows = (
        [
            *(study[column] for column in columns),
            "; ".join(filter(None, [*study["findings"], study["reason"], study["delivery_error"]])),
        ]
        for study in studies
    )
    show_table([[*columns, "remarks"], *rows])
    return 0
