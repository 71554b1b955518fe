"""Writes a prepared dataset in a trainer's layout, whole or not at all, and says what is lost."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple

from etils import epath

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.exports.coco_layout import CocoLayout
from sartorius_cassava_datasets.exports.exported_images import (
    Counts,
    Entry,
    FileLayout,
    Item,
    object_tasks,
    read_items,
)
from sartorius_cassava_datasets.exports.exported_pixels import ExportedPixels, Treatment
from sartorius_cassava_datasets.exports.folder_layout import FolderLayout
from sartorius_cassava_datasets.exports.safe_names import file_names
from sartorius_cassava_datasets.exports.yolo_layout import YoloLayout
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.paths import PathLike, is_local, open_durably, to_path
from sartorius_cassava_datasets.io.tables import write_table
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.pictures.display import GivenChannels, mirror_of
from sartorius_cassava_datasets.pipeline.leak_guard import left_out_of_training
from sartorius_cassava_datasets.pipeline.windows import GivenWindows
from sartorius_cassava_datasets.store.configs import TRAIN, fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.store.transaction import Transaction, check_replaceable
from sartorius_cassava_datasets.tasks.protocols.exporting import (
    Cell,
    Exported,
    ExportedAsBoxes,
    ExportedAsMasks,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.wording import backticked, counted, listed, printable

# For each count of a loss: what is counted, and the note on it.
_CAUSES = {
    "empty_objects": ("object", "Left out for having no pixel at this size: {}."),
    "overlapped_objects": ("object", "Partly or wholly under another, as a pixel has one id: {}."),
    "hidden_objects": ("object", "Wholly under others, and so left out: {}."),
    "joined_objects": ("object", "In pieces, which one polygon must join by thin lines: {}."),
    "crowds_left_out": ("crowd", "Left out, as only the coco layout has crowds: {}."),
    "difficult_left_out": ("difficult object", "Left out, as the layout cannot mark them: {}."),
    "void_left_out": ("void pixel", "In no object, as the layout cannot mark them: {}."),
    "void_as_crowds": ("void pixel", "Written as a crowd of every class: {}."),
    "left_out_of_training": ("image", "Kept out of training, as related to held-out ones: {}."),
    "sparse_images": ("image", "With fewer than 5 objects, which Cellpose skips by default: {}."),
    "empty_classes": ("class folder", "Empty, so give the trainer classes.txt: {}."),
}
LAYOUTS: dict[str, type[FileLayout]] = {
    "coco": CocoLayout,
    "yolo": YoloLayout,
    "folders": FolderLayout,
}
_RECEIPT, _TABLE = "export.json", "images.csv"
_FOLD_0 = "No fold was named, so fold 0 validates. For another, end the config in _fold<k>."
_SCALED_TO_8_BITS = (
    "The images have 16 bits, and are written in 8: each from 0 to its own maximum, as in batches, "
    "or from its minimum if that is above half the maximum. "
    "--keep-16-bits keeps their values, and --window chooses a range."
)
_KEPT_16_BITS = "The images keep their 16 bits, which trainers that read 8 show as white or dark."


@dataclasses.dataclass(frozen=True)
class FileExport:
    """What export.json holds."""

    source: str
    """The config that was read, with its version."""
    fingerprint: str
    layout: str
    splits: dict[str, int]
    """The number of images, or of tiles, in each."""
    classes: dict[int, str]
    counts: dict[str, int]
    """Of objects and their pixels, and of what was lost. A count of 0 is left out."""
    notes: list[str]
    """What was decided for the user, and the losses, in words."""
    entries: list[str]
    """The folders and files that it put in its folder."""
    removed: list[str]
    """Those of an earlier export that it has none in place of."""


class _Written(NamedTuple, Generic[Entry]):
    """What was written for one image or tile."""

    split: str
    paths: list[str]
    """The image's first."""
    line: list[tuple[str, Cell]]
    """Its columns of the table, with their cells."""
    part: Entry


def export_files(
    name: str,
    layout: str,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    split: str | None = None,
    allow_missing_classes: bool = False,
    keep_values: bool = False,
    window: GivenWindows | None = None,
    channels: GivenChannels | None = None,
    overwrite: bool = False,
    on_image: Callable[[int], object] = lambda total: None,
) -> FileExport:
    """Writes the labelled splits, or those that `split` joins with "+", or "all".

    A config without a fold is written as its fold 0, unless `split` names folds.
    """
    if layout not in LAYOUTS:
        raise UsageError(f"There is no layout {layout!r}, only {listed(list(LAYOUTS))}.")
    prepared, folder = open_prepared(name, data_dir), to_path(out)
    notes = []
    if prepared.config and _needs_fold(prepared, split):
        config = dataclasses.replace(prepared.config, fold=0)
        prepared = dataclasses.replace(prepared, config=config)
        notes.append(_FOLD_0)
    if (schema := prepared.schema) is None:
        raise UsageError(f"{name} is imported. Only datasets with folds can be exported.")
    schema.check_imported()
    if schema.target:
        Exported.require(schema.target, "scd export")
    if not any(object_tasks(schema)) and not LAYOUTS[layout].HOLDS_MASKS:
        raise UsageError(
            f"The {layout} layout holds objects or masks, and {prepared.name} has neither. "
            "Use --layout folders."
        )
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out must name a folder, and {printable(str(folder))} is a file.")
    pixels = ExportedPixels.of(prepared, window, channels, keep_values=keep_values)
    if not (keep_values or LAYOUTS[layout].HOLDS_ANY_PIXELS):
        pixels.require_picture(layout, "pass --keep-values, for a trainer that reads such TIFFs")
    notes += _describe_pixels(pixels)
    file_layout = LAYOUTS[layout](schema, prepared.full_name)
    counts = Counts()
    rows = _choose_rows(prepared, split, counts)
    empty_folders = _empty_class_folders(prepared, file_layout, rows, allow_missing_classes)
    stems = file_names(id_stem(row.image_id) for row in prepared.examples)
    jobs = [(split_name, row) for split_name in rows for row in rows[split_name]]

    with Transaction() as transaction:
        staging = transaction.staging_area(folder)
        earlier = _earlier_entries(folder, overwrite)
        _check_free(folder, [_TABLE, *file_layout.folders(list(rows))], earlier, overwrite)

        def write(job: tuple[str, ExampleRow]) -> tuple[list[_Written], Counts]:
            split_name, row = job
            outputs, image_counts = [], Counts()
            for item in read_items(
                prepared,
                file_layout,
                row,
                split_name,
                stems[row.index],
                image_counts,
                pixels,
            ):
                files, part = file_layout.add(item, image_counts)
                files = {file_layout.image_path(item): item.image, **files}
                _write(staging, files)
                image_counts.update(
                    objects=len(item.objects) + len(item.boxes),
                    pixels=sum(instance.area for instance in item.objects),
                )
                outputs.append(_Written(split_name, list(files), list(_cells(pixels, item)), part))
            return outputs, image_counts

        written = []
        # Closed at once after an error, so that no thread writes to a staging area that is gone.
        with contextlib.closing(ThreadRunner().map(write, jobs)) as results:
            for outputs, image_counts in results:
                written += outputs
                counts.update(image_counts)
                on_image(len(jobs))

        parts = collections.defaultdict(list)
        for output in written:
            parts[output.split].append(output.part)
        table = write_table(
            ["file", *(column for column, _ in written[0].line)],
            ([output.paths[0], *(cell for _, cell in output.line)] for output in written),
        )
        files = file_layout.finish(parts) | {_TABLE: table}
        paths = [*(path for output in written for path in output.paths), *files, _RECEIPT]
        for path in empty_folders:
            (staging / path).mkdir(parents=True)
            counts["empty_classes"] += 1

        entries = sorted({path.partition("/")[0] for path in paths})
        _check_free(folder, entries, earlier, overwrite)
        export = FileExport(
            prepared.full_name,
            prepared.manifest.fingerprint,
            layout,
            {key: len(split_parts) for key, split_parts in parts.items()},
            file_layout.classes,
            dict(sorted((+counts).items())),
            [*_describe_losses(schema, file_layout, counts), *notes],
            entries,
            sorted(set(earlier) - set(entries)),
        )
        receipt = json.dumps(dataclasses.asdict(export), indent=2) + "\n"
        _write(staging, files | {_RECEIPT: receipt.encode()})
        for path in entries if is_local(folder) else paths:  # A bucket has no folders to move.
            transaction.add(staging / path, folder / path)
        for path in export.removed:
            transaction.remove(folder / path)
    return export


def _describe_pixels(pixels: ExportedPixels) -> Iterator[str]:
    schema = pixels.schema
    if schema.traits.min_tissue and pixels.prepared.has_tiled_slides:
        yield "Blank tiles are not stored, so they and any annotation in them are not written."
    yield from pixels.notes()
    if pixels.treatment == Treatment.SCALED:
        yield _SCALED_TO_8_BITS
    elif not pixels.is_picture:
        yield (
            f"The images are TIFFs of {counted(schema.channels, 'channel')} of {schema.dtype}, "
            "value for value. Read them with tifffile, as Pillow and OpenCV may misread them. "
            "--window or --channels writes 8-bit pictures."
        )
    elif pixels.treatment == Treatment.KEPT and schema.dtype.itemsize > 1:
        yield _KEPT_16_BITS


def _describe_losses(schema: Schema, layout: FileLayout, counts: Counts) -> Iterator[str]:
    """Notes on what the layout could not hold."""
    lost, added, pixels = counts["lost_pixels"], counts["added_pixels"], counts["pixels"]
    if lost or added:
        yield (
            f"Drawn back, the objects lose {lost:,} of their {counted(pixels, 'pixel')} "
            f"({100 * lost / pixels:.3g}%) and gain {added:,} ({100 * added / pixels:.3g}%)."
        )
    for key, (noun, sentence) in _CAUSES.items():
        if counts[key]:
            yield sentence.format(counted(counts[key], noun))
    written = (layout.task, layout.box_task)
    for task in schema.tasks:
        if not isinstance(task, Exported):
            yield f"Left out, as its task has no export: the feature {backticked(task.feature)}."
        elif isinstance(task, Masked | ExportedAsBoxes) and task not in written:
            yield (
                f"Left out, as the layout holds one target: the feature {backticked(task.feature)}."
            )
    if layout.HOLDS_MASKS and isinstance(layout.task, ExportedAsMasks) and layout.task.has_void:
        yield f"In the masks, {layout.task.void} is void: have the trainer's loss ignore it."


def _needs_fold(prepared: Prepared, split: str | None) -> bool:
    """Whether fold 0 must be chosen for a config without a fold.

    timm, finding no folders `train` and `validation`, takes the whole export for both.
    """
    if "validation" in prepared.splits:
        return False
    return split in (None, "all") or bool({TRAIN, "validation"} & set(str(split).split("+")))


def _choose_rows(
    prepared: Prepared, split: str | None, counts: Counts
) -> dict[str, list[ExampleRow]]:
    """Each image once, under its split."""
    names = list(prepared.splits) if split in (None, "all") else str(split).split("+")
    if unknown := [name for name in names if name not in prepared.splits]:
        raise UsageError(
            f"{prepared.full_name} has no split {unknown[0]!r}, only "
            f"{listed(list(prepared.splits))}."
        )
    rows = {name: sorted(set(prepared.rows(name)), key=lambda row: row.index) for name in names}
    rows = {
        name: images
        for name, images in rows.items()
        if images and (split or prepared.has_truth(images[0]))
    }
    if not rows:
        raise UsageError(f"{prepared.full_name} has no such images. Try --split all.")
    training_splits = [name for name in rows if name == TRAIN or fold_of(name) >= 0]
    for name in training_splits:
        left_out = left_out_of_training(prepared, name)
        rows[name] = [row for row in rows[name] if row.index not in left_out]
        counts["left_out_of_training"] += len(left_out)
    return rows


def _empty_class_folders(
    prepared: Prepared, layout: FileLayout, rows: dict[str, list[ExampleRow]], allowed: bool
) -> list[str]:
    """The class folders that would be empty, which are refused unless `allowed`.

    timm passes over an empty folder, and so gives the later classes other numbers.
    """
    empty: list[str] = []
    for split in rows:
        if not prepared.has_truth(rows[split][0]):
            continue
        present = {row.class_name for row in rows[split]}
        pairs = zip(layout.class_paths(split), layout.classes.values(), strict=False)
        missing = {path: name for path, name in pairs if name not in present}
        if missing and not allowed:
            raise DataError(
                f"The split {split!r} of {prepared.full_name} has no image of "
                f"{listed(list(map(backticked, missing.values())), 'or')}, so trainers "
                "would number its classes differently. Pass --allow-missing-classes, and give the "
                "trainer the export's classes.txt, as with timm's --class-map."
            )
        empty += missing
    return empty


def _cells(pixels: ExportedPixels, item: Item) -> Iterator[tuple[str, Cell]]:
    """An item's columns of the table. Without truth, the targets are blank."""
    yield "image_id", item.row.image_id
    yield "index", item.row.index
    yield "split", item.split
    yield "fold", fold_of(item.row.split)
    if item.window:
        yield from item.window._asdict().items()
    if pixels.treatment == Treatment.KEPT and pixels.schema.has_inverted:
        mirror = mirror_of(pixels.prepared, item.row.index)
        yield "mirror", "" if mirror is None else mirror
    for task in Exported.among(pixels.schema.tasks):
        yield from task.cells(item.values).items()


def _write(staging: epath.Path, files: dict[str, bytes]) -> None:
    for path, data in files.items():
        (staging / path).parent.mkdir(parents=True, exist_ok=True)
        with open_durably(staging / path) as file:
            file.write(data)


def _earlier_entries(folder: epath.Path, overwrite: bool) -> list[str]:
    """What an earlier export put there. Left in place, its splits would be read with ours."""
    if not (folder / _RECEIPT).exists():
        return []
    check_replaceable(folder / _RECEIPT)
    if not overwrite:
        raise UsageError(
            f"{printable(str(folder))} already holds an export. Choose another folder, or pass "
            "--overwrite to replace all of it."
        )
    with contextlib.suppress(ValueError, TypeError, KeyError, IsADirectoryError):
        receipt = json.loads((folder / _RECEIPT).read_bytes())
        entries = set(receipt["entries"] if receipt["layout"] in LAYOUTS else ())
        return [path.name for path in folder.iterdir() if path.name in entries]
    return []


def _check_free(
    folder: epath.Path, entries: Sequence[str], earlier: Sequence[str], overwrite: bool
) -> None:
    """Refuses to replace what no export made.

    Even --overwrite spares such a folder: it may be the dataset's source.
    """
    for path in (folder / name for name in entries if name not in earlier):
        if path.is_dir():
            raise UsageError(
                f"{printable(str(path))} is a folder that no export made, so it is not replaced. "
                "Choose another --out, or move it away."
            )
        check_replaceable(path)
        if path.exists() and not overwrite:
            raise UsageError(
                f"{printable(str(path))} exists. Choose another folder, or pass --overwrite."
            )
