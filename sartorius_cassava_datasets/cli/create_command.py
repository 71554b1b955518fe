"""`scd create`."""

from __future__ import annotations

import functools
import re
from typing import Annotated, Literal

import typer

from sartorius_cassava_datasets.cli import options
from sartorius_cassava_datasets.cli.create_advice import draw_run_orders, print_advice
from sartorius_cassava_datasets.cli.options import (
    DataDir,
    Json,
)
from sartorius_cassava_datasets.cli.printing import (
    print_results,
)
from sartorius_cassava_datasets.cli.target_flags import TargetFlags, Text, Texts, column_names
from sartorius_cassava_datasets.creation.argument_checks import rooted_arguments, with_own_places
from sartorius_cassava_datasets.creation.create import create
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError


def _option(metavar: str, text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, metavar=metavar, help=text)


def create_command(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The new dataset's name.")],
    images: Annotated[
        Text,
        _option(
            "DIR", "A folder, zip or container; or a pattern with {id}, {channel}, {study}, *."
        ),
    ] = None,
    table: Annotated[Text, _option("CSV", "The table of the training images.")] = None,
    id: Annotated[Text, _option("COLUMN", "Default: the column that names the images.")] = None,
    path: Annotated[
        Text, _option("COLUMN", "Each image's path in --images; or such as {video}/{frame}.jpg.")
    ] = None,
    test: Annotated[Text, _option("DIR", "The test images. May be the same as --images.")] = None,
    test_table: Annotated[
        Text, _option("CSV", "Their rows. Default: test.csv beside train.csv.")
    ] = None,
    unlabeled: Annotated[Text, _option("DIR", "Images without annotations.")] = None,
    label: Annotated[Texts, _option("COLUMN", "A class; or one-hot columns, as A,B,C.")] = None,
    labels: Annotated[
        Texts, _option("COLUMNS", "Several labels, each with its own classes, as A,B,C.")
    ] = None,
    label_folders: Annotated[
        bool, typer.Option("--label-folders", help="The class is the name of the image's folder.")
    ] = False,
    multi_label: Annotated[
        Texts, _option("COLUMN", "Several classes in a cell; or 0/1 columns, as A,B,C.")
    ] = None,
    multi_labels: Annotated[
        Texts, _option("COLUMNS", "Several columns, each with several classes in a cell.")
    ] = None,
    label_by: Annotated[
        Text, _option("COLUMN", "Names the class of each row of 0 or 1; or ends in it, as ids may.")
    ] = None,
    separator: Annotated[Text, _option("TEXT", "Between a cell's classes. Default: space.")] = None,
    classes: Annotated[
        Text, _option("FILE", "All the classes in order: a list, or with titles.")
    ] = None,
    classes_of: Annotated[
        Texts, _option("COLUMN=FILE", "The same for one of several labels.")
    ] = None,
    value: Annotated[Texts, _option("COLUMN", "A number; or several, as A,B,C.")] = None,
    value_by: Annotated[
        Text, _option("COLUMN", "Names the value of each of an image's rows.")
    ] = None,
    allow_missing_rows: Annotated[
        bool, typer.Option("--allow-missing-rows", help="A value without a row is a missing one.")
    ] = False,
    mask_files: Annotated[Text, _option("PATTERN", "A folder, or such as masks/{id}.png.")] = None,
    ignore: Annotated[Text, _option("VALUE|none", "The masks' void value or colour.")] = None,
    background: Annotated[Text, _option("VALUE", "The masks' background value or colour.")] = None,
    runs: Annotated[Text, _option("COLUMN", "Run-length masks.")] = None,
    order: Annotated[Text, _option("rows|columns", "How runs count pixels.", "--run-order")] = None,
    run_classes: Annotated[Text, _option("COLUMN", "The class of each row's runs.")] = None,
    no_check_order: Annotated[
        bool, typer.Option("--no-check-order", help="Keep an order that the images contradict.")
    ] = False,
    relative_runs: Annotated[
        bool | None,
        typer.Option(
            "--relative-runs/--absolute-runs",
            help="Whether each run's start counts from the last run's end.",
        ),
    ] = None,
    unlisted: Annotated[
        Text, _option("empty|skip", "Images without a row or a file of their own.")
    ] = None,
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
    coco_boxes: Annotated[
        bool | None,
        typer.Option("--coco-boxes/--coco-masks", help="Default: masks, if the file has any."),
    ] = None,
    boxes: Annotated[
        Texts, _option("COLUMN", "Boxes in a cell; or four columns, as A,B,C,D.")
    ] = None,
    box_format: Annotated[Text, _option("xywh|xyxy|yxyx|cxcywh", "What their numbers are.")] = None,
    box_classes: Annotated[Text, _option("COLUMN", "The class of each box.")] = None,
    box_fractions: Annotated[
        bool, typer.Option("--box-fractions", help="Boxes are in shares of the image's sides.")
    ] = False,
    no_check_format: Annotated[
        bool, typer.Option("--no-check-format", help="Keep a format that the boxes contradict.")
    ] = False,
    voc: Annotated[Text, _option("DIR", "Pascal VOC's XML files.")] = None,
    yolo: Annotated[Text, _option("PATH", "YOLO's data.yaml, or its folder of labels.")] = None,
    per: Annotated[Texts, _option("COLUMNS", "Name a study, which gets one prediction.")] = None,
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
    keep: Annotated[
        Texts, _option("COLUMNS", "Columns to store, as A,B,SOIL_*. * is all that test rows have.")
    ] = None,
    pixel_size: Annotated[Text, _option("COLUMN|NUMBER", "Micrometres a pixel.")] = None,
    channels: Annotated[
        Text, _option("A,B,C", "What {channel} in --images stands for; or bands, counted from 1.")
    ] = None,
    slices: Annotated[
        int | None, _option("N", "Slices of each series, as channels; with such as {id}/*.dcm.")
    ] = None,
    allow_gaps: Annotated[
        bool, typer.Option("--allow-gaps", help="Take a series though slices are missing.")
    ] = False,
    unsigned_ct: Annotated[
        bool,
        typer.Option(
            "--unsigned-ct", help="Believe CT headers that say unsigned, whatever the pixels show."
        ),
    ] = False,
    shape: Annotated[Text, _option("H,W[,C]", "The shape of flat pixels in a table.")] = None,
    channel_axis: Annotated[
        int | None, _option("0|-1", "The arrays' axis of channels. Default: the short one.")
    ] = None,
    no_data: Annotated[
        Text, _option("VALUE|none", "Pixels without a measurement. Default: the files' tag.")
    ] = None,
    dtype: Annotated[
        Text, _option("TYPE", "Such as float16. Default: one that holds every value.")
    ] = None,
    min_tissue: Annotated[
        float | None, _option("SHARE", "Leave out a slide's tiles with less tissue.")
    ] = None,
    resolutions: Annotated[
        Texts,
        _option(
            "CONFIGS",
            "Such as 256px,original. Default: original, tiled for slides.",
            "--resolutions",
            "--resolution",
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
    group_column: str | Literal[False] | None = False if no_group else group
    flags = TargetFlags(
        label=label,
        labels=labels,
        label_folders=label_folders,
        multi_label=multi_label,
        multi_labels=multi_labels,
        separator=separator,
        classes=classes,
        classes_of=classes_of,
        value=value,
        value_by=value_by,
        label_by=label_by,
        allow_missing_rows=allow_missing_rows,
        mask_files=mask_files,
        ignore=ignore,
        background=background,
        runs=runs,
        order=order,
        run_classes=run_classes,
        no_check_order=no_check_order,
        relative_runs=relative_runs,
        unlisted=unlisted,
        show_run_orders=show_run_orders,
        instances=instances,
        coco=coco,
        crowds=crowds,
        repeats=repeats,
        coco_boxes=coco_boxes,
        boxes=boxes,
        box_format=box_format,
        box_classes=box_classes,
        box_fractions=box_fractions,
        no_check_format=no_check_format,
        voc=voc,
        yolo=yolo,
    )
    image_place, test_place = with_own_places(flags.file_readers(), images, test)
    channel_names = None if channels is None else [name.strip() for name in channels.split(",")]
    sides = None if shape is None else _sides(shape)
    create_dataset = functools.partial(
        create,
        name,
        images=image_place,
        table=table,
        id=id,
        path=path,
        test=test_place,
        test_table=test_table,
        unlabeled=unlabeled,
        group=group_column,
        channels=channel_names,
        slices=slices,
        shape=sides,
        channel_axis=channel_axis,
        no_data=_number_or_none(no_data),
        dtype=dtype,
        allow_gaps=allow_gaps,
        unsigned_ct=unsigned_ct,
        min_tissue=min_tissue,
        near_duplicates=near_duplicates,
        resolutions=" ".join(resolutions).replace(",", " ").split() if resolutions else None,
        version=version,
        like=like,
        source=download,
        data_dir=data_dir,
        overwrite=overwrite,
        workers=workers,
        beam_options=options.beam_flags(beam_options),
        num_folds=num_folds,
        seed=seed,
        folds=folds,
        exclude=exclude or None,
        skip_bad=skip_bad or None,
        num_shards=num_shards,
        allow_leaks=allow_leaks or None,
    )
    if image_place is None:
        if flags.name_a_target() or stratify or keep or per or pixel_size:
            raise UsageError("A target and its columns need --images.")
        if table:
            raise UsageError("--table needs --images. A table of flat pixels is given as --images.")
        print_results(create_dataset(), as_json)
        return

    scale = _number_or_column(pixel_size)
    root, arguments = rooted_arguments(
        images=image_place,
        table=table,
        id=id,
        path=path,
        test=test_place,
        test_table=test_table,
        unlabeled=unlabeled,
        group=group_column,
        channels=channel_names,
        slices=slices,
        shape=sides,
        channel_axis=channel_axis,
        min_tissue=min_tissue,
        pixel_size=scale if isinstance(scale, float) else None,
    )
    inputs = SourceImages(arguments, root)
    flags.check(has_table=arguments.has_table)
    if runs and show_run_orders:
        draw_run_orders(inputs.with_column(runs), runs, show_run_orders)
    elif not flags.name_a_target():
        print_advice(inputs, context)
    else:
        readers = flags.readers(inputs)
        studies, kept = column_names(per or [], inputs), column_names(keep or [], inputs)
        del inputs  # It may hold the whole table.
        results = create_dataset(
            target=readers,
            per=studies,
            stratify=stratify,
            keep=kept,
            pixel_size=scale,
        )
        print_results(results, as_json)


def _number_or_column(text: str | None) -> str | float | None:
    try:
        return float(text or "")
    except ValueError:
        return text


def _sides(shape: str) -> list[int]:
    if not re.fullmatch(r"\d+([x,] ?\d+){1,2}", shape):
        raise UsageError(f"--shape is such as 137,236 or 32,32,3, and not {shape!r}.")
    return [int(side) for side in re.findall(r"\d+", shape)]


def _number_or_none(no_data: str | None) -> float | Literal[False] | None:
    if no_data is None:
        return None
    try:
        return False if no_data.lower() == "none" else float(no_data)
    except ValueError:
        raise UsageError(f"--no-data is a number or none, and not {no_data!r}.") from None
