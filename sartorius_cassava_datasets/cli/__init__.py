"""The `scd` command. Each subcommand parses its arguments, calls one function and prints."""

from __future__ import annotations

import logging
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperCommand

from sartorius_cassava_datasets.cli import (
    build_commands,
    create_command,
    evaluation_commands,
    export_commands,
    report_commands,
    tfrecord_commands,
)
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": build_commands.demo_command,
    "create": create_command.create_command,
    "build": build_commands.build_command,
    "list": build_commands.list_command,
    "show": report_commands.show_command,
    "report": report_commands.report_command,
    "verify": build_commands.verify_command,
    "score": evaluation_commands.score_command,
    "diff": export_commands.diff_command,
    "croissant": export_commands.croissant_command,
    "compare": evaluation_commands.compare_command,
    "best-threshold": evaluation_commands.threshold_command,
    "inspect": tfrecord_commands.inspect_command,
    "import": tfrecord_commands.import_command,
    "export": export_commands.export_command,
}


class _Command(TyperCommand):
    """A command that refuses an option given twice, of which Typer would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option in given:
            repeatable = option.multiple or getattr(option, "is_flag", False)
            if given.count(option) > 1 and not repeatable:
                ctx.fail(f"{option.opts[0]} takes one value, and is given more than once.")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Build, check and read image datasets, Kaggle's among them, as TFDS datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=_Command)(_command)


def main(arguments: list[str] | None = None) -> None:
    """Runs `scd` and exits: 0 for success, 1 for bad data, 2 for a wrong call."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.getLogger("absl").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = _show_warning
            app(arguments, prog_name="scd")
    except (DataError, UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
