"""The benchmark's HTML page: one file, which opens without a network."""

import base64
import io
from html import escape

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from qa_node.benchmark.groups import BUILT_IN, CALIBRATED, CONTROL, ENSEMBLE, EXTERNAL, FITTED, NORMAL, PAPER, Grouping
from qa_node.benchmark.metrics import SENSITIVITIES, Evaluation, failed_controls
from qa_node.benchmark.samples import SampleSource

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2rem auto; max-width: 96rem; padding: 0 1rem; color: #1c2430 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin-bottom: 1.5rem }
th, td { padding: .25rem .5rem; border-bottom: 1px solid #dde2e8; text-align: right }
tbody th, th:first-child { text-align: left; font-weight: 500 }
small { display: block; color: #5b6675; white-space: nowrap }
img { max-width: 100% }
.label { background: #fff4d6; padding: .6rem 1rem; border-radius: 6px }
"""


def caveat(suite: SampleSource, size: str, summary: pd.DataFrame) -> str:
    """Returns the sentences that say what data the figures come from, and what they may be compared with.

    `summary` is `Evaluation.summary`.
    """
    text = f"Data: {suite.data}. Recipes: {size}. "
    if failed := failed_controls(summary):
        text += (
            f"THE CONTROL FAILED for {', '.join(failed)}: a crop with no fault looks anomalous after the fault "
            "simulator, so their figures for simulated faults cannot be trusted. "
        )
    if BUILT_IN in set(summary.detector):
        text += f"{BUILT_IN} and {ENSEMBLE} are not unsupervised: they were written and trained for these faults. "
    if summary.detector.str.startswith(FITTED).any():
        text += "A fitted model's figures are too good if it has learned from any of the test patients. "
    if suite.name == "paper":
        return text + (
            "This is an approximate replication: the paper's split, seven of its groups and several settings are "
            "unknown. Unless the recipe names the paper's encoder, PatchCore runs on a substitute backbone."
        )
    return text + "These figures cannot be compared with the paper's, which come from other data."


def render(suite: SampleSource, size: str, scores: pd.DataFrame, evaluation: Evaluation) -> str:
    """Returns the page. `scores` has the rows of scores.csv, and `size` is that of the recipes."""
    first_seed = scores[(scores.seed == scores.seed.min()) & (scores.part == "test")]
    by_detector = first_seed.groupby("detector", sort=False)
    figures = "".join(_figure(str(name), rows, suite.grouping) for name, rows in by_detector)
    rates = evaluation.thresholds.drop(columns="seed").groupby(["detector", "threshold"], sort=False).mean()
    with_paper = suite.name == "paper"
    return f"""<!doctype html><html lang="en">
<meta charset="utf-8"><title>qa-node benchmark</title><style>{_STYLE}</style>
<h1>Benchmark: {suite.name} suite</h1><p class="label">{escape(caveat(suite, size, evaluation.summary))}</p>
<p>AUROC against the test split's normal samples: mean ± standard deviation over {scores.seed.nunique()} seeds, and the
95 % bootstrap interval by patient. Below them: the share of the group that is flagged when 1 % and 5 % of the normal
samples are. For external normals and the do-nothing control, an AUROC of 0.5 is ideal.</p>
<h2>Summary</h2>{_table(evaluation.summary, with_paper=with_paper)}
<h2>Groups</h2>{_table(evaluation.metrics, with_paper=with_paper)}
<h2>At thresholds chosen on the validation split</h2>{rates.to_html(float_format="%.3f", na_rep="absent", border=0)}
<h2>ROC curves and scores, first seed</h2>{figures}
</html>"""


def _table(aurocs: pd.DataFrame, *, with_paper: bool) -> str:
    """Returns a table with a row for each group and a column for each detector."""
    detectors = list(aurocs.detector.unique())
    headings = "".join(f"<th>{escape(name)}</th>" for name in detectors)
    lines = [f"<tr><th></th><th>samples</th>{headings}</tr>"]
    for group, rows in aurocs.groupby("group", sort=False):
        cells = []
        for name in detectors:
            paper_auroc = PAPER.get((name, str(group))) if with_paper else None
            cells.append(_cell(rows[rows.detector == name], paper_auroc))
        lines.append(f"<tr><th>{escape(str(group))}</th><td>{rows.samples.max()}</td>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def _cell(seeds: pd.DataFrame, paper_auroc: float | None) -> str:
    """`seeds` has one row for each seed. The lower the AUROC, the redder the cell, unless 0.5 is the ideal."""
    paper = "" if paper_auroc is None else f"<small>paper {paper_auroc:.3f}</small>"
    if seeds.auroc.isna().all():
        return f"<td>absent{paper}</td>"
    mean = seeds.auroc.mean()
    spread = f" ± {seeds.auroc.std():.3f}" if len(seeds) > 1 else ""
    interval = f"<small>{seeds.low.mean():.2f} to {seeds.high.mean():.2f}</small>"
    flagged = f"<small>{' / '.join(f'{seeds[column].mean():.0%}' for column in SENSITIVITIES)}</small>"
    redness = 0 if seeds.group.iloc[0] in (EXTERNAL, CALIBRATED, CONTROL) else min(1 - mean, 0.5)
    return f'<td style="background: rgba(214, 69, 65, {redness:.2f})">{mean:.3f}{spread}{interval}{flagged}{paper}</td>'


def _figure(detector: str, test: pd.DataFrame, grouping: Grouping) -> str:
    """Returns an image of the ROC curve and the distribution of scores, for each category of faults."""
    category_of = {NORMAL: NORMAL, EXTERNAL: EXTERNAL}
    category_of |= {group: category for category, groups in grouping.categories.items() for group in groups}
    by_category = test.groupby(test.group.map(category_of), sort=False)
    scores = {str(category): list(rows.score) for category, rows in by_category}

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    curves, boxes = figure.subplots(1, 2, width_ratios=[1, 2.3])
    for category, values in scores.items():
        if category != NORMAL:
            is_anomalous = [False] * len(scores[NORMAL]) + [True] * len(values)
            false_rates, true_rates, _ = roc_curve(is_anomalous, scores[NORMAL] + values)
            curves.plot(false_rates, true_rates, label=category)
    curves.set(xlabel="false-alarm rate", ylabel="sensitivity", title=detector)
    curves.legend(fontsize="small")
    boxes.boxplot(list(scores.values()), tick_labels=list(scores))
    boxes.set(ylabel="score")

    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="ROC curves and scores of {escape(detector)}" src="{source}">'
