"""The reader of YOLO's text files, and of the `data.yaml` that describes them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.places import Place, absolute, open_file, open_source
from sartorius_cassava_datasets.creation.readers.box_checks import Notation
from sartorius_cassava_datasets.creation.readers.box_files import (
    BoxFiles,
    Parser,
    exists,
    one_path,
    path_key,
)
from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    GivenClasses,
    given_classes,
)
from sartorius_cassava_datasets.creation.readers.target_reader import Decision, TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, SourceNotFound
from sartorius_cassava_datasets.io import yolo
from sartorius_cassava_datasets.io.box_records import BoxRecord, BoxRecords
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_parsing import decode_lines
from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS

_YAML = re.compile(r"[^.].*\.ya?ml", re.IGNORECASE)
_NAMES = re.compile(r"classes\.txt|[^.].*\.names|_darknet\.labels", re.IGNORECASE)
_NOT_LABELS = re.compile(r"(.*/)?(classes|readme[^/]*|license)\.txt", re.IGNORECASE)
_PARTS = re.compile("labels|images|train|val|valid|validation|test|obj_.*", re.IGNORECASE)
"""Folders within a dataset, above which its description may be."""
_WITH_NAMES = ("labels", "labels/train", "train/labels", "train", "images")
"""Folders in which tools put the list of names, beside the label files."""


@dataclasses.dataclass(frozen=True, init=False)
class Yolo(BoxFiles):
    """YOLO's boxes, from a `data.yaml` or a folder. A polygon gives its bounds.

    The classes are those of the YAML file, of a `classes.txt`, or `classes`. The folds are made
    of `train` and `val` together. An image without a file has no box, unless `unlisted` is "skip".
    """

    SUFFIX = ".txt"
    FOLDER = "labels"

    path: str

    def __init__(
        self, path: PathLike, classes: GivenClasses | None = None, unlisted: str | None = None
    ) -> None:
        checks.one_of("unlisted", unlisted, (None, "empty", "skip"))
        self._set(path=one_path(path, "Yolo"), classes=given_classes(classes), unlisted=unlisted)

    @property
    def notation(self) -> Notation:
        return Notation("cxcywh", fractions=True)

    @property
    def paths(self) -> Sequence[str]:
        return [self.path]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, path=change(self.path))

    def own_places(self) -> tuple[str | None, str | None]:
        path = absolute(self.path)
        description = _describe(path)
        images = _folder(path)
        if posixpath.basename(images) == "labels" and exists(twin := images[:-6] + "images"):
            images = twin
        folders = description.folders("train") + description.folders("val")
        if _is_yaml(path) and not all(_is_within(folder, images) for folder in folders):
            images = posixpath.commonpath(folders)
        tests = [folder for folder in description.folders("test") if folder not in folders]
        return images, tests[0] if len(tests) == 1 else None

    def listed_images(self, inputs: SourceImages, names: Sequence[str]) -> Sequence[str]:
        """Only those of the YAML file's `train` and `val`, as far as those are found."""
        description, top = _describe(inputs.absolute(self.path)), inputs.images.folder
        train, val, test = (description.among(names, top, s) for s in ("train", "val", "test"))
        kept = train | val
        if not (train and val):  # A path may be misspelt, so whatever has labels is kept too.
            kept |= self._match(inputs, inputs.images, names).keys() - test
        if train or val:
            names = [name for name in names if name in kept]
        return super().listed_images(inputs, names)

    def _places(self, inputs: SourceImages, images: Place) -> Sequence[Place]:
        if not _is_yaml(self.path):
            return [inputs.place(self.path)]
        # The YAML file need not lie with the data.
        own = inputs.place(posixpath.dirname(self.path) or ".")
        twin = re.sub("(.*/)images(?=/|$)", r"\1labels", images.folder, count=1)
        if _is_within(twin, own.folder) or not exists(twin):
            return [own]
        return [own, Place(twin)]

    def _is_annotation(self, name: str) -> bool:
        return super()._is_annotation(name) and not _NOT_LABELS.fullmatch(name)

    def _names(self, inputs: SourceImages) -> list[str]:
        """The classes by number. Two of one name get the number added."""
        if self.classes:
            return [name for name, _ in self.classes]
        names = [" ".join(n.split()) for n in _describe(inputs.absolute(self.path)).config.names]
        uses = collections.Counter(names)
        return [
            name if name and uses[name] == 1 else f"{name} ({number})".strip()
            for number, name in enumerate(names)
        ]

    def _parser(self, inputs: SourceImages) -> Parser:
        names = self._names(inputs)
        has_keypoints = _describe(inputs.absolute(self.path)).config.has_keypoints

        def parse(data: bytes, file: str) -> BoxRecords:
            records = yolo.read_labels(data, file, has_keypoints)
            if names:
                numbered, records.boxes = records.boxes, []
                for box in numbered:
                    if int(box.name) < len(names):
                        records.boxes.append(box._replace(name=names[int(box.name)]))
                    else:
                        problem = (
                            f"the class {box.name} has no name: those are 0 to {len(names) - 1}"
                        )
                        records.refuse(problem, "Correct it, or name more classes.", box.row)
            return records

        return parse

    def _survey_classes(self, inputs: SourceImages, boxes: Sequence[BoxRecord]) -> TargetSurvey:
        names = self._names(inputs) or [str(n) for n in range(max(int(b.name) for b in boxes) + 1)]
        titles = [title for _, title in self.classes or ()]
        ids = {name: number for number, name in enumerate(names)}
        return TargetSurvey(OBJECTS, names, titles, details={"class_ids": ids})

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        folds = Decision("splits", "train and val together make the folds", "--folds CSV (folds=)")
        return [*self._box_decisions(survey, CLASSES_ARGUMENT), folds]


@dataclasses.dataclass(frozen=True)
class _Description:
    """What a dataset's YAML file or list of names says, and the folder that it lies in."""

    config: yolo.YoloConfig
    folder: str

    def folders(self, split: str) -> list[str]:
        """Those of a split's folders of images that are found."""
        return list(self._contents(split))

    def among(self, names: Sequence[str], top: str, split: str) -> set[str]:
        """Those of the images below `top` that the split has."""
        found: set[str] = set()
        for folder, stems in self._contents(split).items():
            inside = [name for name in names if _is_within(f"{top}/{name}", folder)]
            found.update(name for name in inside if stems is None or _stem(name) in stems)
        return found

    def _contents(self, split: str) -> dict[str, set[str] | None]:
        """The split's folders, each with its images' names where a text file lists them."""
        contents: dict[str, set[str] | None] = {}
        for path in self.config.splits.get(split, ()):
            by_folder = self._listed(path) if path.lower().endswith(".txt") else {path: None}
            for written, stems in by_folder.items():
                readings = list(self._readings(written))
                if stems:  # The names tell the splits of one folder apart.
                    readings.append(f"{self.folder}/{posixpath.basename(written)}")
                if folder := next(filter(exists, readings), None):
                    contents[folder] = stems and stems.union(contents.get(folder) or ())
        return contents

    def _listed(self, path: str) -> Mapping[str, set[str] | None]:
        """The names in a text file of images' paths, by their folders."""
        stems = collections.defaultdict(set)
        for reading in self._readings(path):
            with contextlib.suppress(SourceNotFound):
                file = open_file(reading)
                for line in filter(None, map(str.strip, decode_lines(file.read_bytes(), reading))):
                    folder, _, name = line.replace("\\", "/").rpartition("/")
                    stems[folder].add(_stem(name))
                break
        return stems

    def _readings(self, path: str) -> Iterator[str]:
        """Where a path may lead, from the file's own folder.

        Roboflow writes `../train/images` for a folder beside the file, and others a path on their
        own machine. So it is tried with ever fewer of its first parts, and only then as it stands.
        """
        path, top = path.replace("\\", "/"), self.config.path.replace("\\", "/")
        whole = posixpath.normpath(posixpath.join(top, path))
        parts = [part for part in whole.split("/") if part not in ("", ".", "..")]
        # `images` alone would be any split's.
        for start in range(max(len(parts) - (parts[-1:] == ["images"]), 1)):
            yield "/".join([self.folder, *parts[start:]])
        if "://" not in self.folder:
            yield posixpath.normpath(posixpath.join(self.folder, whole))


def _stem(path: str) -> str:
    return path_key(id_stem(posixpath.basename(path)))


def _is_yaml(path: str) -> bool:
    return bool(_YAML.fullmatch(posixpath.basename(path)))


def _folder(path: str) -> str:
    return posixpath.dirname(path) if _is_yaml(path) else path.removesuffix("/.")


def _is_within(path: str, folder: str) -> bool:
    return f"{path_key(path)}/".startswith(f"{path_key(folder)}/")


def _describe(path: str) -> _Description:
    """From the given YAML file, or from what lies in, just above or just below a folder."""
    folder = _folder(path)
    if _is_yaml(path):
        config = _read_description(path)
        if not config.names and not config.splits:
            raise DataError(
                f"{path} has neither 'names' nor 'train'. Give the dataset's data.yaml."
            )
        return _Description(config, folder)
    given = folder
    while not (found := _config_in(folder, (_YAML, _NAMES))):
        parent, name = posixpath.split(folder)
        if not _PARTS.fullmatch(name) and posixpath.basename(parent) != "labels":
            below = (_config_in(f"{given}/{inner}", (_NAMES,)) for inner in _WITH_NAMES)
            return _Description(next(filter(None, below), yolo.YoloConfig()), folder)
        folder = parent
    return _Description(found, folder)


def _config_in(folder: str, patterns: Sequence[re.Pattern[str]]) -> yolo.YoloConfig | None:
    """From the folder's files of the first pattern that names any classes."""
    source, inner = open_source(folder)
    files = sorted(source.files(inner) or ())
    for pattern in patterns:
        configs = [_read_description(f"{folder}/{f}") for f in files if pattern.fullmatch(f)]
        configs = [config for config in configs if config.names]
        if len({tuple(config.names) for config in configs}) > 1:
            raise DataError(
                f"The files in {folder} name the classes in different ways. Give the right "
                "YAML file itself, or remove the others."
            )
        if configs:
            return configs[0]
    return None


def _read_description(path: str) -> yolo.YoloConfig:
    file = open_file(path)
    try:
        data = file.source.head(file.path, yolo.MAX_YAML_BYTES + 1)
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error}. Check the path.") from None
    if _is_yaml(path) or len(data) > yolo.MAX_YAML_BYTES:
        return yolo.read_config(data, str(file))
    return yolo.YoloConfig("\n".join(decode_lines(data, str(file))).rstrip().splitlines())
