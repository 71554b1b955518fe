"""What the examples share: their options, and the way from predictions to a result file."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd

PATHS = ("data_dir", "out")  # Of no use to someone who repeats a run.


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (scd.DataError, scd.UsageError) as error:
        sys.exit(f"error: {error}")


def make_parser(description: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("name", nargs="?", default=name, help="a config with a fold")
    parser.add_argument("--data-dir", help="where it was prepared, if not in TFDS's default")
    parser.add_argument("--out", type=Path, default=Path("runs/latest"), help="for the results")
    parser.add_argument("--seed", type=int, default=0, help="of weights, order and augmentation")
    return parser


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if "_fold" not in options.name:
        parser.error(f"name a config with a fold, such as {parser.get_default('name')}")
    return options


def score_and_submit(
    options: argparse.Namespace,
    predict: Callable[[str], Iterable[tuple[int, Any]]],
    **details: Any,
) -> None:
    """Writes validation.csv, result.json and, if there are test images, submission.csv.

    `predict(split)` yields each image's index and the prediction for it.
    """
    name, out, data_dir = options.name, options.out, options.data_dir
    validation = out / "validation.csv"
    scd.write_submission(
        name, predict("validation"), validation, split="validation", data_dir=data_dir
    )
    score = scd.score(name, validation, data_dir=data_dir)
    print(score)

    settings = {key: value for key, value in vars(options).items() if key not in PATHS}
    result = {**settings, **details, **score.to_dict()}
    (out / "result.json").write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")

    submission = out / "submission.csv"
    submission.unlink(missing_ok=True)  # It would be an earlier run's.
    if "test" in tfds.builder(name, data_dir=data_dir).info.splits:
        scd.write_submission(name, predict("test"), submission, data_dir=data_dir)
    print(f"\nResults are in {out}")
