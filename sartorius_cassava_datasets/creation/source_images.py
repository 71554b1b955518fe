"""A source's training images, joined to their rows. Nothing is read until it is asked for."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from sartorius_cassava_datasets.creation import opening
from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.entries import Entry, TableJoin, folder_entries, lost_entry
from sartorius_cassava_datasets.creation.image_finder import (
    ROWS_TO_TRY,
    ImageFinder,
    SeveralFiles,
    spread_sample,
)
from sartorius_cassava_datasets.creation.places import (
    CHANNEL,
    Place,
    open_file,
    whole_source,
)
from sartorius_cassava_datasets.creation.stacked_places import StackedPlace
from sartorius_cassava_datasets.creation.study_tables import (
    IMAGE_ID,
    StudyImages,
    StudyTable,
    series_table_beside,
)
from sartorius_cassava_datasets.creation.tag_rows import add_tags, tag_of_image
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import long_ids
from sartorius_cassava_datasets.io.coco import CocoFile, CocoImage, read_coco
from sartorius_cassava_datasets.io.dicom_headers import DicomHeaders
from sartorius_cassava_datasets.io.ids import has_extension, id_stem, is_path
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.sample_submission import StoredSample, find_sample
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import Column, Row, Table, TableFile
from sartorius_cassava_datasets.wording import counted, listed

USUAL_SLICES = 16


@runtime_checkable
class ListsImages(Protocol):
    """A `TargetReader`, which this file cannot name: readers depend on the source."""

    def listed_images(self, inputs: SourceImages, names: Sequence[str]) -> Sequence[str]: ...


class SourceImages:
    """A source as its arguments describe it: the images, the table and the COCO files."""

    def __init__(
        self, arguments: SourceArguments[SourceNeeds], root: str, id_column: str | None = None
    ) -> None:
        self.arguments, self.root = arguments, root
        self.problems = Problems(root)
        """What belongs to no one image."""
        # Neither refers to `self`, so that a large table is freed as soon as it is listed.
        self.place = functools.cache(functools.partial(opening.open_place, root, arguments))
        self.open_table = functools.cache(
            functools.partial(opening.open_table, root, arguments, self.place)
        )
        """Gives the table at a path, or else that of a DataFrame's CSV."""
        self.slides = False
        """Whether the images are read by region. The survey of the pixels settles it."""
        self.channel_axis = -1
        """Where an array of three axes has its channels. That survey settles this too."""
        self.images: Place = self.place(arguments.images)
        self._id_column = IMAGE_ID if arguments.has_studies else id_column or arguments.id
        self._use_headers(DicomHeaders())

    def _use_headers(self, headers: DicomHeaders) -> None:
        arguments = self.arguments
        self.headers = headers
        headers.want([*arguments.tags, *filter(None, [arguments.id_tag])])
        if arguments.id_tag:
            for path in arguments.image_paths:
                self.place(path).own_id = functools.partial(tag_of_image, headers, arguments.id_tag)

    def with_arguments(self, arguments: SourceArguments[SourceNeeds]) -> SourceImages:
        """The same source with other columns. Its folders and tables are not read again."""
        other = SourceImages(arguments, self.root, None if arguments.id_tag else self._id_column)
        other.place, other.images = self.place, self.images
        other.open_table, other.slides = self.open_table, self.slides
        other.channel_axis = self.channel_axis
        other._use_headers(self.headers)
        return other

    def with_column(self, column: str) -> SourceImages:
        """The same source, with one more column in its rows."""
        keep = (*self.arguments.keep, column)
        return self.with_arguments(dataclasses.replace(self.arguments, keep=keep))

    def absolute(self, path: str) -> str:
        return opening.below(self.root, path)

    @functools.cached_property
    def sample(self) -> StoredSample:
        """The download's sample submission; empty without one."""
        source = whole_source(self.root)
        return (find_sample(source) if source else None) or {}

    @property
    def sample_columns(self) -> Sequence[str]:
        return self.sample.get("columns", ())

    @property
    def sample_ids(self) -> Sequence[str]:
        return self.sample.get("ids", ())

    def names_in(self, place: Place) -> list[str]:
        """A place's images, but for masks and for other splits' folders inside it."""
        arguments = self.arguments
        names = place.names
        for target in arguments.targets:
            if target.mask_pattern:
                names = place.without(names, self.place(target.mask_pattern))
        for other in map(self.place, arguments.image_paths):
            if place.encloses(other):
                names = place.without(names, other)
            elif place is self.images and not other.same_as(place):
                # A pattern that starts higher up may still reach into this folder.
                names = place.without(names, other) or names
        return names

    @functools.cached_property
    def image_names(self) -> list[str]:
        """The names of the files among the training images. There is at least one."""
        if names := self.names_in(self.images):
            return names
        seen = self.images.other_names or self.images.names
        files = f", only {listed([quoted(name, 200) for name in seen], most=3)}" if seen else ""
        if self.images.names and not self.images.other_names:
            files += " that count as masks"
        raise DataError(f"{self.images.path} holds no images{files}. Check the path or pattern.")

    @functools.cached_property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.images, self.image_names)

    @functools.cached_property
    def header(self) -> list[str]:
        return self._table_file.column_names()

    @functools.cached_property
    def _table_file(self) -> TableFile:
        arguments = self.arguments
        file = self.open_table(arguments.table, arguments.frame)
        if not arguments.has_studies:
            return file
        series = self.series_table("train")
        return StudyTable(self._study_images, self.study_column, file, series)

    @functools.cached_property
    def _study_images(self) -> StudyImages:
        return StudyImages(self.images, self.image_names)

    @functools.cached_property
    def study_column(self) -> str:
        """The table's column that names what `{study}` stands for."""
        arguments = self.arguments
        return arguments.id or self._study_images.column_of_studies(
            self.open_table(arguments.table, arguments.frame)
        )

    def series_table(self, split: str) -> TableFile | None:
        """The table that describes a split's series, where the given one describes studies."""
        if self.arguments.table is None:
            return None
        return series_table_beside(self.absolute(self.arguments.table), split, self.study_column)

    def read_columns(self, names: Iterable[str]) -> Table:
        table = self._table_file.read(list(map(Column, dict.fromkeys(names))))
        if not table.rows:
            raise DataError(
                f"{table.file} has no valid rows. Check that it is whole.", table.faults
            )
        return table

    @functools.cached_property
    def id_column(self) -> str:
        """The column of ids: the given one, or the first of those that name the most images."""
        if given := self._id_column or self.arguments.path:
            return given
        self._refuse_loose_slices()
        table = self.read_columns(self.header)
        column = self.finder.column_of_ids(table.rows, self.header)
        column = column or self._column_of_long_ids(table)
        if column is None:
            raise DataError(
                f"No column of {table.file} names one image each of {self.images.path}, such as "
                f"{quoted(self.image_names[0], 200)}. Its columns are "
                f"{listed([quoted(name) for name in self.header], most=12)}. Give --id; or, where "
                "a file's name holds more than its id, a pattern such as 'train/{id}_green.png' as "
                "--images; or add a column with each image's path, and give that as --path. For "
                "several files an image, give such as 'train/{id}_{channel}.png' with --channels, "
                "or 'train/{id}/*.dcm' with --slices."
            )
        return column

    def _column_of_long_ids(self, table: Table) -> str | None:
        """The column whose cells are each an image's id and a target's name."""

        def some_cells(rows: Sequence[Row], column: str) -> list[str]:
            return [row[column] for row in (*rows[:ROWS_TO_TRY], *spread_sample(rows))]

        for column in filter(None, (target.names_column for target in self.arguments.targets)):
            cells = some_cells(self.read_columns([column]).rows, column)
            if any(long_ids.ending_of(text, self._is_image) for text in cells):
                return column
        for column in self.header:
            if names := long_ids.names_in_ids(some_cells(table.rows, column), self._is_image):
                raise DataError(
                    f"In {table.file}, each cell of {column!r} joins an image's id and a name: "
                    f"{listed(list(map(quoted, names)), most=12)}. To read a row for each, give "
                    f"--label-by {column} with --multi-label, or --value-by {column} with --value "
                    f"(by={column!r})."
                )
        return None

    def _is_image(self, text: str) -> bool:
        return self.finder.find_or_none(text) is not None

    @property
    def has_long_ids(self) -> bool:
        """Whether the column of ids names the targets too."""
        names = [target.names_column for target in self.arguments.targets if target.names_column]
        return bool(names) and name_key(self.id_column) in map(name_key, names)

    def read_by_image(self, names: Iterable[str]) -> Table:
        """These columns, beside the id of each row's image."""
        table = self.read_columns([self.id_column, *names])
        if self.has_long_ids:
            return long_ids.parted(table, self.id_column, self._is_image)
        return table

    @functools.cached_property
    def _own_table(self) -> Table:
        arguments = self.arguments
        return self.read_by_image(name for name in arguments.columns if name not in arguments.tags)

    @functools.cached_property
    def table(self) -> Table:
        """The table, with the ids and every column that the arguments name, DICOM tags too."""
        if not self.arguments.tags:
            return self._own_table
        rows = [row for entry in self.entries for row in entry.rows]
        if not self.arguments.has_table:
            return Table(self.images.path, frozenset(self.arguments.tags), rows, [])
        own = self._own_table
        columns = own.columns.union(self.arguments.tags)
        return dataclasses.replace(own, columns=columns, rows=rows)

    def cells(self, column: str) -> set[str]:
        """The different texts in a column."""
        if column in self.arguments.tags:
            return {tag_of_image(self.headers, column, e.image) for e in self.entries if e.image}
        return {row[column] for row in self._own_table.rows}

    def describe(self, column: str) -> str:
        """A column, as the subject of a message."""
        if column in self.arguments.tags:
            return f"The tag {column!r} of the files of {self.images.path}"
        return f"The column {column!r} of {self._own_table.file}"

    @functools.cached_property
    def coco(self) -> list[CocoFile]:
        paths = [path for target in self.arguments.targets for path in target.coco_files]
        files = [open_file(self.absolute(path)) for path in paths]
        return [read_coco(file.source.pieces(file.path), str(file)) for file in files]

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """The training images, invalid ones too."""
        entries = self._listed_entries()
        add_tags(entries, self.headers, self.arguments, gives_rows=not self.arguments.has_table)
        return entries

    @property
    def is_listed(self) -> bool:
        """Whether the training images have been listed."""
        return "entries" in vars(self)

    def _listed_entries(self) -> list[Entry]:
        self._refuse_loose_slices()
        if self.arguments.has_table:
            table = self._own_table
            join = TableJoin(
                table, self.id_column, self.arguments, self.images, self.finder, self.problems
            )
            entries, lister = join.entries(), table.file
        elif self.coco:
            entries, lister = list(self._coco_entries()), "the COCO data"
        else:
            names: Sequence[str] = self.image_names
            for target in self.arguments.targets:
                if isinstance(target, ListsImages):
                    names = target.listed_images(self, names)
            return folder_entries(self.images, names, self.names_repeat)
        if not any(entry.image for entry in entries):
            raise DataError(
                f"None of the images of {lister} is in {self.images.path}, which holds such files "
                f"as {quoted(self.image_names[0], 200)}. Check the paths and the column of ids.",
                [fault for entry in entries[:3] for fault in entry.faults],
            )
        if any(target.unlisted_images == "empty" for target in self.arguments.targets):
            entries += self._entries_without_rows(entries)
        return entries

    def _refuse_loose_slices(self) -> None:
        """Spares a fault for every id where the pattern gives most of them several files."""
        place = self.images
        may_be_loose = place.has_several_files or place.pattern.endswith("{id}")
        if isinstance(place, StackedPlace) or not may_be_loose or self.arguments.path:
            return
        counts = collections.Counter(map(place.id_in, self.image_names))
        if 2 * sum(count > 1 for count in counts.values()) > len(counts):
            image_id, count = counts.most_common(1)[0]
            raise DataError(
                f"In {place.path}, an id has several files: {quoted(image_id)} has {count:,}. If "
                f"they are the slices of a series, say how many to take, as in --slices "
                f"{min(count, USUAL_SLICES)} (slices=). If they are channels, write {CHANNEL} in "
                "place of *, and give --channels (channels=). Else narrow the pattern."
            )

    def _entries_without_rows(self, with_rows: Sequence[Entry]) -> list[Entry]:
        """The images that have no mask or box because the table does not list them."""
        arguments = self.arguments
        taken: set[str | None] = {entry.name for entry in with_rows}
        places = {"test": arguments.test, "unlabeled": arguments.unlabeled}
        sharing = [
            s for s, path in places.items() if path and self.place(path).same_as(self.images)
        ]
        if "test" in sharing:
            sampled = set(map(self.finder.find_or_none, self.sample_ids)) - {None}
            if sampled:
                taken |= sampled
                sharing.remove("test")
        names = [name for name in self.image_names if name not in taken]
        if names and sharing:
            raise DataError(
                f"{self._own_table.file} has no row for {counted(len(names), 'image')}, such as "
                f"{quoted(names[0], 200)}, and nothing tells the empty ones from the "
                f"{sharing[0]} images in the same folder. Give each empty one a row without runs "
                f"or boxes, and pass --unlisted skip (unlisted='skip'); or give "
                f"--{sharing[0]} a folder or a pattern of its own."
            )
        is_grouped = arguments.group and arguments.group not in arguments.tags
        needs_groups = is_grouped and any(t.needs_every_group for t in arguments.targets)
        if names and (needs_groups or len(arguments.targets) > 1):
            raise DataError(
                f"{self._own_table.file} has no row for {counted(len(names), 'image')}, such as "
                f"{quoted(names[0], 200)}, so their group or other target is not known. Give each "
                "a row without runs or boxes."
            )
        with_extension = has_extension(with_rows[0].image_id, with_rows[0].name)
        return folder_entries(self.images, names, self.names_repeat, with_extension)

    @functools.cached_property
    def names_repeat(self) -> bool:
        """Whether images are told apart by their folders. Beside a table, only `path` says so."""
        if self.arguments.has_table:
            return bool(self.arguments.path) or any(map(is_path, self.cells(self.id_column)))
        if "{id}" in self.images.pattern:
            return False
        folders: dict[str, str] = {}
        for name in self.image_names:
            folder, _, file = name.rpartition("/")
            if folders.setdefault(id_stem(file), folder) != folder:
                return True
        return False

    @functools.cached_property
    def unlisted(self) -> list[str]:
        """The images that no row or COCO record names."""
        named = {entry.name for entry in self.entries}
        return [name for name in self.image_names if name not in named]

    def find_coco_image(self, image: CocoImage) -> str:
        """A COCO record's file. Where names repeat across folders, it is the one beside it."""
        try:
            return self.finder.find(image.file_name)
        except SeveralFiles as several:
            folder = image.file.rpartition("/")[0] + "/"
            beside = [n for n in several.names if str(self.images.file(n)).startswith(folder)]
            if len(beside) != 1:
                raise
            return beside[0]

    def _coco_entries(self) -> Iterator[Entry]:
        names = set()
        for image in (image for coco in self.coco for image in coco.images):
            try:
                names.add(self.find_coco_image(image))
            except ValueError as error:
                yield lost_entry(self.images, image.file, id_stem(image.file_name), [], error)
        yield from folder_entries(self.images, sorted(names), self.names_repeat)

    def note_left_out(self, names: Sequence[str], what: str, place: Place) -> None:
        if names:
            self.problems.notes.append(
                f"Left out {counted(len(names), 'file')} of {place.path}, such as "
                f"{quoted(names[0], 200)}: {what}."
            )
