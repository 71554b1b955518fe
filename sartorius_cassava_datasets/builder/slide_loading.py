"""Turns a light example into an opened slide, with its masks as runs. No level is held whole."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder import example_loading
from sartorius_cassava_datasets.builder.example_loading import InvalidExample
from sartorius_cassava_datasets.builder.listing import HAS_TRUTH
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.mask_bands import runs_of_files
from sartorius_cassava_datasets.geometry.placement import (
    MAX_SLIDE_TILES,
    Resolution,
    Size,
    check_tile_count,
)
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.geometry.scaled_slides import level_size_near
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.handles import Deferred, File, Handle
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.refusals import Unsupported, unreadable
from sartorius_cassava_datasets.io.slides import Slide, is_cheap_to_open, opened_slide
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example

_GIVE_SCALE = (
    "Give --pixel-size (pixel_size=) in micrometres, as a number or a column, or choose "
    "'original_tile512'."
)
_REMOTE_FILES_TO_MEASURE = 2


@contextlib.contextmanager
def slide_faults(handle: Handle) -> Iterator[None]:
    """`at_fault` for a file that is read inside the block, and so may raise OSError too."""
    with example_loading.at_fault(handle):
        try:
            yield
        except OSError as error:
            raise InvalidExample(handle, unreadable(error)) from None


@contextlib.contextmanager
def opened_example(unloaded: Example, schema: Schema) -> Iterator[tuple[Slide, Example]]:
    """Gives the slide, and the example with its size and scale. Raises InvalidExample."""
    handle = unloaded["image"]
    with contextlib.ExitStack() as stack:
        with slide_faults(handle):
            is_one_file = isinstance(handle, Handle)
            slide = stack.enter_context(opened_slide(handle)) if is_one_file else None
            if slide is None or (slide.why_no_picture and np.prod(slide.size) <= MAX_PIXELS):
                slide = _whole_image(unloaded, schema)
            _check_fits(slide, unloaded, schema)
        example = {**unloaded, "original_size": slide.size}
        if "pixel_size" in schema.features and not (unloaded.get("pixel_size") or 0) > 0:
            example["pixel_size"] = slide.pixel_size or -1.0
        yield slide, example


def _whole_image(unloaded: Example, schema: Schema) -> Slide:
    """An ordinary picture among slides."""
    alone = {"image": unloaded["image"], HAS_TRUTH: False}
    image, _ = example_loading.load_pixels(alone, schema, example_loading.read_contents(alone))
    if image.orientation and unloaded[HAS_TRUTH] and Masked.among(schema.tasks):
        raise Unsupported(
            "the image has an orientation tag, and nothing tells which way round its mask is",
            "Save it without the tag, turned so that the image and its annotation line up.",
        )
    return Slide.of(image.pixels)


def _check_fits(slide: Slide, example: Example, schema: Schema) -> None:
    slide.check_picture()
    if slide.colours > schema.channels or slide.dtype.itemsize > schema.dtype.itemsize:
        raise Unsupported(
            f"the slide has {slide.colours} channels of {slide.dtype}, and the dataset only "
            f"{schema.channels} of {schema.dtype}",
            "Save it as the other slides are.",
        )
    stated = example.get("original_size")
    if stated is not None and tuple(stated) != slide.size:
        raise Unsupported(
            f"the image is {slide.size[1]} wide and {slide.size[0]} high, but it is said to be "
            f"{stated[1]} wide and {stated[0]} high",
            "Restore the original image or correct the size.",
        )


def slide_size(slide: Slide, example: Example, config: Config) -> Size:
    """The slide's size in a config. Raises Unsupported if that cannot hold it."""
    resolution, pixel_size = config.resolution, example.get("pixel_size")
    if resolution.micrometres and not (pixel_size or 0) > 0:
        problem = f"the file does not give its scale, so it cannot be scaled to {resolution.name}"
        raise Unsupported(problem, _GIVE_SCALE)
    try:
        scaled = resolution.scaled_size(slide.size, pixel_size, whole=not config.tile)
        if config.tile:
            check_tile_count(scaled, config.tile, MAX_SLIDE_TILES)
    except ValueError as error:
        remedy = "Choose a coarser scale or larger tiles."
        if not config.tile:
            in_tiles = resolution if resolution.micrometres else Resolution()
            remedy = f"Choose tiles, as in '{in_tiles.name}_tile512', or 'max1024px'."
        raise Unsupported(str(error), remedy) from None
    return level_size_near(slide, scaled) if resolution.micrometres else scaled


def check_slides(
    examples: Sequence[Example], schema: Schema, configs: Sequence[Config], skip_bad: bool
) -> None:
    """Refuses, before the work, truth that slides cannot have and a config that cannot hold one."""
    if not schema.is_picture or schema.can_lack_values:
        raise UsageError(
            "Slides are grey or RGB, of 8 or 16 bits, and have no no-data value. For other pixels, "
            "leave out SLIDES and MIN_TISSUE."
        )
    if not 0 <= (schema.traits.min_tissue or 0) <= 1:
        raise UsageError(f"MIN_TISSUE is a share from 0 to 1, not {schema.traits.min_tissue}.")
    held = {task.feature for task in Masked.among(schema.tasks)}
    if others := [name for name in schema.masks if name not in held]:
        raise UsageError(
            f"A slide's truth is labels, values, boxes, masks or class maps, and {others[0]!r} "
            "holds objects or fractions. Leave out --instances (instances=), so that objects "
            "are joined into one mask, or use boxes."
        )
    local = [example for example in examples if is_cheap_to_open(example["image"])]
    for unloaded in local or examples[:_REMOTE_FILES_TO_MEASURE]:
        with contextlib.suppress(InvalidExample), opened_example(unloaded, schema) as opened:
            for config in configs:
                try:
                    slide_size(*opened, config)
                except Unsupported as error:
                    if not (skip_bad and error.remedy == _GIVE_SCALE):
                        raise UsageError(
                            f"{config.name!r} cannot hold the slide "
                            f"{quoted(unloaded['image_id'])}: {error}. {error.remedy}"
                        ) from None


class _Unread(Sequence[bytes]):
    """The contents of a deferred value's files, which are read only if it asks for them."""

    def __init__(self, files: Sequence[File]) -> None:
        self._files = files

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, number: int) -> bytes:  # type: ignore[override]
        with slide_faults(self._files[number]):
            return self._files[number].read_bytes()


def complete_slide(example: Example, schema: Schema) -> Example:
    """What `complete` gives, but with each mask as a `RunMask`."""
    size, whole = example["original_size"], dict(example)
    for name, value in example.items():
        if isinstance(value, Deferred):
            whole[name] = value.function(size, _Unread(value.files), *value.arguments)
    for name in schema.masks:
        feature, mask = schema.features[name], whole.get(name)
        if isinstance(mask, Handle):
            with slide_faults(mask):
                whole[name] = _mask_of_file(mask, size, feature)
        elif mask is not None:
            whole[name] = RunMask.of(mask)
        elif name == "mask" and "runs" in whole:
            runs = rle.checked(whole["runs"], size[0] * size[1])
            whole[name] = RunMask.of_runs(size, schema.traits.order, runs)
        else:
            whole[name] = RunMask.empty(size, feature.shape[-1] or 3)
    for task in schema.stored_tasks:
        whole.update(task.complete(whole, size))
    return whole


def _mask_of_file(handle: Handle, size: Size, feature: tfds.features.FeatureConnector) -> RunMask:
    def declared(bands: list[np.ndarray]) -> np.ndarray:
        return example_loading.as_declared(bands[0], feature)

    with opened_slide(handle) as slide:
        if slide is not None and not slide.is_turned:
            return runs_of_files([slide], size, declared)
    mask = example_loading.load_mask_file(handle, handle.read_bytes(), feature)
    return runs_of_files([Slide.of(mask)], size, declared)
