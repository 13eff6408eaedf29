"""Small phantoms, and a way to run commands in this process."""

import csv
import json
from functools import cache
from pathlib import Path

from qa_node.cli import main
from qa_node.imaging.discover import find_studies
from qa_node.imaging.volume_files import write_nifti
from qa_node.simulate.phantom import Site, make_phantom

COARSE = Site(spacing_mm=(4.0, 4.0, 7.0), field_mm=(352.0, 336.0, 126.0), noise=0.02)


@cache
def phases(seed=0, count=3):
    phantom = make_phantom(seed, COARSE)
    return [phantom.phase(number) for number in range(count)]


def write_case(folder, pre, post):
    write_nifti(pre, folder / "Pre.nii")
    write_nifti(post, folder / "Post_1.nii")
    return folder


def read_studies(paths):
    return [study_ref.read() for study_ref in find_studies(paths)]


def qa_node(*arguments):
    return main([str(argument) for argument in arguments])


def out_of(folder):
    return folder.with_name(folder.name + "-out")


def audit(folder, *flags):
    """results.json, after `qa-node check` on a folder."""
    assert qa_node("check", folder, "--out", out_of(folder), *flags) == 0
    return json.loads((out_of(folder) / "results.json").read_text())


def check(folder, *flags):
    return audit(folder, *flags)["studies"]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def page_data(out):
    return json.loads((out / "report.html").read_text().split('id="data">')[1].split("</script>")[0])


def codes(study, key="findings"):
    return [item["code"] for item in study[key]]


def export(folder, *flags, status=0):
    """Exports the results of `folder`. Returns the reasons' first words for the kept and the excluded studies."""
    out = folder.with_name("set")
    assert qa_node("export", out_of(folder), "--out", out, *flags) == status
    tables = rows_of(out / "manifest.csv"), rows_of(out / "excluded.csv")
    return [{Path(row["source"]).name: row["reason"].split()[0] for row in rows} for rows in tables]


def decide(folder, **words):
    """Checks `folder`, and returns a table with a decision for each study that is named."""
    studies = {Path(study["source"]).name: study for study in check(folder)}
    rows = (f"{studies[name]['id']},{word},{studies[name]['fingerprint']}\n" for name, word in words.items())
    table = folder.with_name("d.csv")
    table.write_text("id,decision,fingerprint\n" + "".join(rows))
    return table
