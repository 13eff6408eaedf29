"""Learn what is normal in a cohort, and score each patient with memory banks that hold no scan of hers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch

from qa_node.cohort.store import PATCH_EMBEDDINGS, AuditStore, StudyRecord, shuffled
from qa_node.detectors.patchcore import PatchCore
from qa_node.detectors.screening import PANEL_PATIENTS, BaggedMemoryBanks, Screening, screen
from qa_node.pipeline.scoring import JUST_BELOW, DetectorResult
from qa_node.quality.score import THRESHOLD, to_score
from qa_node.runtime.identifiers import short_hash
from qa_node.runtime.parallel import progress

DETECTOR = "cohort"


class Learned(NamedTuple):
    """`detector_results` has one result for each breast, by study id. `digest` stands for the memory banks.

    A study is flagged if its p-value is at most `limit`.
    """

    digest: str
    limit: float
    detector_results: dict[str, list[DetectorResult]]


def learn(
    records: Sequence[StudyRecord],
    store: AuditStore,
    detector: PatchCore,
    patients: Mapping[str, str],
    sites: Mapping[str, str],
    false_discovery_rate: float,
) -> Learned:
    """Scores the studies that pass the checks, from their patch embeddings in `store`.

    The scores are stored too, so a rerun with the same memory banks scores only the new studies.
    """
    stamps = {record.id: record.stamp for record in shuffled(records)}
    panel = _panel_studies(list(stamps), patients, sites)
    digest = short_hash(str([(patient, study, stamps[study]) for patient, study in panel.items()]))

    def embeddings_of(study: str) -> list[torch.Tensor]:
        return list(torch.from_numpy(store.array(study, PATCH_EMBEDDINGS)).to(detector.context.device).float())

    @cache
    def banks() -> BaggedMemoryBanks:
        return BaggedMemoryBanks(detector, list(panel), lambda patient: embeddings_of(panel[patient]))

    scores = {}  # for each study, an array with the `value` and the `heat` of each breast
    with progress("Learning", len(stamps)) as bar, store.grouping_writes():
        for study in stamps:
            # A patient on a panel is scored without her own bank, so her scores also depend on who she is.
            kind = f"cohort scores {digest} {patients[study] if patients[study] in panel else ''}"
            scores[study] = store.array(study, kind)
            if not scores[study].size:
                breasts = [banks().score(patients[study], each) for each in embeddings_of(study)]
                fields = [("value", "f4"), ("heat", "f4", breasts[0].heat.shape)]
                scores[study] = np.array([(each.value, each.heat) for each in breasts], fields)
                store.keep_array(study, kind, scores[study])
            bar.update()

    screening = screen({study: breasts["value"] for study, breasts in scores.items()}, sites, false_discovery_rate)
    results = {study: _detector_results(study, breasts, screening) for study, breasts in scores.items()}
    return Learned(digest, screening.limit, results)


def _panel_studies(studies: Sequence[str], patients: Mapping[str, str], sites: Mapping[str, str]) -> dict[str, str]:
    """Returns one study for each patient who fills the memory banks. Patients are taken from the sites in turn."""
    by_site: defaultdict[str, list[str]] = defaultdict(list)
    for study in studies:
        by_site[sites[study]].append(study)
    chosen: dict[str, str] = {}
    for one_from_each_site in zip_longest(*(by_site[site] for site in sorted(by_site))):
        for study in one_from_each_site:
            if study and len(chosen) < PANEL_PATIENTS:
                chosen.setdefault(patients[study], study)
    return chosen


def _detector_results(study: str, breasts: np.ndarray, screening: Screening) -> list[DetectorResult]:
    """Puts the score of each breast on the checks' scale, where only an outlier reaches the threshold."""
    p_values, is_outlier, results = screening.p_values(study), screening.is_outlier(study), []
    for number, (value, heat) in enumerate(breasts):
        level = to_score(screening.z_scores[study][number], typical=0, limit=max(screening.z_limit(study), 1))
        level = max(level, THRESHOLD) if is_outlier[number] else min(level, JUST_BELOW)
        p_value = float(f"{p_values[number]:.3g}")
        results.append(DetectorResult(level, p_value, {DETECTOR: round(float(value), 4)}, heat))
    return results
