"""Imports run one way between the rooms, and in no circle within one."""

import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sartorius_cassava_datasets as scd

PACKAGE = Path(scd.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"reports", "exports"},
    {"tfrecord_tools"},
    {"pictures"},
    {"datasets", "creation"},
    {"evaluation"},
    {"pipeline"},
    {"builder"},
    {"folds"},
    {"store"},
    {"tasks"},
    {"geometry"},
    {"io"},
    {"tfds_internals", "parallel", "checks", "graphs", "wording"},
    {"errors"},
]
DEPTH = {room: depth for depth, rooms in enumerate(LAYERS) for room in rooms}
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


@pytest.fixture(scope="module")
def nodes():
    """The nodes of each module's syntax tree, the root first."""
    return {module: list(ast.walk(ast.parse(path.read_text()))) for module, path in FILES.items()}


def imports_of(module, nodes):
    """Every module of ours that a file imports, in a function or for types alone too."""
    for node in nodes[module]:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            assert not getattr(node, "level", 0), f"{module} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, _, name = (start + alias.name).partition(".")
                if top == PACKAGE.name:
                    yield name if name in FILES else name.rpartition(".")[0] or "__init__"


@pytest.fixture(scope="module")
def imports(nodes):
    return {module: set(imports_of(module, nodes)) for module in FILES}


def room(module):
    return module.partition(".")[0]


@pytest.mark.parametrize("name", sorted({*DEPTH, *map(room, FILES)}))
def test_a_room_imports_only_from_below(name, imports):
    modules = [module for module in FILES if room(module) == name]
    assert modules
    upward = [
        (module, other)
        for module in modules
        for other in imports[module]
        if room(other) != name and DEPTH[room(other)] <= DEPTH[name]
    ]
    assert not upward


def test_no_imports_form_a_circle(imports):
    graphlib.TopologicalSorter(imports).prepare()


def test_no_module_is_found_by_its_name_and_no_generic_code_names_a_dataset(nodes):
    for module, path in FILES.items():
        source = path.read_text()
        assert not re.search(r"import_module|__import__", source), module
        if room(module) != "datasets":
            texts = {n.value for n in nodes[module] if isinstance(n, ast.Constant)}
            assert not texts & set(scd.datasets.COMPETITIONS), module


def test_nothing_outside_tasks_asks_which_task_it_has(nodes):
    """Readers and datasets may import the functions that declare or encode a task's features."""
    classes = {
        node.name: module
        for module in FILES
        if room(module) == "tasks"
        for node in nodes[module]
        if isinstance(node, ast.ClassDef)
    }
    shared = {classes[name] for name in scd.tasks.__all__ if name in classes}
    shared |= {"tasks", "tasks.arrays", "tasks.column_names", "tasks.schema"}
    concrete = {name for name, module in classes.items() if module not in shared}
    assert {task.__name__ for task in scd.tasks.schema.TASKS} <= concrete
    for module in FILES:
        if room(module) == "tasks":
            continue
        for node in nodes[module]:
            if isinstance(node, ast.ImportFrom) and ".tasks" in node.module:
                assert not {alias.name for alias in node.names} & {*concrete, "TASKS"}, module
            if isinstance(node, ast.Attribute):
                assert node.attr not in concrete, module
            if isinstance(node, ast.Compare | ast.Match):
                assert not re.search(r"\.NAME\b", ast.unparse(node)), module


def test_importing_changes_no_filter_and_every_public_name_exists():
    program = """
import logging, warnings, bs4, PIL.Image, tensorflow_datasets
def filters():
    return list(warnings.filters), [list(logging.getLogger(name).filters) for name in ("", "absl")]
before = filters()
import sartorius_cassava_datasets
assert filters() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert all(callable(getattr(scd, name)) for name in scd.__all__)


def test_the_architecture_page_names_every_file_and_no_name_occurs_twice(nodes):
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    stems = [path.stem for path in FILES.values() if not path.stem.startswith("__")]
    assert [stem for stem in stems if f"`{stem}`" not in page] == []
    classes = [
        node.name
        for root, *_ in nodes.values()
        for node in root.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    ]
    counts = collections.Counter([*stems, *classes])
    assert [name for name, count in counts.items() if count > 1] == []
