"""The suite that needs no download: phantoms of three sites to learn from, four external sites, and all 17 groups."""

from functools import partial
from typing import NamedTuple

from qa_node.benchmark.groups import EXTERNAL, NORMAL, OTHER_ANATOMY, SURGERY, UNFORESEEN
from qa_node.benchmark.subjects import BOTH_SIDES, SplitName, Subject, SubjectImages, Suite
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.simulate.anatomies import make_chest_ct, make_organ_phantom
from qa_node.simulate.phantom import Site, make_phantom
from qa_node.taxonomy import Side

# The seeds of `Site.random`.
_OWN_SITES = (0, 1, 3)
_EXTERNAL_SITES = (4, 5, 6, 7)


class _Patients(NamedTuple):
    train: int
    validation: int
    test: int
    external: int
    per_group: int


_FULL = _Patients(train=36, validation=9, test=21, external=14, per_group=12)
_QUICK = _Patients(train=9, validation=3, test=6, external=4, per_group=6)


def phantom_suite(*, quick: bool) -> Suite:
    """Returns the suite. The quick one has fewer patients, and no faults beyond the 17 groups."""
    patients = _QUICK if quick else _FULL
    cohorts: list[tuple[str, SplitName, int]] = [
        (NORMAL, "train", patients.train),
        (NORMAL, "validation", patients.validation),
        (NORMAL, "test", patients.test),
        (EXTERNAL, "test", patients.external),
    ]
    cohorts += [(group, "test", patients.per_group) for group in (*SURGERY, *OTHER_ANATOMY)]
    subjects: list[Subject] = []
    for group, part, count in cohorts:
        sites = _EXTERNAL_SITES if group == EXTERNAL else _OWN_SITES
        for index in range(count):
            seed, site = len(subjects), sites[index % len(sites)]
            side: Side = "left" if index % 2 else "right"
            sides = BOTH_SIDES if group in (NORMAL, EXTERNAL) else (side,)
            load = partial(_simulate, group, seed, site, side)
            subjects.append(Subject(f"p{seed}", f"p{seed}", f"phantom {seed}, site {site}", load, group, part, sides))
    return Suite("phantom", "phantom", subjects, patients.per_group, () if quick else UNFORESEEN)


def _simulate(group: str, seed: int, site_seed: int, side: Side) -> SubjectImages:
    """`side` is that of the implant or the mastectomy, if the group has one."""
    site = Site.random(site_seed)
    if group == "breast_ct":
        return SubjectImages(scan_of_subtraction(make_chest_ct(seed, site)))
    if group in OTHER_ANATOMY:
        organ = make_organ_phantom(group.removesuffix("_mr"), seed, site)
        return SubjectImages(scan_of_subtraction(organ.phase(1) if seed % 2 else organ.t2()))
    implants = (side,) if group == "implant" else ()
    removed = (side,) if group == "mastectomy" else ()
    phantom = make_phantom(seed, site, implants=implants, removed=removed)
    return SubjectImages(scan_of_pair(phantom.phase(0), phantom.phase(1)), phantom.t2())
