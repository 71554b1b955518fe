"""Finds the images that belong in one fold, from their pixels alone."""

from sartorius_cassava_datasets.folds.duplicates.matches import (
    Match,
    find_matches,
    find_twins,
    fingerprint,
)
from sartorius_cassava_datasets.graphs import join_groups

__all__ = ["Match", "find_matches", "find_twins", "fingerprint", "join_groups"]
