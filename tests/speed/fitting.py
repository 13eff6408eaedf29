"""Fitting on four real breasts beside anomalib, and both models' AUROC on the two other patients."""

from qa_node.benchmark.metrics import group_weighted_auroc
from qa_node.dce.breasts import cut_breasts
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.pipeline.detector_inputs import crop_of
from tests.speed.peers import anomalib, saved
from tests.speed.study import samples
from tests.speed.timing import alternate, seconds, show
from tests.support import real_cases


def crops_of(*patients):
    scans = (real_cases.load(samples() / real_cases.PATIENTS[patient]) for patient in patients)
    return [crop_of(breast) for scan in scans for breast in cut_breasts(scan)]


def run(scratch, arguments):
    train, ensemble = crops_of("hff-13", "hff-16"), Ensemble.build(load_recipes([DEFAULT]), DetectorContext())
    paths, groups, crops = saved(train, scratch / "train"), [], []
    for patient in ("duke-001", "nact-06"):
        for kind, make in (("normal", real_cases.harmless), (None, real_cases.faulty)):
            for case in make(samples(), patient):
                if case.form == "crop":
                    groups.append(kind or case.group)
                    crops.append(crop_of(cut_breasts(case.scan)[0]))
    with anomalib(arguments.peer, scratch) as peer:
        ensemble.fit(train, [], [])
        contestants = {
            "qa-node": lambda: seconds(ensemble.fit, train, [], []),
            "anomalib": lambda: seconds(peer, "fit", paths),
        }
        show("Fitting four breasts", alternate(min(arguments.runs, 3), contestants, warm_up=0))
        scores = {"qa-node": [ensemble.score(crop).fused for crop in crops]}
        scores["anomalib"] = peer("score", saved(crops, scratch / "test"))
    for name, values in scores.items():
        auroc = group_weighted_auroc(groups, values)
        print(f"  {name}: AUROC {auroc:.3f}, the mean of {len(set(groups)) - 1} groups; {len(crops)} crops")
