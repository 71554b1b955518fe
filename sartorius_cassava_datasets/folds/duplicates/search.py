"""The settings of the search for duplicates."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Search:
    """Which images are looked for, to be kept in one fold. docs/folds.md describes each."""

    wide: bool = True
    same_field: bool = False
    near_duplicates: bool = True
    """If false, only images with the same pixels are joined, whatever the other fields say."""
    split_look_alikes: bool = True
    """Whether the wide search tells apart the pictures of a fixed camera. A prepared folder keeps
    its groups either way, so this is no part of what makes one stale."""

    @property
    def declaration(self) -> object:
        """The part that makes prepared data stale if it changes."""
        return (self.wide, self.same_field) if self.near_duplicates else "identical"
