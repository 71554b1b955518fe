"""What becomes of a dataset's values in an export: kept exactly, or made into 8-bit pictures."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.no_data import is_missing, missing_pixels
from sartorius_cassava_datasets.pictures.display import (
    Display,
    GivenChannels,
    levels,
    mirror_of,
)
from sartorius_cassava_datasets.pictures.value_ranges import range_of, to_bytes
from sartorius_cassava_datasets.pipeline.windows import GivenWindows
from sartorius_cassava_datasets.store.overviews import read_overview
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.wording import counted


class Treatment(enum.Enum):
    """What an export does to the pixels."""

    KEPT = enum.auto()
    SCALED = enum.auto()
    """A 16-bit picture, by its own maximum."""
    CHOSEN = enum.auto()
    """By the user's window or channels."""


@dataclasses.dataclass(frozen=True)
class ExportedPixels:
    """One export's treatment of a dataset's pixels."""

    prepared: Prepared
    schema: Schema
    treatment: Treatment
    display: Display

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        window: GivenWindows | None,
        channels: GivenChannels | None,
        *,
        keep_values: bool = False,
    ) -> ExportedPixels:
        """What is no picture keeps its values, unless a window or channels make one of it."""
        schema = prepared.schema
        assert schema
        display = Display.of(schema, window, channels)
        if not (display.chosen or display.windows):
            is_scaled = schema.is_picture and schema.dtype != np.uint8 and not keep_values
            return cls(prepared, schema, Treatment.SCALED if is_scaled else Treatment.KEPT, display)
        if keep_values:
            raise UsageError(
                "--window and --channels make 8-bit pictures, so they cannot go with --keep-values."
            )
        if len(display.channels) not in (1, 3):
            raise UsageError(
                f"A picture has 1 channel or 3, and this choice gives {len(display.channels)}. "
                "Name one channel or three with --channels, and give one --window or three."
            )
        return cls(prepared, schema, Treatment.CHOSEN, display)

    @property
    def is_picture(self) -> bool:
        """Whether a PNG holds what is exported."""
        return self.schema.is_picture or self.treatment != Treatment.KEPT

    @property
    def channels(self) -> int:
        is_chosen = self.treatment == Treatment.CHOSEN
        return len(self.display.channels) if is_chosen else self.schema.channels

    def require_picture(self, layout: str, otherwise: str) -> None:
        """Refuses values that the layout's readers would misread. `otherwise` keeps them."""
        if self.is_picture:
            return
        names = self.display.names
        choice = "--window CENTRE,WIDTH, or --channels for each image's own range, as in "
        if len(names) > 1:
            choice = "--channels, and perhaps --window CENTRE,WIDTH, as in "
        example = ",".join(names[:3] if len(names) >= 3 else names[:1])
        raise UsageError(
            f"The {layout} layout holds 8-bit pictures, and the images of {self.prepared.name} "
            f"have {counted(len(names), 'channel')} of {self.schema.dtype}. Choose the picture "
            f"with {choice}--channels {example}; `scd show` draws it. To keep the values, "
            f"{otherwise}."
        )

    def converter(self, index: int) -> Callable[[np.ndarray], np.ndarray]:
        """Treats an image, or any of its tiles: all are on one scale."""
        if self.treatment == Treatment.KEPT:
            return lambda pixels: pixels
        if self.treatment == Treatment.SCALED:
            ends = self.picture_range(index)
            no_data = self.display.no_data
            return lambda pixels: to_bytes(pixels, *ends) * ~missing_pixels(pixels, no_data)
        display = self.display
        if display.windows or self.schema.dtype == np.uint8:
            sample = np.zeros((1, 1, self.schema.channels), self.schema.dtype)
        elif self.prepared.has_tiled_slides:
            sample = read_overview(self.prepared, index, ["image"]).values["image"]
        else:
            sample = self.prepared.read(index, ["image"])["image"]
        planes = display.planes(sample, mirror_of(self.prepared, index))
        if self.schema.dtype == np.uint8 and not display.windows:
            planes = [plane._replace(black=0, white=255) for plane in planes]
        return lambda pixels: (
            np.dstack([levels(pixels, plane) for plane in planes])
            * ~display.missing(pixels, planes)[..., None]
        )

    def picture_range(self, index: int) -> tuple[int, int]:
        """An 8-bit or 16-bit image's black and white, found a tile at a time."""
        if self.schema.dtype == np.uint8:
            return 0, 255
        extremes = []
        for pixels in self.prepared.image_parts(index):
            if self.schema.can_lack_values:
                pixels = pixels[~is_missing(pixels, self.display.no_data)]
            if pixels.size:
                extremes += [pixels.min(), pixels.max()]
        return range_of(np.array(extremes or [0], np.uint16))

    def notes(self) -> Iterator[str]:
        """What a reader of the export must know, beyond how 16 bits are scaled."""
        schema, display = self.schema, self.display
        if self.treatment == Treatment.CHOSEN:
            is_exact = schema.dtype == np.uint8 and not display.windows
            names = ", ".join(display.names[channel] for channel in display.chosen)
            parts = [f"channels {names}" if names else "", "" if is_exact else display.range_note]
            yield f"The images are written in 8 bits: {'; '.join(filter(None, parts))}."
        if self.treatment != Treatment.KEPT:
            if schema.can_lack_values:
                yield "Any pixel without data is black, and nothing else marks it."
            return
        if display.no_data is not None:
            yield f"In the images, {display.no_data:g} stands for no data."
        if schema.has_inverted:
            yield "Images whose files show low values as white are mirrored, as they are stored."
