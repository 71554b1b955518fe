"""Turns a light example into a whole one: its pixels, its masks, and what its tasks derive."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.geometric_features import has_coordinates
from sartorius_cassava_datasets.builder.listing import HAS_TRUTH
from sartorius_cassava_datasets.errors import Fault, UsageError
from sartorius_cassava_datasets.io.handles import (
    Blob,
    Channels,
    Deferred,
    File,
    Handle,
    array_of,
    files_of,
    handles_of,
)
from sartorius_cassava_datasets.io.image_values import (
    StoredPixels,
    check_channels,
    is_grey,
    load_as,
    picked_bands,
    read_image,
    stored_values,
)
from sartorius_cassava_datasets.io.images import LoadedImage, load_image, load_mask, orientation_tag
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.pixel_types import converted, is_picture
from sartorius_cassava_datasets.io.refusals import REPLACE, Unsupported, remedy_for, unreadable
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted

Contents = Mapping[Handle, bytes]

_REMOVE_TAG = "Save it without the tag, turned so that the image and its annotation line up."


class InvalidExample(Exception):
    """Why one example cannot be built, and which of its files is at fault."""

    def __init__(self, handle: Handle | Channels, problem: str, remedy: str = REPLACE) -> None:
        self.handle, self.problem, self.remedy = handle, problem, remedy

    def fault(self, image_id: str) -> Fault:
        row = "" if self.handle.row is None else f" ({self.handle.table}, row {self.handle.row})"
        return Fault(str(self.handle), self.problem + row, self.remedy, None, image_id)


def read_contents(example: Example) -> dict[Handle, bytes]:
    """The bytes of each of the example's files."""
    contents = {}
    for handle in dict.fromkeys(handles_of(example)):
        try:
            contents[handle] = handle.read_bytes()
        except Unsupported as error:  # Such as a container's invalid row.
            raise InvalidExample(handle, str(error), error.remedy) from None
        except OSError as error:
            raise InvalidExample(handle, unreadable(error)) from None
    return contents


def load_pixels(
    example: Example, schema: Schema, contents: Contents
) -> tuple[LoadedImage, Example]:
    """Gives the image, and the example with its mask files loaded. Their sizes must agree."""
    handle = example["image"]
    masks = {
        name: load_mask_file(mask, contents[mask], schema.features[name])
        for name in schema.masks
        if isinstance(mask := example.get(name), File | Blob)
    }
    sizes = {f"its {name}": mask.shape[:2] for name, mask in masks.items()}
    if example.get("original_size") is not None:
        sizes["the table says" if handle.table else "original_size says"] = example["original_size"]
    annotated_size = None
    if sizes and example[HAS_TRUTH] and schema.masks:
        annotated_size = tuple(next(iter(sizes.values())))
    stored = _stored_pixels(schema)
    if isinstance(handle, Channels):
        image = _load_channels(handle, contents, stored).fitting(annotated_size)
    else:
        image = _load_image(handle, contents[handle], stored, annotated_size)
    if not _masks_share_its_tag(image, example, contents) and image.orientation:
        image = _as_annotated(image, {**example, **masks}, schema, contents, list(sizes.values()))
    sizes["_info declares"] = schema.features["image"].shape[:2]
    size = image.pixels.shape[:2]
    for whose, stated in sizes.items():
        if any(side not in (None, actual) for side, actual in zip(stated, size, strict=True)):
            subject = f"{whose} is" if whose.startswith("its") else whose
            raise InvalidExample(
                handle,
                f"the image is {size[1]} wide and {size[0]} high, but {subject} "
                f"{stated[1]} wide and {stated[0]} high",
                "Restore the original image or correct the size.",
            )
    return image, {**example, **masks, **_inversion(image, handle, schema), "original_size": size}


def _inversion(image: LoadedImage, handle: Handle | Channels, schema: Schema) -> Example:
    """The features that tell whether the pixels are mirrored."""
    if image.mirror is None:
        return {}
    if not schema.has_inverted:
        raise InvalidExample(
            handle,
            "the file shows low values as white, and the dataset has no features to say so",
            "Create the dataset again with such a file among its images. In a builder, add "
            "scd.inversion_features() to the features.",
        )
    return {"inverted": True, "mirror": image.mirror}


def complete(example: Example, schema: Schema, contents: Contents) -> Example:
    """Computes what was deferred, and has each task derive the rest."""
    size: Size = example["original_size"]
    whole = dict(example)
    for name, value in example.items():
        if isinstance(value, Deferred):
            whole[name] = value.function(size, [contents[f] for f in value.files], *value.arguments)
            if name in schema.masks:
                whole[name] = as_declared(whole[name], schema.features[name])
    for task in schema.stored_tasks:
        whole.update(task.complete(whole, size))
    return whole


def _masks_share_its_tag(image: LoadedImage, example: Example, contents: Contents) -> bool:
    """Refuses a mask file with another orientation tag, unless its size tells if that applies."""
    masks = handles_of({**example, "image": None})
    tags = {mask: orientation_tag(contents[mask]) for mask in masks}
    height, width = image.pixels.shape[:2]
    for mask, tag in tags.items():
        if tag and tag != image.orientation and (image.orientation or tag < 5 or height == width):
            problem = (
                f"the mask has an EXIF orientation tag ({tag}) that its image has not, and "
                "nothing tells which way round it fits"
            )
            raise InvalidExample(mask, problem, _REMOVE_TAG)
    return set(tags.values()) == {image.orientation}


def _as_annotated(
    upright: LoadedImage, example: Example, schema: Schema, contents: Contents, sizes: list[Size]
) -> LoadedImage:
    """Some annotation tools apply an orientation tag and some do not. Only a size tells which."""
    is_pointed_at = has_coordinates(example, schema)
    if not example[HAS_TRUTH] or not (schema.masks or is_pointed_at):
        return upright
    fitting = []
    for image in (upright, upright.unturned()):
        size = image.pixels.shape[:2]
        if sizes and tuple(sizes[0]) != size:
            continue
        try:
            whole = complete({**example, "original_size": size}, schema, contents)
        except (ValueError, TypeError, KeyError):
            continue
        masks = (whole.get(name) for name in schema.masks)
        fitting.append((image, is_pointed_at or any(np.any(mask) for mask in masks)))
    if len(fitting) == 2 and any(has_content for _, has_content in fitting):
        problem = (
            f"the image has an EXIF orientation tag ({upright.orientation}), and nothing tells "
            "whether it was annotated before or after turning it"
        )
        raise InvalidExample(example["image"], problem, _REMOVE_TAG)
    # Where neither fits, the checks that follow say why.
    return fitting[0][0] if fitting else upright


@contextlib.contextmanager
def at_fault(handle: Handle | Channels, remedy: str = REPLACE) -> Iterator[None]:
    """Turns a ValueError in the block into an InvalidExample that names this file."""
    try:
        yield
    except UsageError:  # Such as a missing codec, for which no file is to be skipped.
        raise
    except ValueError as error:
        raise InvalidExample(handle, str(error), remedy_for(error, remedy)) from None


def _stored_pixels(schema: Schema) -> StoredPixels:
    traits = schema.traits
    return StoredPixels(
        schema.channels,
        schema.dtype,
        traits.no_data,
        ignores_no_data_tags=traits.ignores_no_data_tags,
        round_floats=traits.round_floats,
        unsigned_ct=traits.unsigned_ct,
    )


def _load_image(
    handle: Handle, data: bytes, stored: StoredPixels, annotated: Size | None
) -> LoadedImage:
    with at_fault(handle):
        if (array := array_of(handle, data)) is None:
            return load_as(data, stored, annotated)
        pixels, channels, dtype = np.atleast_3d(array), stored.channels, stored.dtype
        # A picture's array in another type may be meant in another range, such as 0 to 1.
        is_convertible = pixels.dtype == dtype or not is_picture(channels, dtype)
        if not is_convertible or pixels.shape[2:] != (channels,) or not pixels.size:
            raise Unsupported(
                f"the array is {pixels.dtype} {pixels.shape}, where _info declares "
                f"{dtype} (height, width, {channels})",
                "Yield it as it is declared, with its channels last, or change the declaration.",
            )
        return LoadedImage(converted(pixels, dtype, round_floats=stored.round_floats), None)


def _load_channels(image: Channels, contents: Contents, stored: StoredPixels) -> LoadedImage:
    """Puts an image together. A fault names the file that differs from most."""
    parts = {}
    for file in files_of(image):
        with at_fault(file):
            parts[file] = _load_part(contents[file], image, stored)
    looks = {file: (p.pixels.shape[:2], p.orientation, p.mirror) for file, p in parts.items()}
    usual = collections.Counter(looks.values()).most_common(1)[0][0]
    like = next(file for file in parts if looks[file] == usual)
    for file, part in parts.items():
        if looks[file] != usual:
            problem = _difference(part, parts[like], like.path.rpartition("/")[2])
            raise InvalidExample(file, problem, "Replace it, or leave the whole image out.")
    widths = image.widths or tuple(parts[file].pixels.shape[2] for file in image.files)
    if sum(widths) != stored.channels and len(widths) > 1:
        widths = (1,) * len(widths)
    planes = []
    for file, width in zip(image.files, widths, strict=True):
        with at_fault(file):
            planes.append(_in_width(parts[file], width))
    pixels = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
    with at_fault(image):
        check_channels(pixels.shape[2], stored.channels)
    return dataclasses.replace(parts[like], pixels=pixels, keep_as=None)


def _load_part(data: bytes, image: Channels, stored: StoredPixels) -> LoadedImage:
    with_alpha = len(image.files) == 1 and (bool(image.bands) or stored.channels in (2, 4))
    part = read_image(
        data, image.channel_axis, with_alpha=with_alpha, unsigned_ct=stored.unsigned_ct
    )
    height, width = part.pixels.shape[:2]
    check_size(height, width, stored.channels, stored.dtype.itemsize)
    if image.bands:
        part = dataclasses.replace(part, pixels=picked_bands(part.pixels, image.bands))
    return dataclasses.replace(part, pixels=stored_values(part, stored))


def _in_width(part: LoadedImage, width: int) -> np.ndarray:
    """A file's share of an image's channels. A grey picture serves for any number."""
    count = part.pixels.shape[2]
    if count == width:
        return part.pixels
    if is_grey(part):
        return part.pixels[..., :1].repeat(width, axis=2)
    raise Unsupported(
        f"the file has {counted(count, 'channel')}, where it is to give {width} of the image's",
        "Save it like the other images' files, or leave the whole image out.",
    )


def _difference(odd: LoadedImage, usual: LoadedImage, name: str) -> str:
    (height, width), (usual_height, usual_width) = odd.pixels.shape[:2], usual.pixels.shape[:2]
    if (height, width) != (usual_height, usual_width):
        return (
            f"the file is {width} wide and {height} high, but {name}, of the same image, is "
            f"{usual_width} wide and {usual_height} high"
        )
    if odd.orientation != usual.orientation:
        return f"the file has another orientation tag than {name}, of the same image"
    return f"the file is not inverted over the same range as {name}, of the same image"


def load_mask_file(
    handle: Handle, data: bytes, feature: tfds.features.FeatureConnector
) -> np.ndarray:
    with at_fault(handle, "Correct the mask or its feature."):
        if (array := array_of(handle, data)) is not None:
            return as_declared(array, feature)
        mask = load_mask(data)
        if mask.shape[2] == 1 and (feature.shape[-1] or 3) == 3:
            mask = load_image(data, 3, None, feature.np_dtype).pixels  # A palette gives colours.
        return as_declared(mask, feature)


def as_declared(values: np.ndarray, feature: tfds.features.FeatureConnector) -> np.ndarray:
    """Gives a mask its feature's channels and dtype, where that changes no number."""
    mask, channels = np.atleast_3d(values), feature.shape[-1] or 3
    if channels == 1 and mask.shape[2] == 3 and (mask == mask[..., :1]).all():
        mask = mask[..., :1]
    if mask.shape[2:] != (channels,):
        raise ValueError(f"the mask's shape is {mask.shape}, not (height, width, {channels})")
    declared = mask.astype(feature.np_dtype, copy=False)
    if declared is not mask and declared.dtype.kind != "f" and (declared != mask).any():
        raise ValueError(
            f"the mask holds values from {mask.min()} to {mask.max()}, "
            f"which its feature's {declared.dtype} cannot hold"
        )
    return declared
