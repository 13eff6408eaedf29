"""From a study's last instance to its report at the PACS, beside dcm2niix and anomalib."""

import time

import numpy as np

from qa_node.node.outbox import SR_CLASSES
from tests.support.peers import Node, Pacs, eventually
from tools.speed.fitting import crops_of, fitted, measured_patients
from tools.speed.peers import anomalib, dcm2niix, saved
from tools.speed.study import fresh_copy, store, write_study
from tools.speed.timing import QA_NODE, quietly, seconds, show

OURS_FOR_EACH = 4  # a 95th percentile needs more runs than a median


def run(scratch, arguments):
    study, train = write_study(scratch / "study"), measured_patients()
    fitted(train).save(scratch / "model")
    (scratch / "s.toml").write_text("retention_days = 0")
    flags = ["--model", scratch / "model", "--idle-seconds", 0.001, "--config", scratch / "s.toml"]
    pacs = Pacs(classes=SR_CLASSES)  # with all classes, it would itself take 0.04 s to accept an association
    with pacs, Node(scratch, *flags, "--forward", pacs) as node, anomalib(arguments.peer, scratch) as peer:

        def ours():
            pacs.received.clear()
            store(fresh_copy(study, scratch / "sent"), "QA_NODE", node.port)
            start = time.perf_counter()
            while not pacs.received:
                assert time.perf_counter() < start + 60
                time.sleep(0.005)
            taken, (report,) = time.perf_counter() - start, pacs.received.values()
            assert report.SeriesDescription.startswith("qa-node pass")
            time.sleep(1)
            return taken

        def theirs():
            return dcm2niix(study, scratch / "nifti") + seconds(peer, "study", scratch / "nifti")

        peer("fit", saved(crops_of(train), scratch / "train"))
        eventually(lambda: "Prefect answers" in node.log.read_text())
        first, _ = ours(), theirs()
        rounds = [([ours() for _ in range(OURS_FOR_EACH)], theirs()) for _ in range(arguments.runs)]
    own = [each for times, _ in rounds for each in times]
    show("A study of 840 files to its verdict", {"qa-node": own, "dcm2niix + anomalib": [each for _, each in rounds]})
    print(f"  95th percentile: {np.percentile(own, 95) / np.median(own):.2f}x the median; first study: {first:.2f} s")
    print(f"  qa-node report on these studies: {seconds(quietly, QA_NODE, 'report', '--data', node.data):.2f} s")
