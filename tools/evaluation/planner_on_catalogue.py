"""The planner on the Imaging Data Commons' breast MR studies.

python -m tools.evaluation.planner_on_catalogue                 # resolved and ambiguous shares of each collection
python -m tools.evaluation.planner_on_catalogue ispy2 --seed 1  # 30 random plans to read
"""

import argparse
from collections import Counter

import pandas as pd

from qa_node.dce.phase_plan import PhasePlan
from qa_node.dce.series_table import series_role
from tools.evaluation.idc_catalogue import plans, series_table

HELD_OUT = "tcga_brca"


def breast_studies() -> pd.DataFrame:
    """Every series of each MR study that names the breast or lies in a breast collection."""
    table = series_table()
    breast = table.collection_id.str.contains("breast|ispy|6698|ea1141|tcga_brca") | (
        table.BodyPartExamined == "BREAST"
    )
    chosen = table[breast & (table.Modality == "MR") & (table.collection_id != "qin_sarcoma")]
    return table[table.StudyInstanceUID.isin(chosen.StudyInstanceUID)]


def outcome(plan: PhasePlan) -> str:
    if plan.pairings:
        return "resolved"
    if plan.subtraction:
        return "subtraction"
    assert plan.problem
    return plan.problem.code.value


def describe(plan: PhasePlan) -> str:
    marks = {"pre": "<PRE>", "post": "<POST>", "dynamic": "<DYN>", "later_post": "+", "t1": "?"}
    shown = [
        f"{marks[role]}{series.header.number}:{series.header.description}[{stack.slices}x{len(stack.volumes)}]"
        for series in plan.series
        if (role := series_role(plan, series).role) in marks
        for stack in series.stacks[:1]
    ]
    return f"{outcome(plan)} {[note.code for note in plan.notes] or ''} " + " | ".join(shown)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("collections", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if HELD_OUT in arguments.collections:
        parser.error(f"{HELD_OUT} stays unread, as a test set")
    for name, table in breast_studies().groupby("collection_id"):
        if name in arguments.collections:
            uids = table.StudyInstanceUID.drop_duplicates().sort_values()
            sample = uids.sample(min(30, len(uids)), random_state=arguments.seed)
            print(f"## {name}", *map(describe, plans(table[table.StudyInstanceUID.isin(sample)])), sep="\n")
        elif not arguments.collections:
            counts = Counter(map(outcome, plans(table)))
            shares = ", ".join(f"{kind} {n / counts.total():.1%}" for kind, n in counts.most_common())
            print(f"{name}: {counts.total()} studies; {shares}", flush=True)


if __name__ == "__main__":
    main()
