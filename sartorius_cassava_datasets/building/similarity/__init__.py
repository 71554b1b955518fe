"""Finds the images that belong in one fold, from their pixels alone."""

from sartorius_cassava_datasets.building.similarity.groups import join_groups
from sartorius_cassava_datasets.building.similarity.matches import Match, find_matches, fingerprint

__all__ = ["Match", "find_matches", "fingerprint", "join_groups"]
