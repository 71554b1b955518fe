"""This package's commands, called as the shell would call them, with every check on."""

from __future__ import annotations

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import sartorius_cassava_datasets as scd
from benchmarks.bench import ALL_FOLDS, CASSAVA, SARTORIUS
from benchmarks.worker import Result, expect, folder_bytes, stopwatch
from sartorius_cassava_datasets import cli


def _scd(*arguments: str) -> Any:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            cli.main([*arguments, "--json"])
        except SystemExit as end:
            expect("exit status", end.code or 0, 0)
    return json.loads(printed.getvalue())


def _finish_imports() -> None:
    """Typer imports more when it first parses arguments."""
    with tempfile.TemporaryDirectory() as empty:
        _scd("list", "--data-dir", empty)


def build(
    names: list[str], source: str, images: int, out: str, is_prepared: bool = False
) -> Result:
    _finish_imports()
    with stopwatch() as result:
        summaries = _scd("build", *names, "--source", source, "--data-dir", out)
    expect("built", [summary["built"] for summary in summaries], [not is_prepared] * len(names))
    for name in names:
        examples = scd.data_source(name, split=ALL_FOLDS, data_dir=out)
        expect(f"examples of {name}", len(examples), images)
        last, side = examples[-1], re.search(r"/(\d+)px", name)
        size = (int(side[1]),) * 2 if side else tuple(last["original_size"])
        expect(f"image size of {name}", last["image"].shape[:2], size)
    return {**result, "images": images, "bytes": folder_bytes(out)}


def create(flags: list[str], images: int, out: str, objects: int | None = None) -> Result:
    _finish_imports()
    with stopwatch() as result:
        (summary,) = _scd("create", "created", *flags, "--data-dir", out)
    counts = summary["examples"]
    expect("examples", sum(counts[fold] for fold in ALL_FOLDS.split("+")), images)
    expect("objects", scd.open_prepared("created", out).manifest.summary.get("instances"), objects)
    return {**result, "images": images, "bytes": folder_bytes(out)}


def psnr(source: str, sides: list[int], out: str) -> Result:
    """Each image's PSNR in decibels, for each side."""
    result: Result = {}
    for side in sides:
        scd.build(name := f"{CASSAVA}/{side}px", source=source, data_dir=out)
        values = result[str(side)] = []
        for example in scd.data_source(name, split=ALL_FOLDS, data_dir=out):
            with Image.open(Path(source, "train_images", example["image_id"].decode())) as image:
                wanted = image.convert("RGB").resize((side, side), Image.Resampling.BICUBIC)
            error = np.mean((np.asarray(wanted, np.float64) - example["image"]) ** 2)
            values.append(10 * np.log10(255**2 / error))
    return result


def predict(source: str, folder: str) -> None:
    scd.build(name := f"{SARTORIUS}/original", source=source, data_dir=folder)
    predictions = (
        (int(example["index"]), np.pad(example["instance_map"][:, :-1, 0], ((0, 0), (1, 0))))
        for example in scd.data_source(name, split=ALL_FOLDS, data_dir=folder)
    )
    path = Path(folder, "predictions.csv")
    scd.write_submission(name, predictions, path, split=ALL_FOLDS, data_dir=folder)


def score(folder: str, images: int) -> Result:
    _finish_imports()
    with stopwatch() as result:
        scored = _scd(
            "score", f"{SARTORIUS}/original", f"{folder}/predictions.csv", "--data-dir", folder
        )
    expect("scored images", scored["images"], images)
    expect("a score between 0 and 1", 0 < scored["score"] < 1, True)
    return {**result, "images": images, "score": scored["score"]}
