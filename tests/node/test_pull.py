import io
import os
import subprocess
from contextlib import contextmanager

import pytest

import qa_node as api
from qa_node.errors import UsageError
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.workflows.pull import parse_date
from tests.support.peers import Pacs, eventually, free_port, http, orthanc
from tests.support.phantoms import phases, qa_node
from tests.support.studies import small_study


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
            assert (node.work().verdict, node.study.delivery) == ("pass", "kept")
            (tmp_path / "list.csv").write_text("Wanted;\n\nAccession Number;Note\n123;x\nA1;\nB9;\n")
            assert pull("--accessions", tmp_path / "list.csv", "--send-reports") == (
                1,
                "2 found, 1 to fetch.\naccession B9: not found\n",
            )
            (tmp_path / "list.csv").write_text("A1*\n")
            assert pull("--accessions", tmp_path / "list.csv")[0] == 2
        node.drain()
    assert [report.AccessionNumber for report in pacs.received.values()] == ["000123"]


@contextmanager
def archive_of(kind, datasets, folder, program):
    """Gives the AET@HOST:PORT of DCMTK's dcmqrscp, or of an Orthanc, that holds these objects."""
    port, files = free_port(), sorted(write_files(datasets, folder / "files").iterdir())
    if kind == "Orthanc":
        with orthanc(folder, port, 1, program, {"DefaultEncoding": "Utf8"}) as url:
            for path in files:
                http(f"{url}/instances", path.read_bytes())
            yield f"ORTHANC@127.0.0.1:{port}"
        return
    (folder / "qr.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 4\nHostTable BEGIN\nHostTable END\n"
        f"VendorTable BEGIN\nVendorTable END\nAETable BEGIN\nQR {folder / 'files'} RW (20, 100mb) ANY\nAETable END\n"
    )
    subprocess.run([program("dcmqridx"), folder / "files", *files], check=True)
    with subprocess.Popen(
        [program("dcmqrscp"), "-c", folder / "qr.cfg"], env=os.environ | {"TCP_NODELAY": "1"}
    ) as server:
        try:
            eventually(
                lambda: subprocess.run([program("echoscu"), "-q", "-aec", "QR", "127.0.0.1", str(port)]).returncode == 0
            )
            yield f"QR@127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dcmqrscp", "Orthanc"])
def test_only_mr_studies_with_the_description_are_pulled(bench, tmp_path, program, kind):
    studies = {
        "breast": {"StudyDescription": "MR Breast [routine]"},
        "german": {"StudyDescription": "MRT BRÜSTE", "SpecificCharacterSet": "ISO_IR 100"},
        "knee": {"StudyDescription": "MR KNEE"},
        "none": {},
        "ct": {"StudyDescription": "CT BREAST", "Modality": "CT"},
    }
    first = {name: small_study(name, 1, **attributes)[0] for name, attributes in studies.items()}
    data = bench().folder.root
    with archive_of(kind, first.values(), tmp_path, program) as archive:
        for pattern, names in (("*BREAST [*", ["breast"]), ("*BREAST*", ["breast"]), ("*brüste", ["german"])):
            result = api.pull(
                archive, data=data, since="2026-01-01", until="2026-01-01", description=pattern, dry_run=True
            )
            assert result.found == [first[name].StudyInstanceUID for name in names]


@pytest.mark.parametrize("kind", ["dcmqrscp", pytest.param("Orthanc", marks=pytest.mark.slow)])
def test_a_description_is_refused_if_no_mr_study_has_one(bench, tmp_path, program, kind, capsys):
    studies = [small_study("mr", 1)[0], small_study("ct", 1, StudyDescription="CT BREAST", Modality="CT")[0]]
    flags = ["--data", bench().folder.root, "--since", "2026-01-01", "--until", "2026-01-01", "--dry-run"]
    with archive_of(kind, studies, tmp_path, program) as archive:
        assert qa_node("pull", archive, *flags, "--description", "*BREAST*") == 2
        assert "--description cannot be used" in capsys.readouterr().err
        assert qa_node("pull", archive, *flags) == 0
        assert capsys.readouterr().out == "1 found, 1 to fetch.\n"


@pytest.mark.slow
@pytest.mark.parametrize("order", ["scanner, pull, archive", "pull, scanner, archive", "pull, archive, scanner"])
def test_a_study_that_also_comes_by_itself_is_reported_although_it_is_pulled(bench, images, pacs, order):
    node = bench(forward=str(pacs))
    steps = {
        "scanner": lambda: node.send(images, title="PACS"),
        "pull": lambda: node.ledger.intake.expect_pull(images[0].StudyInstanceUID, send_reports=False),
        "archive": lambda: node.send(images, title="PACS", moved_by="QA_NODE"),
    }
    for step in order.split(", "):
        steps[step]()
    assert node.work().delivery == "sent"


@pytest.mark.parametrize("text", ["2026-01-05", "20260105", "2026/1/5", "05.01.2026"])
def test_date_spellings(text):
    assert parse_date(text).isoformat() == "2026-01-05"


@pytest.mark.parametrize("text", ["01/05/2026", "2026-13-01", "yesterday"])
def test_unclear_dates(text):
    with pytest.raises(UsageError, match="not a clear date"):
        parse_date(text)
