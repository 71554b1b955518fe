"""What a column's name says that it holds."""

from __future__ import annotations

import enum
import re
from collections.abc import Collection, Sequence

from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.io.table_values import name_key, number_in, quoted
from sartorius_cassava_datasets.tasks.classes import Classes, words_of


class Role(enum.Enum):
    """What a column of a table of predictions holds."""

    PREDICTION = enum.auto()
    PROBABILITY = enum.auto()
    """A class's probability, or else the confidence in another column's class."""
    TARGET = enum.auto()
    """The predictions in a submission, and the truth in most out-of-fold files."""
    TRUTH = enum.auto()
    MEASURE = enum.auto()
    """A figure about a prediction, such as its loss."""
    DESCRIPTION = enum.auto()
    """A fact about the image or the run."""
    UNKNOWN = enum.auto()


# A name has the first role of which it holds a word: pred_loss is a loss, and pred_label is not.
_WORDS = {
    Role.MEASURE: "loss|conf|confidences?|(in)?correct|wrong|hit|match|err|errors?|residuals?|diff"
    "|entropy|uncertainty|margin|std|var|variance|dice|iou|acc|accuracy|time|ms|seconds|max",
    Role.TRUTH: "y?true|(ground)?truths?|gt|gold|actuals?|expected|annotations?",
    Role.PREDICTION: "y?preds?|predict.*|oof.*|y?hat|guess(es)?|out|outputs?|estimated?",
    Role.PROBABILITY: "p|y?prob(s|as?|abilit(y|ies))?|scores?|logits?|softmax|sigmoid",
    Role.DESCRIPTION: "(file)?path|file(name)?|url|split|source|group|patient|date|timestamp"
    "|timedelta|width|height|size|notes?|comments?|usage|epoch|seed",
    Role.TARGET: "labels?|targets?|y|class(es)?|category|values?|rle|masks?|encoded",
}
_ROW_NUMBERS = re.compile(r"(k|cv)?fold(id|no|num|idx)?|index|idx|unnamed0|level0")
_CLASS_COLUMN = re.compile(r"(pred|predicted)?(class|category)(id|name)?")
_RUN_NUMBER = re.compile(r".*(fold|model|seed|run|top|rank|epoch|tta)\d+")
# These match words that each end in a space, so that `pred` is not p of the class red.
_OF_A_CLASS = "(?:(?:p|probs?|proba|probability|class|c|is|has|of|for) )*"
_OF_A_PREDICTION = (
    "(?:(?:p|probs?|proba|probability|class|c|is|has|of|for|preds?|predicted|prediction|oof|score"
    "|logits?|output|conf|confidence|y|label|target|mean|avg) )*"
)
_NEGATION = "(?:not|non|no) "


def role_of(column: str, targets: Collection[str]) -> Role:
    """`targets` are the dataset's own names for its target, whatever those words mean elsewhere."""
    if name_key(column) in map(name_key, targets):
        return Role.TARGET
    own = {word for target in targets for word in words_of(target)}
    words = words_of(column)
    for role, pattern in _WORDS.items():
        # For a target "time", pred_time is a prediction.
        is_remark = role in (Role.MEASURE, Role.DESCRIPTION)
        meant = [word for word in words if not (is_remark and word in own)]
        if any(re.fullmatch(pattern, word) for word in meant):
            return role
    return Role.UNKNOWN


def shared_role(columns: Sequence[str]) -> Role:
    """That of the words which a column for each class has in common, as true_cat and true_dog."""
    shared = set.intersection(*(set(words_of(column)) for column in columns))
    return role_of(" ".join(shared), ())


def is_generic(column: str) -> bool:
    """Whether a name such as `target` or `pred_label` says nothing of what is sought."""
    patterns = [_WORDS[role] for role in (Role.PREDICTION, Role.PROBABILITY, Role.TARGET)]
    generic = "|".join([*patterns, "expected|results?|answers?|id"])
    return all(re.fullmatch(generic, word) for word in words_of(column))


def counts_rows(column: str) -> bool:
    """Folds and row numbers are small whole numbers, as classes are."""
    return bool(_ROW_NUMBERS.fullmatch(name_key(column)))


def names_class_column(column: str) -> bool:
    return bool(_CLASS_COLUMN.fullmatch(name_key(column)))


def class_sets(columns: Sequence[str], classes: Classes) -> list[tuple[str, ...]]:
    """Each set with a column for every class. The numbers of folds and models are not classes'."""
    return classes.column_sets(
        [name for name in columns if name in classes or not _RUN_NUMBER.fullmatch(name_key(name))]
    )


def _spaced(name: str) -> str:
    return "".join(f"{word} " for word in words_of(name))


def class_named(column: str, classes: Classes) -> int | None:
    """The class that a column is about, as `cat`, `p_cat` and `prob_0` are, or `not_dog` of two."""
    if number_in(column) is not None:
        return classes.find(column)
    spellings = [
        (number, text)
        for texts in (classes.names, classes.titles)
        for number, text in enumerate(texts)
        if number_in(text) is None
    ]
    if same := {number for number, text in spellings if class_key(text) == class_key(column)}:
        return same.pop() if len(same) == 1 else None
    words = _spaced(column)
    if re.fullmatch(_OF_A_PREDICTION, words):
        return None
    mentioned = [
        (n, text) for n, text in spellings if _spaced(text)[:-1] in words and words_of(text)
    ]
    for negation in ("", _NEGATION) if len(classes) == 2 else ("",):
        around = f"{_OF_A_PREDICTION}{negation}{{}}s? {_OF_A_PREDICTION}"
        found = {n for n, t in mentioned if re.fullmatch(around.format(_spaced(t)[:-1]), words)}
        if len(found) > 1:  # Such as p_A+ among A+ and A-, whose words lack their signs.
            found = {n for n, text in mentioned if n in found and text in column}
        if len(found) == 1:
            return 1 - found.pop() if negation else found.pop()
    numbered = re.fullmatch(rf"{_OF_A_CLASS}(\d+) {_OF_A_CLASS}", words)
    return classes.find(numbered[1]) if numbered else None


def class_of_probability(column: str, classes: Classes) -> int | None:
    """Which of two classes a lone column of probabilities is for; None if it names neither.

    Raises:
        ValueError: It hints at the first class, and so cannot be taken for the second's.
    """
    if (number := class_named(column, classes)) is not None:
        return number
    words, (first, second) = f" {_spaced(column)}", classes.names
    hints = [rf"^ (pred|score|output|logit)s? {_spaced(first) if classes.values else '0 '}$"]
    if not classes.values:
        hints += [f" {_spaced(first)}", f" {_NEGATION}{_spaced(second)}"]
        short = [word for word in words_of(column) if len(word) > 2 and not is_generic(word)]
        hints += [  # As p_mel is short for melanoma.
            f" {word} "
            for word in short
            if first.lower().startswith(word) and word not in second.lower()
        ]
    # "no" and "y" are too common in other senses to be hints.
    is_plain = re.fullmatch(f" {_OF_A_PREDICTION}", words) or not words_of(first) or first == "no"
    if not is_plain and any(re.search(hint, words) for hint in hints):
        raise ValueError(
            f"the column {quoted(column)} may hold the probability of {quoted(first)} or of "
            f"{quoted(second)}"
        )
    return None


def renaming(classes: Classes) -> str:
    """The remedy for a lone column of probabilities whose class is in doubt."""
    first, second = (quoted(f"p_{name}") for name in classes.names)
    return f"Call the column {first} or {second}, after the class whose probability it holds."
