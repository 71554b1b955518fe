"""How fast DICOM files are built, and fed as windowed CT, beside the usual scripts.

    python -m benchmarks.dicom [--quick] [--work-dir DIR] [--only ROW ...]

The files are drawn: a head on a noisy disc, as an uncompressed CT slice, a JPEG X-ray and a
lossless JPEG 2000 mammogram. Contenders take turns for three rounds, after a round to warm up.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import dataclasses
import functools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import torch
from pydicom import encaps, uid

import sartorius_cassava_datasets as scd
from benchmarks.machine import cores

WINDOWS = [(40, 80), (80, 200), (600, 2800)]
BATCH = 32
Run = Callable[[], int]
"""Does the work once, and tells how many images that was."""


@dataclasses.dataclass(frozen=True)
class Scans:
    """One sort of file."""

    shape: tuple[int, int]
    count: int
    syntax: uid.UID
    bits: int
    side: int
    """What the usual script shrinks it to."""


SCANS = {
    "ct": Scans((512, 512), 1280, uid.ExplicitVRLittleEndian, 16, 256),
    "x-ray": Scans((1024, 1024), 640, uid.JPEGBaseline8Bit, 8, 512),
    "mammogram": Scans((2776, 2082), 24, uid.JPEG2000Lossless, 12, 512),
}


def draw_head(random: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Hounsfield units: air, bone and a brain with a pattern of its own, padded outside a disc."""
    y, x = (np.linspace(-1, 1, side, dtype=np.float32) for side in shape)
    radius = np.hypot(y[:, None] / random.uniform(0.6, 0.9), x / random.uniform(0.5, 0.8))
    pattern = cv2.resize(random.normal(35, 120, (12, 12)).astype(np.float32), shape[::-1])
    units = np.where(radius < 0.9, pattern, np.where(radius < 1, 1200, -1000))
    units += 4 * random.standard_normal(shape, np.float32)
    return np.where(np.hypot(y[:, None], x) < 1, units, -3024)


def write_scan(path: Path, scans: Scans, number: int) -> None:
    units = draw_head(np.random.default_rng(number), scans.shape)
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = scans.syntax
    file.SOPClassUID, file.SOPInstanceUID = uid.SecondaryCaptureImageStorage, f"1.2.{number}"
    file.PatientID, file.StudyInstanceUID = f"P{number // 2}", f"1.3.{number // 2}"
    file.Rows, file.Columns = scans.shape
    file.SamplesPerPixel, file.PhotometricInterpretation = 1, "MONOCHROME2"
    file.BitsAllocated = 8 if scans.bits == 8 else 16
    file.BitsStored, file.HighBit = scans.bits, scans.bits - 1
    file.PixelRepresentation = int(not scans.syntax.is_compressed)
    if not scans.syntax.is_compressed:
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.PixelData = (units + 1024).astype(np.int16).tobytes()
    elif scans.bits == 8:
        shades = np.clip(units / 4 + 100, 0, 255).astype(np.uint8)
        file.PixelData = encaps.encapsulate([imagecodecs.jpeg8_encode(shades, level=75)])
    else:
        shades = np.clip(units + 900, 0, 4095).astype(np.uint16)
        frame = imagecodecs.jpeg2k_encode(shades, codecformat="j2k", bitspersample=12)
        file.PixelData = encaps.encapsulate([frame])
    file.save_as(path, enforce_file_format=True)


def write_source(folder: Path, scans: Scans) -> None:
    if (folder / "train.csv").exists():
        return
    (folder / "train").mkdir(parents=True, exist_ok=True)
    for number in range(scans.count):
        write_scan(folder / f"train/{number}.dcm", scans, number)
    rows = "".join(f"{number},{number // 2 % 2}\n" for number in range(scans.count))
    (folder / "train.csv").write_text("id,label\n" + rows)


def files_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("train/*.dcm"))


def create(folder: Path, resolutions: Iterable[str], data_dir: Path) -> int:
    shutil.rmtree(data_dir, ignore_errors=True)
    scd.create(
        "scans",
        images=folder / "train",
        table=folder / "train.csv",
        target=scd.Label("label"),
        resolutions=list(resolutions),
        data_dir=data_dir,
    )
    return len(files_of(folder))


def rescaled(path: Path) -> np.ndarray:
    file = pydicom.dcmread(path)
    slope, intercept = float(file.get("RescaleSlope", 1)), float(file.get("RescaleIntercept", 0))
    return file.pixel_array.astype(np.float32) * slope + intercept


def usual_script(folder: Path, side: int) -> int:
    """One process: pydicom, from minimum to maximum in 8 bits, and OpenCV's resize and PNG."""
    (folder / "png").mkdir(exist_ok=True)
    for path in (paths := files_of(folder)):
        values = rescaled(path)
        values = (values - values.min()) / (values.max() - values.min())
        shades = (cv2.resize(values, (side, side)) * 255).astype(np.uint8)
        cv2.imwrite(str(folder / f"png/{path.stem}.png"), shades)
    return len(paths)


def codec_alone(folder: Path, scans: Scans) -> Run:
    """Decodes every frame from memory, on all the cores."""
    decode = imagecodecs.jpeg8_decode if scans.bits == 8 else imagecodecs.jpeg2k_decode
    pixel_data = (pydicom.dcmread(path).PixelData for path in files_of(folder))
    frames = [next(encaps.generate_frames(data, number_of_frames=1)) for data in pixel_data]

    def run() -> int:
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            return sum(pool.map(lambda frame: decode(frame).size > 0, frames))

    return run


def building(folder: Path, scans: Scans) -> dict[str, Run]:
    runs: dict[str, Run] = {
        "create": functools.partial(create, folder, [f"{scans.side}px"], folder / "built"),
        "script": functools.partial(usual_script, folder, scans.side),
    }
    return runs | ({"codec": codec_alone(folder, scans)} if scans.syntax.is_compressed else {})


class WindowedFiles(torch.utils.data.Dataset):
    """The usual dataset: it reads a DICOM file, resizes it, and stacks three windows."""

    def __init__(self, paths: list[Path], side: int) -> None:
        self.paths, self.side = paths, side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        values = rescaled(self.paths[index])
        if len(values) != self.side:
            values = cv2.resize(values, (self.side, self.side))
        shades = [(values - centre + 0.5) / (width - 1) + 0.5 for centre, width in WINDOWS]
        return np.clip(np.stack(shades, axis=-1), 0, 1)


def feeding(folder: Path, config: str) -> dict[str, Run]:
    """An epoch from each. Ours run without their cache, and in "cached" with it."""
    name, side = f"scans/{config}_fold0", 512 if config == "original" else 256
    if not (folder / "fed/scans" / config).exists():
        create(folder, ["original", "256px", "256px_raw"], folder / "fed")
    preprocess = scd.Preprocess(image_size=side, window=WINDOWS, augment=False)
    options = {"batch_size": BATCH, "preprocess": preprocess, "data_dir": folder / "fed"}
    loader = scd.train_loader(name, cache_bytes=0, **options)
    cached = scd.train_loader(name, **options)
    graph = scd.train_dataset(name, cache_bytes=0, **options).take(len(loader))
    files = torch.utils.data.DataLoader(
        WindowedFiles(files_of(folder), side),
        BATCH,
        shuffle=True,
        num_workers=cores(),
        persistent_workers=True,
        multiprocessing_context="spawn",
    )
    if config == "original":
        batch = next(iter(scd.eval_loader(name, **options)))
        stored = scd.open_prepared(name, folder / "fed").examples
        ids = {row.index: row.image_id for row in stored}
        paths = [folder / f"train/{ids[batch['index'][0]]}.dcm"]
        np.testing.assert_allclose(batch["image"][0], WindowedFiles(paths, side)[0], atol=1e-5)
    return {
        "loader": lambda: sum(len(batch["image"]) for batch in loader),
        "loader, cached": lambda: sum(len(batch["image"]) for batch in cached),
        "graph": lambda: sum(len(batch["image"]) for batch in graph),
        "DataLoader": lambda: sum(map(len, files)),
    }


def print_rates(row: str, runs: Mapping[str, Run], against: str, rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for number in range(rounds + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            count = run()
            if number:
                rates[name].append(count / (time.perf_counter() - start))
    for name, own in rates.items():
        ratios = [rate / other for rate, other in zip(own, rates[against], strict=True)]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
        print(f"| {row} | {name} | {statistics.median(own):,.1f} | {ratio} |", flush=True)


def main() -> None:
    rows = [f"build-{name}" for name in SCANS]
    rows += [f"feed-{config}" for config in ("original", "256px", "256px_raw")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small files, to see that it runs")
    parser.add_argument("--work-dir", type=Path, help="keeps the data for the next run")
    parser.add_argument("--only", nargs="*", choices=rows)
    arguments = parser.parse_args()
    rounds = 1 if arguments.quick else 3
    quick_rows = ["build-x-ray", "build-mammogram", "feed-original"]
    print("| Row | Contender | Images/s | Against the script or DataLoader |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for row in arguments.only or (quick_rows if arguments.quick else rows):
            work, _, subject = row.partition("-")
            name = subject if work == "build" else "ct"
            scans = SCANS[name]
            if arguments.quick:
                scans = dataclasses.replace(scans, shape=(512, 512), count=48)
            folder = (arguments.work_dir or Path(temporary)) / f"{name}{scans.count}"
            write_source(folder, scans)
            if work == "build":
                print_rates(row, building(folder, scans), "script", rounds)
            else:
                print_rates(row, feeding(folder, subject), "DataLoader", rounds)


if __name__ == "__main__":
    main()
