"""What is remembered of a created dataset. It is JSON, in each of its prepared folders."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments
from sartorius_cassava_datasets.creation.kept_columns import KeptColumn
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.store.older_formats import upgrade_recipe, with_format

LAST_AXIS = 2


@dataclasses.dataclass(frozen=True)
class PixelReading:
    """What was decided of pixels that are more than plain pictures."""

    no_data: float | None = None
    inverted: bool = False
    """Whether any file is stored mirrored."""
    channel_axis: int = LAST_AXIS
    """0, 1 or 2, in arrays of three axes."""
    slides: bool = False
    """Whether the images are read by region."""
    widths: list[int] = dataclasses.field(default_factory=list)
    """With a file a channel: how many channels each of an image's files gives."""
    ignores_no_data_tags: bool = False


@dataclasses.dataclass(frozen=True)
class SourceSurvey:
    """What a look at the source told. With it, test images are read without any training file."""

    channels: int
    dtype: str
    targets: Sequence[TargetSurvey]
    kept: Sequence[KeptColumn]
    id_column: str | None
    ids_have_extension: bool
    ids_have_folders: bool
    """Whether file names repeat across folders, so that the name alone is not an id."""
    submission_columns: Sequence[str]
    decisions: Sequence[Decision] = ()
    """All this in words, as `create` prints it."""
    groups_by_name: str = ""
    """What the files' names keep in one fold: "copies", "videos" and copies, or "" for nothing."""
    test_ids_respelled: bool = False
    """Whether the test table that was found heads its ids in another spelling, as `ID` for `id`."""
    pixels: PixelReading | None = None

    @property
    def slides(self) -> bool:
        return self.pixels is not None and self.pixels.slides


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How a dataset is read from its source: the user's arguments, and what `create` decided."""

    name: str
    version: str
    root: str
    """Where the source was."""
    arguments: SourceArguments[TargetReader]
    survey: SourceSurvey
    unconfirmed: bool = False
    """Whether the decisions must be confirmed against the source before they are followed."""

    def to_json(self) -> bytes:
        stored = dataclasses.asdict(self)
        stored["arguments"]["targets"] = [target.to_json() for target in self.arguments.targets]
        return json.dumps(with_format(stored), indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes, file: str) -> Recipe:
        try:
            stored = upgrade_recipe(json.loads(data), file)
            arguments, survey = stored.pop("arguments"), stored.pop("survey")
            arguments["targets"] = tuple(map(TargetReader.from_json, arguments["targets"]))
            arguments["keep"] = tuple(arguments["keep"])
            arguments["tags"] = tuple(arguments.get("tags", ()))
            arguments["per"] = tuple(arguments.get("per", ()))
            arguments["channels"] = tuple(arguments.get("channels", ()))
            arguments["shape"] = tuple(arguments.get("shape", ())) or None
            survey["targets"] = [TargetSurvey(**target) for target in survey["targets"]]
            survey["pixels"] = PixelReading(**survey["pixels"]) if "pixels" in survey else None
            survey["kept"] = [KeptColumn(**column) for column in survey["kept"]]
            survey["decisions"] = [Decision(**decision) for decision in survey["decisions"]]
            return cls(
                arguments=SourceArguments(**arguments), survey=SourceSurvey(**survey), **stored
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{file} is damaged ({error!r}). Copy it again, or delete its folder and create "
                "the dataset again."
            ) from None
