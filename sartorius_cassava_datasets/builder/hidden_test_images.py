"""A download's test images, read in place.

Code competitions swap them in when a notebook reruns.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np

from sartorius_cassava_datasets.builder.by_name import builder_class, make_builder
from sartorius_cassava_datasets.builder.encoding import scaled_size
from sartorius_cassava_datasets.builder.example_loading import (
    InvalidExample,
    load_pixels,
    read_contents,
)
from sartorius_cassava_datasets.builder.freshness import SourceComparison
from sartorius_cassava_datasets.builder.hidden_slides import HiddenSlides
from sartorius_cassava_datasets.builder.image_encoding import ImageEncoder
from sartorius_cassava_datasets.builder.selection import with_train_only
from sartorius_cassava_datasets.builder.stored_features import inversion_features
from sartorius_cassava_datasets.errors import DataError, Fault, SourceNotFound, warn
from sartorius_cassava_datasets.geometry.placement import Size, join_tiles
from sartorius_cassava_datasets.io.image_headers import may_be_inverted, size_of
from sartorius_cassava_datasets.io.images import decode_stored
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.sample_submission import StoredSample
from sartorius_cassava_datasets.io.slides import needs_regions
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store.configs import TEST, Config
from sartorius_cassava_datasets.store.dataset_folders import DatasetName
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example


@dataclasses.dataclass(frozen=True, eq=False)
class UnbuiltImages:
    """What prediction and submissions ask of `Prepared`, for the test split of a download."""

    full_name: str
    schema: Schema
    config: Config
    examples: list[Example]
    problems: Problems

    @functools.cached_property
    def rows(self) -> list[ExampleRow]:
        """Raises one DataError for all the images whose size cannot be read, or be scaled."""
        jobs = [(index, self.is_slide(index)) for index in range(len(self.examples))]
        outcomes = list(ThreadRunner().map(lambda job: self._size_or_fault(*job), jobs))
        sizes = [outcome for outcome in outcomes if not isinstance(outcome, Fault)]
        faults = [outcome for outcome in outcomes if isinstance(outcome, Fault)]
        if faults := [*self.problems.faults, *faults]:
            raise DataError(f"The test images of {self.problems.place} have faults:", faults)
        label, names = self.schema.label, (*self.schema.class_names, "")  # -1 is no label.
        rows = []
        for index, (example, size) in enumerate(zip(self.examples, sizes, strict=True)):
            class_name = names[example[label.feature]] if label else ""
            rows.append(ExampleRow(example["image_id"], index, TEST, -1, class_name, *size))
        return rows

    @property
    def sample_submission(self) -> StoredSample | None:
        return self.problems.find_sample()

    @functools.cached_property
    def _slides(self) -> HiddenSlides:
        return HiddenSlides(self.examples, self.schema, self.config)

    @functools.cached_property
    def _too_large(self) -> list[bool]:
        return list(ThreadRunner().map(needs_regions, [each["image"] for each in self.examples]))

    def is_slide(self, index: int) -> bool:
        """Whether it is read by region, as a large TIFF is even where no training image was."""
        schema = self.schema
        may_be_one = schema.is_picture and not schema.can_lack_values
        return schema.traits.slides or (may_be_one and self._too_large[index])

    def tile_numbers(self, index: int) -> Sequence[int]:
        """Of a slide in tiles, as `Prepared` gives them."""
        return self._slides.tile_numbers(index)

    def read_tile(self, index: int, tile: int, keys: Collection[str]) -> Example | None:
        """A slide's tile; None if it is blank."""
        return self._slides.read_tile(index, tile, keys)

    def stored_size(self, row: ExampleRow) -> Size:
        if self.is_slide(row.index):
            return self._slides.measure(row.index)[1]
        return scaled_size(self.examples[row.index], self.config, (row.height, row.width))

    def read(self, index: int, keys: Collection[str] = ("image",)) -> Example:
        """The whole scaled image, with the very pixels that a build would store."""
        if self.is_slide(index):
            return self._slides.read(index, keys)
        example = self.examples[index]
        try:
            contents = read_contents(example)
            image, loaded = load_pixels(example, self.schema, contents)
        except InvalidExample as error:
            raise DataError(
                "A test image cannot be read:", [error.fault(example["image_id"])]
            ) from None
        pictures = ImageEncoder(image, contents.get(example["image"], b""), self.schema)
        scaled = scaled_size(loaded, self.config)
        parts = [
            part if isinstance(part, np.ndarray) else decode_stored(part, self.schema.channels)
            for part in pictures.stored(self.config, scaled)
        ]
        whole = {**loaded, "image": join_tiles(parts, scaled) if self.config.tile else parts[0]}
        return {key: whole[key] for key in keys}

    def _size_or_fault(self, index: int, is_slide: bool) -> Size | Fault:
        example = self.examples[index]
        try:
            if is_slide:
                return self._slides.measure(index)[0]["original_size"]
            if (size := example.get("original_size")) is None:
                size = size_of(example["image"]) or self._decoded_size(example)
            scaled_size(example, self.config, size)
            return int(size[0]), int(size[1])
        except InvalidExample as error:
            return error.fault(example["image_id"])
        except ValueError as error:
            invalid = InvalidExample(example["image"], str(error), "Choose another config.")
            return invalid.fault(example["image_id"])

    def _decoded_size(self, example: Example) -> Size:
        return load_pixels(example, self.schema, read_contents(example))[1]["original_size"]


def open_test_images(
    name: str, source: PathLike, data_dir: PathLike | None = None
) -> UnbuiltImages:
    """Runs only the builder's test generator. Nothing is written, and nothing need be prepared."""
    parsed = DatasetName.parse(name)
    # Each version of a created dataset has a class of its own. Any other class serves them all.
    dataset_class = builder_class(parsed.name, data_dir, parsed.version)
    if dataset_class is None or not parsed.matches_version(str(dataset_class.VERSION)):
        parsed = dataclasses.replace(parsed, version=None)
    builder = make_builder(parsed, data_dir)
    listing = builder.list_test_images(source)
    if not listing.examples and not listing.problems.faults:
        raise DataError(f"{listing.problems.place} has no test images for {builder.name}.")
    for note in listing.problems.notes:
        warn(note)
    config = Config.parse(builder.builder_config.name)
    schema = with_train_only(builder.definition.schema, listing.problems)
    examples = listing.examples
    if not schema.has_inverted and examples and may_be_inverted(examples[0]["image"]):
        # A hidden test set may hold the first such file, and nothing of it is stored.
        schema = dataclasses.replace(schema, features={**inversion_features(), **schema.features})
        examples = [{"inverted": False, "mirror": 0.0, **example} for example in examples]
    return UnbuiltImages(name, schema, config, examples, listing.problems)


def check_test_is_current(prepared: Prepared) -> None:
    """Refuses prepared test images that differ from those of a download in the usual places."""
    data_dir = prepared.path.parents[2]
    dataset_class = (
        builder_class(prepared.name, data_dir, prepared.version) if prepared.schema else None
    )
    if dataset_class is None:
        return
    builder = dataset_class(data_dir=data_dir)
    try:
        listing = builder.list_test_images(None)
    except (SourceNotFound, FileNotFoundError):
        return
    comparison = SourceComparison(listing, builder.definition.schema)
    same_code = prepared.version == str(builder.VERSION)
    differences = comparison.differences(prepared.path, prepared.manifest, TEST, values=same_code)
    if listing.examples and differences:
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise DataError(
            f"The test images of {listing.problems.place} are not those that were prepared in "
            f"{prepared.path}:{lines}\nA submission must cover the download's. Pass it as source= "
            "to both predict and write_submission, and its images are read in place."
        )
