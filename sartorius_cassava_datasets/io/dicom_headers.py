"""The headers of many DICOM files: each is read once, from the file's head, and kept small."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import operator
import sys
from collections.abc import Sequence

from sartorius_cassava_datasets.io.dicom import DicomFormat, pixel_format
from sartorius_cassava_datasets.io.dicom_cells import tag_cell
from sartorius_cassava_datasets.io.dicom_tags import (
    Damaged,
    Tags,
    is_dicom,
    naming_damage,
    read_tags,
)
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import id_stem

Point = tuple[float, ...]

_HEADS = (4096, 1 << 16, 1 << 20, 1 << 25)
"""Most headers fit the first. Private tags fill the second, and those of many frames the others."""
_GEOMETRY = ("PlaneOrientationSequence", "PlanePositionSequence", "PixelMeasuresSequence")


@dataclasses.dataclass(frozen=True, slots=True, repr=False)
class DicomHeader:
    """What `create` needs of one file. It has no `repr`, which would show the patient."""

    format: DicomFormat
    patient: str
    patient_name: str
    study: str
    series: str
    orientation: tuple[float, ...]
    """The directions of the rows and of the columns; empty if they are not known."""
    centre: Point
    """The middle of the slice, in millimetres; empty if it is not known."""
    frame_centres: tuple[Point, ...]
    """The same for each frame, where a file of several frames tells them all."""
    thickness: float | None
    is_localiser: bool
    number: int | None
    """`InstanceNumber`."""
    cells: tuple[str, ...]
    """The tags that were asked for."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.format.shape


class DicomHeaders:
    """Remembers each file's header, with the cells of `columns`."""

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self.columns = tuple(columns)
        self._by_source: dict[object, dict[str, DicomHeader | None]] = {}

    def of(self, file: File) -> DicomHeader | None:
        """None for a file that is not DICOM, or whose fault the build will name."""
        known = self._by_source.setdefault(file.source, {})
        if file.path not in known:
            known[file.path] = self._read(file)
        return known[file.path]

    def _read(self, file: File) -> DicomHeader | None:
        with contextlib.suppress(OSError, ValueError):
            if tags := head_tags(file):
                return _header(tags, self.columns)
        return None

    def want(self, columns: Sequence[str]) -> None:
        """Adds columns. Headers that were read without them are read again."""
        if new := [name for name in dict.fromkeys(columns) if name not in self.columns]:
            self.columns, self._by_source = (*self.columns, *new), {}


def head_tags(file: File) -> Tags | None:
    """A file's tags, from as little of it as holds them. None if it is not DICOM."""
    for size in _HEADS:
        head = file.source.head(file.path, size)
        if not is_dicom(head):
            return None
        if len(head) < size or size == _HEADS[-1]:
            break
        with contextlib.suppress(Damaged):
            if (tags := read_tags(head)).pixels:
                return tags
    return read_tags(head)


def may_be_dicom(image: File) -> bool:
    """Whether an image's extension leaves that open, so that no JPEG is read to find out."""
    return is_dicom_name(image.path)


def is_dicom_name(name: str) -> bool:
    """Whether an image has a DICOM extension, or none: only DICOM files count without one."""
    name = name.lower()
    return name.endswith((".dcm", ".dicom", ".dic", ".ima")) or id_stem(name) == name


def is_dicom_image(file: File) -> bool:
    """Whether a file without an image's extension is one. A damaged one is, so that it is named."""
    try:
        tags = head_tags(file)
    except OSError:
        return False
    except ValueError:
        return True
    return tags is not None and "DirectoryRecordSequence" not in tags


@naming_damage()
def _header(tags: Tags, columns: Sequence[str]) -> DicomHeader:
    declared = _shared_format(pixel_format(tags))
    shared = tags.items("SharedFunctionalGroupsSequence")
    frames = tags.items("PerFrameFunctionalGroupsSequence")
    holders = [tags]
    for group in (*shared, *frames[:1]):
        holders += [item for sequence in _GEOMETRY for item in group.items(sequence)]
    orientation = _shared(_finite(holders, "ImageOrientationPatient", 6))
    to_centre = _to_centre(orientation, _finite(holders, "PixelSpacing", 2), declared.shape)

    def centre(among: Sequence[Tags]) -> Point:
        return tuple(map(operator.add, _finite(among, "ImagePositionPatient", 3), to_centre))

    frame_centres = tuple(centre(frame.items("PlanePositionSequence")) for frame in frames)
    number, thickness = _finite([tags], "InstanceNumber"), _finite(holders, "SliceThickness")
    return DicomHeader(
        declared,
        patient=sys.intern(tags.text("PatientID")),
        patient_name=sys.intern(tags.text("PatientName")),
        study=sys.intern(tags.text("StudyInstanceUID")),
        series=sys.intern(tags.text("SeriesInstanceUID")),
        orientation=orientation,
        centre=centre(holders),
        frame_centres=frame_centres if all(frame_centres) else (),
        thickness=thickness[0] if thickness else None,
        is_localiser="LOCALIZER" in tags.parts("ImageType"),
        number=int(number[0]) if number else None,
        cells=tuple(sys.intern(tag_cell(tags, name)) for name in columns),
    )


def _finite(holders: Sequence[Tags], keyword: str, count: int = 1) -> tuple[float, ...]:
    """A tag's numbers from the first that holds sound ones; else none."""
    for tags in holders:
        with contextlib.suppress(Damaged):
            if len(numbers := tags.numbers(keyword)) == count and math.isfinite(sum(numbers)):
                return tuple(numbers)
    return ()


def _to_centre(orientation: Point, spacing: Point, shape: tuple[int, int, int]) -> Point:
    """From a slice's first pixel to its middle. `spacing` is between rows, then columns."""
    if not (orientation and spacing):
        return 0.0, 0.0, 0.0
    down, across = spacing[0] * (shape[0] - 1) / 2, spacing[1] * (shape[1] - 1) / 2
    return tuple(orientation[axis] * across + orientation[3 + axis] * down for axis in range(3))


@functools.lru_cache(maxsize=1 << 16)
def _shared(numbers: tuple[float, ...]) -> tuple[float, ...]:
    """One object for equal values, which a series repeats in each of its slices."""
    return numbers


@functools.lru_cache(maxsize=1024)
def _shared_format(declared: DicomFormat) -> DicomFormat:
    return declared
