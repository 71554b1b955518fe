"""The work done on each example, in a thread or on a Beam worker: check, resize, encode, spool.

Folds depend on all the images, so records wait in spool files, without their index and fold,
until every image has been seen. That way each image is decoded once, for all resolutions.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.folds.similarity import fingerprint
from sartorius_cassava_datasets.formats import jpeg
from sartorius_cassava_datasets.formats.examples import encode_entries
from sartorius_cassava_datasets.formats.images import LoadedImage
from sartorius_cassava_datasets.geometry.resizing import ImageResizer, resize_mask
from sartorius_cassava_datasets.kinds.base import ORIGINAL, Example
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.sources.handles import Handle, file_digest, handles_of
from sartorius_cassava_datasets.store.configs import UNLABELED, Config
from sartorius_cassava_datasets.writing import stored_features as stored
from sartorius_cassava_datasets.writing.definition import Search
from sartorius_cassava_datasets.writing.listing import SPLIT
from sartorius_cassava_datasets.writing.loading import InvalidExample, complete, load_pixels


@dataclasses.dataclass(frozen=True)
class Job:
    schema: Schema
    configs: tuple[Config, ...]
    spool_dir: str
    search: Search | None
    """None if the matches among these images are known already."""

    def spool_file(self, config: Config, batch: int) -> str:
        return f"{self.spool_dir}/{config.name}-{batch}"

    @functools.cached_property
    def features(self) -> list[Any]:
        return [stored.stored_features(self.schema, config) for config in self.configs]

    @functools.cached_property
    def shared_features(self) -> Any:
        """Those that are the same in every config, and that are known before the folds are."""
        others = {"image", "index", "fold", *self.schema.masks}
        shared = {name: part for name, part in self.features[0].items() if name not in others}
        return tfds.features.FeaturesDict(shared)


@dataclasses.dataclass(frozen=True)
class Batch:
    number: int
    examples: Sequence[Example]
    check_only: bool = False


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
    spans: tuple[tuple[int, int], ...] = ()
    """For each of the job's configs, the offset and length of the record in its spool file."""


def joined_digest(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else file_digest(";".join(digests).encode())


@functools.cache
def _keep_image_buffers_mapped() -> None:
    """glibc unmaps each image-sized buffer until it has once freed a larger one. Touching fresh
    pages for every image then takes a quarter of a build's time."""
    np.empty(30 << 20, np.uint8)


def encode_batch(job: Job, batch: Batch) -> list[Receipt]:
    _keep_image_buffers_mapped()
    receipts = []
    with contextlib.ExitStack() as stack:
        configs = () if batch.check_only else job.configs
        files = [
            stack.enter_context(epath.Path(job.spool_file(config, batch.number)).open("wb"))
            for config in configs
        ]
        offsets = [0] * len(configs)
        for example in batch.examples:
            receipts.append(receipt := Receipt(batch.number))
            try:
                for number, body in enumerate(_encode(job, example, receipt, batch.check_only)):
                    files[number].write(body)
                    receipt.spans += ((offsets[number], len(body)),)
                    offsets[number] += len(body)
            except InvalidExample as error:
                receipt.fault = error.fault(example["image_id"])
    return receipts


def _read(example: Example, receipt: Receipt) -> dict[Handle, bytes]:
    stamps, digests, contents = [], [], {}
    for handle in handles_of(example):
        try:
            stamps.append(handle.stamp())
            contents[handle] = handle.read_bytes()
        except OSError as error:
            problem = f"the file cannot be read: {error.strerror or error}"
            raise InvalidExample(handle, problem) from None
        digests.append(file_digest(contents[handle]))
    # A file that could not be read keeps no stamp, so the next comparison tries it again.
    receipt.stamp, receipt.digest = joined_digest(stamps), joined_digest(digests)
    return contents


def _encode(job: Job, light: Example, receipt: Receipt, check_only: bool) -> Iterator[bytes]:
    """Yields the example's record, but for index and fold, in each of the job's configs."""
    schema, contents = job.schema, _read(light, receipt)
    image, example = load_pixels(light, schema, contents)
    if check_only:
        return
    try:
        example = complete(example, schema, contents)
        shared = stored.encode_others(job.shared_features, example)
    except (ValueError, TypeError, KeyError, OverflowError, AssertionError) as error:
        # TFDS refuses a value with any of these.
        problem = f"its example is invalid: {' '.join(str(error).split())[:400]}"
        raise InvalidExample(light["image"], problem, "Correct its source.") from None
    receipt.size = size = example["original_size"]
    receipt.facts = tuple(kind.facts(example) for kind in schema.kinds)
    if schema.target and not schema.traits.stratify:
        receipt.stratum = schema.target.stratum(example, size)
    if job.search and example[SPLIT] != UNLABELED:
        receipt.fingerprint = fingerprint(image.pixels, **vars(job.search))
    data = contents[light["image"]]
    encoding = schema.features["image"].encoding_format
    unstated = encoding is None and schema.dtype == np.uint8
    receipt.is_jpeg = encoding == "jpeg" or (unstated and data.startswith(jpeg.SIGNATURE))

    @functools.cache
    def originals() -> bytes:
        kept = [kind.feature for kind in schema.kinds if kind.keeps_original]
        return encode_entries({ORIGINAL + n: stored.pack_original(example[n]) for n in kept})

    resizer = ImageResizer(image.pixels)
    for config, features in zip(job.configs, job.features, strict=True):
        height, width = size if config.size is None else (config.size, config.size)
        pictures = {name: resize_mask(example[name], height, width) for name in schema.masks}
        pixels = resizer.resize(height, width)
        stored_image = pixels if config.raw else _compress(pixels, config, image, data, receipt)
        body = stored.encode_pictures(features, {**pictures, "image": stored_image}) + shared
        yield body if (height, width) == size else body + originals()


def _compress(
    pixels: np.ndarray, config: Config, image: LoadedImage, data: bytes, receipt: Receipt
) -> Any:
    """The file's own bytes where they will do, else a JPEG, else the pixels for a PNG."""
    if config.size is None and image.keep_as == ("jpeg" if receipt.is_jpeg else "png"):
        return data
    if receipt.is_jpeg:
        return jpeg.encode_jpeg(pixels, jpeg.QUALITY if config.size else jpeg.BEST_QUALITY)
    return pixels
