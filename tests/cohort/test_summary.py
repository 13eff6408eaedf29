"""`qa-node summary`, on made-up results."""

import json
import re

import pytest

from qa_node import summary as summary_from_python
from qa_node import validate
from tests.support.phantoms import qa_node
from tests.support.review import made_up, study_id, write_results
from tests.support.timelines import day, scanner_studies


def summarised(out, *inputs):
    assert qa_node("summary", *inputs, "--out", out) == 0
    return json.loads((out / "summary.json").read_text()), (out / "summary.html").read_text()


@pytest.fixture
def cork(tmp_path):
    studies = scanner_studies([1] * 40 + [0.7] * 12, station="MARKED-station")
    alone = made_up(99, "MARKED^Mary", measurements=[{"snr": 12.34}] * 2, date="20250607")
    folder = write_results(tmp_path / "cork", [*studies, alone])
    ratings = "".join(f"{study_id(n)},reject,MARKED rater,MARKED note\n" for n in (*range(9), 99))
    (tmp_path / "r.csv").write_text(f"id,decision,reviewer,note\n{ratings}")
    assert validate(folder, decisions=tmp_path / "r.csv")["rated"] == 10
    return folder


def test_a_summary_has_the_figures_and_nothing_of_one_patient(cork, tmp_path):
    summary, page = summarised(tmp_path / "sent", cork)
    assert summary_from_python(cork, tmp_path / "sent") == summary
    site, small = summary["sites"]
    (scanner,) = site["scanners"]
    assert (summary["studies"], site["verdicts"]["pass"], site["validation"]["rated"]) == (53, 52, 10)
    assert site["measurements"]["snr"]["median"] == pytest.approx(22, rel=0.2)
    assert [(month["first"], month["studies"]) for month in scanner["months"]] == [("2025-01", 31), ("2025-02", 21)]
    assert [(each["side"], each["since"]) for each in scanner["trends"]] == [("left", "2025-02")]
    assert (small["studies"], small["findings"], small["measurements"]) == (1, {}, {})
    assert sorted(path.name for path in (tmp_path / "sent").iterdir()) == ["summary.html", "summary.json"]
    for text in (json.dumps(summary), page):
        assert not re.search(r"(?i)marked|k0{10}|folder-|1\.2\.\d|<img|2025-06|202506", text)
        assert not any(str(day(n)) in text or f"{day(n):%Y%m%d}" in text for n in range(52))


def test_sites_are_compared_and_their_differences_named(cork, tmp_path):
    delft = write_results(tmp_path / "delft", scanner_studies([1] * 8, site="<b>Delft"))
    summarised(tmp_path / "a", cork)
    sent, _ = summarised(tmp_path / "b", delft)
    files = [tmp_path / name / "summary.json" for name in "aab"]
    both, page = summarised(tmp_path / "both", *files)
    assert (both["studies"], both["differences"]) == (61, []) and "&lt;b&gt;Delft" in page and "<b>Delft" not in page

    sent["sites"][0] |= {"version": "9.0", "limits": {"snr": 5}, "measurements": {}, "findings": {"new_code": 1}}
    files[-1].write_text(json.dumps(sent))
    both, page = summarised(tmp_path / "both", *files)
    assert "versions of qa-node differ" in page and "limits of snr" in page and "new_code" in page


@pytest.mark.parametrize("content", ["", "[]", '{"sites": [{}], "studies": 1, "format": 1}', None])
def test_another_file_is_refused_by_name(cork, tmp_path, capsys, content):
    path = cork / "results.json"
    if content is not None:
        path.write_text(content)
    assert qa_node("summary", path, "--out", tmp_path / "sent") == 2
    assert "is no summary.json" in capsys.readouterr().err
