"""One pass over the records, gathering what each key holds. Nothing is guessed yet."""

from __future__ import annotations

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import signatures
from sartorius_cassava_datasets.io.serialized_tensors import parse_tensor
from sartorius_cassava_datasets.io.tf_example import Feature
from sartorius_cassava_datasets.tfrecord_tools import record_files, size_keys
from sartorius_cassava_datasets.tfrecord_tools.record_files import (
    RecordFile,
    RecordPlace,
    StoredExample,
    Unreadable,
)
from sartorius_cassava_datasets.tfrecord_tools.size_keys import SizeKeys

Value = TypeVar("Value", bound=Hashable)

_PLACES_KEPT = 3

MAX_KEYS = 10_000
_DISTINCT_VALUES = 1024
VALUE_BYTES = 100
"""Longer text is counted by its start."""
_NUMBER_BYTES = 8
_UNREADABLE_KEPT = 1000
_SAMPLES = 3
_SAMPLE_BYTES = 1 << 20
_SAMPLE_BUDGET = 32 << 20
_SAMPLE_RECORDS = 200
"""How long to look for values that are not blank."""
_SPELLED_BYTES = re.compile(rb"(data:\S+,)?[\w+/\r\n-]++=*\s*|[\d\s,.e\[\]-]+")
"""Base64 of any dialect, hexadecimal, or a list of numbers."""


@dataclasses.dataclass
class Tally:
    """How often something was seen, and where first."""

    count: int = 0
    places: list[RecordPlace] = dataclasses.field(default_factory=list)

    def add(self, place: RecordPlace) -> None:
        self.count += 1
        if len(self.places) < _PLACES_KEPT:
            self.places.append(place)


class Histogram(Generic[Value]):
    """A tally for each of the first `capacity` distinct values, and one for all the rest."""

    def __init__(self, capacity: int = 64) -> None:
        self.seen: dict[Value, Tally] = {}
        self.rest = Tally()
        self._capacity = capacity

    def add(self, value: Value, place: RecordPlace) -> None:
        (self.seen.get(value) or self._admit(value)).add(place)

    def _admit(self, value: Value) -> Tally:
        if len(self.seen) == self._capacity:
            return self.rest
        return self.seen.setdefault(value, Tally())

    @property
    def total(self) -> int:
        return self.rest.count + sum(tally.count for tally in self.seen.values())

    def ranked(self) -> list[tuple[Value, Tally]]:
        """The commonest first; of equals, the one that was seen first."""
        return sorted(self.seen.items(), key=lambda item: -item[1].count)


class Sizes(Histogram[int]):
    """Whole numbers, whose range and common divisor stay exact past the histogram's capacity."""

    low = high = divisor = 0

    @property
    def usual(self) -> int | None:
        """The size, other than 0, that at least half of the records have."""
        size, count = next(((size, t.count) for size, t in self.ranked() if size), (0, 0))
        total = self.total - (self.seen[0].count if 0 in self.seen else 0)
        return size if size and 2 * count >= total and (count > 1 or total == 1) else None

    def _admit(self, value: int) -> Tally:
        self.low = min(self.low, value) if self.seen else value
        self.high = max(self.high, value)
        self.divisor = math.gcd(self.divisor, value)
        return super()._admit(value)


class ShapeTally(Histogram[tuple[int, ...]]):
    """Shapes of one rank, with the exact range of each dimension."""

    low: tuple[int, ...] = ()
    high: tuple[int, ...] = ()

    def _admit(self, value: tuple[int, ...]) -> Tally:
        self.low = tuple(map(min, self.low, value)) if self.seen else value
        self.high = tuple(map(max, self.high, value)) if self.seen else value
        return super()._admit(value)

    @property
    def common(self) -> tuple[int | None, ...]:
        """The shape with None wherever the records differ."""
        return tuple(a if a == b else None for a, b in zip(self.low, self.high, strict=True))


class ValueType(NamedTuple):
    """What one record holds under a key, leaving sizes aside."""

    storage: str
    content: str = "numbers"
    """Else: text, empty, binary, JPEG, PNG, tensor, or a name such as "a TIFF image"."""
    dtype: str = ""
    rank: int = 0
    palette: bool = False


@dataclasses.dataclass
class Fit:
    """How a buffer's length relates to what some size keys state."""

    shapes: ShapeTally = dataclasses.field(default_factory=ShapeTally)
    ratios: Sizes = dataclasses.field(default_factory=Sizes)
    """The bytes for each stated element; -1 where that is no whole number."""
    sampled: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    """The sizes stated beside each of the key's samples, by the sample's position."""


class KeySurvey:
    """All that is known of one key."""

    def __init__(self, missing: Tally) -> None:
        self.missing = missing
        self.kinds: Histogram[ValueType] = Histogram(capacity=1024)
        self.shapes: dict[ValueType, ShapeTally] = collections.defaultdict(ShapeTally)
        self.counts = Sizes()
        """The values in each record."""
        self.lengths = Sizes()
        """The bytes in each value."""
        self.values: Histogram[int | bytes] = Histogram(_DISTINCT_VALUES)
        self.low: float = math.inf
        self.high: float = -math.inf
        self.not_finite = Tally()
        self.cut_short = Tally()
        self.fits: dict[SizeKeys, Fit] = collections.defaultdict(Fit)
        self.samples: list[tuple[int, bytes]] = []
        """The length and the middle of the first buffers or tensors that are not blank."""

    @property
    def present(self) -> int:
        return self.counts.total

    @property
    def spells_bytes(self) -> bool:
        """Whether long text is a spelling of other bytes, and so not pixels itself."""
        return bool(self.samples) and all(_SPELLED_BYTES.fullmatch(s) for _, s in self.samples)


class RecordSurvey:
    """All that is known of a list of files."""

    def __init__(self, deflated: Collection[str] = ()) -> None:
        self.deflated = deflated
        """The keys whose values are surveyed after they are inflated."""
        self.files: list[RecordFile] = []
        self.examples = Tally()
        self.keys: dict[str, KeySurvey] = {}
        self.unreadable: list[Unreadable] = []
        """Damage and foreign files one by one; of a file's foreign records, only the first."""
        self.unreadable_counts: collections.Counter[tuple[str, str]] = collections.Counter()
        """By file and kind."""
        self.complete = True
        self._size_keys: list[SizeKeys] = []
        self._sample_bytes = 0

    def add_unreadable(self, item: Unreadable) -> None:
        self.unreadable_counts[item.place.file, item.kind] += 1
        first = self.unreadable_counts[item.place.file, item.kind] == 1
        if first or (item.kind == "damage" and len(self.unreadable) < _UNREADABLE_KEPT):
            self.unreadable.append(item)

    def add(self, example: StoredExample) -> None:
        place, features = example.place, example.features
        storages = {}
        for key, feature in features.items():
            if storage := record_files.storage_of(feature):
                storages[key] = storage
        if storages.keys() != self.keys.keys():
            self._note_keys(storages, place)
        for key, storage in storages.items():
            if storage == "bytes":
                values: Sequence[bytes] = features[key].bytes_list.value
                if key in self.deflated:
                    values = list(map(record_files.inflated, values))
                self._add_bytes(self.keys[key], values, example)
            else:
                _add_numbers(self.keys[key], storage, features[key], place)
        self.examples.add(place)

    def _note_keys(self, present: dict[str, str], place: RecordPlace) -> None:
        for key in self.keys.keys() - present:
            self.keys[key].missing.add(place)
        if new := present.keys() - self.keys:
            if len(self.keys) + len(new) > MAX_KEYS:
                raise DataError(
                    f"{place}: the records have more than {MAX_KEYS:,} different keys, so they "
                    "share no schema. Look at fewer of them with --limit."
                )
            for key in new:
                self.keys[key] = KeySurvey(Tally(self.examples.count, self.examples.places[:]))
            self._size_keys = size_keys.candidate_sets(self.keys)

    def _add_bytes(self, key: KeySurvey, values: Sequence[bytes], example: StoredExample) -> None:
        place = example.place
        key.counts.add(len(values), place)
        first = b""
        for value in values:
            key.lengths.add(len(value), place)
            first = first or value
        if image := signatures.image_header(first):
            kind = ValueType("bytes", image.format, image.dtype, 3, image.palette)
            key.shapes[kind].add(image.shape, place)
            if not image.complete:
                key.cut_short.add(place)
        elif tensor := parse_tensor(first):
            kind = ValueType("bytes", "tensor", tensor.dtype, len(tensor.shape))
            key.shapes[kind].add(tensor.shape, place)
            if isinstance(tensor.content, memoryview):
                self._sample(key, tensor.content)
        else:
            kind = ValueType("bytes", _name_content(first))
            countable = kind.content in ("text", "empty") or len(first) <= _NUMBER_BYTES
            if countable and len(values) == 1:
                key.values.add(first[:VALUE_BYTES], place)
            earlier = len(key.samples)
            if kind.content == "binary" or len(first) > VALUE_BYTES:
                self._sample(key, memoryview(first))
            self._fit(key, len(first), example, sampled=len(key.samples) > earlier)
        key.kinds.add(kind, place)

    def _fit(self, key: KeySurvey, length: int, example: StoredExample, *, sampled: bool) -> None:
        for keys in self._size_keys:
            if not (sizes := size_keys.stated_sizes(example.features, keys)):
                continue
            fit, elements = key.fits[keys], math.prod(sizes)
            same_rank = not fit.shapes.seen or len(sizes) == len(fit.shapes.low)
            if same_rank:
                fit.shapes.add(sizes, example.place)
            if sampled:
                fit.sampled[len(key.samples) - 1] = sizes
            if elements or length:  # An empty buffer of an empty shape fits any ratio.
                whole = same_rank and elements and length % elements == 0
                fit.ratios.add(length // elements if whole else -1, example.place)

    def _sample(self, key: KeySurvey, data: memoryview) -> None:
        if len(key.samples) == _SAMPLES or self._sample_bytes > _SAMPLE_BUDGET:
            return
        if key.lengths.total <= _SAMPLE_RECORDS:
            start = max(len(data) - _SAMPLE_BYTES, 0) // 96 * 48  # Whole pixels of any usual type.
            sample = bytes(data[start : start + _SAMPLE_BYTES])
            if sample.strip(b"\0"):
                key.samples.append((len(data), sample))
                self._sample_bytes += len(sample)


def _name_content(data: bytes) -> str:
    if not data:
        return "empty"
    if signatures.is_text(data):
        return "text"
    name = signatures.name_format(data[: signatures.START_BYTES])
    # A JPEG or PNG without a readable header is more likely pixels that start like one.
    return "binary" if name in ("", "text", "a JPEG image", "a PNG image") else name


def _add_numbers(key: KeySurvey, storage: str, feature: Feature, place: RecordPlace) -> None:
    key.kinds.add(ValueType(storage), place)
    values = feature.int64_list.value if storage == "int64" else feature.float_list.value
    key.counts.add(len(values), place)
    if len(values) == 1 and math.isfinite(values[0]):
        low = high = values[0]
        if storage == "int64":
            key.values.add(low, place)
    else:
        numbers = record_files.numbers_of(feature)
        finite = np.isfinite(numbers)
        if not finite.all():
            key.not_finite.add(place)
            numbers = numbers[finite]
        if not len(numbers):
            return
        low, high = numbers.min().item(), numbers.max().item()
    key.low, key.high = min(key.low, low), max(key.high, high)


def survey_files(
    paths: Sequence[str],
    limit: int | None = None,
    on_record: Callable[[int], object] = lambda size: None,
    deflated: Collection[str] = (),
) -> RecordSurvey:
    """Reads the files in order, or their first `limit` records, whether intact or not."""
    survey = RecordSurvey(deflated)
    survey.files = [RecordFile(path) for path in paths]
    items = (item for file in survey.files for item in record_files.read_examples(file))
    for number, item in enumerate(items, start=1):
        if isinstance(item, StoredExample):
            survey.add(item)
            on_record(len(item.serialized))
        else:
            survey.add_unreadable(item)
        if number == limit:
            survey.complete = False
            for file in survey.files:
                record_files.identify_unread(file)
            break
    return survey
