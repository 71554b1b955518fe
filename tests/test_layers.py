"""Imports run one way, and the generic layers know no competition."""

import ast
from pathlib import Path

import pytest

import sartorius_cassava_datasets as scd

PACKAGE = Path(scd.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"demo"},
    {"reports", "records"},
    {"pictures"},
    {"competitions"},
    {"feeding", "scoring", "synthetic"},
    {"building"},
    {"formats"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(PACKAGE.name):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


@pytest.mark.parametrize("part", sorted(DEPTH))
def test_a_part_imports_only_from_below(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *(PACKAGE / part).rglob("*.py")]
    assert paths
    for path in paths:
        above = {name for name in imported_parts(path) if DEPTH[name] <= DEPTH[part]}
        assert above <= {part}, path


def test_every_part_has_a_layer_and_every_public_name_exists():
    parts = {
        path.stem for path in PACKAGE.iterdir() if path.name not in ("py.typed", "__pycache__")
    }
    assert parts == {*DEPTH, "__init__"}
    assert all(callable(getattr(scd, name)) for name in scd.__all__)
