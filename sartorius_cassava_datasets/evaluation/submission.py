"""From a model's outputs to the file that Kaggle and `score` take."""

from __future__ import annotations

import collections
import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from sartorius_cassava_datasets.builder import hidden_test_images
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.evaluation.prediction_tables import existing_table
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions, map_answers
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold, some_of
from sartorius_cassava_datasets.evaluation.studies import Per, StudySplit, by_study
from sartorius_cassava_datasets.io.ids import IdMatcher, id_stem
from sartorius_cassava_datasets.io.paths import PathLike, to_path, write_file
from sartorius_cassava_datasets.io.sample_submission import (
    numbers_rows,
    read_sample_submission,
    with_test_rows,
)
from sartorius_cassava_datasets.io.sources import FolderSource
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.configs import TEST
from sartorius_cassava_datasets.store.dataset_folders import find_any_config
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.tasks.protocols.evaluating import Submitted
from sartorius_cassava_datasets.tasks.scoring import ScoreSettings
from sartorius_cassava_datasets.tasks.submitting import (
    OTHER_SAMPLE,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
)
from sartorius_cassava_datasets.tasks.task import Summary
from sartorius_cassava_datasets.wording import counted, listed


class _SubmissionRow(NamedTuple):
    """What a row of the submission is about."""

    text: str
    """The id as it is to be written."""
    image: ExampleRow
    class_number: int | None = None
    """Where each class has a row."""


def write_submission(
    name: str,
    predictions: Predictions,
    path: PathLike,
    *,
    split: str | None = "test",
    data_dir: PathLike | None = None,
    source: PathLike | None = None,
    sample: PathLike | Literal[False] | None = None,
    threshold: Threshold | None = None,
    columns: Columns = None,
    probabilities: bool | None = None,
    positive: str | None = None,
    per: Per = None,
    reduce: str = "mean",
    sample_names: Mapping[str, str] | None = None,
    box_format: str | None = None,
) -> None:
    """Writes predictions with the sample submission's rows and columns, at the original size.

    Nothing is written unless every image has exactly one valid prediction, and the file can have
    the sample's shape, ids and spelling.

    Args:
        name: A dataset and its config, such as "hubmap_organs/512px_fold0".
        predictions: As for `score`. A generator keeps only one output in memory.
        path: The CSV file to write.
        split: The images to cover. "validation" gives a file for `score`. So does None, which
            covers all folds if the config names none.
        data_dir: Where the dataset was prepared.
        source: A download, whose test images are covered. Nothing needs to be prepared.
        sample: A sample submission. By default that of `source`, or the one seen by the build.
            False follows none, and gives the dataset's own columns.
        threshold: As for `score`. Labels are then written as decisions; by image, only if it is
            not the default 0.5.
        columns: As for `score`.
        probabilities: Whether labels are written as probabilities. By default, as in the sample.
        positive: Which of two classes a lone column of probabilities, or of 0 and 1, is about,
            and which is pooled. By default the one that its header names, or else the second.
        per: As for `score`. Each study gets a row, or each of its images if the sample has those.
        reduce: As for `score`.
        sample_names: The dataset's target for each of the sample's names, where that is not
            certain, as in {"X4": "X4_mean"}.
        box_format: What a cell holds for each box, such as "xywh" or "class score xyxy".
    """
    settings = ScoreSettings(box_format=box_format)
    left_out: Sequence[str] = ()
    stored, is_current = None, True
    if source is not None:
        if split != TEST:
            raise UsageError(f"source gives test images only, and not the split {split!r}.")
        test_images = hidden_test_images.open_test_images(name, source, data_dir)
        scored = ScoredSplit(
            test_images.schema, TEST, test_images.rows, threshold, None, settings, test_images.read
        )
        if sample is None:
            stored = _sample_of(test_images)
            if stored is None:
                stored, is_current = _sample_of_build(name, data_dir), False
    else:
        prepared = open_prepared(name, data_dir)
        if split == TEST:
            hidden_test_images.check_test_is_current(prepared)
            left_out = prepared.manifest.summary["test_left_out"]
        scored = ScoredSplit.of(prepared, split, threshold, settings)
        if sample is None:
            stored, is_current = prepared.manifest.summary.get("sample_submission"), split == TEST
    if sample:
        stored = read_sample_submission(existing_table(sample), str(sample))
        if numbers_rows(stored):
            stored = with_test_rows(stored, FolderSource(str(to_path(sample).parent)))
    header = (stored or {}).get("columns", ())
    lone_column = header[1] if len(header) == 2 else ""
    scored = by_study(scored, per, reduce, lone_column if positive is None else str(positive))
    if results_file := scored.results_file(path):
        if left_out:
            raise _lacks_left_out(left_out)
        answers, _ = map_answers(lambda _, answer: answer, predictions, scored, columns)
        pairs = [(scored.listed(image), answers[image]) for image in scored.images]
        write_file(path, results_file.write(pairs))
        return
    for_score = not sample and any(image.split != TEST for image in scored.images)
    wishes = Wishes(
        probabilities,
        positive,
        for_score,
        scored.has_threshold if scored.per else scored.has_other_threshold,
        scored.columns,
        scored.schema.traits,
        sample_names or {},
        box_format,
    )
    form, layout = _choose_form(
        Submitted.require(scored.target, "write_submission"), stored, wishes
    )
    if is_current and form.ids:
        rows = _rows_of_sample(form, scored, layout, left_out, (stored or {}).get("images", {}))
    elif left_out:
        raise _lacks_left_out(left_out)
    else:
        rows = _rows_of_split(form, scored, wishes)
    needed = dict.fromkeys(row.image for row in rows)
    cells_by_image, _ = map_answers(
        lambda _, answer: layout.fill(answer), predictions, scored, columns, needed
    )
    if unlisted := [image.image_id for image in scored.images if image not in needed]:
        warn(f"The sample submission, and so this one, has no row for {some_of(unlisted)}.")
    lines = (
        form.line(text, cells)
        for text, image, number in rows
        for cells in (cells_by_image[image] if number is None else [cells_by_image[image][number]])
        if cells  # A long sample may leave out some targets.
    )
    write_file(path, _csv(form.header(), lines, form.delimiter))


def _csv(header: Sequence[object], lines: Iterable[Sequence[object]], delimiter: str) -> bytes:
    """The file's bytes. Unlike `write_table`, this escapes nothing: a program reads it."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(str, line) for line in lines)
    return text.getvalue().encode()


def _sample_of(test_images: hidden_test_images.UnbuiltImages) -> Summary | None:
    """A download's sample submission, or the reason that it cannot be read."""
    try:
        return test_images.sample_submission
    except DataError as error:
        return {"error": str(error)}


def _sample_of_build(name: str, data_dir: PathLike | None) -> Summary | None:
    """The sample that a build saw, for a hidden test set that comes without one."""
    try:
        folder = find_any_config(name.partition("/")[0], data_dir)
    except (DataError, UsageError):
        return None
    return Prepared.open(folder).manifest.summary.get("sample_submission")


def _choose_form(
    task: Submitted, stored: Summary | None, wishes: Wishes
) -> tuple[SampleSubmission, SubmissionLayout]:
    """The sample to follow, and how an answer fills it."""
    # Only the test split is submitted, so others may hold probabilities whatever the sample wants.
    if stored and not (wishes.for_score and wishes.probabilities):
        try:
            return _fitted(task, SampleSubmission.of(stored), wishes)
        except DataError:
            if not wishes.for_score:
                raise
    return _fitted(task, SampleSubmission(task.default_columns(wishes)), wishes)


def _fitted(
    task: Submitted, sample: SampleSubmission, wishes: Wishes
) -> tuple[SampleSubmission, SubmissionLayout]:
    """Fits the task's answers to the sample's form, or raises DataError."""
    sample = task.adapt_sample(sample, wishes)
    if layout := task.submission_layout(sample, wishes):
        return sample, layout
    scorer = task.scorer()
    names = scorer.classes.names
    classes = f" with the classes {listed(names)}" if len(names) > 1 else ""
    example = f", with cells such as {quoted(','.join(sample.rows[0]))}," if sample.rows else ""
    content = f" with {scorer.CELLS.noun}" if scorer.CELLS.noun else ""
    raise DataError(
        f"The submission's columns {listed(list(map(quoted, sample.columns)))}{example} do not fit "
        f"this dataset's target{classes}, which fills {listed(task.default_columns(wishes))}"
        f"{content}. {OTHER_SAMPLE}"
    )


def _rows_of_split(
    sample: SampleSubmission, scored: ScoredSplit, wishes: Wishes
) -> list[_SubmissionRow]:
    """A row for each image. Test ids have an extension where those of the sample do."""
    texts = [image.image_id for image in scored.images]
    if sample.ids and not wishes.for_score:
        extension = sample.ids[0].removeprefix(id_stem(sample.ids[0]))
        if not extension:
            texts = list(map(id_stem, texts))
        else:
            texts = [text + extension if id_stem(text) == text else text for text in texts]
    rows = list(map(_SubmissionRow, texts, scored.images))
    if any(set(texts) == set(map(str, range(first, first + len(texts)))) for first in (0, 1)):
        rows.sort(key=lambda row: int(row.text))  # They number the rows of a table.
    return rows


def _rows_of_sample(
    sample: SampleSubmission,
    scored: ScoredSplit,
    layout: SubmissionLayout,
    left_out: Sequence[str],
    sample_images: Mapping[str, str],
) -> list[_SubmissionRow]:
    """The sample's rows, matched to the split's images. `sample_images` explains row numbers."""
    if not sample.columns[0].isalpha() and scored.knows(sample.columns[0]):
        raise DataError(
            f"The sample submission has no header: it starts with the image "
            f"{quoted(sample.columns[0])}. {OTHER_SAMPLE}"
        )
    if (
        isinstance(scored, StudySplit)
        and not scored.are_named_by(dict.fromkeys(sample.ids), sample.columns[0])
        and scored.by_image.knows(sample.ids[0])
    ):
        rows = _rows_of_sample(sample, scored.by_image, layout, left_out, sample_images)
        return [row._replace(image=scored.study_of[row.image]) for row in rows]
    if scored.per and left_out:  # A study would be pooled from only some of its images.
        raise _lacks_left_out(left_out)
    images, unknown = {}, []
    for text in dict.fromkeys(sample.ids):
        try:
            images[text] = scored.find(sample_images.get(text, text))
        except ValueError:
            unknown.append(text)
    if unknown:
        raise _lacks_images(unknown, scored, left_out)
    numbers = _classes_of_rows(sample, scored, layout)
    rows = [
        _SubmissionRow(text, images[text], number)
        for text, number in zip(sample.ids, numbers, strict=True)
    ]
    if layout.row_per_object or (layout.class_place is not None and None in numbers):
        return list({row.image: row for row in rows}.values())
    counts = collections.Counter((row.image, row.class_number) for row in rows)
    if repeated := [row.text for row in rows if counts[row.image, row.class_number] > 1]:
        raise DataError(
            f"The sample submission has several rows for {some_of(list(dict.fromkeys(repeated)))}, "
            f"and this dataset's target fills one. {OTHER_SAMPLE}"
        )
    return rows


def _classes_of_rows(
    sample: SampleSubmission, scored: ScoredSplit, layout: SubmissionLayout
) -> Sequence[int | None]:
    """The class that each of the sample's rows is about, where a column says so."""
    if layout.class_place is None or layout.class_place not in sample.whole_columns:
        return [None] * len(sample.ids)
    try:
        return list(map(scored.scorer.classes.parse, sample.whole_columns[layout.class_place]))
    except ValueError as error:
        problem = f"The sample submission does not fit the dataset: {error}."
        raise DataError(f"{problem} {OTHER_SAMPLE}") from None


def _lacks_images(
    unknown: Sequence[str], scored: ScoredSplit, left_out: Sequence[str]
) -> DataError:
    matcher = IdMatcher(left_out)
    try:
        return _lacks_left_out([matcher.match(text) for text in unknown])
    except ValueError:
        if scored.per:
            hint = f"By {listed(scored.per)}, its first is {quoted(scored.images[0].image_id)}. "
            lacking = f"{len(unknown):,} of its ids are no studies of the split {scored.split!r}"
            return DataError(
                f"The sample submission does not fit: {lacking}: {some_of(unknown)}. {hint}"
                f"Give per= the columns that make such ids, in their order. {OTHER_SAMPLE}"
            )
        hint = ""
        if scored.scorer.POOLS and len(unknown) < len(scored.images):
            hint = "If its rows are studies, such as patients, name their columns with per=. "
        return DataError(
            f"The sample submission lists {counted(len(unknown), 'image')} that the split "
            f"{scored.split!r} lacks: {some_of(unknown)}. {hint}{OTHER_SAMPLE}"
        )


def _lacks_left_out(ids: Sequence[str]) -> DataError:
    return DataError(
        f"The build left out {counted(len(ids), 'test image')}, so the submission would have no "
        f"row for {some_of(ids)}. Replace any file that cannot be read, and give the download as "
        "source= to both predict and write_submission."
    )
