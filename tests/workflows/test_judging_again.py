"""Other limits are applied to the stored readings, and give what a fresh check gives."""

import shutil
from unittest import mock

import pydicom
import pytest

from qa_node.pipeline.model import method_of
from qa_node.quality.profile import load_profile
from qa_node.simulate.dicom import write_files
from qa_node.workflows.results_folder import open_store
from tests.support.phantoms import audit, out_of, phases, write_case
from tests.support.studies import faulty_study, small_study

# It allows the reversed subtraction, whose readings were meaningless before, and calls any motion a fault.
OTHER_LIMITS = """
[limits.reversed_probability]
major = false
[limits.motion_mm]
typical = -1
minor = false
major = 0
[limits.snr]
typical = 900
minor = 800
"""


def without_places(study):
    return study | {"source": "", "findings": [each | {"position_mm": None} for each in study["findings"]]}


def methods_in(out):
    with open_store(out) as store:
        return {record.details.method for record in store.records().values()}


def content_of(path):
    """All values of a Structured Report but its own UIDs and times."""
    own = ("UID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesDate", "ContentDate", "InstanceCreationDate")
    own += ("SeriesTime", "ContentTime", "InstanceCreationTime", "ContributionDateTime")
    elements = pydicom.dcmread(path).iterall()
    return [(each.keyword, each.value) for each in elements if each.VR != "SQ" and each.keyword not in own]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("again") / "in"
    write_files(small_study(), folder / "good")
    write_files(faulty_study(), folder / "reversed")
    write_files(small_study("B")[1:], folder / "incomplete")
    write_case(folder / "volumes", *phases(1, 2))
    return folder, audit(folder)


def test_judging_again_reads_no_image_and_equals_a_fresh_check(checked, tmp_path, capsys):
    folder, first = checked
    (tmp_path / "own.toml").write_text(OTHER_LIMITS)
    uids = {pydicom.dcmread(path).SOPInstanceUID for path in out_of(folder).glob("sr/*")}
    with mock.patch("qa_node.workflows.check_run.check_study", side_effect=AssertionError):
        again = audit(folder, "--profile", tmp_path / "own.toml")
        printed = capsys.readouterr().out
        reports = {path.name: content_of(path) for path in out_of(folder).glob("sr/*")}
        assert uids.isdisjoint(pydicom.dcmread(path).SOPInstanceUID for path in out_of(folder).glob("sr/*"))
        back = audit(folder)
    assert "stored measurements: 4." in printed and f"was pass, is now flag: {folder / 'good'}" in printed
    assert list(map(without_places, back["studies"])) == list(map(without_places, first["studies"]))

    shutil.rmtree(out_of(folder))
    fresh = audit(folder, "--profile", tmp_path / "own.toml")
    assert again["model"] == fresh["model"] != first["model"]
    assert list(map(without_places, again["studies"])) == list(map(without_places, fresh["studies"]))
    assert ["motion"] in [study["repairable"] for study in again["studies"]]
    assert len(reports) == 3 and reports == {path.name: content_of(path) for path in out_of(folder).glob("sr/*")}


def test_another_parameter_needs_the_images(tmp_path, capsys):
    folder = write_case(tmp_path / "in", *phases(1, 2))
    audit(folder)
    first = methods_in(out_of(folder))
    (tmp_path / "own.toml").write_text("[parameters]\nnoise_distance_mm = 9")
    audit(folder, "--profile", tmp_path / "own.toml")
    assert "Judged again" not in capsys.readouterr().out
    (tmp_path / "limits.toml").write_text(OTHER_LIMITS)
    assert methods_in(out_of(folder)) != first == {method_of(load_profile(tmp_path / "limits.toml"))}
