"""What one real study costs in a warm process: `QA_NODE_SAMPLES=DIR python -m tests.speed.per_study`"""

import os
import time
from pathlib import Path

import pandas as pd

from qa_node.assess import Examination
from qa_node.detectors.base import Workshop
from qa_node.scoring import Model
from tests.checks.evaluate import fitted_on
from tests.support.phantoms import read_studies

RUNS = 5


def timed(folder, fitted):
    marks = [time.perf_counter()]

    def mark(result):
        marks.append(time.perf_counter())
        return result

    examination = mark(Examination(*read_studies([folder])).plan_phases())
    mark(examination.subtract())
    mark(examination.score(Model()))
    mark(examination.score(fitted))
    steps = ["headers and plan", "subtraction", "built-in checks", "checks and default model"]
    return {"study": folder.name} | dict(zip(steps, pd.Series(marks).diff()[1:], strict=True))


def main():
    samples = Path(os.environ["QA_NODE_SAMPLES"])
    fitted = Model(fitted_on(samples, ("hff-13", "hff-16"), Workshop()))
    rows = [timed(folder, fitted) for _ in range(RUNS) for folder in sorted((samples / "dce").iterdir())]
    print(pd.DataFrame(rows).groupby("study").median().round(2).to_string())


if __name__ == "__main__":
    main()
