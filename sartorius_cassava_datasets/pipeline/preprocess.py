"""What a user may ask of a pipeline. docs/pipelines.md explains each field at length."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.windows import GivenWindows, Windows, checked_windows
from sartorius_cassava_datasets.tasks.boxes.image_boxes import BOX_FORMATS, BoxFormat

Scaling = Literal["none", "unit", "centered", "imagenet", "dataset"]
Flips = Literal["none", "horizontal", "both"]
Balance = Literal["none", "weights", "sampling"]
Fit = Literal["stretch", "pad"]
WeightsFor = Literal["any", "pixels", "images"]
Example = dict[str, Any]
Hook = Callable[[Example, Any], Example]


@dataclasses.dataclass(frozen=True)
class ChannelStatistics:
    """A mean and a deviation for each channel, or one for all, as `Preprocess(scaling=)` takes.

    For 8-bit pixels and for windows they lie between 0 and 1. Others are in the stored units.
    """

    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        try:
            mean, std = np.atleast_1d(np.array(self.mean, float), np.array(self.std, float))
        except (TypeError, ValueError):
            mean = std = np.empty(0)
        limits = np.finfo(np.float32)
        is_paired = mean.ndim == 1 and mean.size and mean.shape == std.shape
        if not (is_paired and np.abs([mean, std]).max() <= limits.max and std.min() >= limits.tiny):
            raise UsageError(
                "ChannelStatistics takes a finite mean and a deviation above 0 for each channel, "
                f"not {self.mean!r:.80} and {self.std!r:.80}."
            )
        object.__setattr__(self, "mean", tuple(mean.tolist()))
        object.__setattr__(self, "std", tuple(std.tolist()))


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """How records become batches. None stands for the dataset's own default."""

    image_size: int | tuple[int, int] | None = None
    """The side, or (height, width), that images are resized to. None: the stored size."""
    scaling: Scaling | ChannelStatistics = "unit"
    """"none"; "unit": x / 255; "centered": (x - 128) / 128; or by a mean and a deviation:
    ImageNet's, the training folds' ("dataset"), or those given."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    rgb: bool = False
    """Repeat a grey image in three channels, for pretrained models."""

    targets: str | tuple[str, ...] | None = None
    """What a batch holds beside the image. `as_supervised` yields the first."""
    one_hot: bool = False
    max_instances: int | None = None
    """Rows of boxes or instances. None: the most that any image of the dataset has."""
    drop_extra_instances: bool = False
    """Allow a lower `max_instances`: the smallest go, and `num_dropped` counts them."""
    box_mask_size: int = 28

    augment: bool = True
    """False turns off the dataset's default augmentation; what is asked for below still applies."""
    inception_crop: bool | None = None
    min_crop_area: float = 0.08
    """The least part of the image that an Inception crop keeps."""
    crop_size: int | tuple[int, int] | None = None
    """Train on random crops of this size, unscaled. Evaluation still sees whole images."""
    flips: Flips | None = None
    quarter_turns: bool | None = None
    color_jitter: float = 0.0
    """Brightness, contrast and saturation are each multiplied by 1 plus or minus up to this."""
    mixup: float = 0.0
    """The alpha of MixUp's Beta distribution; 0 is off. Makes labels one-hot."""
    cutmix: float = 0.0
    """The alpha of CutMix's Beta distribution; 0 is off. Makes labels one-hot."""
    balance: Balance = "none"
    """Even out the classes in training, by a `weight` for each example or by resampling."""

    central_crop: float = 1.0
    """Evaluate on this part of each side, such as 0.875."""

    hook: Hook | None = None
    """`hook(example, seed)` returns the training example to batch, using TensorFlow ops."""
    eval_hook: Hook | None = None
    """The same for evaluation, where the seed depends on the example's `index` alone."""

    fit: Fit = "stretch"
    """"pad" keeps the aspect, and fills the bottom and right with pixels that have no weight."""
    foreground: float | None = None
    """The share of training crops or tiles that hold some mask. None leaves it to chance."""
    scale_jitter: float = 0.0
    """Scale by 1 plus or minus up to this, then crop or pad back to the same size."""
    stain_jitter: float = 0.0
    """Haematoxylin, eosin and DAB are each scaled and shifted by up to this; 0.05 is usual."""
    weights_for: WeightsFor = "any"
    """Shapes the supervised weights of masks for a loss with a value a pixel, or an image."""

    inputs: tuple[str, ...] = ()
    """Kept columns, by name or pattern, that batches hold and that a model gets with the image."""
    trusted_inputs: tuple[str, ...] = ()
    """Those of `inputs` that are truly known beforehand, however well they tell the target."""

    box_format: BoxFormat = "yxyx"
    """How a batch writes its boxes, in pixels of its image."""
    min_box_visibility: float = 0.1
    """A box is dropped if less of it than this shows, unless it fills as much of the image."""
    mosaic: float = 0.0
    """The share of training images that are made of four. For boxes, in the loader."""

    window: GivenWindows | None = None
    """DICOM's (centre, width), or several: each makes a channel of every stored one."""

    def __post_init__(self) -> None:
        self._normalise()
        for name in ("image_size", "crop_size"):
            if getattr(self, name) is not None:
                checks.height_and_width(name, getattr(self, name))
        if not isinstance(self.scaling, ChannelStatistics):
            checks.one_of("scaling", self.scaling, get_args(Scaling))
        checks.one_of("dtype", self.dtype, ("float32", "bfloat16"))
        checks.one_of("flips", self.flips, (None, *get_args(Flips)))
        checks.one_of("balance", self.balance, get_args(Balance))
        checks.one_of("fit", self.fit, get_args(Fit))
        checks.one_of("box_format", self.box_format, BOX_FORMATS)
        checks.number("min_box_visibility", self.min_box_visibility, 1)
        checks.number("mosaic", self.mosaic, 1)
        if self.mosaic and (self.inputs or self.balance != "none"):
            raise UsageError(
                "mosaic joins four images, each with its own inputs and class. Use it without "
                "inputs and balance."
            )
        checks.one_of("weights_for", self.weights_for, get_args(WeightsFor))
        for name in ("rgb", "one_hot", "drop_extra_instances", "augment"):
            checks.one_of(name, getattr(self, name), (True, False))
        for name in ("inception_crop", "quarter_turns"):
            checks.one_of(name, getattr(self, name), (None, True, False))
        if not all(isinstance(target, str) for target in self.asked_targets):
            raise UsageError(f"targets are names, such as 'label' or 'mask', not {self.targets!r}.")
        if self.max_instances is not None:
            whole_number("max_instances", self.max_instances, 1)
        whole_number("box_mask_size", self.box_mask_size, 1)
        checks.number("min_crop_area", self.min_crop_area, 1, positive=True)
        checks.number("central_crop", self.central_crop, 1, positive=True)
        checks.number("color_jitter", self.color_jitter, 1)
        checks.number("scale_jitter", self.scale_jitter, 0.9)
        checks.number("stain_jitter", self.stain_jitter, 1)
        if self.foreground is not None:
            checks.number("foreground", self.foreground, 1)
        checks.number("mixup", self.mixup)
        checks.number("cutmix", self.cutmix)
        for name in ("hook", "eval_hook"):
            if getattr(self, name) is not None and not checks.takes_two(getattr(self, name)):
                raise UsageError(f"{name} must be a function of (example, seed).")
        if self.targets == ():
            raise UsageError("targets is empty. Name at least one, or leave it out.")
        if self.scaling == "none" and self.dtype != "float32":
            raise UsageError(
                f"scaling='none' gives uint8 or float32, not {self.dtype}. Change one of them."
            )
        if self.inception_crop and self.crop_size is not None:
            raise UsageError("inception_crop and crop_size are two kinds of crop. Choose one.")
        if self.inception_crop and (self.scale_jitter or self.foreground is not None):
            raise UsageError("inception_crop works with neither scale_jitter nor foreground.")
        if self.balance == "sampling" and self.foreground is not None:
            raise UsageError(
                "balance='sampling' and foreground both choose an epoch's examples. "
                "Use balance='weights' beside foreground."
            )

    def _normalise(self) -> None:
        """Lists, as JSON and YAML give them, become tuples; a library's dtype becomes its name."""
        for name in ("image_size", "crop_size", "targets"):
            if isinstance(getattr(self, name), list):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        for name in ("inputs", "trusted_inputs"):
            object.__setattr__(self, name, _column_names(name, getattr(self, name)))
        object.__setattr__(self, "window", checked_windows(self.window) or None)
        given: object = self.scaling
        if isinstance(given, Mapping) and given.keys() == {"mean", "std"}:
            object.__setattr__(self, "scaling", ChannelStatistics(**given))
        name = getattr(self.dtype, "name", None) or getattr(self.dtype, "__name__", self.dtype)
        object.__setattr__(self, "dtype", name)

    @property
    def windows(self) -> Windows:
        return checked_windows(self.window)

    @property
    def asked_targets(self) -> tuple[str, ...]:
        if self.targets is None:
            return ()
        return self.targets if isinstance(self.targets, tuple) else (self.targets,)


def _column_names(field: str, given: object) -> tuple[str, ...]:
    """One name, or any sequence of them, such as a DataFrame's `columns`."""
    if given is None:
        return ()
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"{field} are names of columns, such as ('age', 'sex'), not {given!r:.80}."
        )
    texts = list(map(str, names))
    # A set has another order in each process.
    return tuple(sorted(texts) if isinstance(given, set | frozenset) else texts)
