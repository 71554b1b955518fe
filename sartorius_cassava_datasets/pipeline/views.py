"""Where one record's pixels go in a batch: resized, then cropped or padded, then oriented."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

import tensorflow as tf

from sartorius_cassava_datasets.geometry import placement
from sartorius_cassava_datasets.geometry import tensors as geometry
from sartorius_cassava_datasets.pipeline import colors, graph_decoding
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.tasks.protocols import Masked

SeedFor = Callable[[str], tf.Tensor]


@dataclasses.dataclass
class View:
    """One example's random draws, and the geometry that its image and its targets share.

    A part enters the graph when it is first used, so that use may not be within a `tf.cond`.
    """

    record: Example
    feed: Feed
    seed_for: SeedFor
    """`seed_for(purpose)` gives this example's seed for one use."""

    def __post_init__(self) -> None:
        self.options, self.size = self.feed.options, self.feed.output_size
        self.one_hot = self.options.one_hot or self.feed.mixes
        self._masks: dict[str, tf.Tensor] = {}

    @functools.cached_property
    def orientation(self) -> geometry.Orientation:
        feed, seed = self.feed, self.seed_for("orientation")
        return geometry.random_orientation(feed.flips, feed.quarter_turns, self.size, seed)

    @property
    def stains(self) -> tf.Tensor | None:
        strength = self.feed.training and self.options.stain_jitter
        return colors.draw_stains(strength, self.seed_for("stain")) if strength else None

    @property
    def colors(self) -> tf.Tensor | None:
        strength, channels = (
            self.feed.training and self.options.color_jitter,
            self.feed.schema.channels,
        )
        return colors.draw_colors(strength, channels, self.seed_for("color")) if strength else None

    @functools.cached_property
    def inception_window(self) -> tuple[tf.Tensor | None, tf.Tensor]:
        """The ratio that a JPEG is decoded at, and the window of what is decoded."""
        area, seed = self.options.min_crop_area, self.seed_for("crop")
        window = geometry.inception_window(self.source_size, area, seed)
        return graph_decoding.scale_window(window, self.feed)

    @property
    def source_size(self) -> tf.Tensor:
        """That of `pixels`."""
        if self.feed.crops_while_decoding:
            return graph_decoding.jpeg_size(self.record, self.feed)
        return graph_decoding.size_of(self.pixels)

    @functools.cached_property
    def pixels(self) -> tf.Tensor:
        """The image before any resizing."""
        image = graph_decoding.decode_image(self.record, self.feed)
        if self.feed.training or self.options.central_crop == 1:
            return image
        window = geometry.central_window(graph_decoding.size_of(image), self.options.central_crop)
        return geometry.cut(image, window)

    @property
    def frame(self) -> tf.Tensor:
        return tf.constant([self.feed.tile] * 2) if self.feed.tile else self.record["original_size"]

    @functools.cached_property
    def resized(self) -> tf.Tensor:
        feed = self.feed
        if feed.resize_to and self.options.fit == "stretch":
            size = tf.constant(feed.resize_to)
        else:
            size = self.source_size
        if feed.resize_to and self.options.fit == "pad":
            enlarge = self.options.image_size is not None
            size = tf.stack(placement.fitted_size(size, feed.resize_to, enlarge, tf.clip_by_value))
        if jitter := feed.scale_jitter:
            factor = tf.random.stateless_uniform([], self.seed_for("scale"), 1 - jitter, 1 + jitter)
            size = tf.maximum(tf.cast(tf.round(tf.cast(size, tf.float32) * factor), tf.int32), 1)
        return size

    @functools.cached_property
    def _filled(self) -> tf.Tensor:
        """The part of `resized` that is not a tile's padding."""
        if not self.feed.tile:
            return self.resized
        return placement.covered(self.record["window"][2:], self.feed.tile, self.resized)

    @functools.cached_property
    def corner(self) -> tf.Tensor:
        if not self.feed.crop_to and not self.feed.scale_jitter:
            return tf.constant([0, 0])
        corner = geometry.random_corner(self._filled, self.size, self.seed_for("crop"))
        if (task := self.feed.foreground_task) is None:
            return corner
        mask = self._without_void(task, self._resized_mask(task.mask_feature))
        chance, seed = self.feed.foreground_chance, self.seed_for("foreground")
        return geometry.foreground_corner(mask, self._filled, self.size, chance, corner, seed)

    @functools.cached_property
    def extent(self) -> tf.Tensor:
        """The height and width of what is not padding."""
        return tf.minimum(self._filled - self.corner, self.size)

    def image(self) -> tf.Tensor:
        image = self.pixels
        if self.feed.resizes_unevenly:
            image = geometry.resample(image, self.resized, self.corner, self.size)
        else:
            if self.feed.resize_to:
                image = geometry.resize_image(image, self.feed.resize_to)
            if self.feed.crop_to:
                image = geometry.crop(image, self.corner, self.size)
        return geometry.orient(image, self.orientation)

    def _resized_mask(self, name: str) -> tf.Tensor:
        mask = graph_decoding.decode(self.record, name, self.feed)
        if self.feed.resizes_unevenly:
            return geometry.resize_mask(mask, (self.resized[0], self.resized[1]))
        return geometry.resize_mask(mask, self.feed.resize_to) if self.feed.resize_to else mask

    def mask(self, name: str) -> tf.Tensor:
        """Void pixels become 0, since a loss refuses a number that is no class at any weight."""
        task = next((task for task in self.feed.masked_tasks if task.mask_feature == name), None)
        mask = self._placed_mask(name)
        return self._without_void(task, mask) if task else mask

    @property
    def mirrored(self) -> tf.Tensor:
        return geometry.is_mirrored(self.orientation)

    def points(self, fractions: tf.Tensor) -> tf.Tensor:
        return geometry.place_points(
            fractions, self.resized, self.corner, self.size, self.orientation
        )

    def valid_pixels(self) -> tf.Tensor:
        """0 at padding and at void pixels."""
        valid = self._unpadded_pixels()
        for task in self.feed.masked_tasks:
            if task.has_void:
                void = self._void(task, self._placed_mask(task.mask_feature))
                valid *= tf.cast(~void, tf.uint8)
        return valid

    def _void(self, task: Masked, mask: tf.Tensor) -> tf.Tensor:
        return task.void_tensor(self.record | {task.mask_feature: mask})

    def _without_void(self, task: Masked, mask: tf.Tensor) -> tf.Tensor:
        return mask * tf.cast(~self._void(task, mask), mask.dtype) if task.has_void else mask

    def _placed_mask(self, name: str) -> tf.Tensor:
        if name not in self._masks:
            self._masks[name] = self._place_mask(name)
        return self._masks[name]

    def _place_mask(self, name: str) -> tf.Tensor:
        mask = self._resized_mask(name)
        if self.feed.crop_to or self.feed.resizes_unevenly:
            mask = geometry.crop(mask, self.corner, self.size)
        return geometry.orient(mask, self.orientation)

    def _unpadded_pixels(self) -> tf.Tensor:
        return geometry.oriented_rectangle(self.extent, self.size, self.orientation)
