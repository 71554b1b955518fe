"""The range of each channel, and how much of it has no data."""

from __future__ import annotations

import numpy as np

from sartorius_cassava_datasets.io.no_data import is_missing
from sartorius_cassava_datasets.pictures.display import Display
from sartorius_cassava_datasets.reports.finding_types import ChannelEntry, PixelFindings
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema

_MOST_RECORDS = 200


def measure_pixels(prepared: Prepared, schema: Schema) -> PixelFindings:
    """Reads records from all splits, one at a time. A tile's padding does not count."""
    records = prepared.records_of("all")
    records = records[:: -(-len(records) // _MOST_RECORDS)]
    lows, highs = np.full(schema.channels, np.inf), np.full(schema.channels, -np.inf)
    sums, counts, total = np.zeros(schema.channels), np.zeros(schema.channels, int), 0
    for index, tile in records:
        values = prepared.read_tile(index, tile, {"image", "window"} & set(prepared.features))
        pixels = values["image"]
        if prepared.config and prepared.config.tile:
            height, width = values["window"][2:]
            pixels = pixels[:height, :width]
        total += pixels.shape[0] * pixels.shape[1]
        for channel, plane in enumerate(np.moveaxis(pixels, 2, 0)):
            known = plane[~is_missing(plane, schema.traits.no_data)]
            if known.size:
                lows[channel] = min(lows[channel], float(known.min()))
                highs[channel] = max(highs[channel], float(known.max()))
                sums[channel] += known.sum(dtype=np.float64)
                counts[channel] += known.size
    channels: list[ChannelEntry] = [
        {
            "name": name,
            "min": float(low) if count else None,
            "mean": float(value_sum / count) if count else None,
            "max": float(high) if count else None,
            "no_data": float(1 - count / total),
        }
        for name, low, high, value_sum, count in zip(
            Display.of(schema).names, lows, highs, sums, counts, strict=True
        )
    ]
    return {"dtype": schema.dtype.name, "records": len(records), "channels": channels}
