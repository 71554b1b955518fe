"""What `scd create` shows in place of a build: its advice, and the two orders of runs."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Sequence

import numpy as np
import typer

from sartorius_cassava_datasets.creation.advice import ColumnContent, ColumnGuess, advise
from sartorius_cassava_datasets.creation.argument_checks import rooted_arguments
from sartorius_cassava_datasets.creation.file_advice import flat_table, slide_flags
from sartorius_cassava_datasets.creation.pixel_survey import survey_channel_axis
from sartorius_cassava_datasets.creation.readers import run_order
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.wording import counted, printable

_TARGETS = (
    "--label, --labels, --label-folders, --multi-label, --value, --mask-files, --runs, --coco, "
    "--boxes, --voc or --yolo"
)
_PICTURED = 6
_LONGEST_RUN = 12
_WIDEST_NAME = 40


def _typed_arguments(context: typer.Context, replaced: Sequence[str]) -> list[str]:
    """What the user typed, but for the flags in `replaced`."""
    words = [context.params["name"]]
    for option in context.command.params:
        given, flag = context.params[option.name or ""], option.opts[0]
        if option.name == "name" or given in (None, option.default, ()) or flag in replaced:
            continue
        if isinstance(given, bool):
            words.append(flag if given else option.secondary_opts[0])
        elif isinstance(given, list | tuple):
            for value in given:
                words += [flag, str(value)]
        else:
            words += [flag, str(given)]
    return words


def _without_typed(context: typer.Context, flags: Sequence[str]) -> list[str]:
    """The advised flags, less the resolutions, folds and type that the user has chosen."""
    flags = list(flags)
    for name in ("resolutions", "num_folds", "dtype"):
        if context.params[name] and (flag := f"--{name.replace('_', '-')}") in flags:
            del flags[flags.index(flag) : flags.index(flag) + 2]
    return flags


def print_advice(inputs: SourceImages, context: typer.Context) -> None:
    """Prints what the source seems to hold, and the commands worth trying."""
    images = []
    if table := flat_table(inputs):
        images, (root, arguments) = ["--images", table], rooted_arguments(images=table)
        inputs = SourceImages(arguments, root)
    advice = advise(inputs, keeps_columns=bool(context.params["keep"]))
    print(f"{inputs.images.path} holds {counted(len(inputs.image_names), 'image')}.")
    if advice.columns:
        print(f"The columns of {inputs.absolute(inputs.arguments.table or '')} seem to hold:")
        _print_columns(advice.columns)
    for remark in advice.remarks:
        print(remark)
    next_step = "Try:" if advice.commands else f"Give one with {_TARGETS}."
    print(f"\nNothing is built without a target. {next_step}")
    for flags in advice.commands:
        flags = _without_typed(context, [*images, *flags])
        print(f"  scd create {shlex.join([*_typed_arguments(context, flags), *flags])}")


def _print_columns(guesses: Sequence[ColumnGuess]) -> None:
    """A line a column. Of a long run of columns of numbers, only the ends are shown."""
    lines = []
    for content, run in itertools.groupby(guesses, key=lambda guess: guess.content):
        alike = [(printable(guess.column), guess.description) for guess in run]
        if content == ColumnContent.NUMBERS and len(alike) > _LONGEST_RUN:
            half = _LONGEST_RUN // 2
            alike[half:-half] = [("...", f"{len(alike) - _LONGEST_RUN} more of numbers")]
        lines += alike
    width = min(max(len(name) for name, _ in lines), _WIDEST_NAME)
    for name, description in lines:
        print(f"  {name:{width}}  {description}")


def draw_run_orders(inputs: SourceImages, column: str, out: str) -> None:
    """Draws the first masks in both orders, side by side."""
    from sartorius_cassava_datasets.pictures import Tile, grid, overlay, save_picture
    from sartorius_cassava_datasets.pictures.output_files import picture_path

    path, tiles = picture_path(out), []
    inputs.slides = bool(slide_flags(inputs)[1])
    inputs.channel_axis, _ = survey_channel_axis(inputs)
    for sample in itertools.islice(run_order.run_samples(inputs, column), _PICTURED):
        picture = _in_full_range(sample.pixels)
        for order, mask in sample.masks.items():
            caption = f"--run-order {order}\n{sample.image_id}"
            tiles.append(Tile(overlay(picture, mask, 320), caption))
    if not tiles:
        raise DataError(f"{inputs.describe(column)} has no valid runs of a readable image to draw.")
    save_picture(grid(tiles, columns=4, side=320, title="Which order fits the images?"), path)
    print(path)


def _in_full_range(pixels: np.ndarray) -> np.ndarray:
    """A dark 8-bit picture is brightened. `overlay` finds the range of any other."""
    is_picture = pixels.dtype == np.uint8 and np.atleast_3d(pixels).shape[2] in (1, 3)
    return pixels / max(int(pixels.max()), 1) if is_picture else pixels.astype(np.float32)
