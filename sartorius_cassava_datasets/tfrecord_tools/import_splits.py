"""Which split each record file goes to. A file that may be held out never joins train unasked."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tfrecord_tools.file_finding import find_files
from sartorius_cassava_datasets.wording import listed, printable

_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(ing)?)|(?P<validation>val|valid(ation)?|dev)"
    r"|(?P<eval>eval(uation)?)|(?P<holdout>h[eo]ld[\W_]?out)|(?P<test>test(s|ing)?)"
    r"|(?P<unlabeled>unlabell?ed))(?:set|data)?(?![a-z])"
)
_FOLD = re.compile(r"(?<![a-z])fold[_-]?([0-9]+)")
_FILLER = re.compile(
    r"\b(?=[a-f]*\d)[\da-f-]{8,}\b|\.(tfr|gz|zlib|z+)\b|\bof\b|(tf)?rec(ord)?s?|split|data|[\W\d_]"
)
"""What tells the shards of one set apart, or says nothing: hashes, extensions and numbers."""


def assign_splits(paths: Sequence[str], asked: Sequence[str]) -> dict[str, list[str]]:
    """Follows each `NAME=PATH` in `asked`. The rest go to a bare `NAME`, else by their names."""
    split_of: dict[str | None, str] = {}
    known = {os.path.realpath(path): path for path in paths}
    for option in asked:
        name, equals, pattern = option.partition("=")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name == "all":
            raise UsageError(
                f"{name!r} is not a valid split name. Use letters, digits and _, but not 'all'."
            )
        files: list[str | None] = [None]  # A bare name is for all the other files.
        if equals:
            files = [known.get(os.path.realpath(file)) for file in find_files(pattern).records]
        for file in files:
            if equals and not file:
                raise UsageError(f"--split {option!r} names files that are not being imported.")
            if split_of.setdefault(file, name) != name:
                raise UsageError(f"--split gives {printable(file or 'the files')} two splits.")
    rest = [path for path in paths if path not in split_of]
    splits = {split_of.pop(None): rest} if None in split_of else splits_by_name(rest)
    for path in paths:
        if path in split_of:
            splits.setdefault(split_of[path], []).append(path)
    return {name: files for name, files in splits.items() if files}


def splits_by_name(paths: Sequence[str]) -> dict[str, list[str]]:
    """Sorts files by the last split word in their path, or refuses if train would be a guess."""
    names = _names(paths) if paths else {}
    words = {path: list(_WORD.finditer(name)) for path, name in names.items()}
    named = {path: [word.lastgroup for word in matches] for path, matches in words.items()}
    folds = {path: int(fold[1]) for path, name in names.items() if (fold := _FOLD.search(name))}
    last_word = {path: kinds[-1] for path, kinds in named.items() if kinds}
    validating = [p for p in paths if last_word.get(p) in ("validation", "eval", "holdout")]
    splits: dict[str, list[str]] = {}
    for path in paths:
        split = last_word.get(path) or "train"
        # In `fold0_train` and `fold0_valid` the fold only says which split of the data this is.
        if split == "train" and path in folds and not validating:
            split = f"fold{folds[path]}"
        splits.setdefault(split, []).append(path)

    train = splits.get("train", [])
    trained_folds = {folds[path] for path in train if path in folds}
    if len(trained_folds) > 1 and trained_folds & {folds.get(path) for path in validating}:
        raise _unclear(train, "one fold's training files hold another's validation records")
    if any(named.values()) or folds:
        # A word that every file has, as in `test_run-train` and `test_run-valid`, means nothing.
        harmless = {"train"} | set.intersection(*map(set, named.values()))
        if odd := [p for p in train if not named[p] or not harmless.issuperset(named[p])]:
            raise _unclear(odd, "such a file may be held out")
    sets: dict[str, str] = {}
    for path in train:
        name = names[path][words[path][-1].end() :].split("/")[0] if words[path] else names[path]
        sets.setdefault(_FILLER.sub("", name), path)
    if len(sets) > 1:
        raise _unclear(list(sets.values()), "their names differ, and some may be held out")
    return splits


def _names(paths: Sequence[str]) -> dict[str, str]:
    """Each path from the folder that they share, in lower case with its words apart."""
    whole = {path: PurePath(os.path.abspath(path)) for path in paths}
    root = PurePath(os.path.commonpath([path.parent for path in whole.values()]))
    names = {path: f"{root.name}/{whole[path].relative_to(root).as_posix()}" for path in paths}
    parts = {
        path: re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().partition("/")
        for path, name in names.items()
    }
    # The shared folder may be called anything, such as `test_run`. Only a bare word counts.
    folder = _FILLER.sub("", parts[paths[0]][0])
    silent = not any(_WORD.search(name) for _, _, name in parts.values())
    start = f"{folder}/" if silent and _WORD.fullmatch(folder) else ""
    return {path: start + name for path, (_, _, name) in parts.items()}


def _unclear(paths: Sequence[str], reason: str) -> UsageError:
    return UsageError(
        f"The split is unclear for {listed([printable(path) for path in paths], most=4)}: "
        f"{reason}. Give files a split with --split NAME=PATH, which may repeat, or put all the "
        "rest in one with --split train."
    )
