"""Learn what is normal in a cohort, and score each patient with a detector that has seen no scan of hers."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from qa_node.cohort.store import FEATURES, AuditStore, StudyRecord, shuffled
from qa_node.detectors.screening import PANEL_PATIENTS, CrossFitted, HeldOut, Screening, screen
from qa_node.detectors.stored_inputs import unpacked
from qa_node.pipeline.model import JUST_BELOW, DetectorResult
from qa_node.quality.score import THRESHOLD, to_score
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.parallel import progress

DETECTOR = "cohort"


class Learned(NamedTuple):
    """`detector_results` has one result for each breast, by study id. `digest` stands for the panel's scans.

    A study is flagged if its p-value is at most `limit`.
    """

    digest: str
    limit: float
    detector_results: dict[str, list[DetectorResult]]


def learn(
    records: Sequence[StudyRecord],
    store: AuditStore,
    patients: Mapping[str, str],
    sites: Mapping[str, str],
    false_discovery_rate: float,
    device_setting: str,
) -> Learned:
    """Scores the studies that pass the checks, from their features in `store`.

    The scores are stored too, so a rerun with the same panel scores only the new studies.
    """
    stamps = {record.id: record.stamp for record in shuffled(records)}
    panel = _panel_studies(list(stamps), patients, sites)
    digest = short_hash(str([(patient, study, stamps[study]) for patient, study in panel.items()]))

    @cache
    def detectors() -> CrossFitted:
        from qa_node.detectors.devices import choose_device  # it imports PyTorch, which only training needs

        device = choose_device(device_setting)
        return CrossFitted(list(panel), lambda patient: unpacked(store.array(panel[patient], FEATURES)), device=device)

    held_out = {}
    with progress("Learning", len(stamps)) as bar, store.grouping_writes():
        for study in stamps:
            # Which detector scores a patient of the panel depends on who she is.
            kind = f"cohort scores {digest} {patients[study] if patients[study] in panel else ''}"
            stored = store.array(study, kind)
            if not stored.size:
                breasts = unpacked(store.array(study, FEATURES))
                stored = _as_bytes([detectors().held_out(patients[study], each) for each in breasts])
                store.keep_array(study, kind, stored)
            held_out[study] = _from_bytes(stored)
            bar.update()

    screening = screen(held_out, sites, false_discovery_rate)
    results = {study: _detector_results(study, breasts, screening) for study, breasts in held_out.items()}
    return Learned(digest, screening.limit, results)


def _as_bytes(breasts: Sequence[HeldOut]) -> np.ndarray:
    rows = [(each.z_scores, each.form, each.heat.astype(float).round(2), each.affine) for each in breasts]
    return np.frombuffer(json.dumps(rows, default=np.ndarray.tolist).encode(), np.uint8)


def _from_bytes(stored: np.ndarray) -> list[HeldOut]:
    rows = json.loads(stored.tobytes())
    return [HeldOut(scores, form, np.array(heat, np.float32), np.array(affine)) for scores, form, heat, affine in rows]


def _panel_studies(studies: Sequence[str], patients: Mapping[str, str], sites: Mapping[str, str]) -> dict[str, str]:
    """Returns one study for each patient of the panel, which the detectors learn from. The sites take turns."""
    by_site: defaultdict[str, list[str]] = defaultdict(list)
    for study in studies:
        by_site[sites[study]].append(study)
    chosen: dict[str, str] = {}
    for one_from_each_site in zip_longest(*(by_site[site] for site in sorted(by_site))):
        for study in one_from_each_site:
            if study and len(chosen) < PANEL_PATIENTS:
                chosen.setdefault(patients[study], study)
    return chosen


def _detector_results(study: str, breasts: Sequence[HeldOut], screening: Screening) -> list[DetectorResult]:
    """Puts the score of each breast on the checks' scale, where only an outlier reaches the threshold."""
    p_values, is_outlier, results = screening.p_values(study), screening.is_outlier(study), []
    for number, breast in enumerate(breasts):
        z_score = float(screening.z_scores[study][number])
        level = to_score(z_score, typical=0, limit=max(screening.z_limit(study), 1))
        level = max(level, THRESHOLD) if is_outlier[number] else min(level, JUST_BELOW)
        p_value = float(f"{p_values[number]:.3g}")
        raw, z_scores = {DETECTOR: round(z_score, 4)}, {DETECTOR: round(z_score, 2)}
        results.append(DetectorResult(level, p_value, raw, z_scores, breast.heat, breast.affine))
    return results
