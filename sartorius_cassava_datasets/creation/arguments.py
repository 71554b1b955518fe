"""The arguments of `create` that say how a source is read, as plain data."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Generic, Literal, Self, TypeVar

from sartorius_cassava_datasets.creation.places import CHANNEL, STUDY
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import name_key
from sartorius_cassava_datasets.io.tables import Row

_LONGEST_SHOWN = 300
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class SourceNeeds:
    """The parts of a source that a target reads."""

    @property
    def columns(self) -> Sequence[str]:
        """The table's columns that it reads."""
        return ()

    @property
    def names_column(self) -> str | None:
        """In a table with a row for each of an image's targets, the column that names them."""
        return None

    @property
    def paths(self) -> Sequence[str]:
        """Its files, folders and patterns."""
        return ()

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """A copy in which `change` has been applied to each of `paths`."""
        return self

    @property
    def mask_pattern(self) -> str | None:
        """The files that are not images, though they may lie among them."""
        return None

    @property
    def coco_files(self) -> Sequence[str]:
        """The COCO files, which list the images where there is no table."""
        return ()

    @property
    def needs_every_group(self) -> bool:
        """Whether an image without a row is refused where images are grouped."""
        return False

    @property
    def unlisted_images(self) -> str | None:
        """What becomes of images that have no row: "skip", "empty", or None to ask."""
        return "skip"

    @property
    def has_several_rows(self) -> bool:
        """Whether each of an image's rows adds to it, so that none may be lost."""
        return False


Reader_co = TypeVar("Reader_co", bound=SourceNeeds, covariant=True)
"""A `TargetReader`, which this file cannot name: readers depend on the arguments."""


@dataclasses.dataclass(frozen=True)
class SourceArguments(Generic[Reader_co]):
    """How a source is read, as the user gave it. Paths are relative to the source's root."""

    images: str
    targets: Sequence[Reader_co] = ()
    test: str | None = None
    unlabeled: str | None = None
    table: str | None = None
    frame: str | None = dataclasses.field(default=None, repr=False)
    """A DataFrame that was given as the table, as CSV."""
    id: str | None = None
    path: str | None = None
    group: str | Literal[False] | None = None
    """False for no grouping. None leaves it to the table's columns."""
    stratify: str | None = None
    keep: Sequence[str] = ()
    pixel_size: str | float | None = None
    near_duplicates: bool = True
    test_table: str | None = None
    test_frame: str | None = dataclasses.field(default=None, repr=False)
    per: Sequence[str] = ()
    channels: Sequence[str] | Sequence[int] = ()
    """What `{channel}` stands for in the patterns, or else the numbers of bands, from 1."""
    slices: int | None = None
    shape: Sequence[int] | None = None
    """That of flat pixels: height, width and perhaps channels."""
    channel_axis: int | None = None
    """0, 1 or 2, in an array of three axes."""
    no_data: float | Literal["none"] | None = None
    """None leaves it to the files' tags."""
    dtype: str | None = None
    allow_gaps: bool = False
    unsigned_ct: bool = False
    min_tissue: float | None = None
    first_id: int | None = None
    """The id of a container's first row, where rows have none. None without a container."""
    tags: Sequence[str] = ()
    """Those of the columns that are DICOM tags. `create` settles this and the next."""
    id_tag: str | None = None
    """The tag that gives each image its id, in place of its file's name."""

    @property
    def image_paths(self) -> list[str]:
        """Those of the training, the test and the unlabeled images, as far as they are given."""
        return [path for path in (self.images, self.test, self.unlabeled) if path]

    @property
    def has_studies(self) -> bool:
        """Whether the table's rows are studies, each of which serves several images."""
        return STUDY in self.images

    @property
    def describes_pixels(self) -> bool:
        """Whether any argument sets the images' shape or type."""
        given = (self.slices, self.shape, self.channel_axis, self.dtype)
        return bool(self.channels) or any(value is not None for value in given)

    @property
    def bands(self) -> tuple[int, ...]:
        """Those to take from each file, counted from 0. Empty for all."""
        return () if CHANNEL in self.images else tuple(int(band) - 1 for band in self.channels)

    @property
    def has_test_table(self) -> bool:
        return self.test_table is not None or self.test_frame is not None

    @property
    def path_columns(self) -> list[str]:
        """The column of paths, or those that a pattern such as "{video}/{frame}.jpg" names."""
        return _PLACEHOLDER.findall(self.path) or [self.path] if self.path else []

    def path_in(self, row: Row) -> str:
        """The path that a row gives its image."""
        assert self.path is not None
        if not _PLACEHOLDER.search(self.path):
            return row[self.path]
        return _PLACEHOLDER.sub(lambda match: class_name(row[match[1]]), self.path)

    @property
    def has_table(self) -> bool:
        return self.table is not None or self.frame is not None

    @property
    def kept_columns(self) -> list[str]:
        """The columns that are stored as features."""
        names = (self.group, self.stratify, *self.per, *self.keep)
        return list(dict.fromkeys(name for name in names if name))

    def spelling_of(self, column: str) -> str:
        """A column of the header as the user spelled it, since one column is read only once."""
        alike = [name for name in self.columns if name_key(name) == name_key(column)]
        return alike[0] if alike and column not in alike else column

    @property
    def other_columns(self) -> list[str]:
        """Those that are neither the id nor a target, and that test images may have too."""
        sizes = [self.pixel_size] if isinstance(self.pixel_size, str) else []
        return [*self.kept_columns, *self.path_columns, *sizes]

    @property
    def columns(self) -> list[str]:
        """Every column that is read, but for the ids."""
        return [*(name for target in self.targets for name in target.columns), *self.other_columns]

    @property
    def paths(self) -> list[str]:
        given = (self.images, self.test, self.unlabeled, self.table, self.test_table)
        places = [path for path in given if path]
        return [*places, *(path for target in self.targets for path in target.paths)]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """A copy in which `change` has been applied to every path, the targets' too."""
        return dataclasses.replace(
            self,
            images=change(self.images),
            test=change(self.test) if self.test else None,
            unlabeled=change(self.unlabeled) if self.unlabeled else None,
            table=change(self.table) if self.table else None,
            test_table=change(self.test_table) if self.test_table else None,
            targets=tuple(target.with_paths(change) for target in self.targets),
        )

    def differences(self, before: Self) -> list[str]:
        """Each argument that has changed, in words.

        A DataFrame is left out: its content is compared as a source is, image by image.
        """
        old, new = vars(before), vars(self)
        return [
            f"{name.replace('targets', 'target')} is {_shown(new[name])}; it was {_shown(value)}"
            for name, value in old.items()
            if name not in ("frame", "test_frame") and value != new[name]
        ]


def _shown(value: object) -> str:
    if value is None or value == ():
        return "not given"
    text = ", ".join(map(repr, value)) if isinstance(value, tuple) else repr(value)
    return text if len(text) < _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
