"""The docs' tables agree with the code."""

import re
from pathlib import Path

from pydicom.sr.coding import Code as Concept
from pydicom.uid import MRImageStorage, SecondaryCaptureImageStorage

from qa_node.benchmark.groups import GROUPS
from qa_node.node import admission, contexts, outbox, peers, receiver, transport
from qa_node.reports import codes
from qa_node.settings import Settings
from qa_node.taxonomy import GRADES, Code

ROOT = Path(__file__).parents[1]


def values(heading, page="conformance.md"):
    """The second column of the conformance statement's table under this heading."""
    section = (ROOT / "docs" / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"(?m)^\|[^|]+\| `([^`]+)` \|", section)


def test_the_conformance_statement():
    sent = [*outbox.SR_CLASSES, SecondaryCaptureImageStorage, contexts.FIND, contexts.MOVE]
    assert values("Services") == [contexts.VERIFICATION, *contexts.MR_CLASSES, *sent]
    assert values("Transfer syntaxes for MR") == contexts.transfer_syntaxes(MRImageStorage)
    ae, defaults = peers.new_ae("A"), Settings.model_construct()
    limits = transport.MAX_PDU_BYTES, defaults.max_associations, defaults.network_timeout_seconds, peers.TIMEOUT_SECONDS
    assert values("Associations") == [ae.implementation_class_uid, ae.implementation_version_name, *map(str, limits)]
    assert values("Rejections") == [str(each).strip("()") for each in admission.REJECTIONS.values()]
    statuses = receiver.SUCCESS, receiver.OUT_OF_RESOURCES, receiver.DOES_NOT_MATCH, receiver.CANNOT_UNDERSTAND
    assert values("C-STORE statuses") == [f"{status:04X}" for status in statuses]
    members = [
        each for value in vars(codes).values() for each in (value.values() if isinstance(value, dict) else [value])
    ]
    assert set(values("Private codes", "structured-report.md")) == {
        each.value for each in members if isinstance(each, Concept) and each.scheme_designator == codes.SCHEME
    }


def test_the_table_of_findings():
    rows = dict(re.findall(r"(?m)^\| `(\w+)` \|(.*)", (ROOT / "docs/results.md").read_text()))
    assert set(Code) <= set(rows)
    assert all(f"| {' '.join(map(str, grades))} |" in rows[code] for code, grades in GRADES.items())
    assert all(f"`{group}`" in rows[code] for group, code in GROUPS.items())


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("models/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())]
    assert len(links) > 15 and [link for page, link in links if not (page.parent / link).exists()] == []
