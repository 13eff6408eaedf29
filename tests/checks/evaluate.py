"""The figures of docs/accuracy.md on the real samples: `QA_NODE_SAMPLES=DIR python -m tests.checks.evaluate`"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from qa_node.checks import STAGES, View
from qa_node.dce.breasts import cut_breasts
from qa_node.detectors.base import DetectorContext
from qa_node.detectors.ensemble import Ensemble
from qa_node.detectors.recipes import DEFAULT, load_recipes
from qa_node.pipeline.scoring import Model, detector_input
from tests.checks import real_cases
from tests.checks.second_set import SECOND_SET

CHECKS = [check for stage in STAGES for check in stage]


def fitted_on(samples, patients, context):
    """One patient to learn from, and one to set the scale."""
    ensemble = Ensemble.build(load_recipes([DEFAULT]), context)
    scans = (real_cases.load(samples / real_cases.PATIENTS[patient]) for patient in patients)
    ensemble.fit(*([detector_input(breast) for breast in cut_breasts(scan)] for scan in scans), [])
    return ensemble


def outcome(view, known, without=None):
    """As `run_checks`, less one check. `known` keeps each check's evidence."""
    evidence = []
    for stage in STAGES:
        for check in set(stage) - {without}:
            evidence += known[check] if check in known else known.setdefault(check, check(view))
        if any(item.finding for item in evidence):
            break
    return max((item.strength for item in evidence), default=0), {item.code for item in evidence if item.finding}


def measure(case, kind, ensemble):
    view, known = View(case.scan), {}
    score, found = outcome(view, known)
    fused = max(ensemble.judge(detector_input(breast)).fused for breast in cut_breasts(case.scan))
    row = case._asdict() | {
        "scan": None,
        "kind": kind,
        "found": " ".join(sorted(found)),
        "right": case.expected in found,
    }
    row |= {"built-in": score, "learned": fused, "ensemble": Model().combined(score, fused)}
    for check in CHECKS[1:]:  # the others presume an image that is not blank
        row[check.__name__], found = outcome(view, known, check)
        row[f"right without {check.__name__}"] = case.expected in found
    return row


def auroc(table, faults, column):
    """The mean over groups, each against the harmless cases of the same form."""
    normal = table[table.kind == "harmless"]
    values = [
        (group, roc_auc_score(np.r_[np.zeros(len(same)), np.ones(len(rows))], [*same[column], *rows[column]]))
        for (group, form), rows in faults.groupby(["group", "form"])
        for same in [normal[normal.form == form]]
    ]
    return pd.DataFrame(values).groupby(0)[1].mean().mean()


def report(table):
    surgery = table.expected.isin(["implant", "mastectomy"])
    sets = {"first set": table[(table.kind == "first") & ~surgery], "second set": table[table.kind == "second"]}
    sets |= {
        f"simulated {code}": table[(table.kind == "first") & (table.expected == code)]
        for code in ("implant", "mastectomy")
    }
    normal = table[table.kind == "harmless"]
    print(f"harmless: {(normal.found == '').sum()} of {len(normal)} pass")
    for name, faults in sets.items():
        for form, rows in [("all", faults), *faults.groupby("form")]:
            aurocs = " ".join(
                f"{column} {auroc(table, rows, column):.3f}" for column in ("built-in", "ensemble", "learned")
            )
            print(
                f"{name}, {form}: {len(rows)} cases, flagged {(rows.found != '').mean():.1%}, "
                f"right {rows.right.mean():.1%}, {aurocs}"
            )
    first = table[table.kind == "first"]
    print(f"all checks: AUROC {auroc(table, first, 'built-in'):.3f}, right {first.right.mean():.1%}")
    for name in (check.__name__ for check in CHECKS[1:]):
        print(
            f"without {name}: AUROC {auroc(table, first, name):.3f}, right {first[f'right without {name}'].mean():.1%}"
        )
    wrong = table[np.where(table.kind == "harmless", table.found != "", ~table.right)]
    print(wrong[["kind", "patient", "group", "form", "found", "built-in"]].to_string(index=False))


def main():
    samples, context, rows = Path(os.environ["QA_NODE_SAMPLES"]), DetectorContext(), []
    hff, others = (fitted_on(samples, pair, context) for pair in (("hff-13", "hff-16"), ("duke-001", "nact-06")))
    for patient in real_cases.PATIENTS:
        sets = {
            "harmless": real_cases.harmless(samples, patient),
            "first": real_cases.faulty(samples, patient),
            "second": real_cases.faulty(samples, patient, SECOND_SET),
        }
        rows += [
            measure(case, kind, others if "hff" in patient else hff) for kind, cases in sets.items() for case in cases
        ]
    rows += [measure(case, "first", hff) for case in real_cases.other_anatomy(samples)]
    report(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
