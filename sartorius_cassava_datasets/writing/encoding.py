"""The work done on each image, in a thread or on a Beam worker: check, resize, encode, spool.

Folds depend on all the images, so records wait in spool files, without their index and fold,
until every image has been seen. That way each image is decoded once, for all resolutions.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from sartorius_cassava_datasets.building.competition import TRAIN, UNLABELED, Competition, Item
from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.folds.similarity import fingerprint
from sartorius_cassava_datasets.formats.examples import encode_entries
from sartorius_cassava_datasets.formats.images import LoadedImage, load_image
from sartorius_cassava_datasets.formats.jpeg import BEST_QUALITY, QUALITY, encode_jpeg
from sartorius_cassava_datasets.formats.png import encode_png
from sartorius_cassava_datasets.geometry.resizing import ImageResizer, resize_mask
from sartorius_cassava_datasets.sources.files import Source
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.writing.features import dataset_features, stored_values


@dataclasses.dataclass(frozen=True)
class Job:
    competition: Competition
    source: Source
    configs: tuple[Config, ...]
    spool_dir: str
    fingerprints: bool
    """False if the matches among these images are known already."""

    def spool_file(self, config: Config, batch: int) -> str:
        return f"{self.spool_dir}/{config.name}-{batch}"


@dataclasses.dataclass(frozen=True)
class Batch:
    number: int
    items: Sequence[Item]
    check_only: bool = False


@dataclasses.dataclass(slots=True)
class Outcome:
    """What became of one image."""

    batch: int
    stamp: str = ""
    digest: str = ""
    fault: Fault | None = None
    size: tuple[int, int] = (0, 0)
    fingerprint: bytes = b""
    spans: tuple[tuple[int, int], ...] = ()
    """For each of the job's configs, the offset and length of the record in its spool file."""


def file_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@functools.cache
def _keep_image_buffers_mapped() -> None:
    """glibc unmaps each image-sized buffer until it has once freed a larger one. Touching fresh
    pages for every image then takes a quarter of a build's time."""
    np.empty(30 << 20, np.uint8)


def encode_batch(job: Job, batch: Batch) -> list[Outcome]:
    _keep_image_buffers_mapped()
    outcomes = []
    with contextlib.ExitStack() as stack:
        configs = () if batch.check_only else job.configs
        files = [
            stack.enter_context(epath.Path(job.spool_file(config, batch.number)).open("wb"))
            for config in configs
        ]
        offsets = [0] * len(configs)
        for item in batch.items:
            outcomes.append(outcome := Outcome(batch.number))
            data, image = _load(job, item, outcome)
            if image is None or batch.check_only:
                continue
            if job.fingerprints and item.kind != UNLABELED:
                same_field = job.competition.same_field
                outcome.fingerprint = fingerprint(image.pixels, same_field=same_field)
            for number, body in enumerate(_bodies(job, item, data, image)):
                files[number].write(body)
                outcome.spans += ((offsets[number], len(body)),)
                offsets[number] += len(body)
    return outcomes


def _load(job: Job, item: Item, outcome: Outcome) -> tuple[bytes, LoadedImage | None]:
    """Reads and fully decodes an image, and notes in `outcome` what was found."""
    remedy = "Replace the file with a sound copy."
    try:
        stamp = job.source.stamp(item.path)
        data = job.source.read(item.path)
        # A file that could not be read keeps no stamp, so the next comparison tries it again.
        outcome.stamp, outcome.digest = stamp, file_digest(data)
        annotated = item.kind == TRAIN and job.competition.masks
        image = load_image(data, job.competition.channels, item.size if annotated else None)
        outcome.size = height, width = image.pixels.shape[:2]
        if item.size in (None, outcome.size):
            return data, image
        assert item.size is not None
        problem = (
            f"the image is {width} wide and {height} high, but the table says "
            f"{item.size[1]} wide and {item.size[0]} high"
        )
        remedy = "Restore the original image or correct the size."
    except OSError as error:
        problem = f"the file cannot be read: {error.strerror or error}"
    except ValueError as error:
        problem = str(error)
    if item.row is not None:
        problem += f" ({item.table}, row {item.row})"
    outcome.fault = Fault(job.source.describe(item.path), problem, remedy, None, item.image_id)
    return b"", None


def _bodies(job: Job, item: Item, data: bytes, image: LoadedImage) -> Iterator[bytes]:
    """Yields the image's record, but for index and fold, in each of the job's configs."""
    competition = job.competition
    shape = image.pixels.shape[0], image.pixels.shape[1]
    values = {"image_id": item.image_id, "original_size": shape, **item.fields}
    shared = encode_entries(stored_values(dataset_features(competition, job.configs[0]), values))
    masks = competition.draw_masks(item, shape)
    resizer = ImageResizer(image.pixels)
    for config in job.configs:
        height, width = shape if config.size is None else (config.size, config.size)
        pixels = resizer.resize(height, width)
        pictures: dict[str, Any] = {
            name: resize_mask(mask, height, width)[..., np.newaxis] for name, mask in masks.items()
        }
        if config.raw:
            features = dataset_features(competition, config)
            pictures = stored_values(features, {"image": pixels, **pictures})
        else:
            pictures = {name: encode_png(mask) for name, mask in pictures.items()}
            own_format = "jpeg" if competition.lossy else "png"
            if config.size is None and image.keep_as == own_format:
                pictures["image"] = data
            elif competition.lossy:
                pictures["image"] = encode_jpeg(pixels, QUALITY if config.size else BEST_QUALITY)
            else:
                pictures["image"] = encode_png(pixels)
        yield encode_entries(pictures) + shared
