"""The packages are as docs/architecture.md describes them. `make lint` runs these tests too."""

import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = {"qa_node": "qa_node", "flows": "qa_node.flows", "models": "qa_node.models"}


def layers():
    """The names in the first column of the manual's table of packages, from the top layer down."""
    section = (ROOT / "docs/architecture.md").read_text("utf-8").split("## Packages\n")[1].split("\n## ")[0]
    return re.findall(r"(?m)^\| `([\w.]+?)(?:\.py)?` \|", section)


def modules():
    """The dotted name and the path of every source file."""
    for folder, package in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            yield ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]), path


def imports(path):
    """The dotted names that a file imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer_of(name):
    """None for another library, and for names such as `qa_node.__version__`."""
    parts = name.split(".")
    if parts[:3] == ["qa_node", "review", "server"]:
        return "review.server"
    return parts[1] if parts[0] == "qa_node" and len(parts) > 1 and not parts[1].startswith("__") else None


def test_the_manual_lists_every_package():
    assert sorted(layers()) == sorted({layer_of(name) for name, _ in modules()} - {None})


def test_no_package_imports_one_above_it():
    order = layers()
    upwards = [
        f"{name} imports {imported}"
        for name, path in modules()
        for imported in imports(path)
        if layer_of(name) and layer_of(imported) in order[: order.index(layer_of(name))]
    ]
    assert upwards == []


def test_no_files_import_each_other_in_a_circle():
    paths = {name: path for name, path in modules() if not name.endswith("__init__")}
    imported = {
        name: {module for each in imports(path) for module in (each, each.rpartition(".")[0]) if module in paths}
        for name, path in paths.items()
    }
    assert set(TopologicalSorter(imported).static_order()) == set(paths)  # a circle raises CycleError


@pytest.mark.parametrize(("library", "package"), [("prefect", "flows"), ("pynetdicom", "node")])
def test_only_one_package_imports_the_library(library, package):
    users = {layer_of(name) for name, path in modules() for each in imports(path) if each.split(".")[0] == library}
    assert users == {package}


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert {name.rpartition(".")[0] for name, _ in modules()} <= set(listed)
