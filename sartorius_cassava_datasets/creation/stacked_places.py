"""Places whose images have several files each: one a channel, or the slices of a series."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Container, Mapping, Sequence

from sartorius_cassava_datasets.creation.places import CHANNEL, Place
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import listed

_MOST_CHANNELS_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class _Stack:
    """The files of one image."""

    image_id: str
    study: str
    names: dict[str, list[str]]
    """By channel."""


class StackedPlace(Place):
    """Lists each image under one name: its files' path up to the id, less a channel's folder."""

    def __init__(self, path: str, channels: Sequence[str] = ()) -> None:
        super().__init__(path)
        self.channels = tuple(channels)
        self._files = Place(path)

    @functools.cached_property
    def _stacks(self) -> dict[str, _Stack]:
        if CHANNEL in self.pattern:
            self._check_channels()
        stacks: dict[str, _Stack] = {}
        for name in self._files.names:
            channel, match = self._match_channel(name)
            if match is None:
                continue
            key = _image_name(match)
            if key not in stacks:
                names: dict[str, list[str]] = {channel: [] for channel in self.channels or [""]}
                stacks[key] = _Stack(match["id"], match.groupdict().get("study", ""), names)
            stacks[key].names[channel].append(name)
        return stacks

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted(self._stacks)

    @property
    def other_names(self) -> list[str]:
        return self._files.other_names

    def file(self, name: str, table: str | None = None, row: int | None = None) -> File:
        """One of an image's files, which stands for it."""
        first = next(names[0] for names in self._stacks[name].names.values() if names)
        return self._files.file(first, table, row)

    def parts(self, name: str) -> Mapping[str, Sequence[File]]:
        by_channel = self._stacks[name].names.items()
        return {channel: list(map(self._files.file, names)) for channel, names in by_channel}

    def id_in(self, name: str, known: Container[str] | None = None) -> str:
        if self.own_id and (own := self.own_id(self.file(name))):
            return own
        return self._stacks[name].image_id

    def study_in(self, name: str) -> str:
        return self._stacks[name].study

    def without(self, names: Sequence[str], other: Place) -> list[str]:
        files = {name: list(itertools.chain(*self._stacks[name].names.values())) for name in names}
        kept = set(super().without([file for own in files.values() for file in own], other))
        return [name for name in names if not kept.isdisjoint(files[name])]

    def _matches(self, name: str) -> bool:
        """Only its own channels' files, so that masks may lie where another channel would."""
        return self._match_channel(name)[1] is not None

    def _match_channel(self, name: str) -> tuple[str, re.Match[str] | None]:
        """A file's channel, and its match of the pattern.

        The longest name wins, or the file of "dark_red" would be another image's "red".
        """
        if not self.channels:
            return "", self.match(name)
        for channel in sorted(self.channels, key=len, reverse=True):
            if match := self.match(name, (channel,)):
                return channel, match
        return "", None

    def _check_channels(self) -> None:
        """Refuses no channels, and one that no file has, with the names that the files have."""
        names = self._files.names
        lacking = [c for c in self.channels if not any(self.match(name, (c,)) for name in names)]
        if not names or (self.channels and not lacking):
            return
        counts = collections.Counter(m["channel"] for name in names if (m := self.match(name)))
        found = sorted(name for name, _ in counts.most_common(_MOST_CHANNELS_SHOWN))
        problem = f"no file has the channel {quoted(lacking[0])}" if lacking else "none are given"
        raise DataError(
            f"{self.path} has a file a channel, and {problem}. In the files' names, {CHANNEL} is "
            f"{listed(list(map(quoted, found)), most=_MOST_CHANNELS_SHOWN)}. List those that you "
            f"want in your order, as in --channels {','.join(found)} (channels=[...])."
        )


def _image_name(match: re.Match[str]) -> str:
    """What an image's files share. Folders count, since they may tell classes or studies."""
    depths = {group: match.string.count("/", 0, match.start(group)) for group in match.groupdict()}
    parts = match.string.split("/")
    for group in ("channel", "study", "id"):
        if group in depths:
            parts[depths[group]] = "" if group == "channel" else match[group]
    if depths.get("study") == depths["id"]:
        parts[depths["id"]] = f"{match['study']}/{match['id']}"
    return "/".join(filter(None, parts[: 1 + max(depths["id"], depths.get("study", 0))]))
