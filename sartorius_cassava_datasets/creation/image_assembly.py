"""Which files, slices and bands make each image of a place. It reads headers, and no pixels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.places import CHANNEL, STUDY, Place
from sartorius_cassava_datasets.creation.recipe import LAST_AXIS, PixelReading
from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.io import series
from sartorius_cassava_datasets.io.dicom_headers import (
    DicomHeader,
    DicomHeaders,
    head_tags,
    may_be_dicom,
)
from sartorius_cassava_datasets.io.handles import Channels, File
from sartorius_cassava_datasets.io.image_headers import PixelHeader, dicom_header, header_of
from sartorius_cassava_datasets.io.refusals import remedy_for
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.parallel import map_in_batches
from sartorius_cassava_datasets.wording import listed


@dataclasses.dataclass(frozen=True, slots=True)
class Assembly:
    """One image, or why there is none."""

    image: File | Channels | None
    faults: Sequence[Fault] = ()
    slices: int = 0
    """How many its series has."""
    ordered_by: str = ""
    passed_over: Sequence[str] = ()
    """The missing and odd slices in spite of which a test series was read."""


class ImageAssembler:
    """Follows the arguments on channels and slices, and the decisions on axis and widths.

    Every test image needs a prediction, and nobody can mend a hidden test set. So with `is_test`
    a series is read from the slices that fit.
    """

    def __init__(
        self,
        arguments: SourceArguments[SourceNeeds],
        headers: DicomHeaders,
        reading: PixelReading,
        *,
        is_test: bool = False,
    ) -> None:
        self._is_test = is_test
        self._arguments, self._dicom = arguments, headers
        self._axis, self._widths = reading.channel_axis, tuple(reading.widths)
        self._bands = arguments.bands
        self._by_format: dict[object, PixelHeader] = {}

    def assemble(self, place: Place, entries: Sequence[Entry]) -> list[Assembly]:
        """The image of each entry, or its faults."""
        one = functools.partial(self._assemble, place)
        return map_in_batches(one, entries) if self._arguments.slices else list(map(one, entries))

    def header(self, file: File) -> PixelHeader:
        """A file's header, which like DICOM files share. Raises OSError or ValueError."""
        if (dicom := self._dicom_header(file)) is None:
            return header_of(file, self._axis)
        if dicom.format not in self._by_format:
            self._by_format[dicom.format] = dicom_header(dicom.format)
        return self._by_format[dicom.format]

    def count_channels(self, image: File | Channels) -> int | None:
        """How many channels an image has; None where the header of its one file must tell."""
        if not isinstance(image, Channels):
            return None
        if image.widths:
            return sum(image.widths)
        if len(image.files) == 1 and not (self._arguments.slices and image.bands):
            return None
        return len(image.files) * max(len(image.bands), 1)

    def _dicom_header(self, file: File) -> DicomHeader | None:
        return self._dicom.of(file) if may_be_dicom(file) else None

    def _assemble(self, place: Place, entry: Entry) -> Assembly:
        if entry.image is None:
            return Assembly(None)
        if not self._arguments.slices and CHANNEL not in place.pattern:
            return Assembly(self._image([entry.image], self._bands))
        parts = [
            self._part(place, entry, channel, files)
            for channel, files in place.parts(entry.name).items()
        ]
        if faults := [fault for part in parts for fault in part.faults]:
            return Assembly(None, [dataclasses.replace(f, image_id=entry.image_id) for f in faults])
        images = [part.image for part in parts if isinstance(part.image, Channels)]
        if len({image.bands for image in images}) > 1:
            counts = [
                f"{image.files[0]} ({part.slices})"
                for image, part in zip(images, parts, strict=True)
            ]
            problem = (
                f"the channels' files differ in their number or order of slices: {listed(counts)}"
            )
            remedy = "Give one channel at a time, or save them with the same slices."
            return Assembly(None, [Fault(str(entry.image), problem, remedy, None, entry.image_id)])
        table, row = entry.image.table, entry.image.row
        files = [
            dataclasses.replace(file, table=table, row=row)
            for image in images
            for file in image.files
            if isinstance(file, File)
        ]
        image = self._image(files, images[0].bands)
        passed_over = [words for part in parts for words in part.passed_over]
        return Assembly(
            image, (), min(part.slices for part in parts), parts[0].ordered_by, passed_over
        )

    def _image(self, files: Sequence[File], bands: tuple[int, ...]) -> File | Channels:
        if len(files) == 1 and not bands and not self._widths and self._axis == LAST_AXIS:
            return files[0]
        return Channels(tuple(files), bands, self._axis, self._widths)

    def _part(self, place: Place, entry: Entry, channel: str, files: Sequence[File]) -> Assembly:
        """A channel's file, or the slices to take from a series."""
        if not files:
            path = place.path.replace(CHANNEL, channel).replace("{id}", place.id_in(entry.name))
            path = path.replace(STUDY, place.study_in(entry.name))
            problem = f"the image {quoted(entry.image_id)} has no such file for {quoted(channel)}"
            remedy = "Restore it, or leave that channel out of --channels (channels=)."
            return Assembly(None, [Fault(path, problem, remedy)])
        if wanted := self._arguments.slices:
            return self._series(files, wanted)
        if len(files) > 1:
            problem = f"the channel {quoted(channel)} has {len(files)} files, this and such as "
            remedy = "Remove the copy; or, if they are a series, give --slices (slices=)."
            return Assembly(None, [Fault(str(files[0]), problem + quoted(files[1].name), remedy)])
        return Assembly(Channels(tuple(files)))

    def _order(
        self, slices: Sequence[series.Slice]
    ) -> tuple[series.Series, list[series.SliceFault]]:
        if self._is_test:
            return series.order_what_fits(slices)
        return series.order_slices(slices, allow_gaps=self._arguments.allow_gaps), []

    def _series(self, files: Sequence[File], wanted: int) -> Assembly:
        slices, faults = [], []
        for file in files:
            try:
                header = self.header(file)
            except (OSError, ValueError) as error:
                faults.append(Fault(str(file), str(error), remedy_for(error)))
                continue
            dicom = self._dicom_header(file)
            if len(files) == 1 and _has_frames(file, header, dicom):
                return self._frames(file, header.channels, dicom, wanted)
            slices.append(
                _slice(file.path, dicom) if dicom else series.Slice(file.path, header.size)
            )
        if faults:
            return Assembly(None, faults)
        by_path = {file.path: file for file in files}
        ordered, flaws = self._order(slices)
        if ordered.faults:
            return Assembly(None, [Fault(str(by_path[n]), p, r) for n, p, r in ordered.faults])
        count = len(ordered.slices)
        taken = [by_path[ordered.slices[n].name] for n in series.evenly_spaced(count, wanted)]
        passed_over = [f"{by_path[name]}: {problem}" for name, problem, _ in flaws]
        return Assembly(Channels(tuple(taken)), (), count, ordered.ordered_by, passed_over)

    def _frames(self, file: File, count: int, dicom: DicomHeader | None, wanted: int) -> Assembly:
        """A whole series in one file."""
        order, ordered_by = list(range(count)), "their order in the file"
        passed_over = []
        if dicom and len(dicom.frame_centres) == count:
            frames = [
                dataclasses.replace(_slice(f"frame {n + 1}", dicom), centre=centre, number=n + 1)
                for n, centre in enumerate(dicom.frame_centres)
            ]
            ordered, flaws = self._order(frames)
            if ordered.faults:
                faults = [Fault(str(file), f"at {n}, {p}", r) for n, p, r in ordered.faults]
                return Assembly(None, faults)
            passed_over = [f"{file}: at {n}, {p}" for n, p, _ in flaws]
            order = [(frame.number or 0) - 1 for frame in ordered.slices]
            if ordered.ordered_by == series.BY_POSITION:
                ordered_by = series.BY_POSITION
        bands = tuple(order[n] for n in series.evenly_spaced(len(order), wanted))
        return Assembly(Channels((file,), bands), (), len(order), ordered_by, passed_over)


def _has_frames(file: File, header: PixelHeader, dicom: DicomHeader | None) -> bool:
    """Whether a file's channels are slices, and not colours."""
    if dicom and header.channels == 3:
        tags = head_tags(file)
        return tags is not None and list(tags.numbers("NumberOfFrames")) == [3]
    return header.channels > 1 and not header.is_picture


def _slice(name: str, header: DicomHeader) -> series.Slice:
    return series.Slice(
        name,
        header.shape[:2],
        header.centre,
        header.orientation,
        header.thickness,
        header.number,
        header.series,
        header.is_localiser,
    )
