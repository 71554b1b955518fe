"""From a model's outputs to the file that Kaggle and `score` take."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sartorius_cassava_datasets.builders import unbuilt
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.formats.ids import id_stem
from sartorius_cassava_datasets.formats.paths import PathLike, write_file
from sartorius_cassava_datasets.formats.tables import write_table
from sartorius_cassava_datasets.scoring.cells import existing_table
from sartorius_cassava_datasets.scoring.layouts import Layout, Rows, choose_layout, verbatim
from sartorius_cassava_datasets.scoring.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.scoring.task import Task, Threshold, some_of
from sartorius_cassava_datasets.sources.samples import read_sample
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.wording import counted

Sample = Mapping[str, Any]
Place = tuple[Any, ExampleRow, int | None]
"""An id as it is to be written, its image, and its class where each class has a row."""


def write_submission(
    name: str,
    predictions: Predictions,
    path: PathLike,
    *,
    split: str | None = "test",
    data_dir: PathLike | None = None,
    source: PathLike | None = None,
    sample: PathLike | None = None,
    threshold: Threshold = 0.5,
    columns: Columns = None,
    probabilities: bool | None = None,
) -> None:
    """Writes predictions with the sample submission's rows and columns, at the original size.

    Nothing is written unless every image has exactly one valid prediction.

    Args:
        name: A dataset and its config, such as "hubmap_organs/512px_fold0".
        predictions: As for `score`. A generator keeps only one output in memory.
        path: The CSV file to write.
        split: The images to cover. "validation" gives a file for `score`. So does None, which
            covers all folds if the config names none.
        data_dir: Where the dataset was prepared.
        source: A download, whose test images are covered. Nothing needs to be prepared.
        sample: A sample submission. By default that of `source`, or the one seen by the build.
        threshold: As for `score`.
        columns: As for `score`.
        probabilities: Whether labels are written as probabilities. By default, as in the sample.
    """
    left_out: Sequence[str] = ()
    shown: Sample | None
    if source is not None:
        if split != "test":
            raise UsageError(f"source gives test images only, and not the split {split!r}.")
        found = unbuilt.open_test_images(name, source, data_dir)
        task, shown = Task(found.schema, "test", found.rows, threshold), found.sample_submission
    else:
        prepared = open_prepared(name, data_dir)
        if split == "test":
            unbuilt.check_test_is_current(prepared)
            left_out = prepared.manifest.summary["test_left_out"]
        task = Task.of(prepared, split, threshold)
        # Only the test split goes to Kaggle, so others may hold probabilities whatever it wants.
        follows = split == "test" or not probabilities
        shown = prepared.manifest.summary.get("sample_submission") if follows else None
    shown = shown if sample is None else read_sample(existing_table(sample), str(sample))
    parted = _with_class_column(shown, task) if shown else None
    shown = parted or shown
    layout = choose_layout(task, shown, probabilities)
    places: Sequence[Place] = [(image.image_id, image, None) for image in task.images]
    if shown and shown["ids"] and (split == "test" or sample is not None):
        remembered = source is None and sample is None
        places = _follow(shown, task, layout, left_out, remembered) or places
    needed = dict.fromkeys(image for _, image, _ in places)
    rows, _ = map_answers(lambda _, answer: layout.fill(answer), predictions, task, columns, needed)
    if left_out:
        warn(
            f"The build left out {len(left_out)} test images, so the submission has no row for "
            f"{some_of(left_out)}, and Kaggle will refuse it."
        )
    if unlisted := [image.image_id for image in task.images if image not in needed]:
        warn(f"The sample submission, and so this one, has no row for {some_of(unlisted)}.")
    header, lines = layout.columns, _in_order(places, rows)
    if parted and (split == "test" or sample is not None):
        header = header[::2]
        lines = ((verbatim(f"{image}_{name}"), runs) for image, name, runs in lines)
    write_file(path, write_table(header, lines))


def _with_class_column(sample: Sample, task: Task) -> Sample | None:
    """A sample whose ids end in a mask's class, as "a.jpg_Fish" does, with the two parted."""
    names = task.scorer.classes.names
    if not task.scorer.RUNS or len(names) < 2 or len(sample["columns"]) != 2:
        return None
    pattern = re.compile(f"(.+?)_({'|'.join(map(re.escape, names))})")
    found = [match.groups() for text in sample["ids"] if (match := pattern.fullmatch(text))]
    if task.scorer.SEVERAL_ROWS or not found or len(found) < len(sample["ids"]):
        return None
    (key, runs), (ids, classes) = sample["columns"], zip(*found, strict=True)
    first = [*found[0], sample["first_row"][1]]
    return {
        "columns": [key, "class", runs],
        "ids": ids,
        "second_column": classes,
        "first_row": first,
    }


def _follow(
    sample: Sample, task: Task, layout: Layout, left_out: Sequence[str], remembered: bool
) -> list[Place]:
    """The sample's rows. There are none if a remembered sample is not about these images."""
    by_class = layout.row_a_class and "second_column" in sample
    classes = sample["second_column"] if by_class else [None] * len(sample["ids"])
    places: dict[tuple[ExampleRow, int | None], Place] = {}
    unknown: dict[str, None] = {}
    excused = set(map(id_stem, left_out))
    for text, name in zip(sample["ids"], classes, strict=True):
        try:
            number = None if name is None else task.scorer.classes.parse(name)
        except ValueError as error:
            raise DataError(f"The sample submission does not fit the dataset: {error}.") from None
        try:
            image = task.find(text)
            places.setdefault((image, number), (verbatim(text), image, number))
        except ValueError:
            if id_stem(text) not in excused:
                unknown[text] = None
    if not unknown:
        _check_repeats(sample, task, layout)
        return list(places.values())
    problem = (
        f"The sample submission lists {counted(len(unknown), 'image')} that the split "
        f"{task.split!r} lacks: {some_of(list(unknown))}."
    )
    if not remembered:
        raise DataError(f"{problem} Give the sample and the test images of one download.")
    warn(f"{problem} This submission has the split's images instead.")
    return []


def _check_repeats(sample: Sample, task: Task, layout: Layout) -> None:
    if (len(layout.columns) == 3 and task.scorer.RUNS) or task.scorer.SEVERAL_ROWS:
        return
    counts: Mapping[str, int] = collections.Counter(sample["ids"])
    if repeated := [text for text, count in counts.items() if count > 1]:
        raise DataError(
            f"The sample submission has several rows for {some_of(repeated)}, and this dataset's "
            "target fills one. Give the right sample submission as sample=."
        )


def _in_order(places: Sequence[Place], rows: Mapping[ExampleRow, Rows]) -> Iterator[Sequence[Any]]:
    for text, image, number in places:
        for row in rows[image] if number is None else [rows[image][number]]:
            yield text, *row
