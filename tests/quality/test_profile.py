import re
from pathlib import Path

import pytest

from qa_node.dce.scan import scan_of_pair
from qa_node.errors import UsageError
from qa_node.pipeline.model import Model, _built_in_digest
from qa_node.quality.assess import assess_quality
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.profile import load_profile
from tests.support.phantoms import check, codes, phases, write_case


def profile_with(folder, text):
    (folder / "own.toml").write_text(text)
    return folder / "own.toml"


def test_a_profile_changes_single_limits_and_the_verdict(tmp_path):
    case = write_case(tmp_path / "case", *phases()[:2])
    assert codes(check(case)[0]) == []
    strict = profile_with(tmp_path, "[limits.snr]\ntypical = 300\nminor = 200\nmajor = 100")
    assert set(codes(check(case, "--profile", strict)[0])) == {"low_snr"}
    assert load_profile(strict).limits["motion_mm"] == load_profile().limits["motion_mm"]


def test_a_parameter_changes_the_measured_value_and_the_digest(tmp_path):
    scan = scan_of_pair(*phases()[:2])
    own = load_profile(profile_with(tmp_path, "[parameters]\nblood_pool_ml = 5000"))
    with_default, with_own = (assess_quality(scan, profile) for profile in (load_profile(), own))
    assert with_default.measurements(with_default.prepared.breasts[0])[0]["blood_enhancement_percent"] > 100
    assert with_own.measurements(with_own.prepared.breasts[0])[0]["blood_enhancement_percent"] is None
    assert own.digest != load_profile().digest


def test_the_default_profile_has_just_the_parameters_that_the_code_uses():
    source = "".join(path.read_text() for path in (Path(__file__).parents[2] / "qa_node").rglob("*.py"))
    assert set(re.findall(r'(?:scan|profile|self)\.parameters\["(\w+)"\]', source)) == set(load_profile().parameters)


def test_false_removes_a_level(tmp_path):
    limit = load_profile(profile_with(tmp_path, "[limits.motion_mm]\nmajor = false")).limits["motion_mm"]
    assert limit.level(50) == "minor"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[limits.motion]\nmajor = 3", "not a measurement"),
        ("[limits.motion_mm]\nmajor = 2", "must rise"),
        ("[limits.motion_mm]\nmayor = 6", "mayor"),
        ("[parameters]\nlesion = 3", "not a parameter"),
        ("[parameters]\nlesion_ml = 0", "greater than 0"),
        ("limits = 3", "write tables"),
        ('extends = "own.toml"', "extends itself"),
        ("[limits", "cannot read"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        load_profile(profile_with(tmp_path, text))


def test_the_digest_covers_limits_and_code_but_not_reasons(tmp_path, monkeypatch):
    def digest(text):
        return Model(profile=load_profile(profile_with(tmp_path, text))).identity.digest

    default = Model().identity.digest
    assert digest('[limits.snr]\nreason = "Other words."') == default != digest("[limits.snr]\nmajor = 3")
    read_text = Path.read_text
    monkeypatch.setattr(
        Path, "read_text", lambda path, **how: read_text(path, **how) + "#" * (path.name == "motion.py")
    )
    monkeypatch.setattr("qa_node.pipeline.model._built_in_digest", _built_in_digest.__wrapped__)
    assert Model().identity.digest != default


def test_the_default_profile_gives_each_measurement_its_limits_and_their_reason():
    limits = load_profile().limits
    assert set(limits) == set(MEASUREMENTS) and all(len(limit.reason) > 20 for limit in limits.values())
