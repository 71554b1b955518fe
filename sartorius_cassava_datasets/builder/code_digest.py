"""Digests of a user's builder, by which an edit is noticed when there is no source to compare."""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import hashlib
import inspect
import os
import re
import sys
import textwrap
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

_OURS = ("sartorius_cassava_datasets", "tensorflow_datasets")
# These describe the data and do not change it. What `_info` declares is compared on its own.
_HARMLESS = (
    "_info",
    "name",
    "VERSION",
    "RELEASE_NOTES",
    "SUPPORTED_VERSIONS",
    "RESOLUTIONS",
    "TITLE",
    "CREDIT",
    "CLASS_TITLES",
    "MANUAL_DOWNLOAD_INSTRUCTIONS",
    "AUGMENTATION",
    "OBJECT_NAME",
    "SUBMISSION_COLUMNS",
    "CLASSES_NUMBERED",
    "CLASSES_ORDERED",
    "ID_COLUMN",
    "SEPARATOR",
    "EMPTY_MASK",
    "RELATIVE_RUNS",
    "CHANNEL_NAMES",
    "IS_SERIES",
    "DISJOINT_SUBMISSIONS",
    "BUILDER_CONFIGS",
    "builder_configs",
)
_WRAPPERS: Any = (types.FunctionType, staticmethod, classmethod, type(functools.cache(len)))
_FIRST_SEEN: weakref.WeakKeyDictionary[type, dict[int, tuple[object, str]]] = (
    weakref.WeakKeyDictionary()
)


def code_digests(builder_class: type) -> dict[str, str]:
    """Digests a builder's methods and constants, and those of its module that they use.

    Bytecode is what really runs, and a notebook's has no file; but each Python has its own. So
    the source is digested too, for data that another Python prepared.
    """
    used = _Parts(builder_class)
    functions, constants = used.functions, used.constants
    for owner in builder_class.__mro__:
        if owner.__module__.partition(".")[0] not in (*_OURS, "builtins", "abc"):
            for name, value in vars(owner).items():
                if name not in _HARMLESS and (name == "__init__" or not name.startswith("__")):
                    used.collect(name, value, owner.__module__)
    ways = {sys.implementation.cache_tag: [list(_bytecode(f.__code__)) for f in functions]}
    with contextlib.suppress(OSError, SyntaxError):  # Typed at a prompt, it has no source.
        ways["source"] = [[_source(function)] for function in functions]
    return {
        way: hashlib.sha256(ascii((sorted(parts), sorted(constants))).encode()).hexdigest()[:16]
        for way, parts in ways.items()
    }


class _Parts:
    """The functions and constants that a class uses."""

    def __init__(self, builder_class: type) -> None:
        self.functions: list[types.FunctionType] = []
        self.constants: list[str] = []
        self._first_seen = _FIRST_SEEN.setdefault(builder_class, {})

    def collect(self, name: str, value: object, module: str) -> None:
        value = _unwrapped(value)
        if not isinstance(value, types.FunctionType):
            # A list or dict that generators fill counts as it was before they ran.
            if id(value) not in self._first_seen and (text := _literal(value)) is not None:
                self._first_seen[id(value)] = value, _without_folder(text, module)
            if id(value) in self._first_seen:
                self.constants.append(f"{name}={self._first_seen[id(value)][1]}")
        elif value.__module__ == module and value not in self.functions:
            self.functions.append(value)
            read = set(_names(value.__code__, "LOAD_GLOBAL"))
            written = set(_names(value.__code__, "STORE_GLOBAL"))
            used = {key: value.__globals__.get(key) for key in read - written}
            used |= inspect.getclosurevars(value).nonlocals
            used |= {"defaults": value.__defaults__, **(value.__kwdefaults__ or {})}
            for key, other in used.items():
                if other is not None:
                    self.collect(key, other, module)


def _unwrapped(value: object) -> object:
    if isinstance(value, property):
        return _unwrapped(value.fget)
    if isinstance(value, functools.cached_property):
        return _unwrapped(value.func)
    return inspect.unwrap(value) if isinstance(value, _WRAPPERS) else value


def _without_folder(text: str, module: str) -> str:
    """Paths made from `__file__` change when a script is moved, and its data does not."""
    folder = os.path.dirname(getattr(sys.modules.get(module), "__file__", None) or "")
    return text.replace(ascii(folder)[1:-1], "") if len(folder) > 1 else text


def _names(code: types.CodeType, opname: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == opname)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant, opname)


def _literal(value: object) -> str | None:
    """Plain data as text that is the same in every process; None for anything else."""
    if isinstance(value, np.ndarray | np.generic):
        # Large arrays are the data itself, and too slow to digest at every load.
        return _literal(value.tolist() if value.size <= 10_000 else value.shape)
    if isinstance(value, re.Pattern):
        return _literal((value.pattern, value.flags))
    if isinstance(value, str | bytes | int | float | range | None):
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
