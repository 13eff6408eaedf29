"""`qa-node summary`, on made-up results."""

import json
import re

import pytest

from qa_node import summary as summary_from_python
from qa_node import validate
from qa_node.taxonomy import Code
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


def test_the_visits_of_one_patient_are_no_group(tmp_path):
    visits = [
        made_up(n, "Own folder", measurements=[{"snr": 12.3}] * 2, date=f"2025060{n + 1}", patient="one")
        for n in range(6)
    ]
    summary, page = summarised(tmp_path / "sent", write_results(tmp_path / "out", visits))
    assert summary["studies"] == 6 and not re.search(
        r"\bimplant\b|12\.3|2025-06|Own folder", json.dumps(summary) + page
    )


def test_a_finding_of_few_patients_is_not_named(tmp_path):
    codes = [Code.IMPLANT, *[Code.LOW_SNR] * 5, *[Code.MASTECTOMY] * 5]
    studies = [made_up(n, code=code, patient=f"p{min(n, 6)}") for n, code in enumerate(codes)]
    summary, page = summarised(tmp_path / "sent", write_results(tmp_path / "out", studies))
    assert summary["sites"][0]["findings"] == {"low_snr": 5, "other": 6}
    assert not re.search(r"\b(implant|mastectomy)\b", json.dumps(summary) + page)


def test_each_study_counts_once_or_the_page_says_that_it_may_not(tmp_path):
    def site(name, count):
        return write_results(tmp_path / name, [*scanner_studies([1] * count, site=name), made_up(99, "Alone")])

    cork, delft = site("Cork", 6), site("Delft", 6)
    summarised(tmp_path / "sent", cork)
    (tmp_path / "r.csv").write_text("id,decision\n" + "".join(f"{study_id(n)},accept\n" for n in range(6)))
    validate(cork, decisions=tmp_path / "r.csv")
    both, page = summarised(tmp_path / "both", cork, delft, tmp_path / "sent")
    assert (both["studies"], both["sites"][0]["validation"]["rated"]) == (14, 6) and "counted twice" not in page
    assert "counted twice" in summarised(tmp_path / "both", site("Cork", 8), tmp_path / "sent")[1]
