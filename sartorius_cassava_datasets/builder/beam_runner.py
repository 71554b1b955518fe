"""Runs a build's tasks on Apache Beam. Workers and driver share only the source and `data_dir`."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Generator, Sequence

from etils import epath

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.parallel import Item, Result


class BeamRunner:
    """A `Runner` that makes one Beam pipeline of each `map`."""

    def __init__(self, runner: object = None, options: object = None) -> None:
        """Takes what `beam.Pipeline` takes. `options` may also be a list of Beam's flags."""
        try:
            import apache_beam
        except ImportError:
            raise UsageError(
                "A Beam build needs Apache Beam. Install this package with its [beam] extra."
            ) from None
        self._beam = apache_beam
        self._runner = runner
        if options is None or isinstance(options, list):
            # Without a list of flags, Beam would read the program's own arguments.
            options = apache_beam.options.pipeline_options.PipelineOptions(flags=options or [])
        self._options = options

    def map(
        self, function: Callable[[Item], Result], tasks: Sequence[Item], scratch: str
    ) -> Generator[Result, None, None]:
        beam = self._beam
        folder = epath.Path(scratch) / f"beam-{uuid.uuid4().hex}"
        folder.mkdir(parents=True)
        # Tasks and results travel as files, so that the pipeline's graph stays within the size
        # that a service accepts, however large the tables are.
        for number, task in enumerate(tasks):
            (folder / f"{number}.task").write_bytes(pickle.dumps(task))
        (folder / "function").write_bytes(pickle.dumps(function))
        try:
            pipeline = beam.Pipeline(runner=self._runner, options=self._options)
        except ValueError as error:
            raise UsageError(f"Beam refuses these options: {error}") from error
        with pipeline:
            _ = pipeline | beam.Create(range(len(tasks))) | beam.Map(_run_task, str(folder))
        for number in range(len(tasks)):
            yield pickle.loads((folder / f"{number}.result").read_bytes())


@functools.lru_cache(maxsize=1)
def _function(folder: str) -> Callable[[object], object]:
    """Loaded once a worker, so that a zip's directory is read once too."""
    return pickle.loads(epath.Path(folder, "function").read_bytes())


def _run_task(number: int, folder: str) -> None:
    task = pickle.loads(epath.Path(folder, f"{number}.task").read_bytes())
    epath.Path(folder, f"{number}.result").write_bytes(pickle.dumps(_function(folder)(task)))
