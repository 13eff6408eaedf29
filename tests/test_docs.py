"""The manual agrees with the code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from pydicom.sr.coding import Code as Concept
from pydicom.uid import MRImageStorage, SecondaryCaptureImageStorage

import qa_node
from qa_node.benchmark.groups import GROUPS
from qa_node.cli.arguments import build_parser
from qa_node.node import admission, contexts, outbox, peers, receiver, transport
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.quality.requirements import KINDS
from qa_node.reports import codes
from qa_node.results import Verdict
from qa_node.settings import Settings
from qa_node.taxonomy import GRADES, Category, Code

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("models/*.md")]
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
COMMANDS = build_parser()._subparsers._group_actions[0].choices


def text(page, heading=None):
    whole = (ROOT / "docs" / page).read_text("utf-8")
    return whole.split(f"## {heading}\n")[1].split("\n## ")[0] if heading else whole


def names(markdown):
    """What stands in backticks outside of code blocks, in order."""
    return re.findall(r"`([^`]+)`", re.sub(r"(?s)```.*?```", "", markdown))


def test_the_conformance_statement():
    def numbers(heading):
        return [name for name in names(text("conformance.md", heading)) if re.fullmatch(r"[\dA-C., ]+", name)]

    sent = [*outbox.SR_CLASSES, SecondaryCaptureImageStorage, contexts.FIND, contexts.MOVE]
    assert numbers("Services") == [contexts.VERIFICATION, *contexts.MR_CLASSES, *sent]
    assert numbers("Transfer syntaxes for MR") == contexts.transfer_syntaxes(MRImageStorage)
    ae, defaults = peers.new_ae("A"), Settings.model_construct()
    limits = transport.MAX_PDU_BYTES, defaults.max_associations, defaults.network_timeout_seconds, peers.TIMEOUT_SECONDS
    stated = names(text("conformance.md", "Associations"))
    assert stated == [ae.implementation_class_uid, ae.implementation_version_name, *map(str, limits)]
    assert numbers("Rejections") == [str(each).strip("()") for each in admission.REJECTIONS.values()]
    statuses = receiver.SUCCESS, receiver.OUT_OF_RESOURCES, receiver.DOES_NOT_MATCH, receiver.CANNOT_UNDERSTAND
    assert numbers("C-STORE statuses") == [f"{status:04X}" for status in statuses]


def test_each_private_code_is_listed_or_is_a_name_in_capitals():
    members = [
        each for value in vars(codes).values() for each in (value.values() if isinstance(value, dict) else [value])
    ]
    private = {each.value for each in members if isinstance(each, Concept) and each.scheme_designator == codes.SCHEME}
    by_rule = {name.upper() for name in [*Verdict, *Category, *Code]}
    assert set(names(text("conformance.md", "Private codes"))) == {codes.SCHEME} | (private - by_rule)


def test_each_finding_has_its_grades_and_its_picture():
    rows = re.findall(r"(?m)^\| (\d \d \d \d) \|(.*)", text("results.md", "Grades"))
    assert {code: tuple(map(int, grades.split())) for grades, row in rows for code in names(row)} == GRADES
    pictures = re.findall(r"### `(\w+)`\n\n!\[.*\]\(findings/\1\.jpg\)", text("findings.md"))
    assert set(pictures) == set(GRADES) - {Code.PROTOCOL_VIOLATION}


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("findings.md", list(Code)),
        ("quality.md", [*MEASUREMENTS, *KINDS]),
        ("benchmark.md", list(GROUPS)),
        ("models.md", [recipe.stem for recipe in ROOT.glob("models/*.toml") if "." not in recipe.stem]),
    ],
)
def test_a_page_names_all_that_it_is_about(page, expected):
    assert set(expected) - set(names(text(page))) == set()


def test_each_public_python_name_is_documented():
    pages = text("python.md") + text("guides/researcher.md")
    assert [name for name in qa_node.__all__ if not re.search(rf"[`.]{name}\b", pages)] == []


def test_each_command_is_in_the_manual_and_explains_each_option():
    """The manual points to `--help` for the options. tests/test_deploy.py checks the file of settings."""
    assert [name for name in COMMANDS if f"qa-node {name}" not in MANUAL] == []
    assert [(name, each.dest) for name, parser in COMMANDS.items() for each in parser._actions if not each.help] == []


def test_the_manuals_commands_have_only_options_that_exist():
    used = re.findall(r"qa-node ([a-z]+) ((?:(?!&&)[^`\n])*)", MANUAL)
    options = {(name, flag) for name, rest in used if name in COMMANDS for flag in re.findall(r"--[a-z-]+", rest)}
    assert len(options) > 30
    assert {(name, flag) for name, flag in options if flag not in COMMANDS[name]._option_string_actions} == set()


def test_the_scripts_that_the_manual_names_exist():
    modules = {name.replace(".", "/") for name in re.findall(r"python -m ((?:tools|tests)[\w.]*\w)", MANUAL)}
    assert len(modules) > 5
    assert [each for each in modules if not (ROOT / f"{each}.py").exists() and not (ROOT / each).is_dir()] == []


def test_links_lead_to_a_file_and_a_heading():
    def leads_somewhere(page, path, anchor):
        target = page.parent / path if path else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
        return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]

    links = [
        (page, *link)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for link in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8"))
    ]
    assert len(links) > 100 and [link for link in links if not leads_somewhere(*link)] == []


def test_the_code_names_only_pages_that_exist():
    files = [
        each for folder in ("qa_node", "flows", "models", "deploy", "tools") for each in (ROOT / folder).rglob("*")
    ]
    source = "\n".join(each.read_text("utf-8") for each in files if each.suffix in (".py", ".toml"))
    assert {page for page in re.findall(r"docs/[\w/-]+\.md", source) if not (ROOT / page).exists()} == set()
