"""The data sheet: one printable page on a whole data set. It may be shared, so it names studies only by their ids."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from qa_node.dataset.cohort import Cohort
from qa_node.dataset.images import ImageOptions
from qa_node.dataset.outcomes import StudyOutcome
from qa_node.reports.printing import code_title, render, repair_title, share
from qa_node.results import Verdict
from qa_node.runtime.files import replace_file

_UNKNOWN = "unknown"
_AGE_BANDS = {"under 40": 40, "40 to 49": 50, "50 to 59": 60, "60 to 69": 70, "70 and over": 1000}  # ends, in years
_KEPT_AS = {"pass": "passed", "repaired": "passed after a repair", "accepted": "accepted by a reviewer"}
_SPLIT_ORDER = ("train", "val", "test")


class _Step(NamedTuple):
    """A step of the flow from received to kept: the studies that remain, and the reasons of those that left."""

    title: str
    remaining: int
    left: int = 0
    reasons: Sequence[tuple[str, int]] = ()


def write_data_sheet(path: Path, studies: Sequence[StudyOutcome], cohort: Cohort, options: ImageOptions | None) -> None:
    """Writes the sheet for an export of these studies, the kept and the excluded ones."""
    kept = [study for study in studies if study.fate.kept]
    by_id = {study.id: study for study in studies}
    reviewers = Counter(name for study in studies for name in study.standing.reviewer.split("; ") if name)
    page = render(
        "data_sheet.html",
        cohort=cohort,
        options=options,
        received=len(studies),
        kept=len(kept),
        patients=len({study.patient for study in kept}),
        breasts=sum(len(study.kept_breasts) for study in kept),
        steps=_flow(studies),
        kept_as=Counter(
            "one breast only" if study.fate.sides else _KEPT_AS[study.fate.cause] for study in kept
        ).most_common(),
        repairs=Counter(repair_title(kind) for study in kept for kind in study.repairs).most_common(),
        comparisons={
            "Site": _kept_against_excluded(studies, lambda study: study.shared_site),
            "Scanner": _kept_against_excluded(studies, lambda study: study.details.scanner_model or _UNKNOWN),
            "Age in years": _kept_against_excluded(studies, _age_band, order=list(_AGE_BANDS)),
        },
        splits=_splits_by_site(kept),
        images=sorted(Counter(name for study in kept for name in study.delivered.get("images", ())).items()),
        reviewed=sum(bool(study.standing.decided_at) for study in studies),
        reviewers=sorted(reviewers.items()),
        duplicates=[[by_id[name] for name in group] for group in cohort.duplicates],
    )
    replace_file(path, page)


def _flow(studies: Sequence[StudyOutcome]) -> list[_Step]:
    """Each excluded study leaves at one step. One with several findings counts under the first."""
    not_assessed, flagged, others = Counter[str](), Counter[str](), Counter[str]()
    for study in (study for study in studies if not study.fate.kept):
        findings = study.checked["findings"]
        if study.is_lost_to_its_verdict:
            counts = flagged if study.checked["verdict"] == Verdict.FLAG else not_assessed
            counts[code_title(findings[0]["code"]) if findings else "processing failed"] += 1
        else:
            others[study.fate.cause] += 1
    steps = [_Step("Received", len(studies))]
    for title, counts in (("Assessed", not_assessed), ("Usable", flagged), ("Kept", others)):
        steps.append(_Step(title, steps[-1].remaining - counts.total(), counts.total(), counts.most_common()))
    return steps


def _age_band(study: StudyOutcome) -> str:
    age = study.age_years
    return next(band for band, end in _AGE_BANDS.items() if age < end) if age else _UNKNOWN


def _kept_against_excluded(
    studies: Sequence[StudyOutcome], group_of: Callable[[StudyOutcome], str], order: Sequence[str] = ()
) -> list[tuple[str, str, str, str]]:
    """Returns a row for each group: its share of the kept studies and of the excluded ones, and how many it lost."""
    kept = Counter(group_of(study) for study in studies if study.fate.kept)
    excluded = Counter(group_of(study) for study in studies if not study.fate.kept)
    groups = sorted(kept + excluded, key=lambda name: (name == _UNKNOWN, name in order and order.index(name), name))
    return [
        (
            name,
            share(kept[name], kept.total()),
            share(excluded[name], excluded.total()),
            f"{100 * excluded[name] / (kept[name] + excluded[name]):.0f} %",
        )
        for name in groups
    ]


def _splits_by_site(kept: Sequence[StudyOutcome]) -> list[list[str | int]]:
    """Returns a table of patients, with its header, a row for each site, and one for all."""
    patients = {(study.shared_site, study.placement.split or "none", study.patient) for study in kept}
    by_site = Counter((site, split) for site, split, _ in patients)
    in_all = Counter(split for split, _ in {(split, patient) for _, split, patient in patients})
    splits = [*(each for each in _SPLIT_ORDER if each in in_all), *sorted(in_all.keys() - set(_SPLIT_ORDER))]
    rows: list[list[str | int]] = [["Patients", *splits]]
    rows += [[site, *(by_site[site, split] for split in splits)] for site in sorted({site for site, _ in by_site})]
    return [*rows, ["All", *(in_all[split] for split in splits)]]
