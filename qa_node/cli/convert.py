"""`qa-node convert`"""

from argparse import Namespace

from tqdm import tqdm

from qa_node.assess import Examination
from qa_node.cli.common import make_folder, show, studies_in
from qa_node.convert import RECORD, convert_study, read_record, write_record
from qa_node.errors import UsageError
from qa_node.results import Verdict
from qa_node.scoring import Model
from qa_node.settings import Settings


def run(arguments: Namespace, settings: Settings) -> int:
    out, shift = arguments.out, arguments.shift
    if (earlier := read_record(out)) and (earlier["subtraction"] == "shifted") != shift:
        raise UsageError(f"{out} holds {earlier['subtraction']} subtractions; one data set must not mix both kinds")
    studies = studies_in(arguments.paths, out)
    write_record(make_folder(out), [], shift=shift)
    entries = []
    try:
        for study in tqdm(studies, "Converting", unit="study", disable=None):
            examination = Examination(study, settings.rules).plan_phases().subtract()
            folders = convert_study(examination, out, shift=shift)
            assessment = examination.score(Model())
            entries.append(assessment.to_json() | {"folders": folders})
            if assessment.verdict is not Verdict.PASS:
                show(f"{'converted, but flagged' if folders else 'not converted'}: {study.source}")
                for finding in assessment.findings:
                    show(f"  {finding.code}: {finding.message}")
    finally:
        write_record(out, entries, shift=shift)
    show(f"{sum(bool(entry['folders']) for entry in entries)} of {len(entries)} studies converted. See {out / RECORD}")
    return 0
