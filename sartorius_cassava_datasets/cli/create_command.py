"""`scd create`."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from sartorius_cassava_datasets.cli import options as options
from sartorius_cassava_datasets.cli.options import DataDir, Json
from sartorius_cassava_datasets.creation.advice import advise
from sartorius_cassava_datasets.creation.create import create, rooted_arguments
from sartorius_cassava_datasets.creation.readers import runs_reader
from sartorius_cassava_datasets.creation.readers.coco_reader import Coco
from sartorius_cassava_datasets.creation.readers.label_readers import Label, MultiLabel, Value
from sartorius_cassava_datasets.creation.readers.mask_reader import MaskFiles
from sartorius_cassava_datasets.creation.readers.runs_reader import Runs
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.wording import printable

_TARGETS = "--label, --label-folders, --multi-label, --value, --mask-files, --runs or --coco"
_PICTURED = 6


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


Text = str | None
Texts = list[str] | None


def create_command(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new dataset's name.")],
    images: Annotated[
        Text, _option("DIR", "A folder, a zip, or a pattern with {id} and *.")
    ] = None,
    table: Annotated[Text, _option("CSV", "The table of the training images.")] = None,
    id: Annotated[Text, _option("COLUMN", "Default: the column that names the images.")] = None,
    path: Annotated[Text, _option("COLUMN", "Each image's path inside --images.")] = None,
    test: Annotated[Text, _option("DIR", "The test images. May be the same as --images.")] = None,
    unlabeled: Annotated[Text, _option("DIR", "Images without annotations.")] = None,
    label: Annotated[Texts, _option("COLUMN", "A class; or one-hot columns, as A,B,C.")] = None,
    label_folders: Annotated[
        bool, typer.Option("--label-folders", help="The class is the name of the image's folder.")
    ] = False,
    multi_label: Annotated[
        Texts, _option("COLUMN", "Several classes in a cell; or 0/1 columns, as A,B,C.")
    ] = None,
    separator: Annotated[Text, _option("TEXT", "Between a cell's classes. Default: space.")] = None,
    classes: Annotated[
        Text, _option("FILE", "All the classes in order: a list, or with titles.")
    ] = None,
    value: Annotated[Text, _option("COLUMN", "A number.")] = None,
    mask_files: Annotated[Text, _option("PATTERN", "A folder, or such as masks/{id}.png.")] = None,
    ignore: Annotated[Text, _option("VALUE|none", "The masks' void value or colour.")] = None,
    background: Annotated[Text, _option("VALUE", "The masks' background value or colour.")] = None,
    runs: Annotated[Text, _option("COLUMN", "Run-length masks.")] = None,
    order: Annotated[Text, _option("rows|columns", "How runs count pixels.", "--run-order")] = None,
    run_classes: Annotated[Text, _option("COLUMN", "The class of each row's runs.")] = None,
    no_check_order: Annotated[
        bool, typer.Option("--no-check-order", help="Keep an order that the images contradict.")
    ] = False,
    unlisted: Annotated[Text, _option("empty|skip", "Images without a row of runs.")] = None,
    show_run_orders: Annotated[
        Text, _option("FILE.png", "Draw --runs in both orders, and build nothing.")
    ] = None,
    instances: Annotated[
        bool, typer.Option("--instances", help="Mask files or rows of runs are separate objects.")
    ] = False,
    coco: Annotated[Texts, _option("JSON", "A COCO file. May repeat.")] = None,
    crowds: Annotated[
        bool | None, typer.Option(help="Whether iscrowd marks crowds, or ordinary objects.")
    ] = None,
    repeats: Annotated[
        Text, _option("merge|largest", "For an image that COCO lists twice.")
    ] = None,
    group: Annotated[
        Text,
        _option("COLUMN", "Equal values stay in one fold. Default: a patient's or video's id."),
    ] = None,
    no_group: Annotated[bool, typer.Option("--no-group", help="Group by no column.")] = False,
    near_duplicates: Annotated[
        bool | None,
        typer.Option(
            "--near-duplicates/--no-near-duplicates",
            help="Keep near-duplicates in one fold (the default), or only identical images.",
        ),
    ] = None,
    stratify: Annotated[Text, _option("COLUMN", "Default: the target.")] = None,
    keep: Annotated[Texts, _option("COLUMNS", "Columns to store as features, as A,B,C.")] = None,
    pixel_size: Annotated[Text, _option("COLUMN|NUMBER", "Micrometres a pixel.")] = None,
    resolutions: Annotated[
        Texts,
        _option(
            "CONFIGS", "Such as 256px,original. Default: original.", "--resolutions", "--resolution"
        ),
    ] = None,
    version: Annotated[str, _option("X.Y.Z", "The dataset's version.")] = "1.0.0",
    like: options.Like = None,
    download: Annotated[
        Text,
        _option("PATH", "In place of --images and the rest: read it as --like does.", "--source"),
    ] = None,
    data_dir: DataDir = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
    skip_bad: options.SkipBad = False,
    num_shards: options.NumShards = None,
    num_folds: options.NumFolds = None,
    seed: options.Seed = None,
    folds: options.Folds = None,
    exclude: options.Exclude = None,
    allow_leaks: options.AllowLeaks = False,
    beam_options: options.BeamOptions = None,
    as_json: Json = False,
) -> None:
    """Make a dataset of any images. Without a target, say what the table seems to hold."""
    if group and no_group:
        raise UsageError("Give --group or --no-group, not both.")
    source: Any = {
        "images": images, "table": table, "id": id, "path": path, "test": test,
        "unlabeled": unlabeled, "group": False if no_group else group,
        "near_duplicates": near_duplicates,
    }  # fmt: skip
    settings: Any = {
        "resolutions": [
            part for text in resolutions or ["original"] for part in text.replace(",", " ").split()
        ],
        "version": version,
        "data_dir": data_dir,
        "overwrite": overwrite,
        "workers": workers,
        "beam_options": options.beam_flags(beam_options),
        "num_folds": num_folds,
        "seed": seed,
        "folds": folds,
        "exclude": exclude or None,
        "skip_bad": skip_bad or None,
        "num_shards": num_shards,
        "like": like,
        "allow_leaks": allow_leaks or None,
        "source": download,
    }
    if images is None:
        described = [
            label,
            label_folders,
            multi_label,
            value,
            mask_files,
            runs,
            coco,
            stratify,
            keep,
            pixel_size,
        ]
        if any(described):
            raise UsageError("A target and its columns need --images.")
        return options.print_results(create(name, **source, **settings), as_json)
    root, arguments = rooted_arguments(**source)
    inputs = SourceImages(arguments, root)
    for flag, given, needed, has_it in (
        ("--run-order", order, "--runs", runs),
        ("--run-classes", run_classes, "--runs", runs),
        ("--show-run-orders", show_run_orders, "--runs", runs),
        ("--no-check-order", no_check_order, "--runs", runs),
        ("--unlisted", unlisted, "--runs", runs),
        ("--ignore", ignore, "--mask-files", mask_files),
        ("--background", background, "--mask-files", mask_files),
        ("--crowds or --no-crowds", crowds is not None, "--coco", coco),
        ("--repeats", repeats, "--coco", coco),
        ("--runs", runs, "--table", table),
        ("--instances", instances, "--runs or --mask-files", runs or mask_files),
        ("--separator", separator, "--multi-label", multi_label),
        ("--classes", classes, "a label", label or label_folders or multi_label),
    ):
        if given and not has_it:
            raise UsageError(f"{flag} needs {needed}.")
    if runs and show_run_orders:
        return _draw_run_orders(inputs.with_column(runs), runs, show_run_orders)
    if runs and not order:
        raise _no_run_order(inputs.with_column(runs), runs)

    # The first is the dataset's target, so a mask comes before the image's class.
    targets: list[TargetReader] = [Coco(coco, crowds, repeats)] if coco else []
    if mask_files:
        targets.append(MaskFiles(mask_files, instances, ignore=ignore, background=background))
    if runs and order:
        targets.append(Runs(runs, order, run_classes, instances, unlisted, not no_check_order))
    if multi_label:
        columns = _columns(multi_label, inputs)
        column = columns if columns[1:] else columns[0]
        targets.append(MultiLabel(column, separator or " ", classes))
    targets += [Value(value)] if value else []
    for column_names in [_columns(label, inputs)] if label else []:
        targets.append(Label(column_names, None if multi_label else classes))
    targets += [Label(None, classes)] if label_folders else []
    if not targets:
        return _print_advice(inputs, context)
    results = create(
        name,
        **source,
        target=targets,
        stratify=stratify,
        keep=_columns(keep or [], inputs),
        pixel_size=_number_or_column(pixel_size),
        **settings,
    )
    options.print_results(results, as_json)


def _columns(texts: Sequence[str], inputs: SourceImages) -> list[str]:
    """Commas separate names, unless the table has a column of that very name."""

    def is_one(text: str) -> bool:
        return "," not in text or (inputs.arguments.has_table and text in inputs.header)

    return [
        name.strip() for text in texts for name in ([text] if is_one(text) else text.split(","))
    ]


def _number_or_column(text: str | None) -> str | float | None:
    try:
        return float(text or "")
    except ValueError:
        return text


def _typed_arguments(context: typer.Context, replaced: Sequence[str]) -> list[str]:
    """What the user typed, but for the flags in `replaced`."""
    words = [context.params["name"]]
    for option in context.command.params:
        given, flag = context.params[option.name or ""], option.opts[0]
        if option.name == "name" or given in (None, option.default, ()) or flag in replaced:
            continue
        if isinstance(given, bool):
            words.append(flag if given else option.secondary_opts[0])
        else:
            for each in given if isinstance(given, list | tuple) else [given]:
                words += [flag, str(each)]
    return words


def _print_advice(inputs: SourceImages, context: typer.Context) -> None:
    advice = advise(inputs)
    print(f"{inputs.images.path} holds {len(inputs.image_names):,} images.")
    if advice.columns:
        print(f"The columns of {inputs.absolute(inputs.arguments.table or '')} seem to hold:")
        width = max(len(printable(guess.column)) for guess in advice.columns)
        for guess in advice.columns:
            print(f"  {printable(guess.column):{width}}  {guess.description}")
    for remark in advice.remarks:
        print(remark)
    next_step = "Try:" if advice.commands else f"Give one with {_TARGETS}."
    print(f"\nNothing is built without a target. {next_step}")
    for flags in advice.commands:
        print(f"  scd create {shlex.join([*_typed_arguments(context, flags), *flags])}")


def _no_run_order(inputs: SourceImages, column: str) -> UsageError:
    likelier = runs_reader.likelier_order(inputs, column)
    hint = f" It seems to be {likelier[0]}: {likelier[1]}." if likelier else ""
    return UsageError(
        f"--runs needs --run-order rows or --run-order columns.{hint} "
        "--show-run-orders FILE.png draws both, side by side."
    )


def _draw_run_orders(inputs: SourceImages, column: str, out: str) -> None:
    from sartorius_cassava_datasets.pictures import Tile, grid, overlay, save_picture
    from sartorius_cassava_datasets.pictures.picture_grid import picture_path

    path, tiles = picture_path(out), []
    for sample in itertools.islice(runs_reader.run_samples(inputs, column), _PICTURED):
        picture = sample.pixels / max(int(sample.pixels.max()), 1)
        for order, mask in sample.masks.items():
            caption = f"--run-order {order}\n{sample.image_id}"
            tiles.append(Tile(overlay(picture, mask, 320), caption))
    if not tiles:
        raise DataError(f"{inputs.describe(column)} has no valid runs of a readable image to draw.")
    save_picture(grid(tiles, columns=4, side=320, title="Which order fits the images?"), path)
    print(path)
