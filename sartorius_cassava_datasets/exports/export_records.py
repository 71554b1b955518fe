"""A prepared dataset as plain TFRecord files, in a layout that existing notebooks read."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, TypeAlias

from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.exports.exported_pixels import ExportedPixels, Treatment
from sartorius_cassava_datasets.exports.record_layouts import LAYOUTS, RecordLayout, RecordSource
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.paths import PathLike, is_local, open_durably, to_path
from sartorius_cassava_datasets.io.tf_example import encode_example
from sartorius_cassava_datasets.pictures.display import GivenChannels
from sartorius_cassava_datasets.pipeline.leak_guard import left_out_of_training
from sartorius_cassava_datasets.pipeline.windows import GivenWindows
from sartorius_cassava_datasets.store.configs import TRAIN, Config, fold_of
from sartorius_cassava_datasets.store.dataset_folders import (
    DatasetName,
    data_root,
    prepared_folders,
)
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.older_formats import splits_with_truth
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.store.transaction import Transaction, check_replaceable
from sartorius_cassava_datasets.tfrecord_tools.record_files import (
    RecordFile,
    StoredExample,
    read_examples,
)
from sartorius_cassava_datasets.wording import backticked, counted, listed, printable

_LABELLED = ("train", "valid")
_SHARDS = 4
# Room for a record's keys and small features.
_OTHER_BYTES = 1024

AnyPath: TypeAlias = Path | epath.Path


@dataclasses.dataclass(frozen=True)
class RecordExport:
    """What `export_records` wrote and removed."""

    source: str
    """The config that was read, with its version."""
    files: dict[AnyPath, int]
    """The number of records in each."""
    removed: list[AnyPath]
    """Files of an earlier export that would have been read along with the new ones."""
    classes: dict[int, str]
    """The name of each label's number, which the records do not hold."""
    notes: list[str]
    """What was decided for the user, and what the files leave out."""


def export_records(
    name: str,
    layout: str,
    out: PathLike,
    *,
    data_dir: PathLike | None = None,
    split: str | None = None,
    float_max: float = 1,
    window: GivenWindows | None = None,
    channels: GivenChannels | None = None,
    overwrite: bool = False,
    on_record: Callable[[int], object] = lambda total: None,
) -> RecordExport:
    """Writes the labelled images, or one `split`. Files appear only once all of them are whole."""
    if layout not in LAYOUTS:
        raise UsageError(f"There is no layout {layout!r}, only {listed(list(LAYOUTS))}.")
    if float_max not in (1, 255):
        raise UsageError(f"--float-max is 1 or 255, not {float_max:g}.")
    record_layout = LAYOUTS[layout]
    folder = Path(os.path.expanduser(out)) if is_local(out) else to_path(out)
    if float_max != 1 and not record_layout.floats:
        others = listed([other.name for other in LAYOUTS.values() if other.floats])
        raise UsageError(f"The {layout} layout has no float images. --float-max is for {others}.")
    prepared = _open(name, record_layout, data_dir, split)
    pixels = ExportedPixels.of(prepared, window, channels)
    if not record_layout.floats:
        pixels.require_picture(layout, "use --layout folders")
    if float_max != 1 and not pixels.is_picture:
        raise UsageError(
            f"The images of {prepared.name} keep their own values, which have no white. Leave out "
            "--float-max, or choose a picture with --window or --channels."
        )
    dataset = prepared.name.partition("_")[0]
    groups = _groups(prepared, record_layout, split)
    plan = _plan(prepared, record_layout, groups, dataset, whole=split is None)
    # Whether folds or train and valid, labelled files of two exports must not end up together.
    pattern = record_layout.name_pattern(dataset, _LABELLED if split is None else list(groups))
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out must name a folder, and {printable(str(folder))} is a file.")
    sources = {
        file_name: [RecordSource(prepared, row, float_max, pixels) for row in rows]
        for file_name, rows in plan.items()
    }
    for source in itertools.chain(*sources.values()):
        _check_size(record_layout, source, record_layout.array_bytes(source) + _OTHER_BYTES)

    total = sum(map(len, plan.values()))
    with Transaction() as transaction:
        staging = transaction.staging_area(folder)
        existing = _existing(
            folder, lambda file_name: file_name in plan or pattern.fullmatch(file_name), overwrite
        )
        # Splits exported one at a time share a folder, but those of two folds overlap.
        labelled = record_layout.name_pattern(dataset, _LABELLED)
        beside = _files(folder, labelled.fullmatch) if any(map(labelled.fullmatch, plan)) else []
        held = _digests([path for path in beside if path not in existing])
        for file_name, group in sources.items():
            with _writer(staging / file_name, record_layout.compressed) as file:
                for source in group:
                    record = encode_example(record_layout.values(source))
                    _check_size(record_layout, source, len(record))
                    if held and (other := held.get(hashlib.sha256(record).digest())):
                        raise UsageError(
                            f"{printable(str(other))} already holds {source.row.image_id}, which "
                            "would then be in two splits. Choose another --out."
                        )
                    header, footer = tfrecord.frame(record)
                    for part in (header, record, footer):
                        file.write(part)
                    on_record(total)
            transaction.add(staging / file_name, folder / file_name)
        removed = [path for path in existing if path.name not in plan]
        for path in removed:
            transaction.remove(path)
    files = {folder / file_name: len(rows) for file_name, rows in plan.items()}
    names = (
        getattr(prepared.features["label"], "names", ()) if "label" in record_layout.needs else ()
    )
    notes = list(_notes(pixels, DatasetName.parse(name).config(data_dir), record_layout, split))
    return RecordExport(prepared.full_name, files, removed, dict(enumerate(names)), notes)


def _notes(
    pixels: ExportedPixels, asked: Config | None, layout: RecordLayout, split: str | None
) -> Iterator[str]:
    """What was decided for the user, and what the files leave out."""
    prepared, schema = pixels.prepared, pixels.schema
    if asked != prepared.config:
        yield "No fold was named, so fold 0 validates. For another, end the config in _fold<k>."
    yield from pixels.notes()
    if not pixels.is_picture:
        yield f"The images keep their values, as {counted(schema.channels, 'channel')} of float32."
    if pixels.treatment == Treatment.SCALED:
        yield (
            "The images have 16 bits, and each runs from 0 to its own maximum, as in batches, "
            "or from its minimum if that is above half the maximum."
        )
    masked = schema.masked
    if masked and masked.has_void and "label" not in layout.needs:
        yield "Crowds are left out, as only the coco layout has them."
    if split is None:
        for other in splits_with_truth(prepared.manifest):
            if other in prepared.splits and other != TRAIN:
                yield f"The split {other!r} is not among these files. --split {other} writes it."


def _open(
    name: str, layout: RecordLayout, data_dir: PathLike | None, split: str | None
) -> Prepared:
    """Opens the dataset. Checks that its config suits the layout before anyone builds it."""
    parsed = DatasetName.parse(name)
    config = parsed.config(data_dir)
    features, resolutions = _features_and_resolutions(parsed.name, data_dir)
    if config is None or not features:
        open_prepared(name, data_dir)  # Says so if the name is only misspelt.
        raise UsageError(f"{name} is imported. Only datasets with folds can be exported.")
    if lacking := [backticked(key) for key in sorted(layout.needs - features)]:
        outlines = {
            other: _features_and_resolutions(other, data_dir)
            for other in tfds_internals.our_builders()
        }
        others = [
            _suitable_config(layout, other, other_resolutions)
            for other, (other_features, other_resolutions) in outlines.items()
            if layout.needs <= other_features
        ]
        alternatives = [
            f"{_suitable_config(other, parsed.name, resolutions)} --layout {other.name}"
            for other in LAYOUTS.values()
            if other.needs <= features
        ]
        raise UsageError(
            f"The {layout.name} layout needs {listed(lacking)}, which {parsed.name} does not have. "
            f"It suits {listed(others)}."
            + (f" For this dataset use {listed(alternatives, 'or')}." if alternatives else "")
        )
    nearest = layout.nearest_config(config, resolutions)
    if nearest != config and nearest.size is None and _has_slides(parsed.name, data_dir):
        raise UsageError(
            f"The {layout.name} layout holds whole images, and {parsed.name} has slides, which are "
            "stored in tiles. --layout folders writes each tile as an image."
        )
    if nearest != config:
        holds = "the source's own JPEG bytes" if layout.needs_jpeg_bytes else _size_words(layout)
        raise UsageError(
            f"The {layout.name} layout holds {holds}, which {config.name} does not have. "
            f"Export {parsed.name}/{nearest.name} instead."
            + (" --layout folders writes each tile as an image." if config.tile else "")
        )
    has_two_splits = split in (TRAIN, "validation") or (split is None and layout.files == "four")
    if has_two_splits and config.fold is None:
        config = dataclasses.replace(config, fold=0)
    version = f":{parsed.version}" if parsed.version else ""
    return open_prepared(f"{parsed.name}/{config.name}{version}", data_dir)


def _features_and_resolutions(name: str, data_dir: PathLike | None) -> tuple[set[str], list[str]]:
    """A dataset's features and resolutions: its class's, or else those of what is prepared."""
    if builder := tfds_internals.our_builders().get(name):
        return set(builder(data_dir=data_dir).info.features), list(builder.RESOLUTIONS)
    configs = [Prepared.open(path) for path in prepared_folders(data_root(data_dir, name) / name)]
    features = {key for prepared in configs if prepared.schema for key in prepared.features}
    return features, [prepared.config.name for prepared in configs if prepared.config]


def _has_slides(name: str, data_dir: PathLike | None) -> bool:
    configs = map(Prepared.open, prepared_folders(data_root(data_dir, name) / name))
    return any(prepared.schema and prepared.schema.traits.slides for prepared in configs)


def _suitable_config(layout: RecordLayout, name: str, resolutions: list[str]) -> str:
    """The name of a config of this dataset that the layout can hold."""
    fold = 0 if layout.files == "four" else None
    return f"{name}/{layout.nearest_config(Config(fold=fold), resolutions).name}"


def _size_words(layout: RecordLayout) -> str:
    if layout.size is None:
        return "images at their original size"
    return f"images of {layout.size} x {layout.size}" if layout.size > 0 else "square images"


def _groups(
    prepared: Prepared, layout: RecordLayout, split: str | None
) -> dict[str, list[ExampleRow]]:
    """The rows to write, under the word that their files' names will have."""
    if split is not None and split not in prepared.splits:
        raise UsageError(
            f"{prepared.full_name} has no split {split!r}, only {listed(list(prepared.splits))}."
        )
    if split is not None and (split == TRAIN or fold_of(split) >= 0):
        return {split: _training_rows(prepared, split)}
    if split is not None:
        return {"valid" if split == "validation" else split: prepared.rows(split)}
    if "validation" in prepared.splits:
        return {"train": _training_rows(prepared, TRAIN), "valid": prepared.rows("validation")}
    folds = [name for name in prepared.splits if fold_of(name) >= 0]
    # A notebook may validate on any fold that has a file of its own.
    parts = folds if layout.files == "one a fold" else ["+".join(folds)]
    return {"train": [row for part in parts for row in _training_rows(prepared, part)]}


def _training_rows(prepared: Prepared, split: str) -> list[ExampleRow]:
    left_out = left_out_of_training(prepared, split)
    return [row for row in prepared.rows(split) if row.index not in left_out]


def _plan(
    prepared: Prepared,
    layout: RecordLayout,
    groups: dict[str, list[ExampleRow]],
    dataset: str,
    *,
    whole: bool,
) -> dict[str, list[ExampleRow]]:
    """The rows of each file, by its name."""
    if layout.whole_name:
        _require_one_size(prepared, layout, [row for rows in groups.values() for row in rows])
        if whole and len(groups) == 1:
            return {layout.whole_name.format(dataset=dataset): groups["train"]}
    plan = {}
    for split, rows in groups.items():
        parts = dict(_shards(rows, layout.files))
        for number, part in parts.items():
            word = "train" if layout.files == "one a fold" and fold_of(split) >= 0 else split
            names = {"dataset": dataset, "split": word, "files": len(parts), "count": len(part)}
            plan[layout.file_name.format(number=number, **names)] = part
    return plan


def _shards(rows: list[ExampleRow], files: str) -> Iterator[tuple[int, list[ExampleRow]]]:
    """Cuts a split's rows into files, each with its number."""
    if files == "one a fold":
        for split, part in itertools.groupby(rows, lambda row: row.split):
            yield max(fold_of(split), 0), list(part)
        return
    count = min(_SHARDS if files == "four" else 1, len(rows))
    for number in range(count):
        yield number, rows[len(rows) * number // count : len(rows) * (number + 1) // count]


def _require_one_size(prepared: Prepared, layout: RecordLayout, rows: Sequence[ExampleRow]) -> None:
    first = rows[0]
    for row in rows:
        if (row.height, row.width) != (first.height, first.width):
            raise DataError(
                f"The {layout.name} layout does not store sizes, so all images must have one. In "
                f"{prepared.full_name}, {first.image_id} is {first.height} x {first.width} and "
                f"{row.image_id} is {row.height} x {row.width}. Build it again with --exclude."
            )


def _check_size(layout: RecordLayout, source: RecordSource, size: int) -> None:
    if size > tfrecord.MAX_RECORD_BYTES:
        raise DataError(
            f"In the {layout.name} layout, the record of {source.row.image_id} would hold about "
            f"{size:,} bytes, and the limit is {tfrecord.MAX_RECORD_BYTES:,}. Load "
            f"{source.prepared.full_name} as it is, or build it again with --exclude."
        )


def _files(folder: AnyPath, matches: Callable[[str], object]) -> list[AnyPath]:
    return (
        sorted(path for path in folder.iterdir() if matches(path.name)) if folder.exists() else []
    )


def _digests(paths: Sequence[AnyPath]) -> dict[bytes, AnyPath]:
    """The file that holds each record."""
    return {
        hashlib.sha256(item.serialized).digest(): path
        for path in paths
        for item in read_examples(RecordFile(os.fspath(path)))
        if isinstance(item, StoredExample)
    }


def _existing(folder: AnyPath, matches: Callable[[str], object], overwrite: bool) -> list[AnyPath]:
    """The files that the export would replace. Refuses them without `overwrite`."""
    existing = _files(folder, matches)
    if blocked := [path for path in existing if path.is_dir()]:
        raise UsageError(f"{printable(str(blocked[0]))} is a folder. Choose another --out.")
    for path in existing:
        check_replaceable(path)
    if existing and not overwrite:
        names = listed([path.name for path in existing], most=3)
        raise UsageError(
            f"{printable(str(folder))} already holds {names}. "
            "Choose another folder, or pass --overwrite to replace them."
        )
    return existing


@contextlib.contextmanager
def _writer(path: epath.Path, compressed: bool) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with open_durably(path) as file:
        if compressed:
            # Without a name or a time in the header, two exports have the same bytes.
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as stream:
                yield stream
        else:
            yield file
