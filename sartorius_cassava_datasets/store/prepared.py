"""A prepared dataset, opened for reading single records. Needs neither source nor TensorFlow."""

from __future__ import annotations

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypedDict

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.geometry.placement import Size, Window, tile_windows
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.paths import PathLike, file_size, read_range
from sartorius_cassava_datasets.store import older_formats
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.dataset_folders import find_prepared
from sartorius_cassava_datasets.store.manifest import (
    GEOMETRY,
    RECIPE,
    RECORDS,
    ExampleRow,
    Manifest,
    read_manifest,
)
from sartorius_cassava_datasets.store.record_decoding import (
    Decoder,
    decode_original,
    decode_runs,
    decode_tiles,
    make_decoder,
)
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import ORIGINAL, Example, Task


class StoredGeometry(TypedDict):
    """The content of `geometry.json`, with an entry for each image in both lists."""

    sizes: Sequence[Size]
    """After scaling, before any cutting into tiles."""
    foreground: Sequence[str]
    """For each tile, "1" if it holds any mask and "0" if not; LEFT_OUT if it is not stored."""


LEFT_OUT = "-"
NO_DATA_ENTRY = ORIGINAL + "no_data"


@dataclasses.dataclass(frozen=True)
class Shard:
    """One file of records, with the place and the example of each."""

    file: str
    sha256: str
    offsets: tuple[int, ...]
    """The byte at which each record starts."""
    indexes: tuple[int, ...]
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Prepared:
    """A prepared folder, seen through one config: its manifest, its examples and their records."""

    path: epath.Path
    manifest: Manifest
    config: Config | None
    """None for an imported dataset."""
    examples: list[ExampleRow] = dataclasses.field(repr=False)
    """In the order of their index, which counts from 0 without a gap."""
    shards: dict[str, Shard] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, folder: epath.Path, config: Config | None = None) -> Prepared:
        """Reads a folder's description. `config` may choose a fold's view of it."""
        manifest, records = _read_records_file(folder)
        shards = {}
        for entry in itertools.chain(*manifest.splits.values()):
            if (place := records["shards"].get(entry["file"])) is None:
                raise DataError(
                    f"The manifest in {folder} names {entry['file']}, which the build did not "
                    "write. Copy the folder again, or rebuild with --overwrite."
                )
            sizes = (length + tfrecord.FRAMING_BYTES for length in place["lengths"])
            *offsets, size = itertools.accumulate(sizes, initial=0)
            shards[entry["file"]] = Shard(
                entry["file"], entry["sha256"], tuple(offsets), tuple(place["indexes"]), size
            )
        if config is None and manifest.has_folds and manifest.config:
            config = Config.parse(manifest.config)
        examples = [ExampleRow(*row) for row in records["examples"]]
        prepared = cls(folder, manifest, config, examples, shards)
        _ = prepared.splits  # Refuses a fold that is not there.
        return prepared

    def __reduce__(self) -> tuple[object, ...]:
        return Prepared, (self.path, self.manifest, self.config, self.examples, self.shards)

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def full_name(self) -> str:
        """Such as "sartorius_cells/256px_fold0:1.0.0"."""
        if self.config is None:
            return self.manifest.full_name
        return f"{self.name}/{self.config.name}:{self.version}"

    @functools.cached_property
    def schema(self) -> Schema | None:
        """What the dataset holds. None for imported records, whose features may mean anything."""
        manifest = self.manifest
        if not manifest.has_folds:
            return None
        return older_formats.read_schema(self.path, manifest, self.features, self._read_truths)

    def check_scorable(self) -> None:
        """Refuses a folder whose truth or folds an earlier release is known to have got wrong."""
        mistake = older_formats.known_mistake(
            self.path, self.manifest, self.examples, self._read_truths
        )
        if mistake is None:
            return
        if (self.path / RECIPE).exists():
            remedy = "Run its `scd create` again with --overwrite, or with a new --version."
        else:
            stored, data_dir = self.manifest.full_name, shlex.quote(str(self.path.parents[2]))
            remedy = (
                "Rebuild it from the download at PATH with: "
                f"scd build {stored} --source PATH --data-dir {data_dir} --seed 0 --overwrite"
            )
        raise DataError(f"{self.full_name} cannot be scored: {mistake}. {remedy}")

    def _read_truths(self, keys: Collection[str]) -> Iterator[Example]:
        return (self.read(row.index, keys) for row in self.examples if self.has_truth(row))

    @property
    def target(self) -> Task:
        if self.schema is None or self.schema.target is None:
            raise UsageError(f"{self.name} has no target, so it has no metric and no submissions.")
        self.schema.check_imported()
        return self.schema.target

    def has_truth(self, row: ExampleRow) -> bool:
        """The blank targets of test and unlabelled images must not pass for truth."""
        return fold_of(row.split) >= 0 or row.split in older_formats.splits_with_truth(
            self.manifest
        )

    @functools.cached_property
    def features(self) -> tfds.features.FeaturesDict:
        return tfds.features.FeatureConnector.from_config(os.fspath(self.path))

    @functools.cached_property
    def view(self) -> dict[str, list[str]]:
        """For each split that the config shows, the stored splits of which it is made."""
        return (self.config or Config()).view(list(self.manifest.splits))

    @functools.cached_property
    def splits(self) -> dict[str, tuple[Shard, ...]]:
        stored = self.manifest.splits
        return {
            split: tuple(self.shards[entry["file"]] for part in parts for entry in stored[part])
            for split, parts in self.view.items()
        }

    def rows(self, split: tfds.typing.SplitArg) -> list[ExampleRow]:
        """The example of each record in any TFDS split expression. A tiled image repeats."""
        return [self.examples[index] for index, _ in self.records_of(split)]

    def records_of(self, split: tfds.typing.SplitArg) -> list[tuple[int, int]]:
        """The index and the tile of each record, in their order. An untiled image is its tile 0."""
        try:
            splits = tfds_internals.split_dict(self.manifest, self.path, self.view)
            instructions = splits[split].file_instructions
        except (ValueError, KeyError, AssertionError, AttributeError, TypeError) as error:
            hint = ""
            if self.config is not None and self.config.fold is None:
                hint = " A config that ends in _fold<k> has train and validation."
            raise UsageError(
                f"{self.full_name} has no split {str(split)!r}. Its splits are "
                f"{', '.join(self.splits)}.{hint}"
            ) from error
        records = []
        for part in instructions:
            in_shard = self._records[os.path.basename(part.filename)][part.skip :]
            records += in_shard if part.take < 0 else in_shard[: part.take]
        return records

    @functools.cached_property
    def _records(self) -> dict[str, list[tuple[int, int]]]:
        """By a shard's name, the index and the tile of each of its records."""
        tile_counters: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)
        return {
            name: [(index, next(tile_counters[index])) for index in shard.indexes]
            for name, shard in self.shards.items()
        }

    @functools.cached_property
    def places(self) -> dict[tuple[int, int], tuple[Shard, int]]:
        """By its index and tile, a record's shard and its number there."""
        return {
            key: (self.shards[name], number)
            for name, keys in self._records.items()
            for number, key in enumerate(keys)
        }

    @functools.cached_property
    def _shard_paths(self) -> dict[str, str]:
        """As text, since making a path object takes longer than reading a record."""
        return {name: os.fspath(self.path / name) for name in self.shards}

    @functools.cached_property
    def _geometry(self) -> StoredGeometry | None:
        if GEOMETRY not in self.manifest.files:
            return None
        data = _read_if_intact(self.path, GEOMETRY, self.manifest)
        if data is None:
            raise _differs(self.path / GEOMETRY)
        return json.loads(data)

    def stored_size(self, row: ExampleRow) -> Size:
        """The size of the whole scaled image, before any cutting into tiles."""
        if self._geometry:
            height, width = self._geometry["sizes"][row.index]
            return height, width
        if self.config and self.config.fixed_size:
            return self.config.fixed_size
        return row.height, row.width

    def is_slide(self, index: int) -> bool:
        """Whether an image was read by region, so that it may be too large to join."""
        return bool(self.schema and self.schema.traits.slides)

    @property
    def has_tiled_slides(self) -> bool:
        """Whether its images are slides in tiles, which may not fit in memory when joined."""
        return bool(self.schema and self.schema.traits.slides and self.config and self.config.tile)

    def tile_numbers(self, index: int) -> Sequence[int]:
        """Where each of an image's records lies among its `tile_windows`.

        They are all there, unless blank tiles were left out. An untiled image has only 0.
        """
        if not (self.config and self.config.tile):
            return [0]
        assert self._geometry is not None
        flags = self._geometry["foreground"][index]
        return [number for number, flag in enumerate(flags) if flag != LEFT_OUT]

    def windows(self, index: int) -> list[Window]:
        """The part of the scaled image that each of its records shows."""
        size = self.stored_size(self.examples[index])
        if not (self.config and self.config.tile):
            return [Window(0, 0, *size)]
        grid = tile_windows(size, self.config.tile)
        return [grid[number] for number in self.tile_numbers(index)]

    def image_parts(self, index: int) -> Iterator[np.ndarray]:
        """The pixels of each of an image's records, without a tile's padding."""
        for tile, window in enumerate(self.windows(index)):
            yield self.read_tile(index, tile, ["image"])["image"][: window.height, : window.width]

    def foreground(self, split: tfds.typing.SplitArg) -> list[bool]:
        """For each record of a tiled config, whether it holds any mask."""
        assert self._geometry is not None
        flags = [image.replace(LEFT_OUT, "") for image in self._geometry["foreground"]]
        return [flags[index][tile] == "1" for index, tile in self.records_of(split)]

    def record(self, index: int, tile: int = 0) -> bytes:
        """The serialized example with this index, its checksums checked."""
        return bytes(self.record_view(index, tile))

    def record_view(
        self, index: int, tile: int, read: Callable[[str, int, int], bytes] = read_range
    ) -> memoryview:
        """`record` without a copy. `read` takes a path, an offset and a length."""
        shard, number = self.places[index, tile]
        path = self._shard_paths[shard.file]
        start = shard.offsets[number]
        end = shard.offsets[number + 1] if number + 1 < len(shard.offsets) else shard.size
        place = f"{path}, record {number} (byte {start})"
        try:
            return tfrecord.unframe(read(path, start, end - start), place)
        except FileNotFoundError:
            raise DataError(
                f"{path} is missing. If the dataset was rebuilt meanwhile, open it again; "
                "otherwise copy the folder again, or rebuild with --overwrite."
            ) from None

    @functools.cached_property
    def _decoders(self) -> dict[tuple[tuple[str, ...], bool], Decoder]:
        """By their keys, since making one takes longer than decoding a record's truth."""
        return {}

    def _decode(self, record: bytes, keys: Collection[str] | None, decode: bool = True) -> Example:
        wanted = tuple(self.features.keys() if keys is None else keys)
        if (wanted, decode) not in self._decoders:
            encoded = () if decode else wanted
            self._decoders[wanted, decode] = make_decoder(self.features, wanted, encoded)
        return self._decoders[wanted, decode]([record])[0]

    def _to_join(self, index: int) -> list[Window]:
        row = self.examples[index]
        height, width = self.stored_size(row)
        if height * width > MAX_PIXELS:
            raise UsageError(
                f"The slide {row.image_id!r} of {self.full_name} is {width:,} x {height:,} pixels, "
                "too large to join. Read its tiles, or a config such as 'max1024px'."
            )
        return self.windows(index)

    def no_data(self, index: int) -> RunMask | None:
        """Where an image of a dataset with masks has no data, at its original size, if anywhere."""
        if not (self.schema and self.schema.masked and self.schema.can_lack_values):
            return None
        return decode_runs(self.record(index), NO_DATA_ENTRY)

    def read_tile(self, index: int, tile: int, keys: Collection[str] | None = None) -> Example:
        """One of an image's records as it is stored, padding included. `tile` counts records."""
        return self._decode(self.record(index, tile), keys)

    def read(
        self, index: int, keys: Collection[str] | None = None, *, decode: bool = True
    ) -> Example:
        """The example with this index as NumPy values. Without `decode`, images stay encoded.

        The key "original/<mask>" gives that mask at its original size, in any config; a slide's
        as a `RunMask`. Tiles are joined, so a tiled config reads as it would without them.
        """
        record, row = self.record(index), self.examples[index]
        originals = [key for key in keys or () if key.startswith(ORIGINAL)]
        others = None if keys is None else [key for key in keys if key not in originals]
        if self.config and self.config.tile and self.schema:
            tiles = functools.partial(self.record, index)
            names = list(self.features) if others is None else others
            size, windows = self.stored_size(row), functools.partial(self._to_join, index)
            values = decode_tiles(tiles, self.features, names, self.schema.masks, size, windows)
        else:
            values = self._decode(record, others, decode)
        return values | {
            key: decode_original(record, self.features, key, (row.height, row.width))
            for key in originals
        }


def _read_records_file(folder: epath.Path) -> tuple[Manifest, dict[str, Any]]:
    # A second try, because a rebuild may swap the folder between the two reads.
    for _ in range(2):
        manifest = read_manifest(folder)
        if manifest is None:
            raise DataError(f"{folder} holds no prepared dataset. Build it with `scd build`.")
        data = _read_if_intact(folder, RECORDS, manifest)
        if data is not None:
            return manifest, json.loads(data)
    raise _differs(folder / RECORDS)


def _read_if_intact(folder: epath.Path, name: str, manifest: Manifest) -> bytes | None:
    """A file's content; None if it is missing or differs from its hash in the manifest."""
    path = folder / name
    data = path.read_bytes() if path.exists() else b""
    return data if hashlib.sha256(data).hexdigest() == manifest.files.get(name) else None


def _differs(path: epath.Path) -> DataError:
    return DataError(
        f"{path} is missing or differs from its hash in the manifest. "
        "Copy the folder again, or rebuild with --overwrite."
    )


def check_shards_present(folder: epath.Path, manifest: Manifest) -> None:
    """Catches a copy that was cut short now, not hours into training."""
    for shard in itertools.chain(*manifest.splits.values()):
        path = folder / shard["file"]
        if not path.exists() or file_size(path) != shard["bytes"]:
            raise DataError(
                f"{path} is missing or has the wrong size; `scd verify` lists all damage. "
                "Copy the folder again, or rebuild with --overwrite."
            )


def open_prepared(name: str, data_dir: PathLike | None = None) -> Prepared:
    """Opens a prepared or imported dataset by name. It never builds."""
    prepared = Prepared.open(*find_prepared(name, data_dir))
    warn_of_trial(prepared.manifest)
    return prepared


def warn_of_trial(manifest: Manifest) -> None:
    if manifest.is_trial:
        message = f"{manifest.full_name} is a trial (max_examples_per_split), not the full dataset."
        warn(message)
