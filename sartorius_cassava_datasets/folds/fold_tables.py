"""A user's own table of folds, and lists of images to exclude."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io.ids import IdMatcher, UnknownId, column_of_ids, id_stem
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.table_labels import class_name, flag_in
from sartorius_cassava_datasets.io.table_values import is_missing, parse_int, quoted
from sartorius_cassava_datasets.io.tables import Column, Row, Table, read_table_file
from sartorius_cassava_datasets.wording import counted

_FOLD = Column("fold", ("kfold", "folds", "fold_id", "cv_fold", "cv"), required=False)
_SPLIT = Column("split", required=False)
_FOLD_FLAGS = [
    Column(f"fold{fold}", [f"{word}{fold}" for word in ("kfold", "cv", "split", "val")], False)
    for fold in range(100)
]
_OUTSIDE_FOLDS = ("test", "unlabeled", "-1")
_UNUSABLE = "The table of folds cannot be used:"


def excluded_ids(
    exclude: Sequence[str] | None, known_ids: Iterable[str], *, id_column: str | None = None
) -> list[str]:
    """The known ids that `exclude` names, directly or in files. Any other id is an error."""
    if not exclude:
        return []
    named: list[tuple[str, str, int | None]] = []
    faults: list[Fault] = []
    matcher, excluded = IdMatcher(known_ids), set()
    for entry in exclude:
        if _names_a_file(entry, matcher):
            table = _read(entry, "exclude", [column_of_ids(id_column)], header_optional=True)
            named += [(row["image_id"], table.file, row.line) for row in table.rows]
            faults += table.faults
        elif _is_id(entry, matcher):  # It may hold a comma.
            named.append((entry, "--exclude", None))
        else:
            named += [
                (text.strip(), "--exclude", None) for text in entry.split(",") if text.strip()
            ]
    for text, file, line in named:
        try:
            excluded.add(matcher.match(text))
        except ValueError as error:
            may_be_file = line is None and "/" in text and isinstance(error, UnknownId)
            problem = f"{error}, and is no file of ids" if may_be_file else str(error)
            faults.append(Fault(file, problem, "Correct the id or take it off the list.", line))
    if faults:
        raise DataError("The images to exclude cannot all be found:", faults)
    return sorted(excluded)


def _names_a_file(entry: str, matcher: IdMatcher) -> bool:
    """Whether an entry of `--exclude` is a file of ids, and not ids itself."""
    if id_stem(entry) != entry:
        return False
    is_named_like_table = entry.lower().endswith((".csv", ".tsv", ".txt"))
    if is_named_like_table or os.path.isfile(os.path.expanduser(entry)):
        return True
    return "://" in entry and not _is_id(entry, matcher)


def _is_id(text: str, matcher: IdMatcher) -> bool:
    try:
        return bool(matcher.candidates(text))
    except ValueError:
        return False


def _read(path: PathLike, option: str, columns: Sequence[Column], **options: bool) -> Table:
    file = to_path(path)
    if not file.exists() or file.is_dir():
        raise UsageError(f"--{option} names {file}, and there is no such file.")
    return read_table_file(file, columns, **options)


@dataclasses.dataclass(frozen=True)
class FoldTable:
    """A user's own folds."""

    file: str
    folds: Mapping[str, int]
    unknown: Sequence[Fault]
    """The rows that name no labelled image."""

    @property
    def num_folds(self) -> int:
        return max(self.folds.values()) + 1

    def folds_of(self, ids: Sequence[str]) -> list[int]:
        """The fold of each id. Raises DataError if any has none."""
        if absent := [image_id for image_id in ids if image_id not in self.folds]:
            raise DataError(_UNUSABLE, [_no_fold(self.file, absent), *self.unknown])
        return [self.folds[image_id] for image_id in ids]

    def digest(self, ids: Iterable[str]) -> str:
        """Sums up the folds of these ids, so that a changed table is noticed."""
        pairs = json.dumps([(image_id, self.folds[image_id]) for image_id in sorted(ids)])
        return hashlib.sha256(pairs.encode()).hexdigest()


def read_folds(
    path: PathLike,
    ids: Collection[str],
    left_out: Collection[str],
    *,
    complete: bool = True,
    id_column: str | None = None,
) -> FoldTable:
    """Reads the folds of `ids`, all of them if `complete`. The table may name those `left_out`."""
    table = _read(path, "folds", [column_of_ids(id_column), _FOLD, _SPLIT, *_FOLD_FLAGS])
    flags = [flag.name for flag in _FOLD_FLAGS if flag.name in table.columns]
    by_flags = len(flags) > 1 and "fold" not in table.columns
    if not by_flags and not table.columns & {"fold", "split"}:
        raise DataError(
            f"{table.file} has no column 'fold' (or 'kfold' or 'split'), nor a column of 0 and 1 "
            "for each fold ('fold0', 'fold1' and so on). Add one."
        )
    column = "fold" if "fold" in table.columns else "split"
    matcher, faults, unknown = IdMatcher([*ids, *left_out]), list(table.faults), []
    first: dict[str, tuple[int, int]] = {}
    invalid = set()
    for row in table.rows:
        if class_name(row[column]).lower() in _OUTSIDE_FOLDS:
            continue
        try:
            image_id = matcher.match(row["image_id"])
        except ValueError as error:
            unknown.append(Fault(table.file, str(error), "Correct it.", row.line))
            continue
        if image_id not in ids:
            continue
        try:
            fold = _parse_fold(_flagged(row, flags) if by_flags else row[column])
            earlier, line = first.setdefault(image_id, (fold, row.line))
            if earlier != fold:
                raise ValueError(f"it is in fold {fold} here and in fold {earlier} in row {line}")
        except ValueError as error:
            invalid.add(image_id)
            problem = f"for image {quoted(image_id)}, {error}"
            faults.append(Fault(table.file, problem, "Give it one fold, from 0 up.", row.line))
    absent = sorted(set(ids) - first.keys() - invalid)
    if absent and (complete or not first):
        faults += [_no_fold(table.file, absent), *unknown]
    if faults:
        raise DataError(_UNUSABLE, faults)
    folds = {image_id: fold for image_id, (fold, _) in first.items()}
    check_folds_filled(table.file, folds.values())
    return FoldTable(table.file, folds, unknown)


def _no_fold(file: str, ids: Sequence[str]) -> Fault:
    some = ", ".join(map(quoted, ids[:5]))
    problem = f"there is no fold for {counted(len(ids), 'labelled image')}, such as {some}"
    return Fault(file, problem, "Add their rows, or --exclude them.")


def check_folds_filled(file: str, folds: Iterable[int], num_folds: int = 2) -> None:
    """Refuses folds that leave a number out, or are fewer than `num_folds`."""
    used = set(folds)
    empty = next(fold for fold in range(len(used) + 1) if fold not in used)
    if empty < max(num_folds, max(used, default=0) + 1):
        hint = " Subtract 1 from folds that count from 1." if empty == 0 else ""
        raise DataError(
            f"{file}: no image is in fold {empty}. Folds count from 0, without a gap, "
            f"and there must be two or more.{hint}"
        )


def _flagged(row: Row, flags: Sequence[str]) -> str:
    """The one fold whose column holds 1 or True."""
    marked = []
    for name in flags:
        flag = 0 if is_missing(row[name]) else flag_in(row[name])
        if flag is None:
            raise ValueError(f"the column {name!r} holds {quoted(row[name])}, not 0 or 1")
        if flag:
            marked.append(name)
    if len(marked) != 1:
        count = counted(len(marked), "fold")
        raise ValueError(f"1 marks {count}, but must mark only the one that validates on it")
    return marked[0]


def _parse_fold(text: str) -> int:
    if is_missing(text):
        raise ValueError("the fold is empty")
    fold = parse_int(text.lower().removeprefix("fold").lstrip("_ "))
    if fold < 0:
        raise ValueError(f"the fold {quoted(text)} is negative")
    return fold
