"""Reads YOLO's files: an image's labels, and the YAML file that names classes and splits."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.box_cells import parse_number
from sartorius_cassava_datasets.io.box_records import ROTATED_REMEDY, BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.refusals import Unsupported, remedy_for
from sartorius_cassava_datasets.io.table_parsing import decode_lines
from sartorius_cassava_datasets.io.table_values import number_in, parse_int, quoted

MAX_YAML_BYTES = 1 << 20
MAX_CLASSES = 100_000

_NOTHING = ("", "null", "~")
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@dataclasses.dataclass(frozen=True)
class YoloConfig:
    """What a `data.yaml` says."""

    names: Sequence[str] = ()
    splits: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    """The paths of "train", "val" and "test", as the file writes them."""
    path: str = ""
    has_keypoints: bool = False


def read_config(data: bytes, file: str) -> YoloConfig:
    try:
        content = _load(data, file)
        content = {key: value for key, value in content.items() if value not in _NOTHING}
        splits = {_SPLITS[key]: _texts(content[key], key) for key in _SPLITS if key in content}
        path = "".join(_texts(content.get("path", ""), "path"))
        return YoloConfig(_names(content), splits, path, "kpt_shape" in content)
    except ValueError as error:
        fault = Fault(file, " ".join(str(error).split())[:300], "Correct it.")
        raise DataError("YOLO's YAML file cannot be read.", [fault]) from None


def _load(data: bytes, file: str) -> Mapping[str, object]:
    """Only text, lists and dicts: nothing is run, and a class named `no` or `007` stays so."""
    import yaml

    if len(data) > MAX_YAML_BYTES:
        raise ValueError(f"it holds more than the limit of {MAX_YAML_BYTES:,} bytes")
    text = "\n".join(decode_lines(data, file))
    try:
        for token in yaml.scan(text, yaml.BaseLoader):
            if isinstance(token, yaml.TagToken):
                raise ValueError(f"line {token.start_mark.line + 1} has a tag (!), not plain YAML")
        content = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it is not valid YAML: {error}") from None
    return content if isinstance(content, dict) else {}


def _texts(value: object, key: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"its {key!r} is neither text nor a list of texts")
    return [str(item).strip() for item in items]


def _names(content: Mapping[str, object]) -> list[str]:
    """From a list, or from a dict by number, in which a gap is named by its number."""
    given = content.get("names", [])
    if isinstance(given, dict):
        texts = _texts(list(given.values()), "names")
        by_number = dict(zip(map(parse_int, given), texts, strict=True))
        if len(by_number) < len(given) or not all(0 <= n < MAX_CLASSES for n in by_number):
            raise ValueError(f"its 'names' need different numbers, from 0 to {MAX_CLASSES - 1:,}")
        names = [by_number.get(n, str(n)) for n in range(max(by_number, default=-1) + 1)]
    elif isinstance(given, list) and all(isinstance(name, str) for name in given):
        names = [name.strip() for name in given]
    else:
        raise ValueError("its 'names' is neither a list of names nor a dict of them by number")
    count = content.get("nc")
    if names and isinstance(count, str) and number_in(count) not in (None, len(names)):
        raise ValueError(f"its 'nc' is {quoted(count)}, and it has {len(names)} 'names'")
    return names


def read_labels(data: bytes, file: str, has_keypoints: bool = False) -> BoxRecords:
    """Each line's box as `cxcywh` in fractions, named by its class's number."""
    records = BoxRecords(file)
    try:
        lines = decode_lines(data, file)
    except DataError as error:
        records.refuse(error.faults[0].problem, "Save it as plain text.")
        return records
    if records.refuse_too_many(sum(1 for line in lines if line.strip())):
        return records
    for row, line in enumerate(lines, 1):
        words = line.split()
        if len(words) < 5:
            words = line.replace(",", " ").split()
        if not words or words[0].startswith("#"):
            continue
        try:
            records.boxes.append(_box(words[:5] if has_keypoints else words, row))
        except ValueError as error:
            records.refuse(str(error), remedy_for(error, "Correct or delete the line."), row)
    return records


def _box(words: Sequence[str], row: int) -> BoxRecord:
    words = [word.rstrip(",") for word in words]
    if len(words) in (9, 10) and number_in(words[8]) is None:
        raise Unsupported("the line is a rotated box, as DOTA writes it", ROTATED_REMEDY)
    if len(words) == 6:
        raise Unsupported(
            "the line has a sixth number: the angle of a rotated box, a score or a track's id",
            f"Delete a score or an id. {ROTATED_REMEDY}",
        )
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(
            f"the line has {len(words)} values, and not a class with cx, cy, w and h, or with "
            "a polygon's x y pairs"
        )
    if not 0 <= (label := parse_int(words[0])) < MAX_CLASSES:
        raise ValueError(f"the class {label} is not between 0 and {MAX_CLASSES - 1:,}")
    numbers = [parse_number(word.replace(",", ".")) for word in words[1:]]
    if len(numbers) > 4:
        points = np.reshape(numbers, (-1, 2))
        if _is_rotated_box(points):
            raise Unsupported("the line is a rotated box (OBB)", ROTATED_REMEDY)
        low, high = points.min(axis=0), points.max(axis=0)
        numbers = [*((low + high) / 2).tolist(), *(high - low).tolist()]
    return BoxRecord(numbers, str(label), row)


def _is_rotated_box(points: np.ndarray) -> bool:
    """Whether four points are a tilted rectangle, in an image of any width and height."""
    if len(points) != 4:
        return False
    first, second = points[1] - points[0], points[2] - points[1]
    gap = np.abs(points[0] + points[2] - points[1] - points[3]).max()
    is_parallelogram = gap <= 0.01 * np.ptp(points, axis=0).max()
    is_tilted = np.abs([first, second]).min() > 1e-5
    return bool(is_parallelogram and is_tilted and (first * second).prod() < 0)
