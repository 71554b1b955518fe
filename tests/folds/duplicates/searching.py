"""Short ways to search a list of Pillow images."""

from benchmarks.similarity import fingerprints, groups_of
from sartorius_cassava_datasets.folds.duplicates import find_matches


def matches_among(pictures, same_field=False):
    found = find_matches(fingerprints(pictures, same_field), same_field=same_field)
    return [(match.first, match.second, match.kind) for match in found]


def copies_found(originals, edits, rng, same_field=False):
    """For each edit and original, whether the copy joined it, in a search among all originals."""
    prints = fingerprints(originals, same_field)
    alone = groups_of(prints, same_field)
    found = []
    for edit in edits:
        copies = fingerprints((edit(original, rng) for original in originals), same_field)
        before, after = groups_of(prints + copies, same_field).reshape(2, -1)
        assert (before == alone).all(), "a copy joined two originals"
        found += (before == after).tolist()
    return found
