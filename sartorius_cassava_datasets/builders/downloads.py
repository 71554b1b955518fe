"""The `dl_manager` that generators are given."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from etils import epath


class Downloads:
    """TFDS's `DownloadManager`, made only when it is used: making one creates folders."""

    def __init__(
        self,
        make: Callable[[], Any],
        place: epath.Path,
        is_given: bool,
        only_split: str | None,
        find_manual_dir: Callable[[Downloads], epath.Path],
    ) -> None:
        """`place` is the source if that `is_given`, and else TFDS's default `manual_dir`."""
        self._make = functools.cache(make)
        self.place, self.is_given, self.only_split = place, is_given, only_split
        self._find_manual_dir = find_manual_dir

    @functools.cached_property
    def manual_dir(self) -> epath.Path:
        return self._find_manual_dir(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._make(), name)
