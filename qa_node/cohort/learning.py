"""Learn a cohort's own normal, and judge each patient by models that never saw her."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from qa_node.checks.evidence import THRESHOLD, strength
from qa_node.cohort.store import AuditStore, Record, shuffled
from qa_node.detectors.calibration import Scale
from qa_node.detectors.patchcore import PatchCore
from qa_node.detectors.screening import JURORS, BaggedMemoryBanks
from qa_node.pipeline.scoring import JUST_BELOW, DetectorResult
from qa_node.runtime.identifiers import opaque_id
from qa_node.runtime.parallel import progress

DETECTOR = "cohort"
_OWN_CENTRE_FROM = 8  # studies of one site
_DEGREES_OF_FREEDOM = 15  # anatomy has heavier tails than a normal distribution


class Learned(NamedTuple):
    """`detector_results` has one for each breast of a study. A study is flagged if its p-value is at most `limit`."""

    digest: str
    limit: float
    detector_results: dict[str, list[DetectorResult]]


def learn(
    records: Sequence[Record],
    store: AuditStore,
    detector: PatchCore,
    patients: Mapping[str, str],
    sites: Mapping[str, str],
    false_discovery_rate: float,
) -> Learned:
    """`records` are the studies that pass the checks, and each has its appearance in the store."""
    stamps = {record.assessment.id: record.stamp for record in shuffled(records)}
    jurors = _jurors(list(stamps), patients, sites)
    digest = opaque_id(str([(patient, study, stamps[study]) for patient, study in jurors.items()]))

    def appearances(study: str) -> list[torch.Tensor]:
        return list(torch.from_numpy(store.array(study, "appearance")).to(detector.context.device).float())

    @cache
    def jury() -> BaggedMemoryBanks:
        return BaggedMemoryBanks(detector, list(jurors), lambda patient: appearances(jurors[patient]))

    maps = {}
    with progress("Learning", len(stamps)) as bar:
        for study in stamps:
            kind = f"jury {digest} {patients[study] if patients[study] in jurors else ''}"
            if not store.has_array(study, kind):
                scores = [jury().score(patients[study], each) for each in appearances(study)]
                rows = [(each.value, each.heat) for each in scores]
                store.keep_array(study, kind, np.array(rows, [("value", "f4"), ("heat", "f4", scores[0].heat.shape)]))
            maps[study] = store.array(study, kind)
            bar.update()
    standard = _standardised({study: each["value"] for study, each in maps.items()}, sites)
    limit = _limit([len(each) * _p_value(each.max()) for each in standard.values()], false_discovery_rate)
    detector_results: defaultdict[str, list[DetectorResult]] = defaultdict(list)
    for study, breasts in maps.items():
        limit_z = -special.stdtrit(_DEGREES_OF_FREEDOM, limit / len(breasts))
        for z, (value, heat) in zip(standard[study], breasts, strict=True):
            found = strength(z, normal=0, limit=max(limit_z, 1))
            level = max(found, THRESHOLD) if len(breasts) * _p_value(z) <= limit else min(found, JUST_BELOW)
            detector_results[study].append(
                DetectorResult(level, float(f"{_p_value(z):.3g}"), {DETECTOR: round(float(value), 4)}, heat)
            )
    return Learned(digest, limit, detector_results)


def _jurors(studies: Sequence[str], patients: Mapping[str, str], sites: Mapping[str, str]) -> dict[str, str]:
    """A study for each of some patients, from the sites in turn. A few new studies seldom change the choice."""
    by_site: defaultdict[str, list[str]] = defaultdict(list)
    for study in studies:
        by_site[sites[study]].append(study)
    chosen: dict[str, str] = {}
    for study in filter(None, chain(*zip_longest(*(by_site[site] for site in sorted(by_site))))):
        if len(chosen) < JURORS:
            chosen.setdefault(patients[study], study)
    return chosen


def _standardised(scores: Mapping[str, np.ndarray], sites: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Most studies are normal, so the middle of their log scores stands for normal. Each site has a middle of its own,
    so that none is flagged as a whole.
    """
    logs = {study: np.log(each.astype(float) + 1e-9) for study, each in scores.items()}
    by_site: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    for study, each in logs.items():
        by_site[sites[study]].append(each)
    everyone = np.median(np.concatenate(list(logs.values())))
    centres = {
        site: np.median(np.concatenate(own)) if len(own) >= _OWN_CENTRE_FROM else everyone
        for site, own in by_site.items()
    }
    offsets = {study: each - centres[sites[study]] for study, each in logs.items()}
    # Distances are skewed upwards, so only the upper half tells how far a normal one may reach.
    above = np.concatenate(list(offsets.values()))
    above = above[above > 0]
    scale = Scale.of([*above, *-above] or [0])
    return {study: each / scale.spread for study, each in offsets.items()}


def _p_value(z: float) -> float:
    return float(special.stdtr(_DEGREES_OF_FREEDOM, -z))


def _limit(p_values: Sequence[float], rate: float) -> float:
    """Benjamini and Hochberg's: the largest p-value that is a discovery."""
    steps = rate * np.arange(1, len(p_values) + 1) / len(p_values)
    return float(max(steps[np.sort(p_values) <= steps], default=steps[0]))
