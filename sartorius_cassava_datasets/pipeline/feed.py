"""A user's `Preprocess`, with every open choice settled for one dataset and one purpose."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TypeVar

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.contents import Contents
from sartorius_cassava_datasets.pipeline.levels import Levels, check_options, levels_of
from sartorius_cassava_datasets.pipeline.preprocess import Flips, Preprocess
from sartorius_cassava_datasets.tasks.protocols.batching import Batched, Detected, Weighted
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying, Masked, Moved
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Size, Task
from sartorius_cassava_datasets.wording import listed

Array = TypeVar("Array")


@dataclasses.dataclass(frozen=True)
class Feed:
    options: Preprocess
    schema: Schema
    levels: Levels
    training: bool
    image_formats: tuple[str, ...]
    """Empty for raw pixels."""
    targets: tuple[str, ...]
    tile: int | None
    stored_size: Size | None
    """None where the stored images differ in size."""
    resize_to: Size | None
    """None where each image keeps its stored size until it is cropped."""
    crop_to: Size | None
    output_size: Size
    inception_crop: bool
    flips: Flips
    quarter_turns: bool
    scale_jitter: float
    foreground_chance: float = 1.0
    """With `foreground`, how often a record that holds some mask is cropped around it."""
    mixed_with_void: bool = False
    """Whether any dataset in the same batches has void pixels. All then need `valid_pixels`."""
    mixed_with_no_data: bool = False
    """Likewise, whether any may have missing values in its images."""
    mixed_with_gaps: bool = False
    """Whether extra data or given labels lack some of the target's numbers."""
    input_keys: tuple[str, ...] = ()
    """What `Preprocess(inputs=)` adds to a batch. Planning sets it."""

    @property
    def mixes(self) -> bool:
        return bool(self.options.mixup or self.options.cutmix)

    @functools.cached_property
    def tasks(self) -> list[Batched]:
        """Those of which a batch holds something. Several targets are in the order asked for."""
        offered = Batched.among(self.schema.tasks)
        tasks = [task for task in offered if set(task.targets) & set(self.targets)]
        if self.schema.traits.targets:
            tasks.sort(key=lambda task: [name in task.targets for name in self.targets].index(True))
        return tasks

    @property
    def mixed_keys(self) -> set[str]:
        """What MixUp and CutMix mix beside the images, if a batch has it."""
        return {*self.targets, *self.input_keys, "weight"}

    @functools.cached_property
    def supervised_task(self) -> Batched:
        """That of the first target; or the dataset's target, if several of its parts are fed."""
        first = next(task for task in self.tasks if self.targets[0] in task.targets)
        whole = self.schema.target
        fed = [task for task in self.tasks if whole and task in whole.parts]
        return whole if isinstance(whole, Batched) and first in fed and len(fed) > 1 else first

    @property
    def has_gaps(self) -> bool:
        """Whether the target of `as_supervised` may hold NaN, which needs a weight of 0."""
        if isinstance(self.supervised_task.parts[0], Classifying):
            return False
        return self.supervised_task.has_gaps or self.mixed_with_gaps

    @functools.cached_property
    def labels_with_gaps(self) -> list[str]:
        """The labels of `as_supervised`, if an image may lack any. Each then has its own weight."""
        tasks = [task for task in self.tasks if task in self.supervised_task.parts]
        are_labels = all(isinstance(task, Classifying) for task in tasks)
        has_gaps = are_labels and self.supervised_task.has_gaps
        return [task.targets[0] for task in tasks] if has_gaps else []

    def model_input(self, batch: Mapping[str, Array]) -> Array | dict[str, Array]:
        """What `as_supervised` yields first: the images, or a dict of them and the inputs."""
        if not self.input_keys:
            return batch["image"]
        return {key: batch[key] for key in ("image", *self.input_keys)}

    @functools.cached_property
    def void_aware_tasks(self) -> list[Masked | Detected]:
        """Those beside which a batch may need `valid_pixels`."""
        return [*self.masked_tasks, *Detected.among(self.tasks)]

    @functools.cached_property
    def masked_tasks(self) -> list[Masked]:
        return Masked.among(self.tasks)

    @property
    def crops_while_decoding(self) -> bool:
        return (
            self.inception_crop and self.image_formats == ("jpeg",) and self.levels.rule == "bytes"
        )

    @property
    def jpeg_ratios(self) -> list[int]:
        """A window is decoded at 1/2, 1/4 or 1/8 scale if that still fills the output.

        That is quicker, and it antialiases what a bilinear resize then shrinks by under 2.
        """
        if not self.crops_while_decoding:
            return [1]
        (height, width), stored = self.output_size, self.stored_size
        return [1] + [
            ratio
            for ratio in (2, 4, 8)
            if stored is None or (stored[0] >= height * ratio and stored[1] >= width * ratio)
        ]

    @property
    def resizes_unevenly(self) -> bool:
        """Whether the size that an image is resized to differs from record to record."""
        as_stored = self.resize_to == self.stored_size and self.options.central_crop == 1
        fits = self.options.fit == "pad" and self.resize_to and not as_stored
        return bool(fits or self.scale_jitter)

    @property
    def has_void(self) -> bool:
        """Whether the targets in a batch may have pixels that are neither truth nor error."""
        is_marked = self.mixed_with_void or self.marks_no_data
        return any(task.has_void or is_marked for task in self.void_aware_tasks)

    def needs_pixel_weights(self) -> str:
        """What to say of `weights_for="images"` beside void pixels."""
        cause = f"The {self.targets[0]} has void pixels or crowds"
        if self.marks_no_data:
            cause = "The images may have pixels without data"
        return (
            f"{cause}, and with weights_for='images' they would count as background. Leave that "
            "out, or use a batch's `valid_pixels` without as_supervised."
        )

    @property
    def marks_no_data(self) -> bool:
        return self.levels.may_lack or self.mixed_with_no_data

    @property
    def pads(self) -> bool:
        return bool(self.tile or self.options.fit == "pad" or self.scale_jitter)

    @property
    def has_valid_pixels(self) -> bool:
        return bool(self.pads and self.void_aware_tasks) or self.has_void or self.marks_no_data

    @property
    def needs_image_range(self) -> bool:
        """A deep image is scaled by its brightest pixel, which may lie in another tile."""
        return bool(self.tile) and self.levels.rule == "range"

    @functools.cached_property
    def foreground_task(self) -> Masked | None:
        """That whose mask `foreground` looks at."""
        wanted = self.training and self.options.foreground is not None
        tasks = Masked.among((*self.tasks, *self.schema.tasks))
        return tasks[0] if wanted and tasks else None

    @property
    def balanced(self) -> Task | None:
        """The task whose classes or values `balance` evens out."""
        if not self.training or self.options.balance == "none":
            return None
        tasks = (*self.tasks, *self.schema.tasks)
        return next((task for task in tasks if isinstance(task, Weighted | Classifying)), None)

    @property
    def features(self) -> set[str]:
        """The only features that have to be parsed."""
        names = {"image", "index", *self.levels.features}.union(
            *(task.batch_features(self.targets) for task in self.tasks)
        )
        names.update(*(task.void_features for task in self.masked_tasks if task.has_void))
        if self.balanced:
            names.add(self.balanced.feature)
        if self.foreground_task and (self.crop_to or self.scale_jitter):
            names.update(self.foreground_task.void_features)
        if self.tile:
            names.add("window")
        return names if self.training else names | {"original_size"}


def as_preprocess(options: Preprocess | None) -> Preprocess:
    if not isinstance(options, Preprocess | None):
        raise UsageError(
            f"preprocess must be a Preprocess, not {options!r}. "
            "A function of your own goes in Preprocess(hook=...)."
        )
    return options or Preprocess()


def make_feed(contents: Contents, options: Preprocess | None, *, training: bool) -> Feed:
    options, schema, sizes = as_preprocess(options), contents.schema, contents.sizes
    targets = _targets(contents.name, schema, options)
    defaults = Preprocess(**schema.traits.augmentation) if options.augment else Preprocess()
    spatial = any(
        isinstance(task, Moved) and set(task.targets) & set(targets)
        for task in Batched.among(schema.tasks)
    )
    levels = levels_of(contents, options)
    check_options(contents, options, levels, training)
    if training and options.foreground is not None and schema.masked is None:
        raise UsageError(f"foreground needs masks, and {contents.name} has none.")

    crop = None
    if training and options.crop_size is not None:
        crop = checks.height_and_width("crop_size", options.crop_size)
    size = None if crop and options.image_size is None else whole_size(contents, options)
    output_size = crop or size
    if output_size is None:
        raise UsageError(
            f"The images of {contents.name} differ in size. Give Preprocess(image_size=...)."
        )

    inception = options.inception_crop
    if inception is None:
        other_geometry = options.fit == "pad" or options.scale_jitter or contents.config.tile
        inception = defaults.inception_crop and not other_geometry
    turns = defaults.quarter_turns if options.quarter_turns is None else options.quarter_turns
    return Feed(
        options=options,
        schema=schema,
        levels=levels,
        training=training,
        image_formats=contents.image_formats,
        targets=targets,
        tile=contents.config.tile,
        stored_size=next(iter(sizes)) if len(sizes) == 1 else None,
        resize_to=size,
        crop_to=crop,
        output_size=output_size,
        inception_crop=bool(training and inception and crop is None and not spatial),
        flips=(options.flips or defaults.flips or "none") if training else "none",
        quarter_turns=bool(training and turns),
        scale_jitter=options.scale_jitter if training else 0,
    )


def check_declared_target(feed: Feed, supervised_keys: object) -> None:
    """Refuses default batches that would lack what the builder declares as its target."""
    if feed.options.asked_targets or not isinstance(supervised_keys, tuple | list):
        return
    fed = {"image", *(name for task in feed.tasks for name in task.owned)}
    offered = [target for task in Batched.among(feed.schema.tasks) for target in task.targets]
    for name in _leaves(supervised_keys[1:2]):
        if name not in fed:
            others = f", or choose among {listed(offered)} with Preprocess(targets=...)"
            raise UsageError(
                f"The dataset's target {name!r} would not be in the batches. They hold one label, "
                "several labels, a float32 value, masks of whole numbers, or instances. "
                f"Read it with tfds.load or scd.data_source{others if offered else ''}."
            )


def _leaves(keys: object) -> list[str]:
    """The names in `supervised_keys`, which TFDS lets nest."""
    if isinstance(keys, dict):
        keys = list(keys.values())
    if isinstance(keys, tuple | list):
        return [name for part in keys for name in _leaves(part)]
    return [] if keys is None else [str(keys)]


def whole_size(contents: Contents, options: Preprocess) -> Size | None:
    """The size of an uncropped image in a batch; None if it would take sizes that are unknown."""
    config, sizes = contents.config, contents.sizes
    if options.image_size is not None:
        return checks.height_and_width("image_size", options.image_size)
    if config.fixed_size:
        return config.fixed_size
    if options.fit == "stretch":
        return max(sizes, key=lambda size: (sizes[size], size), default=None)
    if longest := config.resolution.longest:
        return longest, longest
    return (max(size[0] for size in sizes), max(size[1] for size in sizes)) if sizes else None


def _targets(name: str, schema: Schema, options: Preprocess) -> tuple[str, ...]:
    schema.check_imported()
    if schema.target and not options.asked_targets:
        Batched.require(schema.target, "Making batches")
    targets = options.asked_targets or tuple(
        t for task in Batched.among(schema.usual_tasks) for t in task.default_targets
    )
    offered = {target: task for task in Batched.among(schema.tasks) for target in task.targets}
    for target in targets:
        checks.one_of(f"A target of {name}", target, offered)
    if any(isinstance(offered[target], Moved) for target in targets):
        labels_only = {
            "inception_crop": options.inception_crop,
            "central_crop": options.central_crop < 1,
            "mixup": options.mixup,
            "cutmix": options.cutmix,
        }
        for option in (option for option, asked in labels_only.items() if asked):
            raise UsageError(
                f"{option} works only with targets such as 'label', 'labels' or 'value', and the "
                f"targets are {targets}. To crop masks or boxes with the image, use crop_size."
            )
    if options.mosaic and not all(isinstance(offered[target], Detected) for target in targets):
        raise UsageError(f"mosaic works only with targets='boxes', and the targets are {targets}.")
    if options.one_hot and not Classifying.among(offered[target] for target in targets):
        raise UsageError(f"one_hot applies to the 'label' target, and the targets are {targets}.")
    return targets
