"""Where one record's pixels go in the loader's batch: resized, cropped or padded, then oriented."""

from __future__ import annotations

import math
import random
from collections.abc import Callable

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window, covered, fitted_size
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.pipeline import pixels
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE
from sartorius_cassava_datasets.pipeline.pixels import Reflections, UnscaledImage
from sartorius_cassava_datasets.pipeline.record_reader import DecodedRecord
from sartorius_cassava_datasets.pipeline.user_transform import SeededTransform
from sartorius_cassava_datasets.pipeline.windows import apply_ramps
from sartorius_cassava_datasets.tasks.protocols.batching import TransformedBoxes
from sartorius_cassava_datasets.tasks.protocols.storing import Masked

_INCEPTION_TRIES = 100
_EMPTY_CROP_TRIES = 8


class PlacedExample:
    """One example's random draws, and the geometry that its image and its targets share.

    It is the `ArrayView` that tasks get. Its draws depend on sizes and masks alone, so never on
    what a cache holds.
    """

    def __init__(self, record: DecodedRecord, feed: Feed, draws: random.Random) -> None:
        self._source, self._feed, self._draws = record, feed, draws
        self.record, self.options, self.size = record.values, feed.options, feed.output_size
        self.one_hot = self.options.one_hot or feed.mixes
        self.transformed_boxes: TransformedBoxes | None = None
        self._masks: dict[str, np.ndarray] = {}
        self._origins: np.ndarray | None = None
        self._window: Window | None = None
        self._has_gaps = False
        self._missing: np.ndarray | None = None
        """Once the image is in place: bool (height, width, 1), if some pixels lack values."""
        self._unpadded_size: Size | None = None
        """That of a transformed image, where the transform was not asked where the padding went."""
        self.resized = self._filled = self.size
        self.corner = (0, 0)
        self._place()

    def _place(self) -> None:
        feed, record, draws = self._feed, self._source, self._draws
        self._reflections = self._draw_reflections()
        if feed.inception_crop:
            size = self._tile_extent if feed.tile and not feed.levels.is_plain else record.size
            self._window = _inception_window(size, self.options.min_crop_area, draws)
            return
        if not feed.training and self.options.central_crop < 1:
            self._window = _central_window(record.size, self.options.central_crop)
        self.resized = self._filled = self._draw_size()
        if feed.tile:  # The rest is the tile's padding.
            top, left, *whole = self._window or (0, 0, *record.size)
            shown = zip(self._tile_extent, (top, left), whole, self.resized, strict=True)
            height, width = (
                covered(_clip(end - start, 0, side), side, resized)
                for end, start, side, resized in shown
            )
            self._filled = height, width
        if feed.crop_to or feed.scale_jitter:
            self.corner = self._draw_corner()

    @property
    def _tile_extent(self) -> Size:
        """The height and width of the stored tile without its padding."""
        height, width = self.record["window"][2:].tolist()
        return height, width

    # Drawing

    def _draw_reflections(self) -> Reflections:
        """Evenly from all that the flips and turns can reach while keeping the size."""
        flips, turns = self._feed.flips, self._feed.quarter_turns
        if flips == "none" and not turns:
            return Reflections()
        bits = self._draws.getrandbits(3)
        x, y, swap = bits & 1 > 0, bits & 2 > 0, bits & 4 > 0
        if not turns:
            return Reflections(x, y and flips == "both")
        if self.size[0] != self.size[1]:
            return Reflections(x, x if flips == "none" else y)
        # An even number of reflections is a turn.
        return Reflections(x, x != swap if flips == "none" else y, swap)

    def _draw_size(self) -> Size:
        feed = self._feed
        height, width = self._window[2:] if self._window else self._source.size
        if feed.resize_to and self.options.fit == "stretch":
            height, width = feed.resize_to
        elif feed.resize_to:
            enlarge = self.options.image_size is not None
            height, width = fitted_size((height, width), feed.resize_to, enlarge, _clip)
        if feed.scale_jitter:
            factor = self._draws.uniform(1 - feed.scale_jitter, 1 + feed.scale_jitter)
            height, width = max(round(height * factor), 1), max(round(width * factor), 1)
        return height, width

    def _draw_corner(self) -> Size:
        """With `foreground`: around a pixel of the mask, or else where a few tries find none."""
        draws, (height, width) = self._draws, self.size
        last_y, last_x = max(self._filled[0] - height, 0), max(self._filled[1] - width, 0)
        y, x = draws.randint(0, last_y), draws.randint(0, last_x)
        if (task := self._feed.foreground_task) is None:
            return y, x
        mask = self._without_void(task, resize_mask(self.record[task.mask_feature], *self.resized))
        rows = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
        if draws.random() < self._feed.foreground_chance and len(rows):
            y = draws.choice(rows.tolist())
            x = draws.choice(np.flatnonzero(mask[y].any(axis=1)).tolist())
            return (
                draws.randint(_clip(y - height + 1, 0, last_y), min(y, last_y)),
                draws.randint(_clip(x - width + 1, 0, last_x), min(x, last_x)),
            )
        for _ in range(_EMPTY_CROP_TRIES):
            if not mask[y : y + height, x : x + width].any():
                break
            y, x = draws.randint(0, last_y), draws.randint(0, last_x)
        return y, x

    # The image

    def image(self, jpeg_ratios: list[int], may_defer: bool = False) -> UnscaledImage:
        """At the batch's size and channels, but not yet scaled. Call it before `valid_pixels`.

        With `may_defer`, an Inception crop may be left for `PixelScaler` to resize: OpenCV enlarges
        floats in half the time of bytes, and there are fewer pixels to flip and scale. So may the
        windows, which it applies in the same passes as the scaling.
        """
        feed, options, levels = self._feed, self.options, self._feed.levels
        # Jitter clips, and so must see the resized and windowed pixels.
        jitters = feed.training and (options.color_jitter or options.stain_jitter)
        may_defer = may_defer and not jitters and options.scaling != "none"
        if feed.inception_crop:
            image = self._inception_crop(jpeg_ratios)
            is_small = image.shape[0] * image.shape[1] < 2 * self.size[0] * self.size[1]
            is_plain = levels.is_plain and levels.channels <= pixels.MOST_OPENCV_CHANNELS
            if not (may_defer and is_small and is_plain):
                image = self._resize(image, self.size, pixels.resize_bilinear)
        else:
            image = self._cropped()
        image, blank = pixels.reflect(image, self._reflections), None
        if not levels.is_plain:
            is_whole = not self._has_gaps and self.extent == self.size
            if may_defer and is_whole and levels.channels == len(levels.windows) <= 4:
                repeats = 3 if options.rgb and levels.channels == 1 else 1
                return UnscaledImage(image, None, levels.ramps(self.record) * repeats)
            image, blank = self._as_levels(image)
        if feed.training and options.stain_jitter:
            image = pixels.jitter_stains(image, options.stain_jitter, self._draws)
        if feed.training and options.color_jitter:
            image = pixels.jitter_colors(image, options.color_jitter, self._draws)
        if levels.gives_bytes:
            image = pixels.to_uint8(image)
        return UnscaledImage(pixels.to_rgb(image) if options.rgb else image, blank)

    @property
    def has_missing(self) -> bool:
        """After `image`: whether it may show values that are missing."""
        return self._missing is not None

    def _as_levels(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Applies the windows, and puts 0 for padding and missing values. Adds what is blank."""
        levels = self._feed.levels
        if levels.windows:
            image = apply_ramps(image, levels.ramps(self.record), 255)
        elif levels.rule == "values":
            image = image.astype(np.float32, copy=False)
        padding = None if self.extent == self.size else self.unpadded() == 0
        if padding is not None:
            image = np.where(padding, 0, image)
        blank = padding if levels.standardises else None
        if self._has_gaps:
            missing = np.isnan(image)
            image, self._missing = np.where(missing, 0, image), missing.any(2, keepdims=True)
            blank = missing if blank is None else missing | blank
        return pixels.to_uint8(image) if levels.rule == "bytes" else image, blank

    def _decoded(self, ratio: int, rows: int | None) -> np.ndarray:
        image, levels = self._source.image(ratio, rows), self._feed.levels
        # An Inception crop lies within what the tile shows.
        if self._feed.tile and not levels.is_plain and not self._feed.inception_crop:
            image = pixels.extend_edges(image, self._tile_extent)
        if levels.may_lack and (marked := pixels.with_nan(image, levels.no_data)) is not None:
            image, self._has_gaps = marked, True
        if levels.rule == "range":
            return pixels.to_byte_scale(image, self.record.get(IMAGE_RANGE), levels.may_lack)
        return image

    def _resize(
        self, image: np.ndarray, size: Size, resize: Callable[[np.ndarray, Size], np.ndarray]
    ) -> np.ndarray:
        if self._has_gaps:
            return pixels.resize_around_gaps(image, size, resize)
        is_bytes = self._feed.levels.rule == "bytes"
        return resize(image if is_bytes else image.astype(np.float32, copy=False), size)

    def _inception_crop(self, ratios: list[int]) -> np.ndarray:
        assert self._window is not None
        top, left, height, width = self._window
        bottom, right, ratio = top + height, left + width, 1
        if len(ratios) > 1:
            spare = min(height // self.size[0], width // self.size[1])
            ratio = max(ratio for ratio in ratios if ratio <= max(spare, 1))
            top, left, bottom, right = (
                (n + ratio // 2) // ratio for n in (top, left, bottom, right)
            )
        return self._decoded(ratio, bottom)[top:bottom, left:right]

    def _cropped(self) -> np.ndarray:
        if self._window is None and self.resized == self._source.size:
            image = self._decoded(1, self.corner[0] + self.size[0])
        else:
            image = self._decoded(1, None)
            if self._window is not None:
                image = image[self._window.slices]
            is_plain = self._feed.levels.is_plain
            resize = pixels.resize_antialiased if is_plain else pixels.resize_values
            image = self._resize(image, self.resized, resize)
        return pixels.crop(image, self.corner, self.size)

    def transform(
        self, transform: SeededTransform, image: UnscaledImage, boxes: np.ndarray | None
    ) -> UnscaledImage:
        """Takes the image through the user's transform. From then on, masks and boxes follow it."""
        feed = self._feed
        names = [task.mask_feature for task in feed.masked_tasks] + list(feed.schema.masks)
        names = [name for name in dict.fromkeys(names) if name in self.record]
        if not feed.masked_tasks:
            names = []
        if boxes is None:
            needs_origins = len(names) > 1 or bool(names and feed.pads)
        else:
            needs_origins = bool(feed.masked_tasks or feed.has_valid_pixels)
        is_padded = feed.marks_no_data and self.extent != self.size
        follows_padding = is_padded or (needs_origins and (feed.pads or not names))
        result = transform(
            image,
            self._placed_mask(names[0]) if names else None,
            boxes,
            needs_origins=needs_origins or follows_padding or self.has_missing,
        )
        if not follows_padding:
            self._unpadded_size = result.image.values.shape[0], result.image.values.shape[1]
        self._origins, self.transformed_boxes = result.origins, result.boxes
        self._masks = {} if result.mask is None else {names[0]: result.mask}
        return result.image

    # The targets

    @property
    def extent(self) -> Size:
        """The height and width of what is not padding."""
        (height, width), (y, x) = self._filled, self.corner
        return min(height - y, self.size[0]), min(width - x, self.size[1])

    @property
    def frame(self) -> Size:
        if tile := self._feed.tile:
            return tile, tile
        height, width = self.record["original_size"].tolist()
        return height, width

    @property
    def shown(self) -> Window:
        corner, frame = np.array(self.corner), np.array(self.frame)
        end = np.minimum(corner + self.size, self.resized)
        low, high = corner * frame // self.resized, -(-end * frame // self.resized)
        return Window(*low.tolist(), *(high - low).tolist())

    @property
    def mirrored(self) -> bool:
        return sum(self._reflections) % 2 == 1

    def mask(self, name: str) -> np.ndarray:
        """Void pixels become 0, since a loss refuses a number that is no class at any weight."""
        mask = self._placed_mask(name)
        for task in self._feed.masked_tasks:
            if task.mask_feature == name:
                return self._without_void(task, mask)
        return mask

    def unpadded(self) -> np.ndarray:
        """Uint8 (height, width, 1), before any transform: 0 at padding."""
        unpadded = np.zeros((*self.size, 1), np.uint8)
        unpadded[: self.extent[0], : self.extent[1]] = 1
        return pixels.reflect(unpadded, self._reflections)

    def valid_pixels(self) -> np.ndarray:
        """0 at padding, at void pixels, and where any channel's value is missing."""
        tasks = [task for task in self._feed.masked_tasks if task.has_void]
        masks = [self._placed_mask(task.mask_feature) for task in tasks]
        if self._unpadded_size is None:
            valid = self._follow(self.unpadded())
        else:
            valid = np.ones((*self._unpadded_size, 1), np.uint8)
        if self._missing is not None:
            valid = valid * ~self._follow(self._missing)
        for task, mask in zip(tasks, masks, strict=True):
            valid = valid * ~task.void_pixels(self.record | {task.mask_feature: mask})
        return valid

    def points(self, fractions: np.ndarray) -> np.ndarray:
        return self._reflect_points(fractions * self.resized - self.corner)

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        corners = boxes.reshape(-1, 2, 2) * self.resized / self.frame - self.corner
        inside = np.minimum(self.size, np.subtract(self.resized, self.corner))
        corners = self._reflect_points(np.clip(corners, 0, inside))
        return np.sort(corners, axis=1).reshape(-1, 4)

    def orient(self, planes: np.ndarray) -> np.ndarray:
        mirror_x, mirror_y, swap = self._reflections
        planes = planes[..., :: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
        return planes.swapaxes(-1, -2) if swap else planes

    def origins(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self._origins is not None
        _, height, width = self._origins.shape
        y, x = self._origins[:, y.clip(0, height - 1), x.clip(0, width - 1)].astype(np.int64)
        is_outside, (mirror_x, mirror_y, swap) = y < 0, self._reflections
        if swap:
            y, x = x, y
        y = (self.size[0] - 1 - y if mirror_y else y) + self.corner[0]
        x = (self.size[1] - 1 - x if mirror_x else x) + self.corner[1]
        is_outside |= (y >= self.resized[0]) | (x >= self.resized[1])
        y = (2 * y + 1) * self.frame[0] // (2 * self.resized[0])
        x = (2 * x + 1) * self.frame[1] // (2 * self.resized[1])
        return np.where(is_outside, -1, y), np.where(is_outside, -1, x)

    def _reflect_points(self, points: np.ndarray) -> np.ndarray:
        mirror_x, mirror_y, swap = self._reflections
        points = np.where([mirror_y, mirror_x], self.size - points, points).astype(np.float32)
        return points[..., ::-1] if swap else points

    def _without_void(self, task: Masked, mask: np.ndarray) -> np.ndarray:
        return task.without_void(self.record | {task.mask_feature: mask}) if task.has_void else mask

    def _placed_mask(self, name: str) -> np.ndarray:
        if name not in self._masks:
            mask = resize_mask(self.record[name], *self.resized)
            mask = pixels.reflect(pixels.crop(mask, self.corner, self.size), self._reflections)
            self._masks[name] = self._follow(mask)
        return self._masks[name]

    def _follow(self, mask: np.ndarray) -> np.ndarray:
        """Moves a mask as the transform has moved the image."""
        if self._origins is None:
            return mask
        y, x = self._origins
        return mask[y, x] * (y >= 0)[..., None]


def _clip(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)


def _inception_window(size: Size, min_area: float, draws: random.Random) -> Window:
    """A random window of aspect 3/4 to 4/3, drawn as TensorFlow draws one; or the whole image."""
    height, width = size
    area = height * width
    for _ in range(_INCEPTION_TRIES):
        aspect = 3 / 4 + draws.random() * (4 / 3 - 3 / 4)
        tallest = min(height, int((width + 0.499) / aspect))
        shortest = min(math.ceil(math.sqrt(min_area * area / aspect)), tallest)
        rows = shortest + int(draws.random() * (tallest - shortest + 1))
        columns = round(rows * aspect)
        if rows * columns >= min_area * area:
            top = int(draws.random() * (height - rows + 1))
            return Window(top, int(draws.random() * (width - columns + 1)), rows, columns)
    return Window(0, 0, height, width)


def _central_window(size: Size, fraction: float) -> Window:
    # In float32, so that halves round as in the graph.
    height, width = (max(round(float(np.float32(n) * np.float32(fraction))), 1) for n in size)
    return Window((size[0] - height) // 2, (size[1] - width) // 2, height, width)
