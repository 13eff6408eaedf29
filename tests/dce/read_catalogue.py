"""The Imaging Data Commons' series table, turned into headers for the planner.

The table has descriptions, series numbers and image counts, and no geometry, times or sequence parameters. So the
plane and the side come from the description, and the number of volumes in a series from its neighbours' counts.

    python -m tests.dce.catalogue                 # resolved and ambiguous shares of each collection
    python -m tests.dce.catalogue ispy2 --seed 1  # 30 random plans to read
"""

import argparse
import re
from collections import Counter
from pathlib import Path

import idc_index_data
import pandas as pd

from qa_node.dce.plan import plan_study
from qa_node.imaging.headers import Frame, Instance, Plane, Protocol, Scaling, SeriesHeader, Timing
from qa_node.imaging.sources import File
from qa_node.imaging.study import DicomStudy

HELD_OUT = "tcga_brca"
SOURCE = File(Path("catalogue"))
SLAB_MM = {"sagittal": 120, "axial": 180}


def breast_studies():
    """Every series of each MR study that names the breast or lies in a breast collection."""
    columns = ["collection_id", "StudyInstanceUID", "SeriesInstanceUID", "Modality", "BodyPartExamined"]
    columns += ["Manufacturer", "SeriesDescription", "SeriesNumber", "instanceCount"]
    table = pd.read_parquet(idc_index_data.IDC_INDEX_PARQUET_FILEPATH, columns=columns)
    breast = table.collection_id.str.contains("breast|ispy|6698|ea1141|tcga_brca") | (
        table.BodyPartExamined == "BREAST"
    )
    chosen = table[breast & (table.Modality == "MR") & (table.collection_id != "qin_sarcoma")]
    table = table[table.StudyInstanceUID.isin(chosen.StudyInstanceUID)]
    return table.fillna({"SeriesDescription": "", "Manufacturer": ""})


def volumes_in(row, rows):
    """A guess: a derived map or a single phase beside the series tells how many slices a volume has."""
    count, text = row.instanceCount, row.SeriesDescription
    divisors = [other for other in rows if 20 <= other.instanceCount <= 256 and count % other.instanceCount == 0]
    sizes = {other.instanceCount for other in divisors} - {count}
    maps = {other.instanceCount for other in divisors if re.search(r": (SER|PE\d)$", other.SeriesDescription)}
    twins = [
        other
        for other in rows
        if other.instanceCount == count and not re.search("VOLSER|Regis", other.SeriesDescription)
    ]
    if row.collection_id.startswith("duke") or re.search(r"Ph\d+/", text) or count in maps:
        return 1
    if count <= 300 and len(twins) > 2:
        return 1
    if maps:
        return count // max(maps)
    if count <= 300 and not re.search(r"(?i)dyn|pre.*post|3dfgre|ir-spgr", text):
        return 1
    if sizes and (count > 300 or count // max(sizes) > 2):
        return count // max(sizes)
    fast = re.search(r"(?i)^dynamic(_smart.*)?$|ufast|twist|disco", text)
    usual = range(30, 9, -1) if fast else (3,) if re.search(r"(?i)3dfgre|ir-spgr", text) else (5, 6, 7, 4, 3, 8, 9, 2)
    options = [n for n in usual if count % n == 0]
    return options[0] if options and (count > 300 or len(usual) == 1 or "6667" in text) else 1


def is_sagittal(row, rows):
    """A series that names no plane takes that of one with as many images."""
    for other in [row, *(other for other in rows if other.instanceCount == row.instanceCount)]:
        text = re.sub(r"[_\W]", " ", other.SeriesDescription.lower())
        if re.search(r"sag|ax|tra|\b(left|right|lt|rt|l|r)\b", text):
            return "sag" in text or not re.search("ax|tra", text)
    return False


def instance_from(row, rows):
    """One multi-frame instance stands for the series."""
    number = None if pd.isna(row.SeriesNumber) else int(row.SeriesNumber)
    header = SeriesHeader(row.SeriesInstanceUID, number, row.SeriesDescription, row.Modality, scanner=row.Manufacturer)
    volumes = volumes_in(row, rows)
    slices, text = row.instanceCount // volumes, re.sub(r"[_\W]", " ", row.SeriesDescription.lower())
    if is_sagittal(row, rows):
        centre = 90 if re.search(r"\b(left|lt|l)\b", text) else -90 if re.search(r"\b(right|rt|r)\b", text) else 0
        plane = Plane(256, 256, (0.8, 0.8), (0, 1, 0, 0, 0, -1))
        positions = [(centre + SLAB_MM["sagittal"] * (i / slices - 0.5), -100, 100) for i in range(slices)]
    else:
        plane = Plane(512, 512, (0.7, 0.7), (1, 0, 0, 0, 1, 0))
        positions = [(-180, -180, SLAB_MM["axial"] * (i / slices - 0.5)) for i in range(slices)]
    frames = tuple(
        Frame(SOURCE, 0, plane, position, Protocol(), Timing(instance_number=volume * slices + i), Scaling())
        for volume in range(volumes)
        for i, position in enumerate(positions)
    )
    return Instance(SOURCE, row.StudyInstanceUID, "", "", row.SeriesInstanceUID, header, True, frames)


def plans(table):
    for uid, group in table.groupby("StudyInstanceUID"):
        rows = list(group.itertuples())
        yield plan_study(DicomStudy(uid, "", uid, [instance_from(row, rows) for row in rows]))


def outcome(plan):
    return "resolved" if plan.pairings else "subtraction" if plan.subtraction else plan.problem.code.value


def describe(plan):
    marks = {"pre": "<PRE>", "post": "<POST>", "dynamic": "<DYN>", "later_post": "+", "t1": "?"}
    shown = [
        f"{marks[role]}{series.header.number}:{series.header.description}[{stack.slices}x{len(stack.volumes)}]"
        for series in plan.series
        if (role := plan.account(series).role) in marks
        for stack in series.stacks[:1]
    ]
    return f"{outcome(plan)} {[note.code for note in plan.notes] or ''} " + " | ".join(shown)


def main():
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
