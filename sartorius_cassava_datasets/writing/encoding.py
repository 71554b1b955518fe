"""The work done on each example, in a thread or on a Beam worker: check, resize, encode, spool.

Folds depend on all the images, so records wait in spool files, without their index and fold,
until every image has been seen. That way each image is decoded once, for all resolutions.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.folds.similarity import fingerprint
from sartorius_cassava_datasets.formats.refusals import remedy_for
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.kinds.base import Example
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.parallel import keep_image_buffers_mapped
from sartorius_cassava_datasets.sources.handles import (
    Deferred,
    file_digest,
    handles_of,
    joined_digest,
    stamp_of,
)
from sartorius_cassava_datasets.store.configs import UNLABELED, Config
from sartorius_cassava_datasets.writing import stored_features as stored
from sartorius_cassava_datasets.writing.definition import Search
from sartorius_cassava_datasets.writing.geometric_features import check_config
from sartorius_cassava_datasets.writing.listing import SPLIT
from sartorius_cassava_datasets.writing.loading import (
    InvalidExample,
    complete,
    load_pixels,
    read_contents,
)
from sartorius_cassava_datasets.writing.records import Pictures, RecordWriter, scaled_size


@dataclasses.dataclass(frozen=True)
class Job:
    schema: Schema
    configs: tuple[Config, ...]
    spool_dir: str
    search: Search | None
    """None if the matches among these images are known already."""

    def __post_init__(self) -> None:
        for config in self.configs:
            check_config(self.schema, config)

    def spool_file(self, config: Config, batch: int) -> str:
        return f"{self.spool_dir}/{config.name}-{batch}"

    @functools.cached_property
    def writers(self) -> list[RecordWriter]:
        return [RecordWriter(self.schema, config) for config in self.configs]


@dataclasses.dataclass(frozen=True)
class Batch:
    number: int
    examples: Sequence[Example]
    check_only: bool = False


class Stored(NamedTuple):
    """An example's records in one config. They lie end to end in a spool file."""

    offset: int
    lengths: tuple[int, ...]
    scaled: Size
    foreground: str
    """For each tile, "1" if it holds any mask and "0" if not."""


@dataclasses.dataclass(slots=True)
class Receipt:
    """Where an example's records are, and what the folds and the manifest need to know of it."""

    batch: int
    stamp: str = ""
    digest: str = ""
    fault: Fault | None = None
    size: tuple[int, int] = (0, 0)
    fingerprint: bytes = b""
    stratum: Any = 0
    facts: tuple[Any, ...] = ()
    """One for each of the schema's kinds."""
    is_jpeg: bool = False
    stored: tuple[Stored, ...] = ()
    """One for each of the job's configs."""


def encode_batch(job: Job, batch: Batch) -> list[Receipt]:
    keep_image_buffers_mapped()
    receipts = []
    with contextlib.ExitStack() as stack:
        configs = () if batch.check_only else job.configs
        files = [
            stack.enter_context(epath.Path(job.spool_file(config, batch.number)).open("wb"))
            for config in configs
        ]
        for example in batch.examples:
            receipts.append(receipt := Receipt(batch.number))
            try:
                _encode(job, example, receipt, files)
            except InvalidExample as error:
                receipt.fault = error.fault(example["image_id"])
    return receipts


def _encode(job: Job, light: Example, receipt: Receipt, files: Sequence[Any]) -> None:
    """Spools the example's records in a file for each config; without files, only checks it."""
    schema, stamp, contents = job.schema, stamp_of(light), read_contents(light)
    # A file that could not be read keeps no stamp, so the next comparison tries it again.
    receipt.stamp = stamp
    receipt.digest = joined_digest([file_digest(contents[h]) for h in handles_of(light)])
    image, example = load_pixels(light, schema, contents)
    # What is deferred has not been checked by its generator.
    if not files and not any(isinstance(value, Deferred) for value in light.values()):
        return
    try:
        example = complete(example, schema, contents)
        sizes = [scaled_size(example, config) for config in job.configs]
        features = {writer.shared_names: writer.shared for writer in job.writers}
        shared = {names: stored.encode_others(part, example) for names, part in features.items()}
        for writer in job.writers:  # An invalid box is a fault, found before any is cut.
            stored.encode_others(writer.boxes, example)
    except (ValueError, TypeError, KeyError, OverflowError, AssertionError) as error:
        # TFDS refuses a value with any of these.
        problem = " ".join(str(error).split())[:400]
        remedy = remedy_for(error, "Correct it at its source.")
        raise InvalidExample(light["image"], problem, remedy) from None
    if not files:
        return
    pictures = Pictures(image, contents[light["image"]], schema)
    receipt.size, receipt.is_jpeg = example["original_size"], pictures.is_jpeg
    receipt.facts = tuple(kind.facts(example) for kind in schema.kinds)
    if schema.target and not schema.traits.stratify:
        receipt.stratum = schema.target.stratum(example, receipt.size)
    if job.search and example[SPLIT] != UNLABELED:
        receipt.fingerprint = fingerprint(image.pixels, **vars(job.search))
    for writer, scaled, file in zip(job.writers, sizes, files, strict=True):
        offset, lengths, flags = file.tell(), [], ""
        for body, flag in writer.bodies(example, pictures, scaled, shared[writer.shared_names]):
            file.write(body)
            lengths.append(len(body))
            flags += "01"[flag]
        receipt.stored += (Stored(offset, tuple(lengths), scaled, flags),)
