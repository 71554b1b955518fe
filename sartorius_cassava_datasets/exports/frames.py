"""A dataset as a DataFrame."""

from __future__ import annotations

from typing import TYPE_CHECKING

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creation.recipe import Recipe
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import name_key
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import RECIPE
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.tasks.protocols.exporting import Exported
from sartorius_cassava_datasets.tasks.protocols.storing import Masked

if TYPE_CHECKING:
    import pandas as pd


def to_frame(name: str, data_dir: PathLike | None = None) -> pd.DataFrame:
    """A row for each image, in the order of `index`. No pixel is decoded.

    The columns are `image_id`, `index`, `split`, `fold`, `group`, `height`, `width`, and every
    feature that holds one value; a class is its number. Several labels come as a tuple of names.
    A feature with the name of one of these columns gets `_feature` after it. A DICOM tag that was
    named only as the group is left out, since `group` has its number.
    """
    import pandas as pd

    prepared = open_prepared(name, data_dir)
    rows, features = prepared.examples, prepared.features
    splits = {part: split for split, parts in prepared.view.items() for part in parts}
    columns: dict[str, list[object]] = {
        "image_id": [row.image_id for row in rows],
        "index": [row.index for row in rows],
        "split": [splits[row.split] for row in rows],
        "fold": [fold_of(row.split) for row in rows],
        "group": [row.group for row in rows],
        "height": [row.height for row in rows],
        "width": [row.width for row in rows],
    }
    if prepared.schema is None:  # Imported records have only what their features say.
        columns = {key: columns[key] for key in ("index", "split")}
    exported = Exported.among(prepared.schema.tasks if prepared.schema else ())
    tasks = {task.feature: task for task in exported}
    added = ("image_id", "index", "fold", *_unasked_tags(prepared)) if prepared.schema else ()
    keys = [
        key
        for key, feature in sorted(features.items())
        if isinstance(feature, tfds.features.Tensor)
        and key not in added
        and (not feature.shape or (key in tasks and not isinstance(tasks[key], Masked)))
    ]
    values: dict[str, list[object]] = {key: [] for key in keys}
    for row in rows if keys else ():
        for key, value in prepared.read(row.index, keys).items():
            if isinstance(value, bytes):
                value = value.decode(errors="backslashreplace")
            values[key].append(tasks[key].frame_cell(value) if features[key].shape else value)
    table_keys = set(columns)
    for key, column in values.items():
        columns[f"{key}_feature" if key in table_keys else key] = column
    return pd.DataFrame(columns)


def _unasked_tags(prepared: Prepared) -> list[str]:
    """The feature of a tag that only makes the folds, as a patient's id does."""
    path = prepared.path / RECIPE
    if not (prepared.schema and prepared.schema.traits.group and path.exists()):
        return []
    arguments = Recipe.from_json(path.read_bytes(), str(path)).arguments
    asked = {name_key(name) for name in (*arguments.keep, *arguments.per)}
    is_unasked = arguments.group in arguments.tags and name_key(str(arguments.group)) not in asked
    return [prepared.schema.traits.group] if is_unasked else []
