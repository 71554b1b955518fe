"""Decides how a source's pixels are stored, from its files' headers."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from sartorius_cassava_datasets.creation.container_places import ContainerPlace
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.image_assembly import Assembly, ImageAssembler
from sartorius_cassava_datasets.creation.other_splits import (
    other_images,
)
from sartorius_cassava_datasets.creation.places import CHANNEL
from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.recipe import LAST_AXIS, PixelReading, Recipe
from sartorius_cassava_datasets.creation.slide_survey import survey_slides
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io import npy
from sartorius_cassava_datasets.io.containers.container_source import Member
from sartorius_cassava_datasets.io.handles import Channels, File, files_of
from sartorius_cassava_datasets.io.image_headers import PixelFormat, PixelHeader, common_format
from sartorius_cassava_datasets.io.image_values import is_grey, read_image
from sartorius_cassava_datasets.io.no_data import as_stored
from sartorius_cassava_datasets.io.pixel_types import is_picture
from sartorius_cassava_datasets.parallel import map_in_batches
from sartorius_cassava_datasets.store.configs import TEST
from sartorius_cassava_datasets.wording import counted, listed

_EIGHT_BIT_FILES = (".jpg", ".jpeg")
_NPY_HEAD_BYTES = 4096
_ARRAYS_TO_TRY = 200
_MOST_PLAIN_CHANNELS = 32
"""A longer axis may as well be a side."""
_AXES = ("first", "second", "last")
_CHANNELS, _SLICES = "--channels (channels=)", "--slices (slices=)"
_AXIS, _NO_DATA = "--channel-axis (channel_axis=)", "--no-data (no_data=)"
_IMAGES_TO_OPEN = 9


class PixelSurvey(NamedTuple):
    """How a source's images are stored."""

    channels: int
    dtype: str
    reading: PixelReading | None
    """None for plain pictures."""
    decisions: list[Decision]


class _NoData(NamedTuple):
    """The number that stands for no data in a dataset, and where it comes from."""

    value: float | None = None
    ignores_tags: bool = False
    reason: str = ""

    def words(self, dtype: str) -> str:
        marks = [] if self.value is None else [f"{self.value:g}"]
        if dtype.startswith("float"):
            marks += ["NaN", "infinities"]
        return (listed(marks) or "none") + (f" ({self.reason})" if self.reason else "")


@dataclasses.dataclass
class _Census:
    """The different headers of a split's files, with the channels that their images have."""

    counts: collections.Counter[PixelHeader] = dataclasses.field(
        default_factory=collections.Counter
    )
    examples: dict[PixelHeader, str] = dataclasses.field(default_factory=dict)
    """The first file of each."""

    def add(self, file: File | str, header: PixelHeader, count: int = 1) -> None:
        self.counts[header] += count
        if header not in self.examples:
            self.examples[header] = str(file)

    def only(self, headers: Sequence[PixelHeader]) -> _Census:
        counts = collections.Counter({header: self.counts[header] for header in headers})
        return _Census(counts, {header: self.examples[header] for header in headers})

    def are_most(self, headers: Sequence[PixelHeader]) -> bool:
        return 2 * sum(self.counts[header] for header in headers) > self.counts.total()


def survey_pixels(
    inputs: SourceImages, earlier: Recipe | None = None, *, by_scale: bool = False
) -> PixelSurvey:
    """Finds the channels and the type that lose nothing. The build names the files that differ.

    A revision whose images are read as those of `earlier` keeps its decisions. `by_scale`
    tells that a resolution is in micrometres.
    """
    arguments, before = inputs.arguments, _followed(inputs, earlier)
    reading = before.survey.pixels if before else None
    were_slides = bool(reading and reading.slides)
    if not arguments.describes_pixels and (slides := survey_slides(inputs, by_scale, were_slides)):
        reading = PixelReading(slides=True)
        return PixelSurvey(slides.channels, slides.dtype, reading, list(slides.decisions))
    axis, axis_decisions = survey_channel_axis(inputs, reading)
    widths = reading.widths if reading else _widths(inputs, axis)
    layout = PixelReading(channel_axis=axis, widths=widths)
    assembler = ImageAssembler(arguments, inputs.headers, layout)
    assemblies = assembler.assemble(inputs.images, inputs.entries)
    _check_series(inputs, assemblies)
    everything = _count(assembler, assemblies)
    census = _usual(_with_bands(inputs, everything), is_stacked=bool(widths or arguments.slices))
    has_values = not all(header.is_picture for header in everything.counts)
    if has_values:
        _add_other_splits(inputs, layout, census)
    if isinstance(inputs.images, ContainerPlace):
        census = _without_stray_values(census)
    headers = {name: header for header, name in census.examples.items()}
    common = _widened(headers, before)
    inverted = common.inverted or any(header.inverted for header in everything.counts)
    common = PixelFormat(common.channels, arguments.dtype or common.dtype, inverted)
    no_data = _no_data(arguments.no_data, headers, common.dtype, reading)
    is_more = has_values or inverted or arguments.describes_pixels or arguments.has_studies
    if is_picture(common.channels, common.dtype) and no_data.value is None and not is_more:
        return PixelSurvey(common.channels, common.dtype, None, [_picture_decision(common, census)])
    decisions = [
        _type_decision(common, census),
        *axis_decisions,
        *_channel_decisions(inputs, everything, assemblies, widths),
        Decision("no data", no_data.words(common.dtype), _NO_DATA),
    ]
    if common.inverted:
        decisions.append(_inversion_decision(everything))
    reading = dataclasses.replace(
        layout,
        no_data=no_data.value,
        ignores_no_data_tags=no_data.ignores_tags,
        inverted=common.inverted,
    )
    return PixelSurvey(common.channels, common.dtype, reading, decisions)


def _followed(inputs: SourceImages, earlier: Recipe | None) -> Recipe | None:
    """`earlier`, if its arguments read the images as these do."""
    names = ("images", "channels", "slices", "shape", "channel_axis", "no_data", "dtype")
    own = inputs.arguments
    if earlier and all(getattr(own, name) == getattr(earlier.arguments, name) for name in names):
        return earlier
    return None


def _widened(headers: Mapping[str, PixelHeader], before: Recipe | None) -> PixelFormat:
    """The format of these files, and no narrower than that of the earlier version."""
    common = common_format(headers)
    if before is None or before.survey.pixels is None:
        return common
    stored = PixelHeader(common.channels, before.survey.dtype, before.survey.pixels.inverted)
    return common_format({**headers, before.name: stored})


def _without_stray_values(census: _Census) -> _Census:
    """Keeps a container's pixels narrow if most are: one stray 2550 would darken all the rest."""
    narrow = [header for header in census.counts if header.dtype == "uint8" or header.is_picture]
    return census.only(narrow) if census.are_most(narrow) else census


def survey_channel_axis(
    inputs: SourceImages, before: PixelReading | None = None
) -> tuple[int, list[Decision]]:
    """The axis that is far shorter than the others in most arrays, unless it is given."""
    arguments = inputs.arguments
    files = [entry.image for entry in inputs.entries if entry.image]
    arrays = [file for file in files if _may_be_array(file)]
    if arguments.shape and len(arguments.shape) == 3:  # Such as CIFAR's (3, 32, 32).
        usual = 0 if arguments.shape[0] <= 4 < arguments.shape[2] else LAST_AXIS
        chosen = usual if arguments.channel_axis is None else arguments.channel_axis
        return chosen, [_axis_decision(chosen, arguments.shape)]
    tried = arrays[:: len(arrays) // _ARRAYS_TO_TRY + 1] if not arguments.shape else []
    pairs = zip(tried, map_in_batches(_array_shape, tried), strict=True)
    shapes = {shape: file for file, shape in reversed(list(pairs)) if len(shape) == 3}
    if not shapes:
        if arguments.channel_axis is not None and not tried:
            raise UsageError(f"{_AXIS} is for .npy files, and {inputs.images.path} holds none.")
        return LAST_AXIS if arguments.channel_axis is None else arguments.channel_axis, []
    axis = before.channel_axis if before else arguments.channel_axis
    example = next(reversed(shapes))
    if axis is None:
        votes = {_short_axis(shape, bool(arguments.slices)): shape for shape in shapes}
        axes = [axis for axis in votes if axis is not None]
        if len(axes) != 1:
            shown = [votes[axis] for axis in axes] or [example]
            said = ", and ".join(f"{shapes[shape]} has the shape {shape}" for shape in shown)
            raise DataError(
                f"{said}, which does not tell where the channels are. Pass --channel-axis 0 "
                "(channel_axis=0) if they come first, or -1 if they come last."
            )
        axis, example = axes[0], votes[axes[0]]
    return axis, [_axis_decision(axis, example)]


def _axis_decision(axis: int, shape: Sequence[int]) -> Decision:
    return Decision("axis of channels", f"the {_AXES[axis]} of {tuple(shape)}", _AXIS)


def _may_be_array(file: File) -> bool:
    return isinstance(file, Member) or file.name.lower().endswith(".npy")


def _array_shape(file: File) -> tuple[int, ...]:
    with contextlib.suppress(OSError, ValueError):
        if (head := file.source.head(file.path, _NPY_HEAD_BYTES)).startswith(npy.SIGNATURE):
            return npy.npy_header(head)[0]
    return ()


def _short_axis(shape: tuple[int, ...], is_series: bool) -> int | None:
    for axis in (LAST_AXIS, 0):
        others = min(side for place, side in enumerate(shape) if place != axis)
        if 2 * shape[axis] <= others and (is_series or shape[axis] <= _MOST_PLAIN_CHANNELS):
            return axis
    return None


def _widths(inputs: SourceImages, axis: int) -> list[int]:
    """How many channels each named file gives in most images, such as 3 and 1 for RGB and NIR."""
    if CHANNEL not in inputs.images.pattern or inputs.arguments.slices:
        return []
    entries = [entry for entry in inputs.entries if entry.image]
    votes = {str(name): collections.Counter[int]() for name in inputs.arguments.channels}
    for entry in entries[:: len(entries) // _IMAGES_TO_OPEN + 1]:
        for name, files in inputs.images.parts(entry.name).items():
            for file in files[:1]:
                with contextlib.suppress(OSError, ValueError):
                    image = read_image(file.read_bytes(), axis)
                    # A blank picture may as well be in colour.
                    if not image.is_picture or np.ptp(image.pixels):
                        votes[name][1 if is_grey(image) else image.pixels.shape[2]] += 1
    return [max(counts, key=counts.__getitem__, default=1) for counts in votes.values()]


def _no_data(
    given: float | Literal["none"] | None,
    headers: Mapping[str, PixelHeader],
    dtype: str,
    before: PixelReading | None,
) -> _NoData:
    """The given value, or the earlier version's, or the one on which the files' tags agree."""
    tags = {h.no_data: name for name, h in reversed(list(headers.items())) if h.no_data is not None}
    if given == "none":
        return _NoData(None, ignores_tags=True)
    if given is not None:
        if as_stored(given, dtype) is None:
            raise UsageError(
                f"The images are {dtype}, so no pixel can have the no-data value {given:g}. "
                f"Correct {_NO_DATA}, or leave it out."
            )
        if others := [tag for tag in tags if as_stored(tag, dtype) != as_stored(given, dtype)]:
            return _NoData(given, True, f"the tag's {others[0]:g} is a measurement")
        return _NoData(given)
    if before and before.no_data is not None:
        return _NoData(before.no_data, reason="as before")
    if not tags:
        return _NoData()
    tag, name = next(reversed(tags.items()))
    if len(tags) == 1:
        if untagged := [name for name, header in headers.items() if not header.has_no_data_tag]:
            raise DataError(
                f"{name} has the no-data value {tag:g}, and {untagged[0]} has none. Pass "
                f"--no-data={tag:.9g} (no_data={tag:.9g}) if it holds for all, or --no-data none "
                "(no_data=False) to take it for a measurement."
            )
        is_shared = all(header.no_data == tag for header in headers.values())
        if as_stored(tag, dtype) is not None and (is_shared or not dtype.startswith("float")):
            return _NoData(tag, reason="from the files' tag")
    if dtype.startswith("float"):
        return _NoData(reason="the value in a file's tag becomes NaN")
    said = listed([f"{name} has {tag:g}" for tag, name in reversed(tags.items())], most=3)
    raise DataError(
        f"The files do not share a no-data value that {dtype} holds: {said}. Pass --dtype float32 "
        "(dtype='float32'), and each file's becomes NaN; or --no-data none (no_data=False) to "
        "take them for measurements."
    )


def _check_series(inputs: SourceImages, assemblies: Sequence[Assembly]) -> None:
    """Refuses a source without one whole image, and `slices` where there is no series."""
    if not any(each.image for each in assemblies):
        faults = [fault for each in assemblies for fault in each.faults]
        raise DataError(
            f"No image of {inputs.images.path} is whole. The first faults:", faults[:10]
        )
    if inputs.arguments.slices and max(each.slices for each in assemblies) < 2:
        raise DataError(
            f"{_SLICES} is for series, and each image of {inputs.images.path} is one slice. Leave "
            "it out, or give a pattern in which {id} is the series, such as 'train/{id}/*.dcm'."
        )


def _count(assembler: ImageAssembler, assemblies: Sequence[Assembly]) -> _Census:
    """Reads the headers. An invalid file is the build's to report."""
    census = _Census()
    wanted: list[File | Channels] = []
    jpegs: list[File | Channels] = []
    for image in filter(None, (each.image for each in assemblies)):
        is_jpeg = len(files_of(image)) == 1 and image.path.lower().endswith(_EIGHT_BIT_FILES)
        (jpegs if is_jpeg else wanted).append(image)
    read = functools.partial(_headers, assembler)
    for pairs in map_in_batches(read, wanted):
        for file, header in pairs:
            census.add(file, header)
    for place, image in enumerate(jpegs):  # After one in colour, no other can tell more.
        for file, header in read(image):
            census.add(file, header, len(jpegs) - place if header.channels == 3 else 1)
            if header.channels == 3:
                return census
    return census


def _headers(assembler: ImageAssembler, image: File | Channels) -> list[tuple[File, PixelHeader]]:
    """The header of each readable file, with the channels of the whole image that they make."""
    pairs = []
    count = assembler.count_channels(image)
    for file in files_of(image):
        assert isinstance(file, File)
        with contextlib.suppress(OSError, ValueError):
            pairs.append((file, _counted(assembler.header(file), count)))
    return pairs


@functools.lru_cache(maxsize=256)
def _counted(header: PixelHeader, channels: int | None) -> PixelHeader:
    """The header as the census counts it: without its size, and with the image's `channels`."""
    if channels is None:
        return dataclasses.replace(header, size=None)
    return dataclasses.replace(header, size=None, channels=channels, has_alpha=False)


def _with_bands(inputs: SourceImages, census: _Census) -> _Census:
    """The census of the files once their bands are picked. Refuses a band that most lack."""
    if not (bands := inputs.arguments.bands):
        return census
    lacking = [h for h in census.counts if h.channels + h.has_alpha <= max(bands)]
    if census.are_most(lacking):
        raise DataError(
            f"{census.examples[lacking[0]]} has {counted(lacking[0].channels, 'band')}, so there "
            f"is no band {max(bands) + 1}. Correct {_CHANNELS}, which counts from 1."
        )
    picked = _Census()
    for header, count in census.counts.items():
        picked.add(census.examples[header], _counted(header, len(bands)), count)
    return picked


def _usual(census: _Census, *, is_stacked: bool) -> _Census:
    """The census without the files that differ from most, and could not be stored beside them."""
    pictures = [h for h in census.counts if h.is_picture and h.channels in (1, 3)]
    if not census.counts or (census.are_most(pictures) and not is_stacked):
        return census.only(pictures)
    kinds = collections.defaultdict(list)
    for header in census.counts:
        kinds[header.channels].append(header)
    dtypes = {header.dtype for header in (*kinds.get(1, ()), *kinds.get(3, ()))}
    if 3 in kinds and dtypes in ({"uint8"}, {"uint16"}):
        kinds[3] += kinds.pop(1, [])  # Grey becomes RGB.
    for headers in kinds.values():
        if census.are_most(headers):
            return census.only(headers)
    said = [f"{census.examples[own[0]]} has {count}" for count, own in list(kinds.items())[:3]]
    raise DataError(
        f"The images differ in their number of channels: {listed(said)}. If those are the slices "
        f"of a series, say how many to take with {_SLICES}. Else pick the bands that all have with "
        f"{_CHANNELS}, or narrow --images."
    )


def _add_other_splits(inputs: SourceImages, layout: PixelReading, census: _Census) -> None:
    """Counts the test and unlabelled files too: they may need a wider type, or be inverted."""
    arguments, channels = inputs.arguments, {header.channels for header in census.counts}
    for split, place, names in other_images(inputs):
        entries = [Entry("", name, [], name, place.file(name)) for name in names]
        assembler = ImageAssembler(arguments, inputs.headers, layout, is_test=split == TEST)
        other = _count(assembler, assembler.assemble(place, entries))
        for header, name in other.examples.items():
            own = _counted(header, len(arguments.bands) or None)
            if own.channels in channels:
                census.add(name, own, other.counts[header])


def _picture_decision(common: PixelFormat, census: _Census) -> Decision:
    colour = "grey" if common.channels == 1 else "RGB"
    depth = "16 bits (the values of any 8-bit file times 257)"
    choice = f"{colour}, {'8 bits' if common.dtype == 'uint8' else depth}"
    if any(header.has_alpha for header in census.counts):
        return Decision("pixels", f"{choice}, without alpha", _CHANNELS)
    return Decision("pixels", choice)


def _type_decision(common: PixelFormat, census: _Census) -> Decision:
    choice = f"{counted(common.channels, 'channel')} of {common.dtype}"
    examples = {h.dtype: name.rpartition("/")[2] for h, name in reversed(census.examples.items())}
    if len(examples) > 1:
        choice += f"; {listed([f'{name} is {dtype}' for dtype, name in examples.items()])}"
    if common.dtype == "uint16" and any(h.is_picture and h.dtype == "uint8" for h in census.counts):
        choice += " (the values of an 8-bit picture times 257)"
    return Decision("pixels", choice, "--dtype (dtype=)")


def _channel_decisions(
    inputs: SourceImages, census: _Census, assemblies: Sequence[Assembly], widths: Sequence[int]
) -> list[Decision]:
    arguments, decisions = inputs.arguments, []
    names = ", ".join(map(str, arguments.channels))
    if max(widths, default=1) > 1:
        pairs = zip(arguments.channels, widths, strict=True)
        names = ", ".join(f"{width} of {name}" for name, width in pairs)
    if CHANNEL in arguments.images:
        decisions.append(Decision("channels", f"{names}, from the files' names", _CHANNELS))
    elif arguments.bands and census.counts:
        usual = census.counts.most_common(1)[0][0]
        choice = f"the bands {names} of {usual.channels + usual.has_alpha}, counted from 1"
        decisions.append(Decision("channels", choice, _CHANNELS))
    if wanted := arguments.slices:
        counts = [each.slices for each in assemblies if each.image]
        lengths = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
        orders = sorted({each.ordered_by for each in assemblies} - {""})
        choice = f"{wanted} of each series' {lengths}, evenly spaced, by {' or '.join(orders)}"
        if short := sum(count < wanted for count in counts):
            choice += f"; {short:,} of {len(counts):,} have fewer, and repeat theirs"
        decisions.append(Decision("slices", choice, _SLICES))
    return decisions


def _inversion_decision(census: _Census) -> Decision:
    count = sum(count for header, count in census.counts.items() if header.inverted)
    choice = (
        f"{counted(count, 'training file')} with low values white (MONOCHROME1); such files "
        "are stored mirrored, and the feature 'inverted' says so"
    )
    return Decision("inverted", choice)
