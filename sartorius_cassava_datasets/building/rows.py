"""Deprecated: a generator of `scd.ImageBuilder` yields a dict."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Description:
    fields: Mapping[str, Any]
    size: tuple[int, int] | None = None
    group_key: str = ""
