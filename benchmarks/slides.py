"""How fast a slide is tiled, against OpenSlide, and how much memory a very large one takes.

    python -m benchmarks.slides [--quick] [--work-dir DIR] [--only NAME ...] [--size H W]

Both slides are drawn a tile at a time, as JPEG tiles of 256 pixels at 0.5 micrometres. The one that
is tiled is a pyramid of 16,384 pixels a side. Each contender cuts it into lossless tiles of 512 on
all cores, at its own scale and at 0.8 micrometres; `read` only decodes it. The large one has one
level of 40,000 x 50,000, and its mask is given as runs and as a file. Each step on it runs in a
process of its own, whose peak is printed. That needs about 6 GB of disk.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import functools
import io
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.geometry.placement import Size, Window, tile_windows
from sartorius_cassava_datasets.geometry.scaled_slides import ScaledSlide
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.slides import opened_slide
from sartorius_cassava_datasets.io.sources import FolderSource
from sartorius_cassava_datasets.parallel import ThreadRunner, usable_cores

PIXEL_SIZE, OTHER_SCALE = 0.5, 0.8
CHUNK, TILE = 256, 512
SPACING, RADIUS = 900, 150
"""Of the dark discs, which are the mask."""
SMALL = (1024, 1280)
"""A second slide, since there must be two folds."""


def disc_reach(size: Size, columns: np.ndarray) -> np.ndarray:
    """How far the discs reach up and down in each column; negative outside them."""
    inside = RADIUS**2 - (columns % SPACING - SPACING // 2) ** 2
    is_tissue = columns < 0.7 * size[1]
    return np.where((inside >= 0) & is_tissue, np.sqrt(inside.clip(0)).astype(int), -1)


def chunks(size: Size, step: int, *, as_mask: bool) -> Iterator[np.ndarray]:
    """Tissue with discs on the left and glass on the right, at every `step`th pixel."""
    grain = np.random.default_rng(0).integers(-30, 30, (CHUNK // 4, CHUNK // 4, 3))
    grain = grain.repeat(4, axis=0).repeat(4, axis=1)
    tissue, disc = (
        (grain + colour).astype(np.uint8) for colour in ([215, 150, 190], [70, 40, 110])
    )
    for top, left, _, _ in tile_windows((size[0] // step, size[1] // step), CHUNK):
        rows, columns = ((start + np.arange(CHUNK)) * step for start in (top, left))
        mask = abs(rows % SPACING - SPACING // 2)[:, None] <= disc_reach(size, columns)
        if as_mask:
            yield mask[..., None] * np.array([1, 0, 0], np.uint8)
        else:
            pixels = np.where(mask[..., None], disc, tissue)
            pixels[:, columns >= 0.7 * size[1]] = 242
            yield pixels


def runs_text(size: Size) -> str:
    """The discs as runs down the columns."""
    reach, centres = disc_reach(size, np.arange(size[1])), np.arange(0, size[0], SPACING)
    columns = np.flatnonzero(reach >= 0)[:, None]
    tops = (centres + SPACING // 2 - reach[columns]).clip(max=size[0])
    ends = (centres + SPACING // 2 + reach[columns] + 1).clip(max=size[0])
    runs = np.stack([columns * size[0] + tops + 1, ends - tops], axis=2)[ends > tops]
    return " ".join(map(str, runs.ravel().tolist()))


def write_slide(path: Path, size: Size, steps: tuple[int, ...], *, as_mask: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path, bigtiff=True) as writer:
        for step in steps:
            writer.write(
                chunks(size, step, as_mask=as_mask),
                shape=(size[0] // step, size[1] // step, 3),
                dtype=np.uint8,
                tile=(CHUNK, CHUNK),
                photometric="rgb",
                compression="zlib" if as_mask else "jpeg",
                resolution=(10_000 / PIXEL_SIZE / step,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(step > 1),
                metadata=None,
                buffersize=1 << 24,
            )


def write_source(folder: Path, size: Size, steps: tuple[int, ...], *, masks: bool) -> None:
    if (folder / "train.csv").exists():
        return
    rows = ["id,grade,encoding"]
    for grade, (name, own_size) in enumerate({"large": size, "small": SMALL}.items()):
        write_slide(folder / f"train/{name}.tiff", own_size, steps)
        if masks:
            write_slide(folder / f"masks/{name}.tiff", own_size, steps, as_mask=True)
        rows.append(f"{name},{grade},{runs_text(own_size) if masks else ''}")
    (folder / "train.csv").write_text("\n".join(rows))


def create(folder: Path, data_dir: str, target: str, config: str, min_tissue: float) -> str:
    targets = {
        "label": scd.Value("grade"),
        "runs": scd.Runs("encoding", "columns"),
        "files": scd.MaskFiles(folder / "masks"),
    }
    (result,) = scd.create(
        f"drawn_{target}",
        images=folder / "train",
        table=folder / "train.csv",
        target=targets[target],
        resolutions=config,
        min_tissue=min_tissue,
        num_folds=2,
        data_dir=data_dir,
        overwrite=True,
    )
    return f"{sum(result.manifest.counts.values()):,} tiles"


def our_tiles(folder: Path, scale: float) -> str:
    with tempfile.TemporaryDirectory(dir=folder.parent) as data_dir:
        return create(folder, data_dir, "label", f"{scale}um_tile{TILE}", 0)


def our_reading(folder: Path) -> str:
    with opened_slide(File(FolderSource(str(folder)), "train/large.tiff")) as slide:
        assert slide is not None
        scaled, windows = (
            ScaledSlide(slide, slide.size, 3, slide.dtype),
            tile_windows(slide.size, TILE),
        )
        for band, _ in scaled.bands(windows):
            scaled.read(band, ThreadRunner().map_ahead)
    return f"{len(windows):,} tiles"


def openslide_share(path: Path, scale: float | None, windows: list[Window], out: Path) -> None:
    """The usual script: a region, resized if need be, as a quickly compressed PNG."""
    import openslide

    factor = (scale or PIXEL_SIZE) / PIXEL_SIZE
    with openslide.OpenSlide(path) as slide, out.open("wb") as file:
        for top, left, height, width in windows:
            corner = round(left * factor), round(top * factor)
            tile = slide.read_region(corner, 0, (round(width * factor), round(height * factor)))
            if scale:
                png = io.BytesIO()
                tile = tile.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
                tile.save(png, "PNG", compress_level=1)
                file.write(png.getvalue())


def openslide_tiles(folder: Path, scale: float | None) -> str:
    """Threads, since OpenSlide and Pillow release the lock. Each has a handle and a part."""
    path, cores = folder / "train/large.tiff", usable_cores()
    with tifffile.TiffFile(path) as tiff:
        height, width = (
            round(side * PIXEL_SIZE / (scale or PIXEL_SIZE)) for side in tiff.series[0].shape[:2]
        )
    windows = tile_windows((height, width), TILE)
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:

        def work(core: int) -> None:
            part = windows[len(windows) * core // cores : len(windows) * (core + 1) // cores]
            openslide_share(path, scale, part, Path(out, str(core)))

        list(ThreadRunner().map(work, range(cores)))
    return f"{len(windows):,} tiles"


def build(target: str, folder: Path) -> str:
    return create(folder, str(folder.parent / "data"), target, f"original_tile{TILE}", 0.05)


def predict_and_score(folder: Path) -> str:
    """With a model that calls dark pixels the mask."""
    name, data_dir = f"drawn_runs/original_tile{TILE}", folder.parent / "data"
    predictions = scd.predict(
        lambda images: (np.asarray(images)[..., :1] < 0.55).astype(np.float32),
        name,
        split="all",
        threshold=0.5,
        data_dir=data_dir,
    )
    return f"Dice {scd.score(name, predictions, split='all', data_dir=data_dir).score:.4f}"


TILING: dict[str, Callable[[Path], str]] = {
    "read": our_reading,
    "openslide-read": functools.partial(openslide_tiles, scale=None),
    "tile": functools.partial(our_tiles, scale=PIXEL_SIZE),
    "openslide-tile": functools.partial(openslide_tiles, scale=PIXEL_SIZE),
    "tile-resized": functools.partial(our_tiles, scale=OTHER_SCALE),
    "openslide-tile-resized": functools.partial(openslide_tiles, scale=OTHER_SCALE),
}
LARGE: dict[str, Callable[[Path], str]] = {
    "build-from-runs": functools.partial(build, "runs"),
    "predict-and-score": predict_and_score,
    "build-from-mask-files": functools.partial(build, "files"),
}


def measure(name: str, folder: Path) -> str:
    """Runs in a new process. Its peak is Linux's, which unlike `getrusage` omits the parent's."""
    _ = scd.create, scd.predict, scd.score  # Imports are not timed.
    start = time.perf_counter()
    outcome = (TILING | LARGE)[name](folder)
    seconds, status = time.perf_counter() - start, Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    memory = f"{int(peak[1]) * 1024 / 1e9:.2f} GB" if peak else ""
    return f"{name:24}{seconds:8.2f} s  {memory:8} {outcome}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small slides, to see that it runs")
    parser.add_argument("--work-dir", type=Path, help="keeps the data for the next run")
    parser.add_argument("--only", nargs="*", choices=[*TILING, *LARGE], default=[*TILING, *LARGE])
    parser.add_argument("--size", type=int, nargs=2, help="the large slide's height and width")
    arguments = parser.parse_args()
    side = 2048 if arguments.quick else 16_384
    height, width = arguments.size or ((2000, 2500) if arguments.quick else (40_000, 50_000))
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as temporary:
        root = arguments.work_dir or Path(temporary)
        for name in arguments.only:
            if name in TILING:
                folder = root / f"pyramid{side}" / "source"
                write_source(folder, (side, side), (1, 4, 16), masks=False)
            else:
                folder = root / f"slide{height}x{width}" / "source"
                write_source(folder, (height, width), (1,), masks=True)
            with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
                print(process.submit(measure, name, folder).result(), flush=True)


if __name__ == "__main__":
    main()
