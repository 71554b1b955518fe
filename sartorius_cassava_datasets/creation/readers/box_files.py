"""What VOC and YOLO share: a file of annotations for each image, found by the image's name."""

from __future__ import annotations

import abc
import collections
import dataclasses
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.places import Place, open_source
from sartorius_cassava_datasets.creation.readers.box_reader import Annotations, BoxReader
from sartorius_cassava_datasets.creation.readers.class_names import TitledClasses
from sartorius_cassava_datasets.creation.readers.target_reader import TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io.box_records import BoxRecords
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.refusals import unreadable
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

MAX_ANNOTATION_BYTES = 16 << 20
"""Of one image's file."""

_IMAGE_FOLDER = re.compile("(.*/)(?:jpeg|png)?images/")
_CHOOSE = "--unlisted empty (unlisted='empty') if they have no boxes, or --unlisted skip"

Parser = Callable[[bytes, str], BoxRecords]


def one_path(path: object, reader: str) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{reader} takes one path, not {path!r}.")
    return os.fspath(path)


def exists(path: str) -> bool:
    """Whether there is such a folder, be it in a zip."""
    source, inner = open_source(path)
    return source.files(inner) is not None


def path_key(path: str) -> str:
    """A path however its letters' case and accents are written, and zipped or not."""
    plain = re.sub(r"\.zip(?=/|$)", "", unicodedata.normalize("NFC", path).casefold())
    return re.sub(r"/\.(?=/|$)", "", plain)


@dataclasses.dataclass(frozen=True)
class BoxFiles(BoxReader):
    """A reader of one file an image. An image without a file has no box, or is skipped."""

    SUFFIX: ClassVar[str]
    FOLDER: ClassVar[str]
    """What the folder beside `images` is called, in lower case."""

    classes: TitledClasses | None
    unlisted: str | None

    @abc.abstractmethod
    def _places(self, inputs: SourceImages, images: Place) -> Sequence[Place]:
        """Where the files of these images may be."""

    @abc.abstractmethod
    def _parser(self, inputs: SourceImages) -> Parser: ...

    def _is_annotation(self, name: str) -> bool:
        return name.lower().endswith(self.SUFFIX)

    def _files(self, inputs: SourceImages, images: Place) -> dict[str, File]:
        """By their paths' keys, without the suffix."""
        return {
            path_key(f"{place.folder}/{name[: -len(self.SUFFIX)]}"): place.file(name)
            for place in self._places(inputs, images)
            for name in place.other_names
            if self._is_annotation(name)
        }

    def _match(self, inputs: SourceImages, images: Place, names: Sequence[str]) -> dict[str, str]:
        """The key of each image's file, by the one layout that finds the most.

        Layouts are not mixed, or train/1.jpg without a file would get that of valid/1.jpg.
        """
        files = self._files(inputs, images)
        top = path_key(self._places(inputs, images)[0].folder)
        stems = collections.defaultdict(list)
        for key in files:
            stems[posixpath.basename(key)].append(key)

        def in_twin_folder(whole: str, _: str) -> str:
            return _IMAGE_FOLDER.sub(rf"\1{self.FOLDER}/", whole, count=1)

        def anywhere(whole: str, _: str) -> str:
            found = stems.get(posixpath.basename(whole), ())
            return found[0] if len(found) == 1 else ""

        def matches(layout: Callable[[str, str], str]) -> dict[str, str]:
            keys: dict[str, str] = {}
            for name in names:
                # Some tools keep the image's extension: cat.jpg.txt.
                for text in (id_stem(name), name):
                    key = layout(path_key(f"{images.folder}/{text}"), path_key(text))
                    if key in files:
                        keys.setdefault(name, key)
            return keys

        exact = (in_twin_folder, lambda _, inner: f"{top}/{inner}", lambda whole, _: whole)
        return max(map(matches, exact), key=len) or matches(anywhere)

    def listed_images(self, inputs: SourceImages, names: Sequence[str]) -> Sequence[str]:
        if self.unlisted != "skip":
            return names
        return list(self._match(inputs, inputs.images, names)) or names

    @property
    def unlisted_images(self) -> str | None:
        return "skip"

    def _read(self, inputs: SourceImages) -> Annotations:
        return self._read_files(inputs, inputs.images, inputs.entries)

    def _read_files(
        self, inputs: SourceImages, images: Place, entries: Sequence[Entry]
    ) -> Annotations:
        files, parse = self._files(inputs, images), self._parser(inputs)
        keys = self._match(inputs, images, [entry.name for entry in entries if entry.image])
        annotations = {name: _read_file(files[key], parse) for name, key in keys.items()}
        first: dict[str, str] = {}
        for name, key in keys.items():
            if (other := first.setdefault(key, name)) != name:
                for each in (other, name):
                    problem = f"the file fits both {quoted(other, 200)} and {quoted(name, 200)}"
                    annotations[each].refuse(problem, "Narrow --images, or rename one.")
        return annotations

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        annotations = self.annotations(inputs)
        names = [entry.name for entry in inputs.entries if entry.image]
        if not annotations:
            raise DataError(
                f"{self._places(inputs, inputs.images)[0].path} has no {self.SUFFIX} file that is "
                f"named like an image of {inputs.images.path}, such as {quoted(names[0], 200)}. "
                "Check both paths."
            )
        if self.unlisted is None:
            self._refuse_unannotated(inputs, names, annotations)
        return super().survey(inputs)

    def _refuse_unannotated(
        self, inputs: SourceImages, names: Sequence[str], annotations: Annotations
    ) -> None:
        """Tools write no file for an image without boxes. Nor do they for one nobody looked at."""
        lacking = [name for name in names if name not in annotations]
        folders = set(map(posixpath.dirname, annotations))
        apart = [name for name in lacking if posixpath.dirname(name) not in folders]
        if apart or len(lacking) > len(annotations):
            which = (
                "a whole folder of images" if apart else f"most of {counted(len(names), 'image')}"
            )
            raise DataError(
                f"In {inputs.images.path}, there is no {self.SUFFIX} file for {which}, such as "
                f"{quoted((apart or lacking)[0], 200)}. Pass {_CHOOSE} to leave them out; or give "
                "their folder as --test or --unlabeled."
            )

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        if not inputs.images.pattern:
            inputs.problems.faults += self._orphans(inputs)
        return super().reader(inputs, survey)

    def _orphans(self, inputs: SourceImages) -> list[Fault]:
        """Files with boxes among those in use whose image is missing, or has been renamed."""
        files, parse = self._files(inputs, inputs.images), self._parser(inputs)
        used = set(self._match(inputs, inputs.images, inputs.images.names).values())
        folders = set(map(posixpath.dirname, used))
        # Annotations of several splits may share a folder, where their images do not.
        for path in filter(None, (inputs.arguments.test, inputs.arguments.unlabeled)):
            used.update(self._match(inputs, inputs.place(path), inputs.place(path).names).values())
        problem = f"the image is missing: none in {inputs.images.path} has this file's name"
        return [
            Fault(str(file), problem, "Restore or rename the image, or delete the file.")
            for key, file in files.items()
            if key not in used and posixpath.dirname(key) in folders
            if _read_file(file, parse).boxes
        ]

    def test_reader(
        self, inputs: SourceImages, entries: Sequence[Entry], survey: TargetSurvey
    ) -> Callable[[Entry], Example]:
        """Test images have truth if any of them has a box."""
        annotations: Mapping[str, BoxRecords] = {}
        try:
            images = inputs.place(inputs.arguments.test or "")
            annotations = self._read_files(inputs, images, entries)
            # By its name alone, test/1.jpg would get the file of train/1.jpg.
            taken = {records.file for records in self.annotations(inputs).values()}
        except DataError:  # A hidden test set comes without any of this.
            return lambda entry: {}
        if not any(each.boxes for each in annotations.values()) or any(
            each.file in taken for each in annotations.values()
        ):
            return lambda entry: {}
        read = self._example_reader(annotations, survey, inputs.channel_axis)
        if self.unlisted == "skip":
            return lambda entry: read(entry) if entry.name in annotations else {}
        return read


def _read_file(file: File, parse: Parser) -> BoxRecords:
    records = BoxRecords(str(file))
    try:
        data = file.source.head(file.path, 4096)
        if len(data) == 4096:
            data = file.source.head(file.path, MAX_ANNOTATION_BYTES + 1)
    except OSError as error:
        records.refuse(unreadable(error), "Copy it again.")
        return records
    if len(data) > MAX_ANNOTATION_BYTES:
        problem = f"the file holds more than the limit of {MAX_ANNOTATION_BYTES:,} bytes"
        records.refuse(problem, "Check that it is the right file.")
        return records
    return parse(data, str(file))
