"""How a dataset's submissions write runs in a cell."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import relative_runs, rle
from sartorius_cassava_datasets.io.table_values import is_missing
from sartorius_cassava_datasets.tasks.scoring import ColumnInDoubt
from sartorius_cassava_datasets.tasks.task import Traits


@dataclasses.dataclass(frozen=True)
class RunCells:
    """Reads and writes them, in the dataset's order."""

    empty_mask: str = ""
    relative: bool = False

    @classmethod
    def of(cls, traits: Traits) -> RunCells:
        return cls(traits.empty_mask, traits.relative_runs)

    def parse(self, text: str, size: Size) -> np.ndarray:
        """An empty mask is a missing value, -1, or the dataset's `empty_mask`."""
        blanks = ("-1", "-1.0", "-", self.empty_mask)
        if is_missing(text) or text.strip() in blanks:
            return rle.NO_RUNS
        pixel_count = int(size[0]) * int(size[1])
        if self.relative:
            return relative_runs.parse(text, pixel_count)
        relative_runs.refuse_relative(numbers := rle.numbers_in(text))
        return rle.checked(numbers, pixel_count)

    def to_text(self, runs: np.ndarray) -> str:
        return relative_runs.to_text(runs) if self.relative else rle.to_text(runs)

    def check_column(self, cells: Sequence[str]) -> None:
        """Refuses runs of the other kind, which a single short cell would not show."""
        if relative_runs.are_relative(cells) not in (None, self.relative):
            kinds = ("absolute", "relative") if self.relative else ("relative", "absolute")
            raise ColumnInDoubt(
                "its runs are {}, and those of the dataset are {}".format(*kinds),
                "Write the file with scd.write_submission, or give the masks themselves.",
            )
