"""What is remembered of a created dataset. It is JSON, in each of its prepared folders."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import Arguments
from sartorius_cassava_datasets.creation.kept_columns import Kept
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.errors import DataError

FORMAT = 2
"""2 holds the decisions. A recipe of format 1 may hold a guess that is refused today."""


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a look at the source told. With it, test images are read without any training file."""

    channels: int
    dtype: str
    targets: Sequence[TargetSurvey]
    kept: Sequence[Kept]
    id_column: str | None
    ids_have_extension: bool
    ids_have_folders: bool
    """Whether file names repeat across folders, so that the name alone is not an id."""
    submission_columns: Sequence[str]
    decisions: Sequence[Decision] = ()
    """All this in words, as `create` prints it."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    version: str
    root: str
    """Where the source was."""
    arguments: Arguments[TargetReader]
    survey: Survey
    format: int = FORMAT

    def to_json(self) -> bytes:
        stored = dataclasses.asdict(self)
        stored["arguments"]["targets"] = [target.to_json() for target in self.arguments.targets]
        return json.dumps(stored, indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes, file: str) -> Recipe:
        try:
            stored = json.loads(data)
            if stored["format"] > FORMAT:
                raise DataError(f"{file} was written by a later release. Upgrade.")
            said, seen = stored.pop("arguments"), stored.pop("survey")
            said["targets"] = tuple(map(TargetReader.from_json, said["targets"]))
            said["keep"] = tuple(said["keep"])
            seen["targets"] = [TargetSurvey(**found) for found in seen["targets"]]
            seen["kept"] = [Kept(**kept) for kept in seen["kept"]]
            seen["decisions"] = [Decision(**each) for each in seen.get("decisions", ())]
            name, version, root = stored["name"], stored["version"], stored["root"]
            return cls(name, version, root, Arguments(**said), Survey(**seen), stored["format"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{file} is damaged ({error!r}). Copy it again, or delete its folder and create "
                "the dataset again."
            ) from None
