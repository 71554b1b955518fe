"""Small slides, drawn and written in the layouts that scanners and competitions use."""

import numpy as np
import tifffile

GLASS = 243


def drawn(seed, size=(150, 200), tissue_width=120):
    """Noisy tissue on the left, and glass on the right."""
    pixels = np.random.default_rng(seed).integers(40, 190, (*size, 3), dtype=np.uint8)
    pixels[:, tissue_width:] = GLASS
    return pixels


def write_pyramid(path, pixels, steps=(1, 2), pixel_size=0.5, **options):
    """Each level takes every `step`th pixel, so that it differs from a resized one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"tile": (48, 32), "compression": "zlib", "metadata": None, **options}
    with tifffile.TiffWriter(path) as writer:
        for step in steps:
            if pixel_size:
                options["resolution"] = (10_000 / pixel_size / step,) * 2
                options["resolutionunit"] = "centimeter"
            writer.write(pixels[::step, ::step], subfiletype=int(step > 1), **options)
    return path


def damage_chunk(path, number):
    """Overwrites the middle of one tile of the largest level."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        offset, length = page.dataoffsets[number], page.databytecounts[number]
    data = bytearray(path.read_bytes())
    data[offset + length // 2 : offset + length] = bytes(length - length // 2)
    path.write_bytes(data)
