"""How a dataset's stored values become the levels that jitter, a transform and scaling work on."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Literal

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.no_data import where_missing
from sartorius_cassava_datasets.pipeline.color_constants import offset_and_divisor
from sartorius_cassava_datasets.pipeline.contents import Contents
from sartorius_cassava_datasets.pipeline.preprocess import ChannelStatistics, Preprocess
from sartorius_cassava_datasets.pipeline.windows import Ramp, Windows, ramps_of
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted, listed

IMAGE_RANGE = "image/range"
"""Under this key, a tile's record has the `value_range` of its whole image."""

NOT_FINITE = (
    "An imported image holds NaN or an infinity, which these batches could not mark. With "
    "Preprocess(scaling='dataset'), or a window, they become 0 and `valid_pixels` marks them."
)


@dataclasses.dataclass(frozen=True)
class Levels:
    """What both feeds and `predict` do to one dataset's values."""

    rule: Literal["bytes", "range", "windows", "values"]
    """Stored bytes, each image's own range, or windows, all as 0 to 255; or the stored values."""
    scaling: str | ChannelStatistics
    standardises: bool
    """Whether `scaling` is by the dataset's own mean and deviation, or by given ones."""
    windows: Windows
    channels: int
    """After the windows, and before `rgb`."""
    features: tuple[str, ...]
    """What the windows need of a record beside its image."""
    no_data: float | None
    may_lack: bool
    """Whether an image may have missing values, which batches then mark."""
    is_plain: bool
    """Whether a stored 0 is black, and black is the padding, so that zeros can pad at any step."""

    @property
    def gives_bytes(self) -> bool:
        """Whether batches hold uint8."""
        return self.scaling == "none" and self.rule != "values"

    def offset_and_divisor(self, channels: int) -> tuple[np.ndarray, np.ndarray]:
        """A level becomes (level - offset) / divisor. Each is one float32, or one a channel."""
        if isinstance(self.scaling, str):
            return offset_and_divisor(self.scaling, channels)
        if len(self.scaling.mean) not in (1, channels):
            raise UsageError(
                f"scaling has a mean for {counted(len(self.scaling.mean), 'channel')}, and the "
                f"images have {channels} when they are scaled. Give one for each, or one for all."
            )
        terms = np.array([self.scaling.mean, self.scaling.std])
        terms = (terms if self.rule == "values" else 255 * terms).astype(np.float32)
        if len(self.scaling.mean) == 1:
            return np.asarray(terms[0, 0]), np.asarray(terms[1, 0])
        return terms[0], terms[1]

    def ramps(self, record: Example) -> list[Ramp]:
        """The windows on this record's stored values."""
        is_inverted = self.features and record["inverted"]
        return ramps_of(self.windows, float(record["mirror"]) if is_inverted else None)


def levels_of(contents: Contents, options: Preprocess) -> Levels:
    schema, is_imported = contents.schema, contents.stored_keys is not None
    standardises = options.scaling == "dataset" or isinstance(options.scaling, ChannelStatistics)
    rule: Literal["bytes", "range", "windows", "values"] = "range"
    if options.windows:
        rule = "windows"
    elif schema.dtype == np.uint8:
        rule = "bytes"
    elif standardises or (options.scaling == "none" and not (schema.is_picture or is_imported)):
        rule = "values"
    # Nothing is known of an import's gaps, so its usual batches have no key for them.
    is_usual_import = is_imported and rule == "range"
    may_lack = schema.can_lack_values and not is_usual_import
    starts_at_zero = rule in ("bytes", "range") and (schema.dtype.kind == "u" or is_imported)
    return Levels(
        rule=rule,
        scaling=options.scaling,
        standardises=standardises,
        windows=options.windows,
        channels=schema.channels * max(len(options.windows), 1),
        features=("inverted", "mirror") if options.windows and schema.has_inverted else (),
        no_data=schema.traits.no_data,
        may_lack=may_lack,
        is_plain=starts_at_zero and not may_lack and not standardises,
    )


def value_range(parts: Iterable[np.ndarray], no_data: float | None) -> np.ndarray:
    """Float32 (2,): what the rule "range" makes black and white in the image of these parts.

    Black is 0, or the lowest value if that is negative. Missing values do not count.
    """
    low, high = 0.0, -np.inf
    for part in parts:
        missing = where_missing(part, no_data)
        known = part if missing is None else part[~missing]
        if known.size:
            low, high = min(low, float(known.min())), max(high, float(known.max()))
    return np.array([low, max(low, high)], np.float32)


def check_options(contents: Contents, options: Preprocess, levels: Levels, training: bool) -> None:
    """Refuses what makes no sense for the dataset's pixels."""
    images, channels = f"the images of {contents.name}", levels.channels
    have = f"{images} have {channels}{' after their windows' if levels.windows else ''}"
    is_imported = contents.stored_keys is not None
    if channels not in (1, 3):
        if options.scaling == "imagenet":
            raise UsageError(
                f"scaling='imagenet' needs 1 or 3 channels, and {have}. Give scaling='dataset', "
                "which scales each channel by its own mean and deviation."
            )
        if options.rgb and not is_imported:
            raise UsageError(
                f"rgb=True repeats one grey channel, and {have}. Leave it out, and give the model "
                f"{channels} input channels."
            )
    if isinstance(levels.scaling, ChannelStatistics):
        _check_statistics(levels.scaling, levels, 3 if options.rgb and channels == 1 else channels)
    if not training or not (options.color_jitter or options.stain_jitter):
        return
    jitter = "stain_jitter" if options.stain_jitter else "color_jitter"
    if options.stain_jitter and (contents.schema.channels != 3 or levels.windows):
        raise UsageError(
            f"stain_jitter needs colour: the stored red, green and blue, without a window. "
            f"Leave it out, since {images} have {counted(contents.schema.channels, 'channel')}"
            f"{' and a window' if levels.windows else ''}."
        )
    if channels not in (1, 3):
        raise UsageError(
            f"color_jitter changes saturation, which needs 1 or 3 channels, and {have}. For "
            "brightness and contrast alone, give a loader "
            "transform=albumentations.Compose([albumentations.RandomBrightnessContrast()])."
        )
    is_measured = contents.schema.dtype.kind != "u" and not is_imported
    if levels.rule == "values" or (levels.rule == "range" and is_measured):
        remedies = ["leave it out"] if is_measured else ["leave it out", "give scaling='unit'"]
        if not options.stain_jitter:
            remedies.append("say which they are with Preprocess(window=(centre, width))")
        raise UsageError(
            f"{jitter} clips pixels to black and white, and {images} hold measurements "
            f"({contents.schema.dtype}) that have neither: {listed(remedies, 'or')}."
        )


def _check_statistics(statistics: ChannelStatistics, levels: Levels, channels: int) -> None:
    levels.offset_and_divisor(channels)
    is_in_range = min(statistics.mean) >= 0 and max(*statistics.mean, *statistics.std) <= 1
    if levels.rule != "values" and not is_in_range:
        raise UsageError(
            "The mean and the deviation of 8-bit pixels and of windows lie between 0 and 1, unlike "
            f"those of {statistics}. Divide them by 255, or take them from scd.channel_statistics "
            "with this Preprocess's window."
        )
