"""The benchmark's HTML page: one file, which opens offline."""

import base64
import io
from collections.abc import Collection
from html import escape

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from qa_node.benchmark.groups import BUILT_IN, CONTROL, ENSEMBLE, EXTERNAL, GROUPS, NORMAL, PAPER
from qa_node.benchmark.metrics import Results
from qa_node.benchmark.subjects import Suite
from qa_node.taxonomy import GRADES

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 96rem; padding: 0 1rem; color: #1c2430 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1.5rem }
th, td { padding: .25rem .5rem; border-bottom: 1px solid #dde2e8; text-align: right }
tbody th, th:first-child { text-align: left; font-weight: 500 } small { display: block; color: #5b6675; white-space:
nowrap }
img { max-width: 100% } .label { background: #fff4d6; padding: .6rem 1rem; border-radius: 6px }
"""


def caveat(suite: Suite, size: str, detectors: Collection[str]) -> str:
    text = f"Data: {suite.data}. Recipes: {size}. "
    if BUILT_IN in detectors:
        text += f"{BUILT_IN} and {ENSEMBLE} are not unsupervised: they were written and trained for these faults. "
    if suite.name == "paper":
        return text + (
            "This is an approximate replication: the paper's split, seven of its groups and several settings are "
            "unknown. Unless the recipe names the paper's encoder, PatchCore runs on a substitute backbone."
        )
    return text + "These figures cannot be compared with the paper's, which come from other data."


def _cell(rows: pd.DataFrame, paper: float | None) -> str:
    theirs = "" if paper is None else f"<small>paper {paper:.3f}</small>"
    if rows.auroc.isna().all():
        return f"<td>absent{theirs}</td>"
    mean = rows.auroc.mean()
    spread = f" ± {rows.auroc.std():.3f}" if len(rows) > 1 else ""
    shade = (
        ""
        if rows.group.iloc[0] in (EXTERNAL, CONTROL)
        else f' style="background: rgba(214, 69, 65, {min(1 - mean, 0.5):.2f})"'
    )
    return f"<td{shade}>{mean:.3f}{spread}<small>{rows.low.mean():.2f} to {rows.high.mean():.2f}</small>{theirs}</td>"


def _table(table: pd.DataFrame, *, with_paper: bool) -> str:
    detectors = list(table.detector.unique())
    lines = ["<tr><th></th><th>samples</th>" + "".join(f"<th>{escape(name)}</th>" for name in detectors) + "</tr>"]
    for group, rows in table.groupby("group", sort=False):
        cells = (
            _cell(rows[rows.detector == name], PAPER.get((name, str(group))) if with_paper else None)
            for name in detectors
        )
        lines.append(f"<tr><th>{escape(str(group))}</th><td>{rows.samples.max()}</td>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def _figure(name: str, test: pd.DataFrame) -> str:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    curves, boxes = figure.subplots(1, 2, width_ratios=[1, 2.3])
    kinds = test.group.map(
        {NORMAL: NORMAL, EXTERNAL: EXTERNAL} | {g: str(GRADES[code].category) for g, code in GROUPS.items()}
    )
    by_kind = {str(kind): rows.score for kind, rows in test.groupby(kinds, sort=False)}
    for kind, values in by_kind.items():
        if kind != NORMAL:
            truth = [False] * len(by_kind[NORMAL]) + [True] * len(values)
            curves.plot(*roc_curve(truth, [*by_kind[NORMAL], *values])[:2], label=kind)
    curves.set(xlabel="false-alarm rate", ylabel="sensitivity", title=name)
    curves.legend(fontsize="small")
    boxes.boxplot(list(by_kind.values()), tick_labels=list(by_kind))
    boxes.set(ylabel="score")
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return (
        f'<img alt="ROC curves and scores of {escape(name)}" '
        f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )


def render(suite: Suite, size: str, scores: pd.DataFrame, results: Results) -> str:
    first = scores[(scores.seed == scores.seed.min()) & (scores.part == "test")]
    rates = results.thresholds.drop(columns="seed").groupby(["detector", "threshold"], sort=False).mean()
    figures = "".join(_figure(str(name), rows) for name, rows in first.groupby("detector", sort=False))
    with_paper = suite.name == "paper"
    return f"""<!doctype html><html lang="en">
<meta charset="utf-8"><title>qa-node benchmark</title><style>{_STYLE}</style>
<h1>Benchmark: {suite.name} suite</h1><p class="label">{escape(caveat(suite, size, set(scores.detector)))}</p>
<p>AUROC against the test split's normal breasts: mean ± standard deviation over {scores.seed.nunique()} seeds, and the
95 % bootstrap interval by patient. For external normals and the do-nothing control, 0.5 is ideal.</p>
<h2>Summary</h2>{_table(results.summary, with_paper=with_paper)}
<h2>Groups</h2>{_table(results.metrics, with_paper=with_paper)}
<h2>At thresholds chosen on the validation split</h2>{rates.to_html(float_format="%.3f", na_rep="absent", border=0)}
<h2>ROC curves and scores, first seed</h2>{figures}
</html>"""
