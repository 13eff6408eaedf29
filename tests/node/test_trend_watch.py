"""The node's watch over its scanners, on made-up records."""

from contextlib import closing

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from qa_node.cohort.store import AuditStore
from qa_node.node.health import metrics
from qa_node.node.ledger.intake import Origin
from qa_node.node.trend_watch import TrendWatch
from qa_node.pipeline.result import CheckResult
from tests.support.timelines import scanner_studies

STATION = 'MR "1"\\'


def finish(node, watch, studies, origin=Origin.LIVE):
    """Enters each study as the worker would, and then lets the watch and the notifier work."""
    with closing(AuditStore(node.folder.root)) as store, store.grouping_writes():
        for _, record in studies:
            store.keep(CheckResult(record.assessment, record.details), record.stamp)
    for _, record in studies:
        node.ledger.run(
            "INSERT INTO studies (id, study_uid, state, origin, sender) VALUES (?, ?, 'done', ?, 'MR')",
            *(record.id, record.assessment.study_uid, origin),
        )
        watch.note(node.ledger.studies.get(record.id))
    watch.update()
    node.deliver()


def trend_metrics(node):
    text = "\n".join(metrics(node.folder, node.ledger, node.receiver, {})) + "\n"
    return [each for family in text_string_to_metric_families(text) for each in family.samples if "trend" in each.name]


def test_a_failing_coil_raises_one_alert_and_another_if_it_fails_again(bench, hook):
    url, alerts = hook
    studies = scanner_studies([1] * 40 + [0.7] * 30 + [1] * 20 + [0.6] * 10, station=STATION)
    node = bench(notify=[url])
    watch = TrendWatch(node.settings, node.ledger)
    finish(node, watch, studies[:40])
    assert alerts == [] and [each.value for each in trend_metrics(node)] == [0]

    for study in studies[40:50]:
        finish(node, watch, [study])
    (alert,) = alerts
    assert STATION in alert["title"] and "(left breast) fell from" in alert["message"]
    left = [record.assessment.breasts[0].measurements["side_signal_ratio"] for _, record in studies]
    total, change = trend_metrics(node)
    assert (total.value, change.value) == (1, pytest.approx(np.median(left[40:50]) - np.median(left[:40]), abs=0.02))
    assert (change.labels["scanner"], change.labels["side"]) == (f"Acme Tesla {STATION}", "left")

    node = bench(notify=[url])  # a restart
    watch = TrendWatch(node.settings, node.ledger)
    finish(node, watch, studies[50:70])
    finish(node, watch, studies[70:90])
    assert len(alerts) == 1 and "side_signal_ratio" not in str(trend_metrics(node))
    finish(node, watch, studies[90:])
    assert len(alerts) == 2


@pytest.mark.parametrize(("shadow", "origin"), [(True, Origin.LIVE), (False, Origin.PULLED)])
def test_shadow_mode_and_past_studies_raise_no_alert(bench, hook, shadow, origin):
    url, alerts = hook
    node = bench(notify=[url], shadow=shadow)
    finish(node, TrendWatch(node.settings, node.ledger), scanner_studies([1] * 30 + [0.6] * 10), origin)
    assert alerts == [] and trend_metrics(node)[0].value >= 1


def test_the_worker_looks_for_trends_after_a_study(bench, images):
    node = bench()
    node.drain()
    finish(node, TrendWatch(node.settings, node.ledger), scanner_studies([1] * 30 + [0.6] * 10))
    node.ledger.remember("trends", "[]")
    node.send(images)
    node.drain()
    assert trend_metrics(node)[0].value >= 1
