"""Finds the mask files of each image."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.table_values import quoted

_MASK_WORD = r"(?:mask|seg|label|gt|ann|truth)[a-z]*"
# A mask's name, with its prefix and its suffix as groups.
_MASK_SUFFIX = re.compile(rf"().+?([-_. ]{_MASK_WORD})", re.I)
_MASK_PREFIX = re.compile(rf"({_MASK_WORD}[-_. ]).+()", re.I)
_WORDS = re.compile(r"\d+|[^\W\d_]+|.")
_MOST_AFFIX_WORDS = 8


class Affixes(NamedTuple):
    """What stands around the part that an image's name and its mask's have in common."""

    prefix: str = ""
    suffix: str = ""

    def strip(self, stem: str) -> str:
        return stem.removeprefix(self.prefix).removesuffix(self.suffix)

    def __str__(self) -> str:
        return f"{self.prefix}NAME{self.suffix}"


Naming = tuple[Affixes, Affixes]
"""The images' affixes and the masks'."""
SAME_NAMES: Naming = (Affixes(), Affixes())


@dataclasses.dataclass(frozen=True)
class MaskMatches:
    """Which mask files belong to which image, and those that belong to none."""

    by_image: dict[str, list[str]]
    """The names of each image's masks, by its name."""
    orphans: list[str]


def match(inputs: SourceImages, place: Place, naming: Naming) -> MaskMatches:
    """Gives each mask of a place to its image."""
    of_images, of_masks = naming
    owners: dict[str, list[str]] = collections.defaultdict(list)
    for stem, names in _images_by_stem(inputs).items():
        owners[of_images.strip(stem)] += names
    by_image, orphans = collections.defaultdict(list), []
    for name in _mask_names(inputs, place):
        stem = id_stem(place.id_in(name.casefold(), owners))
        keys = [stem, id_stem(stem)]  # As in "a.jpg.png".
        if of_masks.suffix:  # A second mask, as in "a_mask_1.png".
            keys.append(stem.rpartition(of_masks.suffix)[0])
        candidates = next((owners[key] for key in map(of_masks.strip, keys) if key in owners), [])
        if image := _nearest(candidates, name):
            by_image[image].append(name)
        else:
            orphans.append(name)
    return MaskMatches(dict(by_image), orphans)


def require_any(inputs: SourceImages, place: Place, matches: MaskMatches) -> None:
    """Refuses a source in which no image has a mask."""
    if not matches.by_image:
        seen = f"holds {quoted(place.names[0], 200)}" if place.names else "matches no image file"
        raise DataError(
            f"No image has a mask: {place.path} {seen}, and an image is "
            f"{quoted(inputs.image_names[0], 200)}. Give a pattern in which {{id}} is the image's "
            "name without its extension, such as 'masks/{id}_mask.png'."
        )


def find_naming(inputs: SourceImages, place: Place) -> Naming:
    """Where no mask has its image's name, the shortest affixes without which most have."""
    if match(inputs, place, SAME_NAMES).by_image:
        return SAME_NAMES
    images = sorted(_images_by_stem(inputs))
    masks = sorted(id_stem(place.id_in(name.casefold())) for name in _mask_names(inputs, place))
    if not masks:
        return SAME_NAMES
    sample = masks[:: max(1, len(masks) // 200)]
    mask_keys = {
        affixes: set(map(affixes.strip, sample)) - {""} for affixes in _usual_affixes(sample)
    }
    scores = {}
    for of_images in _usual_affixes(images[:: max(1, len(images) // 200)]):
        keys = set(map(of_images.strip, images))
        for of_masks, wanted in mask_keys.items():
            if _may_pair(of_images, of_masks):
                length = len("".join((*of_images, *of_masks)))
                scores[of_images, of_masks] = (len(keys & wanted), -length)
    best = max(scores, key=scores.__getitem__)
    return best if 2 * scores[best][0] > min(len(set(sample)), len(images)) else SAME_NAMES


def pattern_among_images(place: Place) -> str | None:
    """The pattern, below the place, of the files that are evidently masks of the others."""
    patterns: collections.Counter[tuple[str, str]] = collections.Counter()
    extensions = collections.defaultdict(set)
    for name in place.names:
        file = name.rpartition("/")[2]
        stem = id_stem(file)
        if marked := _MASK_SUFFIX.fullmatch(stem) or _MASK_PREFIX.fullmatch(stem):
            patterns[marked[1], marked[2]] += 1
            extensions[marked[1], marked[2]].add(file.rpartition(".")[2].lower())
    folders = "**/" if any("/" in name for name in place.names) else ""
    if patterns:
        (prefix, suffix), _ = patterns.most_common(1)[0]
        extension, *others = extensions[prefix, suffix]
        return f"{folders}{prefix}{{id}}{suffix}.{'*' if others else extension}"
    pngs = {id_stem(name) for name in place.names if name.lower().endswith(".png")}
    rest = {id_stem(name) for name in place.names if not name.lower().endswith(".png")}
    return f"{folders}{{id}}.png" if pngs and pngs <= rest else None


def _images_by_stem(inputs: SourceImages) -> Mapping[str, list[str]]:
    owners = collections.defaultdict(list)
    for name in inputs.image_names:
        owners[id_stem(inputs.images.id_in(name)).casefold()].append(name)
    for entry in inputs.entries:
        if entry.image:
            owners.setdefault(id_stem(entry.image_id).casefold(), [entry.name])
    return owners


def _mask_names(inputs: SourceImages, place: Place) -> list[str]:
    return place.names if place.pattern else place.without(place.names, inputs.images)


def _usual_affixes(stems: Sequence[str]) -> list[Affixes]:
    """The affixes of more than half the names. They end between words, so no number is cut."""
    prefixes: collections.Counter[str] = collections.Counter()
    suffixes: collections.Counter[str] = collections.Counter()
    for stem in stems:
        words = _WORDS.findall(stem)
        for count in range(min(len(words), _MOST_AFFIX_WORDS + 1)):
            prefixes["".join(words[:count])] += 1
            suffixes["".join(words[len(words) - count :])] += 1
    usual_prefixes = [text for text, count in prefixes.items() if 2 * count > len(stems)]
    usual_suffixes = [text for text, count in suffixes.items() if 2 * count > len(stems)]
    return [Affixes(prefix, suffix) for prefix in usual_prefixes for suffix in usual_suffixes]


def _may_pair(of_images: Affixes, of_masks: Affixes) -> bool:
    """Whether such names can be an image's and its mask's: train_1 and test_1 cannot."""
    if of_images.prefix and of_masks.prefix and not re.search(_MASK_WORD, of_masks.prefix):
        return False
    both_have_suffixes = of_images.suffix and of_masks.suffix
    return not both_have_suffixes or any(letter.isalpha() for letter in of_masks.suffix)


def _nearest(images: Sequence[str], mask: str) -> str | None:
    """Where file names repeat across folders, the one image whose folders are most like the
    mask's."""
    if len(images) < 2:
        return images[0] if images else None
    folder = mask.rpartition("/")[0]
    likeness = [_likeness(name.rpartition("/")[0], folder) for name in images]
    best = max(likeness)
    return images[likeness.index(best)] if likeness.count(best) == 1 else None


def _likeness(first: str, second: str) -> tuple[bool, int, bool, int]:
    (folders, numbers, words), (others, other_numbers, other_words) = _parts(first), _parts(second)
    shared_words = len(words & other_words)
    return first == second, len(folders & others), numbers == other_numbers, shared_words


@functools.lru_cache(maxsize=1 << 14)
def _parts(folder: str) -> tuple[set[str], list[str], set[str]]:
    words = _WORDS.findall(folder.casefold())
    return set(folder.split("/")), [word for word in words if word.isdigit()], set(words)
