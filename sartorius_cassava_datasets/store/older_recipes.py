"""Turns the recipes of earlier releases into today's form."""

from __future__ import annotations

import copy
from typing import Any

from sartorius_cassava_datasets.errors import DataError

RECIPE_FORMAT = 2
"""2 holds the decisions. A recipe of format 1 may hold a guess that is refused today."""


def upgrade_recipe(stored: dict[str, Any], file: str = "The recipe") -> dict[str, Any]:
    """The JSON of a recipe of any format, in today's form.

    In place of `format` it has `unconfirmed`: whether its decisions must be confirmed against the
    source before they are followed.
    """
    if stored["format"] > RECIPE_FORMAT:
        raise DataError(f"{file} was written by a later release. Upgrade.")
    # Format 1 also stored the build's "settings", which are the manifest's to tell.
    keys = ("name", "version", "root", "arguments", "survey")
    recipe = {key: copy.deepcopy(stored[key]) for key in keys}
    recipe["unconfirmed"] = stored["format"] == 1
    recipe["survey"].setdefault("decisions", [])
    readers, surveys = recipe["arguments"]["targets"], recipe["survey"]["targets"]
    for reader, survey in zip(readers, surveys, strict=True):
        is_two_valued = reader["reader"] == "MaskFiles" and survey["feature"] == "mask"
        if is_two_valued and not survey.get("encoding"):  # Exact files and JPEGs had no name.
            survey["encoding"] = "binary"
    return recipe


def with_format(recipe: dict[str, Any]) -> dict[str, Any]:
    """A recipe in today's form, as it is stored. An unconfirmed one stays of format 1."""
    stored = dict(recipe)
    stored["format"] = 1 if stored.pop("unconfirmed") else RECIPE_FORMAT
    return stored
