"""`check` with one batched model for all processes. The CPU stands in for the GPU."""

import json
import os
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pydicom
import pytest

from qa_node.dce.scan import scan_of_pair
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import load_recipes
from qa_node.pipeline.scoring import Model, score_scans
from qa_node.settings import Settings
from qa_node.simulate.dicom import study_datasets, write_files
from qa_node.workflows import check_batched
from tests.support.phantoms import codes, out_of, phases, qa_node, write_case


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """It knows the first phantom, and flags all others."""
    ensemble, folder = Ensemble.build(load_recipes(["histogram"]), DetectorContext()), tmp_path_factory.mktemp("model")
    known = score_scans([scan_of_pair(*phases(0, 2))], Model()).detector_inputs(ensemble.needs)
    ensemble.fit(known, [], [])
    limit = ensemble.fuse({"histogram": ensemble.detectors["histogram"].score(known[0].crop)._replace(value=0.02)})
    replace(ensemble, normals=[limit.fused] * 200, adapted_patients=10).save(folder)
    return folder


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    monkeypatch.setenv("QA_NODE_BATCHED_MODEL", "true")
    write_files(study_datasets(phases(0, 2), "A"), tmp_path / "in/a-known")
    write_files(study_datasets(phases(1, 2), "B"), tmp_path / "in/b-unknown")
    write_case(tmp_path / "in/c-reversed", *phases(2, 2)[::-1])
    write_files(study_datasets(phases(3, 2)[:1], "D"), tmp_path / "in/d-no-pair")
    return tmp_path / "in"


def check(cohort, out, bundle, status=0):
    assert qa_node("check", cohort, "--out", out, "--model", bundle) == status
    return json.loads((out / "results.json").read_text())


def values_of_report(path):
    shown = ("TextValue", "NumericValue", "CodeValue", "ReferencedSOPInstanceUID")
    return [element.value for element in pydicom.dcmread(path).iterall() if element.keyword in shown]


@pytest.mark.slow
def test_it_gives_the_results_reports_and_pictures_of_a_model_in_each_process(cohort, bundle, tmp_path, monkeypatch):
    batched = check(cohort, tmp_path / "batched", bundle)
    monkeypatch.setenv("QA_NODE_BATCHED_MODEL", "false")
    plain = check(cohort, tmp_path / "plain", bundle)
    assert [codes(study)[:1] for study in plain["studies"][:3]] == [[], ["unexplained"], ["reversed_subtraction"]]
    assert batched["studies"] == plain["studies"] and batched["model"] == plain["model"]
    for folder, read in (("sr", values_of_report), ("pictures", Path.read_bytes)):
        one, other = (
            {path.name: read(path) for path in (tmp_path / name / folder).iterdir()} for name in ("batched", "plain")
        )
        assert len(one) == 3 and one == other


def without_pytorch(settings):
    return Model(Ensemble.without_detectors(settings.model, "cpu"))


def score_unless_reversed(settings, inputs):
    if any(each.crop.mean() < 0 for each in inputs):
        os._exit(1)
    return Ensemble.load(settings.model, "cpu").score_many(inputs)


def measure_unless_unknown(study_ref, **options):
    if study_ref.source.endswith("unknown"):
        os._exit(1)
    return check_batched._measure(study_ref, **options)


@pytest.mark.slow
def test_a_study_that_kills_a_reader_or_the_model_costs_no_other(cohort, bundle, monkeypatch):
    monkeypatch.setattr(check_batched, "_load", without_pytorch)
    monkeypatch.setattr(check_batched, "_score", score_unless_reversed)
    monkeypatch.setattr(check_batched, "_measure", measure_unless_unknown)
    studies = check(cohort, out_of(cohort), bundle, status=3)["studies"]
    assert ["processing_failed" in codes(study, "notes") for study in studies] == [False, True, True, False]
    assert studies[0]["verdict"] == "pass" and studies[0]["breasts"][0]["p_value"] == 1


@pytest.mark.slow
def test_a_model_that_dies_while_it_loads_ends_the_run(cohort, bundle, monkeypatch, capsys):
    monkeypatch.setattr(check_batched, "_load", lambda _: os._exit(1))
    assert qa_node("check", cohort, "--out", out_of(cohort), "--model", bundle) == 2
    assert "died while it loaded" in capsys.readouterr().err


class InThisProcess:
    """Stands in for `Processes`."""

    def __init__(self, count):
        pass

    def run(self, work, *arguments):
        return work(*arguments)

    def close(self):
        pass


def test_readers_go_on_while_the_model_loads_but_only_so_far_and_a_failed_batch_is_split(bundle, monkeypatch):
    ahead, measured, batches, kept = check_batched._STUDIES_AHEAD_PER_READER, [], [], {}
    enough = threading.Barrier(2, timeout=60)

    def measure(study, **_):
        measured.append(study)
        if study == ahead - 1:
            enough.wait()
        return study, check_batched._Request([study, study])

    def score(_, inputs):
        assert len(measured) <= len(kept) + ahead + 1
        batches.append(len(inputs) // 2)
        time.sleep(0.01)
        return None if 5 in inputs else [-each for each in inputs]

    stand_ins = {"Processes": InThisProcess, "process_count": lambda _: 1, "_measure": measure, "_score": score}
    stand_ins |= {"_load": lambda _: enough.wait(), "_finish": lambda _, scores, **__: scores}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(check_batched, name, stand_in)
    with closing(check_batched.BatchedModel(bundle, Settings())) as model:
        model.check("", range(50), kept.__setitem__, learn=False)
    assert kept == {study: None if study == 5 else [-study, -study] for study in range(50)}
    assert 1 < max(batches) <= check_batched._STUDIES_PER_BATCH


@pytest.mark.parametrize(("driver", "device", "expected"), [(1, "auto", True), (1, "cpu", False), (0, "auto", False)])
def test_it_is_the_default_only_for_a_gpu(bundle, monkeypatch, driver, device, expected):
    monkeypatch.setattr(check_batched, "_has_gpu_driver", lambda: bool(driver))
    assert check_batched.wants_batches(Settings(model=bundle, device=device)) is expected
