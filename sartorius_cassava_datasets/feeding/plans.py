"""A user's `Preprocess`, with every open choice settled for one dataset and one purpose."""

from __future__ import annotations

import collections
import dataclasses
from typing import TYPE_CHECKING

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.feeding.preprocess import Flips, Preprocess, Target

if TYPE_CHECKING:
    from sartorius_cassava_datasets.building.competition import Competition
    from sartorius_cassava_datasets.store.prepared import Prepared

Size = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Defaults:
    """What a competition's feeding.py declares as `DEFAULTS`."""

    targets: tuple[Target, ...]
    other_targets: tuple[Target, ...] = ()
    """Offered, but only made when asked for."""
    inception_crop: bool = False
    flips: Flips = "none"
    quarter_turns: bool = False


@dataclasses.dataclass(frozen=True)
class Plan:
    options: Preprocess
    competition: Competition
    training: bool
    raw: bool
    targets: tuple[Target, ...]
    stored_size: Size | None
    """None where the stored images differ in size."""
    resize_to: Size | None
    """None where each image keeps its stored size until it is cropped."""
    crop_to: Size | None
    output_size: Size
    inception_crop: bool
    flips: Flips
    quarter_turns: bool
    max_instances: int

    @property
    def class_count(self) -> int:
        return len(self.competition.class_names)

    @property
    def mixes(self) -> bool:
        return bool(self.options.mixup or self.options.cutmix)

    @property
    def mask_features(self) -> tuple[str, ...]:
        """The stored masks to decode. A mask comes free with an instance map."""
        return tuple(name for name in ("instance_map", "mask") if name in self.targets)[:1]

    @property
    def features(self) -> set[str]:
        """The only features that have to be parsed."""
        names = {"image", "index", *self.mask_features}
        if "label" in self.targets or (self.training and self.options.balance != "none"):
            names.add(self.competition.class_feature)
        if "instances" in self.targets:
            names |= {"instances", "original_size", self.competition.class_feature}
        if self.stored_size is None or not self.training:
            names.add("original_size")
        return names


def make_plan(prepared: Prepared, options: Preprocess | None, *, training: bool) -> Plan:
    options = Preprocess() if options is None else options
    if not isinstance(options, Preprocess):
        raise UsageError(
            f"preprocess must be a Preprocess, not {options!r}. "
            "A function of your own goes in Preprocess(hook=...)."
        )
    competition, config = prepared.competition, prepared.config
    assert competition is not None and config is not None
    defaults = _defaults(competition)
    targets = _targets(competition, defaults, options)
    if not options.augment:
        defaults = Defaults(defaults.targets)

    sizes = collections.Counter((row.height, row.width) for row in prepared.examples)
    if config.size is not None:
        sizes = collections.Counter([(config.size, config.size)])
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
    return Plan(
        options=options,
        competition=competition,
        training=training,
        raw=config.raw,
        targets=targets,
        stored_size=next(iter(sizes)) if len(sizes) == 1 else None,
        resize_to=None if crop and options.image_size is None else size,
        crop_to=crop,
        output_size=crop or size,
        inception_crop=training and inception and crop is None,
        flips=(options.flips or defaults.flips) if training else "none",
        quarter_turns=training and turns,
        max_instances=_instance_limit(prepared, options) if "instances" in targets else 0,
    )


def _defaults(competition: Competition) -> Defaults:
    if part := competition.part("feeding"):
        return part.DEFAULTS
    if "mask" in competition.mask_features:
        return Defaults(targets=("mask",), other_targets=("label",))
    return Defaults(targets=("label",))


def _targets(
    competition: Competition, defaults: Defaults, options: Preprocess
) -> tuple[Target, ...]:
    targets = options.asked_targets or defaults.targets
    for target in targets:
        offered = defaults.targets + defaults.other_targets
        checks.one_of(f"A target of {competition.name}", target, offered)
    if set(targets) != {"label"}:
        labels_only = {
            "inception_crop": options.inception_crop,
            "central_crop": options.central_crop < 1,
            "mixup": options.mixup,
            "cutmix": options.cutmix,
        }
        for name in (name for name, asked in labels_only.items() if asked):
            raise UsageError(
                f"{name} works only with targets='label', and the targets are {targets}. "
                "To crop masks with the image, use crop_size."
            )
    if options.one_hot and "label" not in targets:
        raise UsageError(f"one_hot applies to the 'label' target, and the targets are {targets}.")
    return targets


def _instance_limit(prepared: Prepared, options: Preprocess) -> int:
    most = int(prepared.manifest.summary["max_instances"])
    limit = int(options.max_instances or max(most, 1))
    if limit < most and not options.drop_extra_instances:
        raise UsageError(
            f"max_instances is {limit}, but an image of {prepared.name} has {most}. Raise it, "
            "leave it out, or set drop_extra_instances=True to keep the largest and have the rest "
            "counted in `num_dropped`."
        )
    return limit
