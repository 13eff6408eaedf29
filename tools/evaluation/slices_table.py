"""Prints the figures of the `slices` suite for the manual, with anomalib beside our detectors.

python -m tools.evaluation.slices_table BENCH/scores.csv BENCH/anomalib-*.csv
"""

import sys
from collections.abc import Sequence

import pandas as pd

from qa_node.benchmark.metrics import evaluate
from qa_node.benchmark.slices.suite import SliceSuite
from qa_node.detectors.recipes import DEFAULT


def main(paths: Sequence[str]) -> None:
    scores = pd.concat(pd.read_csv(path) for path in paths)
    evaluation = evaluate(scores, SliceSuite.grouping)
    aurocs = pd.concat([evaluation.summary, evaluation.metrics])
    means = aurocs.pivot_table("auroc", "group", "detector", sort=False)
    print(scores.groupby("detector", sort=False).seed.nunique().rename("seeds").to_frame().T.to_string(), end="\n\n")
    print(means.round(3).to_string(), end="\n\n")
    print("The default's error (1 - AUROC), divided by each detector's:")
    errors = 1 - means.loc[["group_weighted", "held_out"]]
    print(errors.rdiv(errors[DEFAULT], axis=0).round(2).to_string(), end="\n\n")
    print("The default's 95 % intervals by patient, and its standard deviation over the seeds:")
    default = aurocs[aurocs.detector == DEFAULT].groupby("group", sort=False)
    print(default.agg({"auroc": "std", "low": "mean", "high": "mean"}).round(3).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
