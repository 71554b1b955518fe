"""Finds the images that belong in one fold, from their pixels alone."""

from sartorius_cassava_datasets.folds.similarity.groups import join_groups
from sartorius_cassava_datasets.folds.similarity.matches import (
    Match,
    find_matches,
    find_twins,
    fingerprint,
)

__all__ = ["Match", "find_matches", "find_twins", "fingerprint", "join_groups"]
