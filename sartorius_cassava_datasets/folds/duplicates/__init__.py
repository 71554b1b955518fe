"""Finds the images that belong in one fold, from their pixels alone.

Start at `search`, which runs three searches: `near_duplicates` compares `thumbnails`, `crowds`
compares `close_ups`, and `same_field` compares maps of contrast. All take their candidates from
`neighbours`, and keep to the rules of `arithmetic`, so that every machine gives the same folds.
"""

from sartorius_cassava_datasets.folds.duplicates.search import (
    Match,
    find_duplicates_between,
    find_matches,
    fingerprint,
)

__all__ = ["Match", "find_duplicates_between", "find_matches", "fingerprint"]
