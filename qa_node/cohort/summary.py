"""What a site may send to others: figures about groups of studies, with no id, no day and nothing about one patient.

The classes here are the whole content of summary.json. A field that they do not name cannot get into it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from qa_node.cohort.protocol import PARAMETERS, settings_of
from qa_node.cohort.sampling import Study
from qa_node.cohort.trends import MIN_GROUP
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.results import Verdict

SMALL_SITES = "small sites"  # the name under which a folder's sites with few patients are counted together
FORMAT = 1
_MIN_STUDIES_FOR_TAILS = 40  # with fewer, the 5th and the 95th percentile are nearly one patient's values
_YearAndMonth = Annotated[str, Field(pattern=r"^\d{4}-\d\d$")]


class Distribution(BaseModel):
    """One measurement over the breasts of `studies` studies. `tails` are the 5th and the 95th percentile."""

    studies: PositiveInt
    median: FiniteFloat
    quartiles: tuple[FiniteFloat, FiniteFloat]
    tails: tuple[FiniteFloat, FiniteFloat] | None


class Month(BaseModel):
    """One month, or several with few studies. `medians` is by measurement and side."""

    first: _YearAndMonth
    last: _YearAndMonth
    studies: PositiveInt
    flag: NonNegativeInt
    medians: dict[str, dict[str, FiniteFloat]]


class SharedShift(BaseModel):
    """A lasting shift of one measurement."""

    measurement: str
    side: Literal["left", "right"] | None
    since: _YearAndMonth
    before: FiniteFloat
    after: FiniteFloat


class SharedScanner(BaseModel):
    """One scanner with one coil. `scanner` is its make and model, and a number in place of its own name."""

    scanner: str
    coil: str
    studies: PositiveInt
    months: list[Month]
    trends: list[SharedShift]


class Interval(BaseModel):
    """A share, with its 95 % interval."""

    value: FiniteFloat | None
    low: FiniteFloat
    high: FiniteFloat


class Validation(BaseModel):
    """The result of `validate`. It is about all `studies` of a results folder, which may hold several sites."""

    studies: PositiveInt
    rated: NonNegativeInt
    blind: bool
    enough_ratings: bool
    sensitivity: Interval
    specificity: Interval
    faulty_among_passing: Interval


class SharedSite(BaseModel):
    """One site. `limits` has the major limits, and `protocol` the number of studies by parameter and value."""

    site: str
    version: str
    digest: str
    profile: str
    limits: dict[str, FiniteFloat | None]
    studies: PositiveInt
    verdicts: dict[str, NonNegativeInt]
    findings: dict[str, NonNegativeInt]
    measurements: dict[str, Distribution]
    protocol: dict[str, dict[str, NonNegativeInt]]
    scanners: list[SharedScanner]
    validation: Validation | None


class Summary(BaseModel):
    """summary.json. `studies` is the total, and `differences` says in what the sites' checks were not alike."""

    format: int = FORMAT
    studies: NonNegativeInt
    differences: list[str]
    sites: list[SharedSite]

    @property
    def repeated_names(self) -> str:
        """A warning if a site may be counted twice, and otherwise ""."""
        counts = Counter(site.site for site in self.sites)
        names = [name for name, count in counts.items() if count > 1 and name != SMALL_SITES]
        advice = (
            "If that is one site at two times, its studies are counted twice, so give only its newest file. "
            "If not, each site can name itself with `check --sites`."
        )
        return f"Sites with the same name and other figures: {', '.join(names)}. {advice}" if names else ""


def is_group(studies: Iterable[Study]) -> bool:
    """Whether these studies are of enough patients for a figure. Release 0.1.0 named no patient."""
    return len({study["patient"] or study["id"] for study in studies}) >= MIN_GROUP


def figures_of(studies: Sequence[Study]) -> dict[str, Any]:
    """Returns the fields of a SharedSite that come from its studies. Of very few patients, it gives only a count."""
    shown = studies if is_group(studies) else []
    verdicts = Counter(study["verdict"] for study in shown)
    return {
        "studies": len(studies),
        "verdicts": {verdict.value: verdicts[verdict] for verdict in Verdict} if shown else {},
        "findings": _findings(shown),
        "measurements": {name: found for name in MEASUREMENTS if (found := _distribution(shown, name))},
        "protocol": _protocol(shown),
    }


def _findings(studies: Sequence[Study]) -> dict[str, int]:
    """A finding that only a few patients have is counted as "other". It may be about a patient, as an implant is."""
    having: defaultdict[str, list[Study]] = defaultdict(list)
    for study in studies:
        for finding in study["findings"]:
            having[finding["code"]].append(study)
    names = {code: code if is_group(own) else "other" for code, own in having.items()}
    counts = Counter(name for study in studies for name in {names[each["code"]] for each in study["findings"]})
    return dict(sorted(counts.items()))


def _distribution(studies: Sequence[Study], name: str) -> Distribution | None:
    by_study = [[breast["measurements"].get(name) for breast in study["breasts"]] for study in studies]
    measured = [study for study, values in zip(studies, by_study, strict=True) if set(values) - {None}]
    if not is_group(measured):
        return None
    known = [value for values in by_study for value in values if value is not None]
    low, first, median, third, high = (float(f"{each:.3g}") for each in np.percentile(known, [5, 25, 50, 75, 95]))
    tails = (low, high) if len(measured) >= _MIN_STUDIES_FOR_TAILS else None
    return Distribution(studies=len(measured), median=median, quartiles=(first, third), tails=tails)


def _protocol(studies: Sequence[Study]) -> dict[str, dict[str, int]]:
    """A setting that only a few patients have is counted as "other"."""
    by_id = {study["id"]: study for study in studies}
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for usual, others in settings_of({study["id"]: study["protocol"] for study in studies}):
        for name, value, members in (usual, *others):
            is_shown = is_group(by_id[study] for study in members)
            counts[name][PARAMETERS[name].text(value) if is_shown else "other"] += len(members)
    return dict(counts)


def joined(sites: Sequence[SharedSite]) -> Summary:
    """Returns the summary of these sites. One that is given twice counts once, with its last validation."""
    once: dict[str, SharedSite] = {}
    for site in sites:
        figures = site.model_dump_json(exclude={"validation"})
        if site.validation or figures not in once:
            once[figures] = site
    sites = list(once.values())
    differences = []
    if len({site.version for site in sites}) > 1:
        differences.append(f"The versions of qa-node differ: {_by_site(sites, 'version')}.")
    if len({site.profile for site in sites}) > 1:
        differences.append(f"The profiles differ: {_by_site(sites, 'profile')}.")
    limits: Mapping[str, set[float | None]] = {
        name: {site.limits[name] for site in sites if name in site.limits} for each in sites for name in each.limits
    }
    if unequal := [name for name, values in limits.items() if len(values) > 1]:
        differences.append(f"The profiles differ in the limits of {', '.join(unequal)}.")
    if not differences and len({site.digest for site in sites}) > 1:
        differences.append("The digests differ, so the fitted models, the profiles' details or the code differ.")
    return Summary(studies=sum(site.studies for site in sites), differences=differences, sites=sites)


def _by_site(sites: Sequence[SharedSite], field: str) -> str:
    return "; ".join(f"{site.site} has {getattr(site, field)}" for site in sites)
