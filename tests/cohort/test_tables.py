"""Sites from folders, headers and tables; and every user's table as Excel saves it."""

import pytest

from qa_node.cohort.protocol import settings_of
from qa_node.errors import UsageError
from qa_node.review.decisions import read_decisions
from qa_node.runtime.user_tables import read_list
from qa_node.simulate.dicom import study_datasets, write_files
from tests.support.phantoms import audit, check, out_of, phases, qa_node

pytestmark = pytest.mark.xdist_group("tables")
STYLES = {
    "plain": lambda rows: "\n".join(map(",".join, rows)),
    "semicolons and a byte-order mark": lambda rows: "\ufeff" + "\r\n".join(map(";".join, rows)),
    "another letter case": lambda rows: "\n".join(map(",".join, rows)).swapcase(),
    "a title and empty rows": lambda rows: "Site list;;\n;;\n" + "\n;;\n".join(";".join(row) + ";" for row in rows),
    "leading zeros lost": lambda rows: "\n".join(",".join(cell.lstrip("0") for cell in row) for row in rows),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables") / "in"
    for place, patient, seed in (("north/Doe", "007", 0), ("south/Roe", "0120", 0), ("south/Poe", "x1", 1)):
        tags = {"PatientID": patient, "PatientName": place[6:], "StationName": f"MR{seed}"}
        write_files(study_datasets(phases(seed, 2), patient, **tags), root / place)
    return root


def saved(tmp_path, style, *rows):
    (tmp_path / "t.csv").write_text(STYLES[style](rows), newline="")
    return tmp_path / "t.csv"


def sites(folder, *flags):
    return [study["site"].lower() for study in check(folder, *flags)]


def test_sites_from_folders_and_headers(folder):
    assert sites(folder) == ["qa-node phantom"] * 3
    assert sites(folder, "--site-level", 1) == ["north", "south", "south"]
    assert sites(folder, "--site-header", "stationname") == ["mr0", "mr1", "mr0"]


@pytest.mark.parametrize(
    ("flags", "message"), [(["--site-level", 2], "patients' own"), (["--site-header", "PatientName"], "names no site")]
)
def test_a_patients_name_cannot_become_a_site(folder, capsys, flags, message):
    assert qa_node("check", folder, "--out", out_of(folder), *flags) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("style", STYLES)
def test_tables_as_excel_saves_them(folder, tmp_path, style):
    table = saved(tmp_path, style, ("Patient ID", "Site", "Split"), ("007", "A", "train"), ("0120", "B", "test"))
    assert sites(folder, "--sites", table) == ["a", "unknown", "b"]
    assert [leak["splits"] for leak in audit(folder, "--split", table)["leaks"]] == [["test", "train"]]
    table = saved(tmp_path, style, ("id", "decision"), ("s00ab", "Accept"), ("s00ac", "reject"))
    assert {each.id: each.decision for each in read_decisions(table)} == {"s00ab": "accept", "s00ac": "reject"}
    table = saved(tmp_path, style, ("Accession",), ("12",), ("34",))
    assert read_list(table, "accession", ()) == ["12", "34"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("patient,site\n7,A\n007,B\n007,C", "several sites"),
        ("patient,site\n8,A", "names a study"),
        ("patient;site\n1,23457E+11;A", "has rounded a long number"),
        ("colour,site\n7,A", "one of study_uid"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(folder, tmp_path, capsys, rows, message):
    (tmp_path / "t.csv").write_text(rows)
    assert qa_node("check", folder, "--out", out_of(folder), "--sites", tmp_path / "t.csv") == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("rows", ["s1,maybe", "s1,accept\ns1,reject"])
def test_unclear_decisions_are_refused(tmp_path, rows):
    (tmp_path / "t.csv").write_text(f"id,decision\n{rows}")
    with pytest.raises(UsageError, match="s1"):
        read_decisions(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("values", "deviating"),
    [
        ([4.0, 4.1, 4.3, 4.5, 4.8, 5.1], []),
        ([4.5] * 5 + [7.0] * 5, [7.0]),
        ([7.0] * 5 + [4.5] * 5, [4.5]),
        ([4.5, 4.5, 4.5, 7.0], []),
        ([1, 2, 4, 8, 16, 32], []),
    ],
)
def test_what_counts_as_a_deviation(values, deviating):
    found = settings_of({str(n): {"repetition_ms": value} for n, value in enumerate(values)})
    assert [other.value for _, others in found for other in others] == deviating


def test_the_protocol_of_real_scans(samples, tmp_path):
    (tmp_path / "in").symlink_to(samples / "dce")
    duke, _, nact = (study["protocol"] for study in check(tmp_path / "in"))
    assert duke == {
        **{"plane": "axial", "pixel_mm": 0.804, "slice_mm": 1.1, "repetition_ms": 4.12, "echo_ms": 1.36},
        **{"flip_degrees": 12, "field_tesla": 1.5, "fat_suppression": "stated", "phases": 2},
        "delay_seconds": 583.602,
    }
    assert (nact["plane"], nact["field_tesla"], nact["phases"]) == ("sagittal", 1.5, 3)
