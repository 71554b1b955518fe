"""Finds a competition's download in or under the place that the user names."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from etils import epath

from sartorius_cassava_datasets.building.competition import REGISTERED, Competition
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.sources.files import FolderSource, Source, ZipSource

TABLE = "train.csv"
KAGGLE_INPUT = "/kaggle/input"

_SEARCH_DEPTH = 2
# A folder with more entries than this holds images, not downloads.
_MOST_ENTRIES = 2000


def open_source(competition: Competition, place: PathLike) -> Source:
    """Opens the download that the user named."""
    return search_sources(competition, [place], given=True)


def search_sources(
    competition: Competition, places: Sequence[PathLike], *, given: bool = False
) -> Source:
    """Opens the download in the first place that has it."""
    others: list[tuple[Source, Competition]] = []
    for place in map(to_path, places):
        own, unknown = [], []
        errors: list[Exception] = []
        for source in _candidates(place, competition, _SEARCH_DEPTH, errors):
            owner = _owner(source, competition)
            if owner == competition:
                own.append(source)
            elif owner is None:
                unknown.append(source)
            else:
                others.append((source, owner))
        if whole := [source for source in own if _has_images(source, competition)]:
            return _choose(whole, competition, place)
        if errors:
            raise errors[0]
        if own:
            return own[0]  # It will be refused, with the folder that it lacks.
        if given and len(unknown) == 1 and not others:
            return unknown[0]  # It will be refused, with the columns that it lacks.
    raise DataError(_not_found(competition, places, others))


def _candidates(
    place: epath.Path, competition: Competition, depth: int, errors: list[Exception]
) -> Iterator[Source]:
    """Yields each folder with a train.csv, and notes why a likely place could not be read."""
    named = depth == _SEARCH_DEPTH
    try:
        if place.is_dir():
            if (place / TABLE).exists():
                yield (source := FolderSource(os.fspath(place)))
                # A loose train.csv, as in a Downloads folder, must not hide what lies beside it.
                if _owner(source, competition) == competition and _has_images(source, competition):
                    return
            children = list(place.iterdir()) if depth else []
            for child in sorted(children) if named or len(children) <= _MOST_ENTRIES else []:
                if not child.name.startswith((".", "__MACOSX")):
                    yield from _candidates(child, competition, depth - 1, errors)
        elif named and place.name == TABLE and place.exists():
            yield FolderSource(os.fspath(place.parent))
        elif (named or place.suffix.lower() == ".zip") and place.exists():
            yield from ZipSource(os.fspath(place)).folders_with(TABLE)
    except (OSError, DataError) as error:
        if named or competition.slug in place.name:
            errors.append(error)


def _has_images(source: Source, competition: Competition) -> bool:
    folders = {name[:-1] for name in competition.expected_files if name.endswith("/")}
    return folders <= set(source.files("") or ())


def _owner(source: Source, expected: Competition) -> Competition | None:
    """Tells a download by its table's column names, in any encoding, case or spacing."""
    try:
        head = re.sub(rb"[^a-z]", b"", source.head(TABLE, 8192).lower()).decode()
    except OSError:
        return None
    for competition in (expected, *REGISTERED.values()):
        if all(column.replace("_", "") in head for column in competition.signature):
            return competition
    return None


def _choose(sources: list[Source], competition: Competition, place: epath.Path) -> Source:
    # A zip beside the folder that it was unpacked to is one download, not two.
    folders = [source for source in sources if isinstance(source, FolderSource)]
    named = [
        source for source in sources if competition.slug in source.describe()[len(str(place)) :]
    ]
    for choice in (sources, named, [source for source in named or sources if source in folders]):
        if len(choice) == 1:
            return choice[0]
    listed = "".join(f"\n  {source.describe()}" for source in sources)
    raise DataError(
        f"{place} holds more than one {competition.title} download. Name one as the source:{listed}"
    )


def _not_found(
    competition: Competition,
    places: Sequence[PathLike],
    others: Sequence[tuple[Source, Competition]],
) -> str:
    lines = [f"Found no download of {competition.title}, which {competition.name} is built from."]
    lines += [
        f"{source.describe()} is the download of another competition, {owner.title};"
        f" its dataset is {owner.name}."
        for source, owner in others
    ]
    lines.append(f"Expected a folder or zip with: {', '.join(competition.expected_files)}")
    lines.append("Searched:")
    for place in map(to_path, places):
        lines.append(f"  {place}" + ("" if place.exists() else " (does not exist)"))
    lines += [
        f"Accept the rules at {competition.homepage}/rules, then download it:",
        f"  kaggle competitions download -c {competition.slug}",
        "Pass the zip to `scd build` as --source PATH, to scd.build as source=PATH, or to "
        'tfds.load as builder_kwargs={"source": PATH}.',
    ]
    return "\n".join(lines)
