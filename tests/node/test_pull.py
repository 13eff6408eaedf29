import io

import pytest

from qa_node.errors import UsageError
from qa_node.simulate.dicom import study_datasets
from qa_node.workflows.pull import parse_date
from tests.support.peers import Pacs, free_port, http, orthanc
from tests.support.phantoms import phases, qa_node


def test_past_studies_come_from_orthanc_and_their_reports_stay_unless_asked(bench, tmp_path, program, capsys):
    port = free_port()
    with Pacs() as pacs:
        node = bench(forward=str(pacs))
        with orthanc(tmp_path, port, node.settings.port, program) as archive:
            for day, accession in (("20260105", "A1"), ("20260107", "000123"), ("20260301", "A3")):
                for image in study_datasets(phases()[:2], day, StudyDate=day, AccessionNumber=accession):
                    image.save_as(content := io.BytesIO(), enforce_file_format=True)
                    http(f"{archive}/instances", content.getvalue())

            def pull(*flags):
                status = qa_node("pull", f"ORTHANC@127.0.0.1:{port}", "--data", node.folder.root, *flags)
                return status, capsys.readouterr().out

            assert pull("--since", "2026-01-01", "--until", "5.1.2026") == (0, "1 found, 1 to fetch.\n")
            assert (node.work()["verdict"], node.study["delivery"]) == ("pass", "kept")
            (tmp_path / "list.csv").write_text("Wanted;\n\nAccession Number;Note\n123;x\nA1;\nB9;\n")
            assert pull("--accessions", tmp_path / "list.csv", "--send-reports") == (
                1,
                "2 found, 1 to fetch.\naccession B9: not found\n",
            )
            (tmp_path / "list.csv").write_text("A1*\n")
            assert pull("--accessions", tmp_path / "list.csv")[0] == 2
        node.drain()
    assert [report.AccessionNumber for report in pacs.received.values()] == ["000123"]


@pytest.mark.parametrize("text", ["2026-01-05", "20260105", "2026/1/5", "05.01.2026"])
def test_date_spellings(text):
    assert parse_date(text).isoformat() == "2026-01-05"


@pytest.mark.parametrize("text", ["01/05/2026", "2026-13-01", "yesterday"])
def test_unclear_dates(text):
    with pytest.raises(UsageError, match="not a clear date"):
        parse_date(text)
