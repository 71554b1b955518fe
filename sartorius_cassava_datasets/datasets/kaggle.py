"""What the builders of Kaggle's competitions share, above all finding the download."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.datasets.download_tables import Download
from sartorius_cassava_datasets.datasets.synthetic.synthetic_download import SyntheticRequest
from sartorius_cassava_datasets.errors import DataError, SourceNotFound
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.sources import FolderSource, Source, ZipSource

TABLE = "train.csv"
KAGGLE_INPUT = "/kaggle/input"
FIRST_RELEASE = "First release: five stratified folds that keep related images together."

_SEARCH_DEPTH = 2
# A folder with more entries than this holds images, not downloads.
_MOST_ENTRIES = 2000


@dataclasses.dataclass(frozen=True)
class Competition:
    """A Kaggle download, and how to tell it from others."""

    name: str
    """The dataset that is built from it."""
    title: str
    slug: str
    """Kaggle's name for it, which is also the name of the download."""
    expected_files: tuple[str, ...]
    signature: tuple[str, ...]
    """Columns of train.csv by which its download is told from another's."""
    write_synthetic: Callable[[SyntheticRequest], None] | None = None

    @property
    def homepage(self) -> str:
        return f"https://www.kaggle.com/competitions/{self.slug}"


def search_sources(
    competition: Competition,
    known: Sequence[Competition],
    places: Sequence[PathLike],
    *,
    given: bool,
) -> Source:
    """Opens the download in the first place that has it."""
    others: list[tuple[Source, Competition]] = []
    for place in map(to_path, places):
        matching, unknown = [], []
        errors: list[Exception] = []
        for source in _candidates(place, competition, _SEARCH_DEPTH, errors, named=True):
            owner = _owner(source, [competition, *known])
            if owner == competition:
                matching.append(source)
            elif owner is None:
                unknown.append(source)
            else:
                others.append((source, owner))
        if whole := [source for source in matching if _has_images(source, competition)]:
            return _choose(whole, competition, place)
        if errors:
            raise errors[0]
        if matching:
            return matching[0]  # It will be refused, with the folder that it lacks.
        if given and len(unknown) == 1 and not others:
            return unknown[0]  # It will be refused, with the columns that it lacks.
    raise SourceNotFound(_not_found(competition, places, others))


def test_images_alone(
    competition: Competition, places: Sequence[PathLike], *, given: bool
) -> Source | None:
    """Opens a download without its training files. Only a given one may have any name."""
    folders = re.findall(r"\b(test\w*)/", " ".join(competition.expected_files))
    for place in map(to_path, places):
        paths = [place / competition.slug, place / "competitions" / competition.slug]
        if given:
            paths.append(place)
        for path in paths:
            if not path.exists():
                continue
            source = open_folder_or_zip(path)
            if any(source.files(folder) for folder in folders):
                return source
    return None


def open_folder_or_zip(path: epath.Path) -> Source:
    return FolderSource(os.fspath(path)) if path.is_dir() else ZipSource(os.fspath(path))


def _candidates(
    place: epath.Path,
    competition: Competition,
    depth: int,
    errors: list[Exception],
    *,
    named: bool = False,
) -> Iterator[Source]:
    """Yields each folder with a train.csv, and notes why a likely place could not be read."""
    try:
        if place.is_dir():
            if (place / TABLE).exists() or (place / f"{TABLE}.zip").exists():
                source = FolderSource(os.fspath(place))
                yield source
                # A loose train.csv, as in a Downloads folder, must not hide what lies beside it.
                if _owner(source, [competition]) and _has_images(source, competition):
                    return
            children = list(place.iterdir()) if depth else []
            if len(children) > _MOST_ENTRIES and not named:
                return
            for child in sorted(children):
                if not child.name.startswith((".", "__MACOSX")):
                    # Kaggle mounts a dataset one level deeper: datasets/<owner>/<slug>.
                    left = depth if child.name == "datasets" else depth - 1
                    yield from _candidates(child, competition, left, errors)
        elif named and place.name == TABLE and place.exists():
            yield FolderSource(os.fspath(place.parent))
        elif (named or _may_be_download(place.name)) and place.exists():
            yield from ZipSource(os.fspath(place)).folders_with(TABLE)
    except (OSError, DataError) as error:
        if named or competition.slug in place.name:
            errors.append(error)


def _may_be_download(name: str) -> bool:
    return name.lower().endswith(".zip") and name != f"{TABLE}.zip"


def _has_images(source: Source, competition: Competition) -> bool:
    folders = {name[:-1] for name in competition.expected_files if name.endswith("/")}
    return folders <= set(source.files("") or ())


def _owner(source: Source, candidates: Sequence[Competition]) -> Competition | None:
    """Tells a download by its table's column names, in any encoding, case or spacing."""
    try:
        head = re.sub(rb"[^a-z]", b"", source.head(TABLE, 8192).lower()).decode()
    except OSError:
        return None
    for competition in candidates:
        if all(column.replace("_", "") in head for column in competition.signature):
            return competition
    return None


def _choose(sources: list[Source], competition: Competition, place: epath.Path) -> Source:
    """The one download that is meant, of several in a place."""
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
    """The message for a download that is nowhere."""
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


def kaggle_citation(slug: str, title: str, organiser: str, year: int) -> str:
    """A competition's BibTeX entry."""
    return (
        f"@misc{{{slug},\n  author = {{{{{organiser}}}}},\n  title = {{{title}}},\n"
        f"  year = {{{year}}},\n  publisher = {{Kaggle}},\n"
        f"  url = {{https://www.kaggle.com/competitions/{slug}}}\n}}"
    )


class KaggleBuilder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The builder of a competition. Its source is the download, or any folder that holds it."""

    COMPETITION: ClassVar[Competition]
    _source_is_given = _test_only = False

    def __init_subclass__(cls, **kwargs: object) -> None:
        if "COMPETITION" in vars(cls):
            cls.TITLE = cls.COMPETITION.title
            cls.MANUAL_DOWNLOAD_INSTRUCTIONS = (
                f"Run `kaggle competitions download -c {cls.COMPETITION.slug}` and put the zip in "
                "`manual_dir`, or pass its path to the builder as `source`."
            )
        super().__init_subclass__(**kwargs)

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """Zips are read in place, and a missing folder leaves Kaggle's own to be searched."""
        self._source_is_given, self._test_only = downloads.is_given, downloads.only_split == "test"
        return downloads.place

    def open_download(self, manual_dir: epath.Path) -> Download:
        """Finds the download in `manual_dir` or, unless that was given, among Kaggle's inputs."""
        builders = tfds_internals.our_builders().values()
        known = [builder.COMPETITION for builder in builders if issubclass(builder, KaggleBuilder)]
        given = self._source_is_given
        places = [manual_dir] if given else [manual_dir, KAGGLE_INPUT]
        try:
            source = search_sources(self.COMPETITION, known, places, given=given)
        except SourceNotFound:
            if not self._test_only:
                raise
            test_source = test_images_alone(self.COMPETITION, places, given=given)
            if test_source is None:
                raise
            source = test_source
        return Download(source, self.problems)

    def competition_info(
        self,
        features: Mapping[str, tfds.features.FeatureConnector],
        *,
        supervised_keys: tuple[str, str],
        description: str,
        citation: str,
    ) -> tfds.core.DatasetInfo:
        """A `DatasetInfo` with the competition's page and terms."""
        page = self.COMPETITION.homepage
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(dict(features)),
            homepage=page,
            license="The images and annotations keep the terms of the competition's rules, "
            f"{page}/rules. Read them before you share this data.",
            supervised_keys=supervised_keys,
            description=description,
            citation=citation,
        )
