"""One look at a source, for what a builder must declare before it reads an example."""

from __future__ import annotations

from collections.abc import Sequence

from sartorius_cassava_datasets.creating.columns import (
    survey_column,
)
from sartorius_cassava_datasets.creating.inputs import Inputs
from sartorius_cassava_datasets.creating.pixel_format import pixel_format
from sartorius_cassava_datasets.creating.recipe import Survey
from sartorius_cassava_datasets.creating.run_order import likelier_order
from sartorius_cassava_datasets.creating.runs import Runs
from sartorius_cassava_datasets.creating.target import Found
from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.formats.ids import id_stem


def survey(inputs: Inputs) -> Survey:
    said = inputs.arguments
    files = [entry.image for entry in inputs.entries if entry.image]
    targets = [target.survey(inputs) for target in said.targets]
    _check_targets_fit(targets)
    for target in said.targets:
        if isinstance(target, Runs):
            _warn_of_run_order(inputs, target)
    id_column = inputs.id_column if said.has_table else None
    ids = (not said.has_table and inputs.sample.get("ids")) or [
        entry.image_id for entry in inputs.entries
    ]
    own_columns = [id_column, *said.targets[0].columns[:1]] if id_column and said.targets else []
    is_plain = len(own_columns) == 2 and len(said.targets[0].columns) == 1
    channels, dtype = pixel_format(files)
    return Survey(
        channels=channels,
        dtype=dtype,
        targets=targets,
        kept=[survey_column(inputs, column) for column in said.kept_columns],
        id_column=id_column,
        ids_have_extension=id_stem(ids[0]) != ids[0],
        ids_have_folders=inputs.names_repeat,
        submission_columns=own_columns * is_plain,
    )


def _check_targets_fit(targets: Sequence[Found]) -> None:
    features = [found.feature.replace("instances", "mask") for found in targets]
    if len(set(features)) < len(features):
        raise UsageError("A dataset has one target of each kind. Store other columns with `keep`.")
    if len({tuple(f.classes) for f in targets if f.classes and f.feature != "label"}) > 1:
        raise UsageError("Beside a Label, only one target of a dataset may have its own classes.")


def _warn_of_run_order(inputs: Inputs, target: Runs) -> None:
    order, reason = likelier_order(inputs, target.column) or (target.order, "")
    if order != target.order:
        warn(
            f"The run order {target.order!r} is probably wrong, and {order!r} right: {reason}. "
            "`scd create --show-run-orders FILE.png` draws both, side by side."
        )
