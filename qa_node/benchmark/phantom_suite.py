"""The offline suite: three simulated sites to learn from, others to transfer to, and all 17 groups."""

from functools import partial

from qa_node.benchmark.groups import EXTERNAL, UNFORESEEN
from qa_node.benchmark.subjects import Material, Part, Subject, Suite
from qa_node.dce.scan import scan_of_pair, scan_of_subtraction
from qa_node.simulate.anatomies import make_chest_ct, make_organ_phantom
from qa_node.simulate.phantom import Site, make_phantom
from qa_node.taxonomy import Side

_OWN_SITES, _OTHER_SITES = (0, 1, 3), (4, 5, 6, 7)


def _breasts(seed: int, site: int, implants: tuple[Side, ...] = (), removed: tuple[Side, ...] = ()) -> Material:
    phantom = make_phantom(seed, Site.random(site), implants=implants, removed=removed)
    return Material(scan_of_pair(phantom.phase(0), phantom.phase(1)), phantom.t2())


def _other(group: str, seed: int, site: int) -> Material:
    if group == "breast_ct":
        return Material(scan_of_subtraction(make_chest_ct(seed, Site.random(site))))
    phantom = make_organ_phantom(group.removesuffix("_mr"), seed, Site.random(site))
    return Material(scan_of_subtraction(phantom.phase(1) if seed % 2 else phantom.t2()))


def phantom_suite(*, quick: bool) -> Suite:
    train, validation, test, per_group = (9, 3, 6, 6) if quick else (36, 9, 21, 12)
    subjects: list[Subject] = []

    def add(count: int, group: str, part: Part = "test") -> None:
        for index in range(count):
            seed, sites = len(subjects), _OTHER_SITES if group == EXTERNAL else _OWN_SITES
            site = sites[index % len(sites)]
            side: Side = "left" if index % 2 else "right"
            if group in ("implant", "mastectomy"):
                load = partial(_breasts, seed, site, *(((side,), ()) if group == "implant" else ((), (side,))))
            else:
                load = (
                    partial(_other, group, seed, site)
                    if group.endswith(("_mr", "_ct"))
                    else partial(_breasts, seed, site)
                )
            sides: tuple[Side, ...] = ("left", "right") if group.endswith("normal") else (side,)
            subjects.append(Subject(f"p{seed}", f"p{seed}", f"phantom {seed}, site {site}", load, group, part, sides))

    add(train, "normal", "train")
    add(validation, "normal", "validation")
    add(test, "normal")
    add(test * 2 // 3, EXTERNAL)
    for group in ("implant", "mastectomy", "breast_ct", "kidney_mr", "liver_mr", "prostate_mr"):
        add(per_group, group)
    return Suite("phantom", "phantom", subjects, per_group, () if quick else UNFORESEEN)
