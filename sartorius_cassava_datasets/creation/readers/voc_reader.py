"""The reader of Pascal VOC's XML files."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Callable, Sequence
from typing import Self

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.places import Place, absolute
from sartorius_cassava_datasets.creation.readers.box_checks import Notation
from sartorius_cassava_datasets.creation.readers.box_files import BoxFiles, Parser, exists, one_path
from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    GivenClasses,
    given_classes,
    survey_classes,
)
from sartorius_cassava_datasets.creation.readers.target_reader import Decision, TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.io.box_records import BoxRecord
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.voc import read_voc
from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS


@dataclasses.dataclass(frozen=True, init=False)
class Voc(BoxFiles):
    """Pascal VOC's boxes, from the XML files in a folder that are named like the images.

    `difficult` objects are neither truth nor error. `classes` fixes the classes and their order,
    as for `Label`. An image without a file has no box, unless `unlisted` is "skip".
    """

    SUFFIX = ".xml"
    FOLDER = "annotations"

    folder: str

    def __init__(
        self, folder: PathLike, classes: GivenClasses | None = None, unlisted: str | None = None
    ) -> None:
        checks.one_of("unlisted", unlisted, (None, "empty", "skip"))
        self._set(folder=one_path(folder, "Voc"), classes=given_classes(classes), unlisted=unlisted)

    @property
    def notation(self) -> Notation:
        return Notation("xyxy", from_one=True)

    @property
    def paths(self) -> Sequence[str]:
        return [self.folder]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, folder=change(self.folder))

    @property
    def sorts_classes(self) -> bool:
        return self.classes is None

    def own_places(self) -> tuple[str | None, str | None]:
        folder = absolute(self.folder)
        parent, name = posixpath.split(folder)
        top = parent if name.lower() == self.FOLDER else folder
        usual = (f"{top}/{name}" for name in ("JPEGImages", "images"))
        return next(filter(exists, usual), folder), None

    def _places(self, inputs: SourceImages, images: Place) -> Sequence[Place]:
        return [inputs.place(self.folder)]

    def _parser(self, inputs: SourceImages) -> Parser:
        return read_voc

    def _survey_classes(self, inputs: SourceImages, boxes: Sequence[BoxRecord]) -> TargetSurvey:
        place = inputs.absolute(self.folder)
        return survey_classes(OBJECTS, (box.name for box in boxes), place, self.classes)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        return self._box_decisions(survey, CLASSES_ARGUMENT)
