"""The work on each example, in a thread or on a Beam worker: check, scale, cut and encode it.

Folds depend on all the images, so records wait in spool files, without their index and fold,
until every image has been seen. That way each image is decoded once, for all resolutions.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.builder import stored_features as stored
from sartorius_cassava_datasets.builder.example_loading import (
    InvalidExample,
    complete,
    load_pixels,
    read_contents,
)
from sartorius_cassava_datasets.builder.geometric_features import (
    boxes_in_tile,
    check_config,
    geometric_features,
)
from sartorius_cassava_datasets.builder.image_encoding import ImageEncoder, tiles_of
from sartorius_cassava_datasets.builder.listing import SPLIT
from sartorius_cassava_datasets.builder.slide_encoding import SlideEncoder
from sartorius_cassava_datasets.builder.slide_loading import (
    complete_slide,
    opened_example,
    slide_size,
)
from sartorius_cassava_datasets.errors import Fault, UsageError
from sartorius_cassava_datasets.folds.duplicates import fingerprint
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.geometry.placement import (
    MAX_TILES,
    Size,
    check_tile_count,
    tile_windows,
)
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io.handles import (
    Deferred,
    digest_of,
    file_digest,
    handles_of,
    joined_digest,
    stamp_of,
)
from sartorius_cassava_datasets.io.no_data import missing_pixels
from sartorius_cassava_datasets.io.refusals import remedy_for
from sartorius_cassava_datasets.io.slides import Slide
from sartorius_cassava_datasets.io.tf_example import encode_entries
from sartorius_cassava_datasets.parallel import ThreadRunner, keep_image_buffers_mapped
from sartorius_cassava_datasets.store.configs import UNLABELED, Config
from sartorius_cassava_datasets.store.prepared import LEFT_OUT, NO_DATA_ENTRY
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved, Stored
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import ORIGINAL, Example


def scaled_size(example: Example, config: Config, size: Size | None = None) -> Size:
    """The image's size in a config. Raises ValueError, with a clause, if that cannot hold it."""
    scaled = config.resolution.scaled_size(
        size or example["original_size"], example.get("pixel_size")
    )
    if config.tile:
        check_tile_count(scaled, config.tile, MAX_TILES)
    return scaled


class RecordWriter:
    """Serializes examples for one config, but for their index and fold."""

    def __init__(self, schema: Schema, config: Config) -> None:
        self._schema, self._config = schema, config
        self._features = stored.stored_features(schema, config)
        self._moved = Moved.among(schema.tasks)
        # `cut` features differ from tile to tile. `shared` ones are the same in every record.
        cut: list[str] = []
        with_boxes: list[str] = []
        apart = {"image", "index", "fold", *schema.masks}
        if config.tile:
            with_boxes = sorted({path.partition("/")[0] for path in geometric_features(schema)})
            cut = [name for task in self._moved for name in task.cut_features] + with_boxes
            apart.update(["window", *cut])
        self.boxes = self._subset(with_boxes)
        self.shared = self._subset([name for name in self._features if name not in apart])
        self.shared_names = frozenset(self.shared)
        self._of_tile = self._subset(["window", *cut]) if config.tile else None
        self._uncut = tfds.features.FeaturesDict({ORIGINAL + n: self._features[n] for n in cut})

    def _subset(self, names: list[str]) -> tfds.features.FeaturesDict:
        return tfds.features.FeaturesDict({name: self._features[name] for name in names})

    def bodies(
        self, example: Example, pictures: ImageEncoder, scaled: Size, shared: bytes
    ) -> Iterator[tuple[bytes, bool]]:
        """Yields each record, and whether it is a tile with any mask. All of them hold `shared`."""
        schema, config = self._schema, self._config
        masks = {
            name: tiles_of(resize_mask(example[name], *scaled), config) for name in schema.masks
        }
        changed = config.tile or scaled != example["original_size"]
        originals = self._originals(example) if changed else b""
        if schema.masked and schema.can_lack_values:
            originals += _no_data_entry(pictures.image.pixels, schema.traits.no_data)
        tiles = self._tile_entries(example, scaled)
        for image in pictures.stored(config, scaled):
            parts = {name: next(mask) for name, mask in masks.items()}
            body = stored.encode_pictures(self._features, {**parts, "image": image})
            task = schema.masked if config.tile else None
            foreground = bool(task and parts[task.mask_feature].any())
            yield body + shared + next(tiles, b"") + originals, foreground
            originals = b""

    def spool_slide(
        self, slide: SlideEncoder, scaled: Size, shared: bytes, file: IO[Any]
    ) -> SpooledRecords:
        """Writes a slide's records but for the blank tiles. If all are, the fullest is kept."""
        config, example = self._config, slide.example
        offset, flags, lost = file.tell(), [], []
        lengths: list[int] = []
        originals, entries = self._originals(example), self._tile_entries(example, scaled)
        fullest = -1.0, 0, b""

        def write(pictures: bytes, entry: bytes) -> None:
            body = pictures + shared + entry + (b"" if lengths else originals)
            file.write(body)
            lengths.append(len(body))

        for number, tile in enumerate(slide.tiles(config, scaled, self._features)):
            entry = next(entries, b"")
            if tile.pictures is not None:
                write(tile.pictures, entry)
            elif tile.has_mask:
                lost.append(number)
            flags.append(LEFT_OUT if tile.pictures is None else str(int(tile.has_mask)))
            if tile.tissue > fullest[0]:
                fullest = tile.tissue, number, entry
        is_blank = not lengths
        if is_blank and config.tile:
            _, number, entry = fullest
            window = tile_windows(scaled, config.tile)[number]
            tile = slide.blank_tile(config, scaled, self._features, window)
            write(tile.pictures or b"", entry)
            flags[number], lost = str(int(tile.has_mask)), [n for n in lost if n != number]
        return SpooledRecords(offset, tuple(lengths), scaled, "".join(flags), len(lost), is_blank)

    def _tile_entries(self, example: Example, scaled: Size) -> Iterator[bytes]:
        if side := self._config.tile:
            windows = tile_windows(scaled, side)
            cuts = [
                task.cut(example, scaled, windows, side)
                for task in self._moved
                if task.cut_features
            ]
            for window, *values in zip(windows, *cuts, strict=True):
                merged = {key: value for part in values for key, value in part.items()}
                for name, feature in self.boxes.items():
                    merged[name] = boxes_in_tile(feature, example[name], scaled, window, side)
                yield stored.encode_others(self._of_tile, {"window": tuple(window), **merged})

    def _originals(self, example: Example) -> bytes:
        """The truth at its original size, for scoring. An image's first record holds it."""
        kept = [task.feature for task in Masked.among(self._moved) if task.keeps_original]
        masks = encode_entries({ORIGINAL + name: _deflate(example[name]) for name in kept})
        uncut = {key: example[key.removeprefix(ORIGINAL)] for key in self._uncut}
        if not uncut:
            return masks
        return masks + stored.encode_others(self._uncut, uncut)


def _no_data_entry(pixels: np.ndarray, no_data: float | None) -> bytes:
    """Where the image has no data, at its original size, for scores to pass over."""
    missing = missing_pixels(pixels, no_data)
    if not missing.any():
        return b""
    return encode_entries({NO_DATA_ENTRY: RunMask.of(missing.astype(np.uint8)).to_bytes()})


def _deflate(mask: np.ndarray | RunMask) -> bytes:
    if isinstance(mask, RunMask):
        return mask.to_bytes()
    deflate = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return deflate.compress(np.ascontiguousarray(mask).data) + deflate.flush()


@dataclasses.dataclass(frozen=True)
class Job:
    """What every worker of one build needs to know."""

    schema: Schema
    configs: tuple[Config, ...]
    spool_dir: str
    search: Search | None
    """None if the matches among these images are known already."""
    threads: int | None = None
    """How many share the work on one slide; one for each core if None."""

    def __post_init__(self) -> None:
        for config in self.configs:
            check_config(self.schema, config)

    def spool_file(self, config: Config, batch: int) -> str:
        return f"{self.spool_dir}/{config.name}-{batch}"

    @functools.cached_property
    def writers(self) -> list[RecordWriter]:
        return [RecordWriter(self.schema, config) for config in self.configs]


@dataclasses.dataclass(frozen=True)
class ExampleBatch:
    """The examples that one worker encodes in a row, into one spool file for each config."""

    number: int
    examples: Sequence[Example]
    check_only: bool = False


class SpooledRecords(NamedTuple):
    """An example's records in one config. They lie end to end in a spool file."""

    offset: int
    lengths: tuple[int, ...]
    scaled: Size
    foreground: str
    """For each tile, "1" if it holds any mask and "0" if not; LEFT_OUT if it is blank."""
    masks_left_out: int = 0
    """How many of the blank tiles hold any mask."""
    is_blank: bool = False
    """Whether all its tiles are blank."""


@dataclasses.dataclass(slots=True)
class EncodedExample:
    """Where an example's records are, and what the folds and the manifest need to know of it."""

    batch: int
    stamp: str = ""
    digest: str = ""
    fault: Fault | None = None
    size: tuple[int, int] = (0, 0)
    fingerprint: bytes = b""
    stratum: Any = 0
    facts: tuple[object, ...] = ()
    """One for each of the schema's `stored_tasks`."""
    is_jpeg: bool = False
    stored: tuple[SpooledRecords, ...] = ()
    """One for each of the job's configs."""


def encode_batch(job: Job, batch: ExampleBatch) -> list[EncodedExample]:
    """Spools a batch's records. The result of an invalid example holds its fault."""
    keep_image_buffers_mapped()
    encoded_examples = []
    with contextlib.ExitStack() as stack:
        configs = () if batch.check_only else job.configs
        files = [
            stack.enter_context(epath.Path(job.spool_file(config, batch.number)).open("wb"))
            for config in configs
        ]
        for example in batch.examples:
            encoded_example = EncodedExample(batch.number)
            encoded_examples.append(encoded_example)
            try:
                encode = _encode_slide if job.schema.traits.slides else _encode
                encode(job, example, encoded_example, files)
            except InvalidExample as error:
                encoded_example.fault = error.fault(example["image_id"])
    return encoded_examples


def _encode(
    job: Job, unloaded: Example, encoded_example: EncodedExample, files: Sequence[IO[Any]]
) -> None:
    """Spools the example's records in a file for each config; without files, only checks it."""
    schema = job.schema
    stamp = stamp_of(unloaded)
    contents = read_contents(unloaded)
    # A file that could not be read keeps no stamp, so the next comparison tries it again.
    encoded_example.stamp = stamp
    encoded_example.digest = joined_digest([file_digest(contents[h]) for h in handles_of(unloaded)])
    image, example = load_pixels(unloaded, schema, contents)
    # What is deferred has not been checked by its generator.
    if not files and not any(isinstance(value, Deferred) for value in unloaded.values()):
        return
    with _value_faults(unloaded):
        example = complete(example, schema, contents)
        sizes = [scaled_size(example, config) for config in job.configs]
        shared = _shared_entries(job, example)
    if not files:
        return
    pictures = ImageEncoder(image, contents.get(unloaded["image"], b""), schema)
    _note_facts(schema, example, encoded_example, pictures.is_jpeg)
    if job.search and example[SPLIT] != UNLABELED:
        encoded_example.fingerprint = fingerprint(
            image.pixels, no_data=schema.traits.no_data, **vars(job.search)
        )
    for writer, scaled, file in zip(job.writers, sizes, files, strict=True):
        offset, lengths, flags = file.tell(), [], ""
        for body, has_mask in writer.bodies(example, pictures, scaled, shared[writer.shared_names]):
            file.write(body)
            lengths.append(len(body))
            flags += "1" if has_mask else "0"
        encoded_example.stored += (SpooledRecords(offset, tuple(lengths), scaled, flags),)


def _encode_slide(
    job: Job, unloaded: Example, encoded_example: EncodedExample, files: Sequence[IO[Any]]
) -> None:
    """`_encode` for an image that is read by region. Without files, only its header is checked."""
    encoded_example.stamp = stamp_of(unloaded)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:  # Hashing takes seconds.
        digest = pool.submit(lambda: joined_digest(list(map(digest_of, handles_of(unloaded)))))
        try:
            with opened_example(unloaded, job.schema) as (slide, example):
                if files:
                    _spool_slide(job, slide, example, encoded_example, files)
        finally:
            try:
                encoded_example.digest = digest.result()
            except OSError:  # As in `_encode`, the next comparison then tries it again.
                encoded_example.stamp = ""


def _spool_slide(
    job: Job,
    slide: Slide,
    example: Example,
    encoded_example: EncodedExample,
    files: Sequence[IO[Any]],
) -> None:
    with _value_faults(example):
        sizes = [slide_size(slide, example, config) for config in job.configs]
        example = complete_slide(example, job.schema)
        shared = _shared_entries(job, example)
    pictures = SlideEncoder(slide, example, job.schema, ThreadRunner(job.threads))
    _note_facts(job.schema, example, encoded_example, pictures.is_jpeg)
    if job.search and example[SPLIT] != UNLABELED:
        encoded_example.fingerprint = fingerprint(pictures.overview(), **vars(job.search))
    encoded_example.stored = tuple(
        writer.spool_slide(pictures, scaled, shared[writer.shared_names], file)
        for writer, scaled, file in zip(job.writers, sizes, files, strict=True)
    )


@contextlib.contextmanager
def _value_faults(example: Example) -> Iterator[None]:
    """Makes the example's fault of a value that a task or TFDS refuses, with any of these."""
    try:
        yield
    except UsageError:  # Such as a missing library, which no example is skipped for.
        raise
    except (ValueError, TypeError, KeyError, OverflowError, AssertionError) as error:
        problem = " ".join(str(error).split())[:400]
        remedy = remedy_for(error, "Correct it at its source.")
        raise InvalidExample(example["image"], problem, remedy) from None


def _shared_entries(job: Job, example: Example) -> dict[frozenset[str], bytes]:
    """By the writers' `shared_names`, the entries that each of their records holds."""
    features = {writer.shared_names: writer.shared for writer in job.writers}
    shared = {names: stored.encode_others(part, example) for names, part in features.items()}
    for writer in job.writers:  # An invalid box is a fault, found before any is cut.
        stored.encode_others(writer.boxes, example)
    return shared


def _note_facts(
    schema: Schema, example: Example, encoded_example: EncodedExample, is_jpeg: bool
) -> None:
    encoded_example.size, encoded_example.is_jpeg = example["original_size"], is_jpeg
    encoded_example.facts = tuple(task.facts(example) for task in schema.stored_tasks)
    if isinstance(schema.target, Stored) and not schema.traits.stratify:
        encoded_example.stratum = schema.target.stratum(example, encoded_example.size)
