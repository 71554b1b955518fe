"""Cuts a split's spooled records into shards and writes them."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from etils import epath

from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.paths import PathLike, make_durable, open_to_read
from sartorius_cassava_datasets.io.tf_example import encode_entries, example_prefix
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner, progress_bar

# A TPU host reads several files at once, and TFDS refuses more hosts than a split has shards.
_SHARD_MULTIPLE = 8
_SHARD_BYTES = 128 << 20
_BLOCK_BYTES = 256 << 10
_DISK_THREADS = 16


class SpooledRecord(NamedTuple):
    """A record in a spool file."""

    file: str
    offset: int
    length: int
    example_index: int


@dataclasses.dataclass(frozen=True)
class ShardTask:
    """One shard to write, from spooled records."""

    path: str
    split: str
    pieces: Sequence[SpooledRecord]
    fold: int | None
    """None if the pieces are whole examples; otherwise they still lack their index and fold."""


@dataclasses.dataclass(frozen=True)
class WrittenShard:
    """A shard on disk, with the index, length and checksum of each of its records."""

    path: str
    split: str
    sha256: str
    indexes: list[int]
    lengths: list[int]
    checksums: list[int]


def plan_shards(
    folder: epath.Path,
    split: str,
    pieces: Sequence[SpooledRecord],
    fold: int | None,
    count: int | None,
) -> list[ShardTask]:
    """Shares a split's records evenly among shards, none of them empty."""
    if count is None:
        total = sum(piece.length for piece in pieces)
        count = _SHARD_MULTIPLE * (1 + total // (_SHARD_MULTIPLE * _SHARD_BYTES))
    count = min(count, len(pieces))
    edges = [len(pieces) * number // count for number in range(count + 1)]
    return [
        ShardTask(os.fspath(folder / f"{split}-{number}.part"), split, pieces[start:end], fold)
        for number, (start, end) in enumerate(itertools.pairwise(edges))
    ]


def write_shards(
    tasks: Sequence[ShardTask], spool_order: Mapping[str, int], runner: Runner, scratch: str
) -> list[WrittenShard]:
    """Writes shards and deletes each spool file after its last use, so the disk holds one copy."""
    ordered = sorted(tasks, key=lambda task: spool_order[task.pieces[0].file])
    last_use = {piece.file: task.path for task in ordered for piece in task.pieces}
    written = {}
    results = runner.map(write_shard, ordered, scratch)

    def finished_files() -> Iterator[str]:
        for task, shard in zip(ordered, results, strict=True):
            written[task.path] = shard
            yield task.path
            for file in {piece.file for piece in task.pieces}:
                if last_use[file] == task.path:
                    epath.Path(file).unlink()
            bar.update()

    with progress_bar("Writing", len(tasks), "shards") as bar, contextlib.closing(results):
        wait_for_disk(finished_files())
    return [written[task.path] for task in tasks]


def wait_for_disk(paths: Iterable[PathLike]) -> None:
    """Makes files durable as they come, on threads of its own, so that no core waits for one."""
    list(ThreadRunner(_DISK_THREADS).map(make_durable, paths))


def write_shard(task: ShardTask) -> WrittenShard:
    """Frames the task's records as a TFRecord file, hashing it on the way."""
    digest, lengths, checksums = hashlib.sha256(), [], []
    block = bytearray()
    with epath.Path(task.path).open("wb") as file:
        for record in read_pieces(task.pieces, task.fold):
            header, footer = tfrecord.frame(record)
            for part in (header, record, footer):
                block += part
            lengths.append(len(record))
            checksums.append(int.from_bytes(footer, "little"))
            # Each write and each hash gives up the interpreter's lock, and must win it back.
            if len(block) >= _BLOCK_BYTES or len(lengths) == len(task.pieces):
                file.write(block)  # type: ignore[arg-type]
                digest.update(block)
                block.clear()
    indexes = [piece.example_index for piece in task.pieces]
    return WrittenShard(task.path, task.split, digest.hexdigest(), indexes, lengths, checksums)


def read_pieces(pieces: Sequence[SpooledRecord], fold: int | None) -> Iterator[bytes]:
    """Yields the pieces as whole serialized examples."""
    fold_entry = b"" if fold is None else encode_entries({"fold": fold})
    for path, run in itertools.groupby(pieces, key=lambda piece: piece.file):
        with open_to_read(path) as file:
            for piece in run:
                file.seek(piece.offset)
                body = file.read(piece.length)
                if len(body) != piece.length:
                    raise OSError(f"{path} was cut short during the build. Build again.")
                if fold is None:
                    yield body
                else:
                    rest = fold_entry + encode_entries({"index": piece.example_index})
                    yield b"".join((example_prefix(len(body) + len(rest)), body, rest))
