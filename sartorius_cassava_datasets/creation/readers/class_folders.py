"""Which folder in an image's path names its class."""

from __future__ import annotations

import collections
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.class_names import (
    CLASSES_ARGUMENT,
    ClassIndex,
    sorted_classes,
)
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.wording import listed

Parts = tuple[str, ...]

_IMAGES = "images?|imgs?|pics|pictures|photos|jpe?gs?|pngs?|data|files"
_UNLABELED = "unlabell?ed|unsorted|unclassified"
_WRAPPER = re.compile(_IMAGES)
_SPLIT = re.compile(
    f"(seg|public|private)?(train(ing)?|val(id(ation)?)?|test(ing|s)?|dev|eval|holdout|{_UNLABELED})"
    f"({_IMAGES}|set)?[0-9]?|extraimages"
)
_TRAINING = re.compile("(seg)?train.*")
_BATCH = re.compile(
    "(19|20)[0-9]{2}([01][0-9]([0-3][0-9])?)?|(batch|part|set|fold|chunk|shard|split)[0-9]+"
    "|(batch|site|lab|source)[a-z0-9]"
)
_MASKS = re.compile("masks?|labels|annotations|segmentations?|groundtruth|gt")
_NO_CLASS = re.compile(f"{_UNLABELED}|unknown")


def image_folders(entries: Iterable[Entry]) -> set[str]:
    return {entry.folder for entry in entries if entry.image}


def class_folder_names(entries: Sequence[Entry], place: str) -> list[str]:
    """The name of each image's class folder.

    Raises:
        DataError: Two levels of folders may be the classes, or a folder seems to be no class.
    """
    paths = _without_shared_ends(_telling(_below_top(image_folders(entries))))
    _refuse_masks(paths, place)
    outer = {folder: parts[0] for folder, parts in paths.items()}
    inner = {folder: parts[-1] for folder, parts in paths.items()}
    plain = {folder: parts[0] for folder, parts in paths.items() if len(parts) == 1}
    plain_names, names = set(plain.values()), dict(plain)
    for folder in sorted(paths.keys() - plain.keys()):
        is_known = inner[folder] in plain_names
        is_within_class = any(plain.get(above) == outer[folder] for above in _above(folder))
        if is_within_class and not is_known:  # cat, cat/more
            names[folder] = outer[folder]
        elif is_known and outer[folder] not in plain_names:  # cat, more/cat
            names[folder] = inner[folder]
        else:
            raise DataError(
                f"In {place}, the folder {quoted(folder, 200)} has two levels that may be the "
                f"classes: {_some(outer.values())}; or {_some(inner.values())}. List the classes "
                f"with {CLASSES_ARGUMENT}. If the other level is a patient or a video, give a "
                "table of paths, labels and groups instead, so that the folds keep them whole."
            )
    _refuse_splits(names, place)
    _refuse_unsorted_splits(names, _below_top(image_folders(entries)), place)
    return [names[entry.folder] for entry in entries if entry.image and entry.folder in names]


def classes_of_folders(folders: Collection[str], classes: Collection[str]) -> dict[str, str]:
    """The class of each folder that has one of `classes` in its path."""
    index = ClassIndex(classes)

    def at_levels(parts: Parts) -> dict[int, str]:
        return {level: name for level, part in enumerate(parts) if (name := index.find(part))}

    def named(paths: Mapping[str, Parts]) -> dict[str, dict[int, str]]:
        # The given classes may be such names as 2019, which `_telling` passes over.
        telling = {folder: at_levels(parts) for folder, parts in _telling(paths).items()}
        whole = {folder: at_levels(parts) for folder, parts in paths.items()}
        best = telling if any(telling.values()) else whole
        return {folder: levels for folder, levels in best.items() if levels}

    levels_by_folder = named(_below_top(folders)) or named(
        {folder: _parts(folder) for folder in folders}
    )
    at_level = collections.defaultdict(set)
    for levels in levels_by_folder.values():
        for level, name in levels.items():
            at_level[level].add(name)
    class_by_folder = {}
    for folder, levels in levels_by_folder.items():
        # In 1/0, the class is at the level that has the most classes.
        most = max(len(at_level[level]) for level in levels)
        names = {name for level, name in levels.items() if len(at_level[level]) == most}
        if len(names) == 1:
            class_by_folder[folder] = names.pop()
    return class_by_folder


def unsorted_folders(folders: Collection[str]) -> set[str]:
    """The folder that holds all the others, and any that is named as having no class."""
    return {
        folder
        for folder, parts in _below_top(folders).items()
        if not parts or any(_NO_CLASS.fullmatch(name_key(part)) for part in parts)
    }


def _parts(folder: str) -> Parts:
    return tuple(filter(None, unicodedata.normalize("NFC", folder).split("/")))


def _above(folder: str) -> list[str]:
    return [folder[:cut] for cut, character in enumerate(folder) if character == "/"]


def _below_top(folders: Collection[str]) -> dict[str, Parts]:
    """Each folder's parts below the one that holds them all."""
    top = _parts(posixpath.commonpath(list(folders))) if len(folders) > 1 else ()
    return {folder: _parts(folder)[len(top) :] for folder in folders}


def _telling(paths: Mapping[str, Parts]) -> dict[str, Parts]:
    """The paths without such folders as images, train and 2019, as long as another remains."""
    siblings = collections.Counter(parts[:-1] for parts in paths.values())
    telling = {}
    for folder, parts in paths.items():
        if not parts:
            continue
        # In train/photos beside train/drawings, the photos are a class.
        is_in_split = len(parts) > 1 and _SPLIT.fullmatch(name_key(parts[-2]))
        kept = parts if is_in_split and siblings[parts[:-1]] > 1 else _without(_WRAPPER, parts)
        kept = _without(_SPLIT, kept) or kept[-1:] or parts[-1:]
        telling[folder] = _without(_BATCH, kept) or kept
    return telling


def _without(names: re.Pattern[str], parts: Parts) -> Parts:
    return tuple(part for part in parts if not names.fullmatch(name_key(part)))


def _without_shared_ends(paths: dict[str, Parts]) -> dict[str, Parts]:
    """The paths without a first or last part that all share, as in cat/rgb and dog/rgb."""
    while paths and min(map(len, paths.values())) > 1:
        if len({parts[-1] for parts in paths.values()}) == 1:
            paths = {folder: parts[:-1] for folder, parts in paths.items()}
        elif len({parts[0] for parts in paths.values()}) == 1:
            paths = {folder: parts[1:] for folder, parts in paths.items()}
        else:
            break
    return paths


def _refuse_masks(paths: Mapping[str, Parts], place: str) -> None:
    """Refuses a folder of masks inside a class's folder."""
    names = {parts[0] for parts in paths.values() if len(parts) == 1}
    for folder, parts in sorted(paths.items()):
        if len(parts) > 1 and parts[0] in names and _MASKS.fullmatch(name_key(parts[-1])):
            raise DataError(
                f"In {place}, the folder {quoted(folder, 200)} seems to hold masks, not images of "
                "a class. Leave it out with a pattern as --images, such as 'FOLDER/*/images' or "
                f"'FOLDER/*/*.png'; or, to keep it, list the classes with {CLASSES_ARGUMENT}."
            )


def _refuse_splits(names: Mapping[str, str], place: str) -> None:
    """Refuses a class that is named as a split."""
    keys = {folder: name_key(name) for folder, name in sorted(names.items())}
    # A train stands beside a bus, and what is valid beside what is not.
    has_invalid = not {"invalid", "notvalid", "nonvalid"}.isdisjoint(keys.values())
    usual = {"train", "valid"} if has_invalid else {"train"}
    for folder, key in keys.items():
        if key not in usual and _SPLIT.fullmatch(key):
            raise DataError(
                f"In {place}, the folder {quoted(folder, 200)} is named as a split, not a class. "
                "Give it as --test or --unlabeled (test=, unlabeled=), or move it away; or, if it "
                f"is a class, list all the classes with {CLASSES_ARGUMENT}."
            )


def _refuse_unsorted_splits(
    names: Mapping[str, str], paths: Mapping[str, Parts], place: str
) -> None:
    """Refuses such folders as test/0 and pred beside train/cat: they hold images of any class."""
    trained, plain = set(), set()
    others: dict[Parts, list[str]] = collections.defaultdict(list)
    for folder in sorted(names):
        keys = [name_key(part) for part in paths[folder]]
        level = next((at for at, key in enumerate(keys) if _SPLIT.fullmatch(key)), None)
        if level is not None and _TRAINING.fullmatch(keys[level]):
            trained.add(class_key(names[folder]))
            continue
        if level is None or level == len(keys) - 1:
            plain.add(folder)
        others[paths[folder][: (level or 0) + 1]].append(folder)
    known = trained if len(trained) > 1 else trained | {class_key(names[f]) for f in plain}
    if len(known) < 2:
        return
    for top, folders in others.items():
        new = [folder for folder in folders if class_key(names[folder]) not in known]
        # A split may have a class of its own, among others that are known.
        odd = new if new == folders else [f for f in new if _NO_CLASS.fullmatch(name_key(names[f]))]
        if "test" in name_key(top[-1]) and [paths[f][len(top) :] for f in folders] == [("0",)]:
            odd = folders  # A loader needs some folder, even where 0 is a class.
        if odd:
            raise DataError(
                f"In {place}, the folder {quoted(odd[0], 200)} seems to hold images without a "
                "class. Give it as --test or --unlabeled (test=, unlabeled=), or move it away; or, "
                f"if it is a class, list all the classes with {CLASSES_ARGUMENT}."
            )


def _some(names: Iterable[str]) -> str:
    return listed([quoted(name) for name in sorted_classes(names)], most=4)
