"""Digests of a user's builder, by which an edit is noticed when there is no source to compare."""

from __future__ import annotations

import ast
import contextlib
import dis
import hashlib
import inspect
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any

_OURS = ("sartorius_cassava_datasets", "tensorflow_datasets")
# These describe the data and do not change it. What `_info` declares is compared on its own.
_HARMLESS = (
    "_info", "name", "VERSION", "RELEASE_NOTES", "SUPPORTED_VERSIONS", "RESOLUTIONS", "TITLE",
    "CREDIT", "CLASS_TITLES", "MANUAL_DOWNLOAD_INSTRUCTIONS",
)  # fmt: skip


def code_digests(builder_class: type) -> dict[str, str]:
    """Covers its methods and constants, and the functions and constants of its module they use.

    Bytecode is what really runs, and a notebook's has no file; but each Python has its own. So
    the source is digested too, for data that another Python prepared.
    """
    functions: list[types.FunctionType] = []
    constants: list[str] = []
    for owner in builder_class.__mro__:
        if owner.__module__.partition(".")[0] not in (*_OURS, "builtins", "abc"):
            for name, value in vars(owner).items():
                if name not in _HARMLESS and (name == "__init__" or not name.startswith("__")):
                    _collect(name, value, owner.__module__, functions, constants)
    ways = {sys.implementation.cache_tag: [list(_bytecode(f.__code__)) for f in functions]}
    with contextlib.suppress(OSError, SyntaxError):  # Typed at a prompt, it has no source.
        ways["source"] = [[_source(function)] for function in functions]
    return {
        way: hashlib.sha256(ascii((sorted(parts), sorted(constants))).encode()).hexdigest()[:16]
        for way, parts in ways.items()
    }


def _collect(
    name: str, value: Any, module: str, functions: list[types.FunctionType], constants: list[str]
) -> None:
    value = inspect.unwrap(getattr(value, "fget", value)) if _is_method(value) else value
    if not isinstance(value, types.FunctionType):
        if (text := _literal(value)) is not None:
            constants.append(f"{name}={text}")
    elif value.__module__ == module and value not in functions:
        functions.append(value)
        used = {key: value.__globals__.get(key) for key in _global_names(value.__code__)}
        used |= inspect.getclosurevars(value).nonlocals
        used["defaults"] = value.__defaults__
        for key, other in used.items():
            if other is not None:
                _collect(key, other, module, functions, constants)


def _is_method(value: Any) -> bool:
    return isinstance(value, types.FunctionType | staticmethod | classmethod | property)


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _literal(value: Any) -> str | None:
    """Plain data as text that is the same in every process; None for anything else."""
    if isinstance(value, str | bytes | int | float | None):
        return ascii(value)
    if not isinstance(value, list | tuple | set | frozenset | dict):
        return None
    parts = [str(_literal(part)) for part in (value.items() if isinstance(value, dict) else value)]
    return f"({','.join(sorted(parts) if isinstance(value, set | frozenset) else parts)})"


def _bytecode(code: types.CodeType) -> Iterator[str]:
    """Its steps, without line numbers, so that comments and blank lines do not count."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _bytecode(step.argval)
        else:
            yield f"{step.opname} {_literal(step.argval)}"


def _source(function: types.FunctionType) -> str:
    return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
