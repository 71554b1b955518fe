"""A user's `Preprocess`, with every open choice settled for one dataset and one purpose."""

from __future__ import annotations

import collections
import dataclasses

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.feeding.preprocess import Flips, Preprocess
from sartorius_cassava_datasets.kinds.base import Kind, Size
from sartorius_cassava_datasets.kinds.schema import Schema
from sartorius_cassava_datasets.store.prepared import Prepared


@dataclasses.dataclass(frozen=True)
class Feed:
    options: Preprocess
    schema: Schema
    training: bool
    raw: bool
    image_formats: tuple[str, ...]
    targets: tuple[str, ...]
    stored_size: Size | None
    """None where the stored images differ in size."""
    resize_to: Size | None
    """None where each image keeps its stored size until it is cropped."""
    crop_to: Size | None
    output_size: Size
    inception_crop: bool
    flips: Flips
    quarter_turns: bool

    @property
    def mixes(self) -> bool:
        return bool(self.options.mixup or self.options.cutmix)

    @property
    def kinds(self) -> list[Kind]:
        """Those of which a batch holds something."""
        return [kind for kind in self.schema.kinds if set(kind.targets) & set(self.targets)]

    @property
    def features(self) -> set[str]:
        """The only features that have to be parsed."""
        names = {"image", "index"}.union(
            *(kind.batch_features(self.targets) for kind in self.kinds)
        )
        if self.schema.label and self.training and self.options.balance != "none":
            names.add(self.schema.label.feature)
        if self.stored_size is None or not self.training:
            names.add("original_size")
        return names


def make_feed(prepared: Prepared, options: Preprocess | None, *, training: bool) -> Feed:
    options = Preprocess() if options is None else options
    if not isinstance(options, Preprocess):
        raise UsageError(
            f"preprocess must be a Preprocess, not {options!r}. "
            "A function of your own goes in Preprocess(hook=...)."
        )
    schema, config = prepared.schema, prepared.config
    if schema is None or config is None:
        raise UsageError(f"{prepared.full_name} was imported, so the pipelines cannot feed it.")
    targets = _targets(prepared.name, schema, options)
    defaults = Preprocess(**schema.traits.augmentation) if options.augment else Preprocess()
    spatial = any(kind.SPATIAL and set(kind.targets) & set(targets) for kind in schema.kinds)
    # The first release's folders do not list them.
    formats = prepared.manifest.summary.get("image_formats") or [
        getattr(schema.features["image"], "encoding_format", "")
    ]

    sizes = collections.Counter((row.height, row.width) for row in prepared.examples)
    if config.fixed_size:
        sizes = collections.Counter([config.fixed_size])
    # Taken from the whole dataset, so that every split and every host agrees.
    size = max(sizes, key=lambda size: (sizes[size], size))
    if options.image_size is not None:
        size = checks.height_and_width("image_size", options.image_size)
    crop = None
    if training and options.crop_size is not None:
        crop = checks.height_and_width("crop_size", options.crop_size)

    inception = (
        defaults.inception_crop if options.inception_crop is None else options.inception_crop
    )
    turns = defaults.quarter_turns if options.quarter_turns is None else options.quarter_turns
    return Feed(
        options=options,
        schema=schema,
        training=training,
        raw=config.raw,
        image_formats=tuple(formats),
        targets=targets,
        stored_size=next(iter(sizes)) if len(sizes) == 1 else None,
        resize_to=None if crop and options.image_size is None else size,
        crop_to=crop,
        output_size=crop or size,
        inception_crop=bool(training and inception and crop is None and not spatial),
        flips=(options.flips or defaults.flips or "none") if training else "none",
        quarter_turns=bool(training and turns),
    )


def _targets(name: str, schema: Schema, options: Preprocess) -> tuple[str, ...]:
    """By default the dataset's target, and every mask."""
    usual = [kind for kind in schema.kinds if kind is schema.target or kind.SPATIAL]
    targets = options.asked_targets or tuple(t for kind in usual for t in kind.default_targets)
    offered = {target: kind for kind in schema.kinds for target in kind.targets}
    for target in targets:
        checks.one_of(f"A target of {name}", target, offered)
    if any(offered[target].SPATIAL for target in targets):
        labels_only = {
            "inception_crop": options.inception_crop,
            "central_crop": options.central_crop < 1,
            "mixup": options.mixup,
            "cutmix": options.cutmix,
        }
        for option in (option for option, asked in labels_only.items() if asked):
            raise UsageError(
                f"{option} works only with targets='label', and the targets are {targets}. "
                "To crop masks with the image, use crop_size."
            )
    if options.one_hot and "label" not in targets:
        raise UsageError(f"one_hot applies to the 'label' target, and the targets are {targets}.")
    return targets
