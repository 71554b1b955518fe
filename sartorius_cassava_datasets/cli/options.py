"""The options that several commands share."""

from __future__ import annotations

import re
import runpy
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.table_values import number_in

Name = Annotated[
    str,
    typer.Argument(metavar="NAME[/CONFIG]", help="A dataset, such as sartorius_cells/original."),
]
DataDir = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="Where prepared datasets live. Default: $TFDS_DATA_DIR, else ~/tensorflow_datasets.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Imports = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE.py", help="A file that defines your own builder or task. May repeat."
    ),
]


# Of the commands that build.
Workers = Annotated[int | None, typer.Option(min=1, help="Default: one a core.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Rebuild, and swap with the prepared copy.")
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Leave out images with faults, and record them.")
]
NumShards = Annotated[
    int | None, typer.Option(min=1, help="Shards in each split. Default: by size, from 8.")
]
NumFolds = Annotated[int | None, typer.Option(min=2, help="Default: 5.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Seed of the folds. Default: 0.")]
Folds = Annotated[str | None, typer.Option(metavar="CSV", help="Your own table of id and fold.")]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="IDS|FILE", help="Ids, with commas, or a file of them. May repeat."),
]
Like = Annotated[
    str | None, typer.Option(metavar="NAME", help="A prepared dataset whose folds are kept.")
]
AllowLeaks = Annotated[
    bool,
    typer.Option("--allow-leaks", help="Keep given folds that part duplicates or groups."),
]
BeamOptions = Annotated[
    str | None,
    typer.Option(metavar="FLAGS", help="Build on Apache Beam: '--runner=NAME --flag=VALUE'."),
]

# Of the commands that score.
Split = Annotated[
    str | None, typer.Option(help="Default: validation, or every fold when the config names none.")
]
MetricName = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Such as accuracy, f1, auc, pf1, pauc, map@5, rmse, r2, dice, global_dice or map; a "
        "wrong name lists the dataset's. f1:CLASS names the positive class, and "
        "quadratic_kappa:A,B,C the grades' order. Default: that of the dataset's task.",
    ),
]
Columns = Annotated[
    str | None,
    typer.Option(
        "--columns",
        "--column",
        metavar="NAMES",
        help="The predictions: one column, or one for each class with commas between. "
        "Default: the columns' names decide.",
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(help="Probabilities count above this. Default: 0.5; for boxes, none."),
]
Weights = Annotated[
    str | None,
    typer.Option(metavar="NUMBERS", help="One for each target, as 2,1,1 or as NAME=2,NAME=1."),
]


def parse_weights(text: str | None) -> list[float] | dict[str, float] | None:
    """Reads "2,1,1" or "root=2,vowel=1"."""
    if text is None:
        return None
    items = [item.rpartition("=") for item in text.split(",")]
    names = [name.strip() for name, _, _ in items]
    numbers = [
        number for _, _, weight in items if (number := number_in(weight.strip())) is not None
    ]
    if len(numbers) < len(items) or (any(names) and not all(names)):
        raise UsageError(f"--weights must be as 2,1,1 or as NAME=2,NAME=1, not {text!r}.")
    if not any(names):
        return numbers
    if len(set(names)) < len(names):
        raise UsageError(f"--weights names a target twice in {text!r}.")
    return dict(zip(names, numbers, strict=True))


def beam_flags(text: str | None) -> list[str] | None:
    """Takes Beam's own "--a=1 --b=2", and "a=1,b=2" as `tfds build` writes it."""
    if text is None:
        return None
    if text.lstrip().startswith("--"):
        try:
            return shlex.split(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--beam-options") from error
    return [f"--{option}" for option in re.split(r",(?=\w+=)", text) if option]


def run_imports(files: list[str] | None) -> None:
    """Runs the files of `--imports` as `import` would, so that no `__main__` block runs."""
    for file in files or ():
        path = Path(file).expanduser().with_suffix(".py").resolve()
        if not path.is_file():
            raise typer.BadParameter(f"there is no file {path}", param_hint="--imports")
        sys.path.insert(0, str(path.parent))
        runpy.run_path(str(path), run_name=path.stem)
