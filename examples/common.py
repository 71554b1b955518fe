"""What the examples share: their options, and the way from predictions to a result file."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd

PATHS = ("source", "data_dir", "out")  # Of no use to someone who repeats a run.


def run(main: Callable[[], None]) -> None:
    try:
        main()
    except (scd.DataError, scd.UsageError) as error:
        sys.exit(f"error: {error}")


def make_parser(description: str | None, name: str | None = None) -> argparse.ArgumentParser:
    """`name` is the default config, for a script that works on one fold."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    if name:
        parser.add_argument("name", nargs="?", default=name, help="a config with a fold")
        parser.add_argument("--source", help="the download, if the config is not built yet")
    parser.add_argument("--data-dir", help="where datasets are prepared, if not in TFDS's default")
    parser.add_argument("--out", type=Path, default=Path("runs/latest"), help="for the results")
    parser.add_argument("--seed", type=int, default=0, help="of weights, order and augmentation")
    return parser


def parse_and_build(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if "_fold" not in options.name:
        parser.error(f"name a config with a fold, such as {parser.get_default('name')}")
    if options.source:
        scd.build(options.name, source=options.source, data_dir=options.data_dir)
    return options


def report(options: argparse.Namespace, score: Any, **details: Any) -> None:
    """Prints the score, and writes it to result.json with what is needed to repeat it."""
    print(f"{score}\n\nResults are in {options.out}")
    settings = {key: value for key, value in vars(options).items() if key not in PATHS}
    result = json.dumps({**settings, **details, **score.to_dict()}, indent=2)
    (options.out / "result.json").write_text(result + "\n", encoding="utf-8")


def score_and_submit(
    options: argparse.Namespace,
    predict: Callable[[str], Iterable[tuple[int | str, Any]]],
    metric: str | None = None,
    probabilities: bool | None = None,
    **details: Any,
) -> None:
    """Writes validation.csv, result.json and, if there are test images, submission.csv.

    `predict(split)` yields each image's `image_id` or `index`, and the prediction for it.
    """
    name, data_dir = options.name, options.data_dir
    validation, submission = options.out / "validation.csv", options.out / "submission.csv"
    submission.unlink(missing_ok=True)  # It would be an earlier run's.
    scd.write_submission(
        name, predict("validation"), validation, split="validation", data_dir=data_dir
    )
    report(options, scd.score(name, validation, metric=metric, data_dir=data_dir), **details)
    if "test" in tfds.builder(name, data_dir=data_dir).info.splits:
        scd.write_submission(
            name, predict("test"), submission, probabilities=probabilities, data_dir=data_dir
        )
