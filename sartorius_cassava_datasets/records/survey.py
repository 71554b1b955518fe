"""One pass over the records, gathering what each key holds. Nothing is guessed here."""

from __future__ import annotations

import collections
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats import signatures
from sartorius_cassava_datasets.formats.serialized_tensors import parse_tensor
from sartorius_cassava_datasets.records import size_keys, stream
from sartorius_cassava_datasets.records.size_keys import SizeKeys
from sartorius_cassava_datasets.records.stream import Example, Place, RecordFile, Unreadable
from sartorius_cassava_datasets.records.tallies import Histogram, Shapes, Sizes, Tally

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


class Kind(NamedTuple):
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

    shapes: Shapes = dataclasses.field(default_factory=Shapes)
    ratios: Sizes = dataclasses.field(default_factory=Sizes)
    """The bytes for each stated element; -1 where that is no whole number."""
    sampled: dict[int, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    """The sizes stated beside each of the key's samples, by the sample's position."""


class KeySurvey:
    """All that is known of one key."""

    def __init__(self, missing: Tally) -> None:
        self.missing = missing
        self.kinds: Histogram[Kind] = Histogram(capacity=1024)
        self.shapes: dict[Kind, Shapes] = collections.defaultdict(Shapes)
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


class Survey:
    """All that is known of a list of files."""

    def __init__(self) -> None:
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

    def add(self, example: Example) -> None:
        place, features = example.place, example.features
        storages = {key: found for key in features if (found := stream.storage_of(features[key]))}
        if storages.keys() != self.keys.keys():
            self._note_keys(storages, place)
        for key, storage in storages.items():
            if storage == "bytes":
                self._add_bytes(self.keys[key], features[key].bytes_list.value, example)
            else:
                _add_numbers(self.keys[key], storage, features[key], place)
        self.examples.add(place)

    def _note_keys(self, present: dict[str, str], place: Place) -> None:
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

    def _add_bytes(self, key: KeySurvey, values: Sequence[bytes], example: Example) -> None:
        place = example.place
        key.counts.add(len(values), place)
        first = b""
        for value in values:
            key.lengths.add(len(value), place)
            first = first or value
        if image := signatures.image_header(first):
            kind = Kind("bytes", image.format, image.dtype, 3, image.palette)
            key.shapes[kind].add(image.shape, place)
            if not image.complete:
                key.cut_short.add(place)
        elif tensor := parse_tensor(first):
            kind = Kind("bytes", "tensor", tensor.dtype, len(tensor.shape))
            key.shapes[kind].add(tensor.shape, place)
            if isinstance(tensor.content, memoryview):
                self._sample(key, tensor.content)
        else:
            kind = Kind("bytes", _name_content(first))
            countable = kind.content in ("text", "empty") or len(first) <= _NUMBER_BYTES
            if countable and len(values) == 1:
                key.values.add(first[:VALUE_BYTES], place)
            earlier = len(key.samples)
            if kind.content == "binary" or len(first) > VALUE_BYTES:
                self._sample(key, memoryview(first))
            self._fit(key, len(first), example, sampled=len(key.samples) > earlier)
        key.kinds.add(kind, place)

    def _fit(self, key: KeySurvey, length: int, example: Example, *, sampled: bool) -> None:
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


def _add_numbers(key: KeySurvey, storage: str, feature: Any, place: Place) -> None:
    key.kinds.add(Kind(storage), place)
    values = feature.int64_list.value if storage == "int64" else feature.float_list.value
    key.counts.add(len(values), place)
    if len(values) == 1 and math.isfinite(low := values[0]):
        high = low
        if storage == "int64":
            key.values.add(low, place)
    else:
        numbers = stream.numbers_of(feature)
        if not (finite := np.isfinite(numbers)).all():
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
) -> Survey:
    """Reads the files in order, or their first `limit` records, whether intact or not."""
    survey = Survey()
    survey.files = [RecordFile(path) for path in paths]
    items = (item for file in survey.files for item in stream.read_examples(file))
    for number, item in enumerate(items, start=1):
        if isinstance(item, Example):
            survey.add(item)
            on_record(len(item.serialized))
        else:
            survey.add_unreadable(item)
        if number == limit:
            survey.complete = False
            for file in survey.files:
                stream.identify_unread(file)
            break
    return survey
