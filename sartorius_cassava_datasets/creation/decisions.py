"""One look at a source, at which `create` makes all its decisions."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.group_columns import CHOOSE_GROUP, likely_group_columns
from sartorius_cassava_datasets.creation.kept_columns import fitting_test_cells, survey_column
from sartorius_cassava_datasets.creation.name_groups import (
    ORIGIN,
    choose_grouping,
    grouping_decision,
    overlap_decisions,
)
from sartorius_cassava_datasets.creation.named_targets import (
    NamedTarget,
    check_names_differ,
    check_targets_fit,
    column_features,
    named_targets,
    scored_targets,
    target_decisions,
    with_shared_classes,
)
from sartorius_cassava_datasets.creation.other_splits import (
    SplitEntries,
    add_groups,
    add_header_tags,
    are_test_ids_respelled,
    test_entries,
    unused_names,
)
from sartorius_cassava_datasets.creation.patients import patient_decisions
from sartorius_cassava_datasets.creation.pixel_survey import survey_pixels
from sartorius_cassava_datasets.creation.readers.run_order import likelier_order
from sartorius_cassava_datasets.creation.readers.runs_reader import Runs
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.recipe import PixelReading, Recipe, SourceSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.study_checks import study_key
from sartorius_cassava_datasets.creation.tag_columns import tag_decisions
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import has_extension
from sartorius_cassava_datasets.io.table_labels import class_key, group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.boxes.box_storing import OBJECTS
from sartorius_cassava_datasets.wording import counted, listed, shortened

_TEST_TABLE = "--test-table (test_table=)"


def survey_source(
    inputs: SourceImages,
    readers: Sequence[TargetReader],
    earlier: Recipe | None = None,
    num_folds: int = 2,
    *,
    by_scale: bool = False,
) -> SourceSurvey:
    """Decides all that the arguments leave open.

    In a revision of `earlier`, each target that is read in the same way keeps its decisions.
    `by_scale` tells that a resolution is in micrometres.
    """
    arguments = inputs.arguments
    pixels = survey_pixels(inputs, earlier, by_scale=by_scale)
    reading = pixels.reading or PixelReading()
    inputs.slides, inputs.channel_axis = reading.slides, reading.channel_axis
    targets = [_survey_target(inputs, reader, earlier) for reader in readers]
    if arguments.has_studies and not earlier:
        targets = with_shared_classes(readers, targets)
    named = named_targets(readers, targets)
    check_targets_fit(named)
    for reader in readers:
        if isinstance(reader, Runs) and reader.check_order:
            _check_run_order(inputs, reader)
    id_column = inputs.id_column if arguments.has_table else None
    example_id = _example_id(inputs)
    target_columns = arguments.targets[0].columns
    has_plain_table = id_column is not None and len(target_columns) == 1
    has_plain_table &= not arguments.has_studies and len(scored_targets(named)) == 1
    stored = column_features(named)
    kept = [survey_column(inputs, name) for name in arguments.kept_columns if name not in stored]
    # Elsewhere such a name as `cat_frame_1` is as likely to tell the class as a video.
    grouping = choose_grouping(inputs, num_folds, finds_videos=targets[0].feature == OBJECTS)
    check_names_differ(named, [*(column.name for column in kept), *([ORIGIN] if grouping else [])])
    survey = SourceSurvey(
        channels=pixels.channels,
        dtype=pixels.dtype,
        pixels=pixels.reading,
        targets=targets,
        kept=kept,
        id_column=id_column,
        ids_have_extension=has_extension(example_id, inputs.image_names[0]),
        ids_have_folders=inputs.names_repeat,
        submission_columns=[inputs.id_column, *target_columns] if has_plain_table else [],
        groups_by_name=grouping,
        test_ids_respelled=are_test_ids_respelled(inputs),
    )
    test = _test_rows(inputs, survey)
    if test:
        kept = [fitting_test_cells(inputs, each, test.cells(each.column)) for each in kept]
        survey = dataclasses.replace(survey, kept=kept)
    decisions = _decisions(inputs, named, survey, test, num_folds, pixels.decisions)
    return dataclasses.replace(survey, decisions=decisions)


def _test_rows(inputs: SourceImages, survey: SourceSurvey) -> SplitEntries | None:
    """The test images with their rows, where there are some and columns are kept."""
    if not (inputs.arguments.test and survey.kept):
        return None
    place = inputs.place(inputs.arguments.test)
    test = test_entries(inputs, place, survey)
    add_groups(inputs, place, test, survey)
    add_header_tags(inputs, test)
    return test if test.entries else None


def _example_id(inputs: SourceImages) -> str:
    """An id as a submission must spell it."""
    if not inputs.arguments.has_table and inputs.sample_ids:
        return inputs.sample_ids[0]
    return inputs.entries[0].image_id


def _survey_target(
    inputs: SourceImages, target: TargetReader, earlier: Recipe | None
) -> TargetSurvey:
    """Surveys one target, keeping what `earlier` decided of it."""

    def without_paths(reader: TargetReader) -> TargetReader:
        return reader.with_paths(lambda path: "-")

    if earlier:
        for before, survey in zip(earlier.arguments.targets, earlier.survey.targets, strict=True):
            if without_paths(before) == without_paths(target):
                return target.revised(inputs, survey)
    later = target.survey(inputs)
    if earlier and target.sorts_classes:
        is_one_of_several = sum(type(t) is type(target) for t in inputs.arguments.targets) > 1
        surveys = earlier.survey.targets
        for before, survey in zip(earlier.arguments.targets, surveys, strict=True):
            has_rivals = sum(other.feature == survey.feature for other in surveys) > 1
            if (has_rivals or is_one_of_several) and before.own_name != target.own_name:
                continue
            # Without a class in common, it is another task on the same folds.
            shared = set(map(class_key, survey.classes)) & set(map(class_key, later.classes))
            if survey.feature == later.feature and shared:
                return dataclasses.replace(survey.with_classes_of(later), details=later.details)
    return later


def _decisions(
    inputs: SourceImages,
    targets: Sequence[NamedTarget],
    survey: SourceSurvey,
    test: SplitEntries | None,
    num_folds: int,
    of_pixels: Sequence[Decision],
) -> list[Decision]:
    """A survey in words."""
    arguments = inputs.arguments
    decisions = []
    if arguments.has_studies:
        choice = f"the column {inputs.study_column!r} names studies; a row serves all their images"
        decisions.append(Decision("ids", choice, "--id (id=)"))
    elif survey.id_column:
        decisions.append(Decision("ids", f"the column {survey.id_column!r}", "--id (id=)"))
    if len(scored := scored_targets(targets)) < len(targets):
        first = listed([repr(target.name) for target in scored])
        choice = f"{first}; the others are stored, but not scored or balanced in the folds"
        decisions.append(Decision("target", choice, "the order of target="))
    decisions += target_decisions(targets)
    decisions += _column_decisions(inputs, survey, test)
    decisions += of_pixels
    decisions += tag_decisions(inputs)
    patients = patient_decisions(inputs, num_folds)
    if arguments.group:
        groups = set(map(group_key, inputs.cells(arguments.group))) - {""}
        choice = f"the column {arguments.group!r}, with {counted(len(groups), 'value')}"
        decisions.append(Decision("group", choice, CHOOSE_GROUP))
    elif survey.groups_by_name:
        names = [entry.name for entry in inputs.entries]
        decisions.append(grouping_decision(names, survey.groups_by_name))
    elif not patients:
        decisions.append(Decision("group", "none", "--group COLUMN (group=)"))
    decisions += patients
    joined = "near-duplicates" if arguments.near_duplicates else "identical images"
    override = "--near-duplicates, --no-near-duplicates (near_duplicates=)"
    decisions.append(Decision("in one fold", joined, override))
    decisions += overlap_decisions(inputs, survey.groups_by_name)
    if unused := unused_names(inputs):
        choice = f"{counted(len(unused), 'image')} without a row, such as {quoted(unused[0], 200)}"
        decisions.append(Decision("left out", choice, "--unlabeled DIR (unlabeled=)"))
    return decisions


def _column_decisions(
    inputs: SourceImages, survey: SourceSurvey, test: SplitEntries | None
) -> list[Decision]:
    """The kept columns, those of them that the test rows lack, and the studies."""
    arguments, decisions = inputs.arguments, []
    if arguments.keep:
        texts = [kept.name for kept in survey.kept if kept.type == "text"]
        numbers = [kept.name for kept in survey.kept if kept.type != "text"]
        for subject, names in (("kept as numbers", numbers), ("kept as text", texts)):
            if names:
                choice = f"{counted(len(names), 'column')}: {listed(list(map(shortened, names)))}"
                decisions.append(Decision(subject, choice, "--keep (keep=)"))
    if test and test.file and "*" not in test.file:  # A pattern's paths gave the rows themselves.
        decisions.append(Decision("test rows", test.file.rpartition("/")[2], _TEST_TABLE))
    if test and (
        lacking := [kept.column for kept in survey.kept if kept.column not in test.columns]
    ):
        cause = "the test rows lack" if test.file else "no table gives the test images"
        choice = (
            f"{cause} {listed([quoted(name) for name in lacking], most=12)}, which can be "
            "trained on, but not be used to predict the test images"
        )
        decisions.append(Decision("only in training", choice, _TEST_TABLE))
    if arguments.per:
        count = len({study_key(row, arguments.per) for row in inputs.table.rows})
        choice = f"{count:,}, one for each {listed(list(map(repr, arguments.per)))}"
        decisions.append(Decision("studies", choice, "--per (per=)"))
    return decisions


def _check_run_order(inputs: SourceImages, target: Runs) -> None:
    order, reason = likelier_order(inputs, target.column) or (target.order, "")
    if order != target.order:
        raise DataError(
            f"The runs of {inputs.table.file} fit the order {order!r}, and not {target.order!r}: "
            f"{reason}. Pass --run-order {order} (order={order!r}). --show-run-orders FILE.png "
            f"draws both; if {target.order!r} is right, add --no-check-order (check_order=False)."
        )


def confirm_decisions(inputs: SourceImages, recipe: Recipe, remedy: str) -> None:
    """Refuses an unconfirmed recipe, unless a survey of its source comes to the same decisions."""
    pairs = zip(recipe.arguments.targets, recipe.survey.targets, strict=True)
    readers = [reader.following(stored) for reader, stored in pairs]
    as_then = dataclasses.replace(inputs.arguments, no_data="none")  # It knew no such tags.
    today = survey_source(inputs.with_arguments(as_then), readers)
    changed: list[str] = []
    for reader, stored, new in zip(readers, recipe.survey.targets, today.targets, strict=True):
        if not _agree(stored, new):
            changed += map(str, reader.decisions(new))
    if recipe.arguments.group is None and (columns := likely_group_columns(inputs)):
        changed.append(f"group: images share the column {columns[0]!r}  [{CHOOSE_GROUP}]")
    if changed:
        lines = "".join(f"\n  {line}" for line in changed)
        raise DataError(
            f"{recipe.name}:{recipe.version} was created by an earlier release, which read its "
            f"source otherwise than this one does:{lines}\n{remedy}"
        )


def _agree(stored: TargetSurvey, new: TargetSurvey) -> bool:
    """Whether following `stored` gives the truth that following `new` would."""
    if stored.feature != new.feature or _truth_details(stored) != _truth_details(new):
        return False
    if stored.feature == "mask" and stored.encoding != "soft":  # JPEGs are cut at half anyway.
        return list(stored.classes) == list(new.classes)
    if stored.feature == "class_map" and not stored.encoding and not new.encoding:
        return set(new.classes) <= set(stored.classes)  # A number may be a class without a pixel.
    return list(stored.classes) == list(new.classes) and stored.encoding == new.encoding


def _truth_details(survey: TargetSurvey) -> dict[str, object]:
    """The details that decide the stored truth, as opposed to how it is told or submitted."""
    wording = ("empty_mask", "boxes")
    return {key: value for key, value in survey.details.items() if key not in wording}
