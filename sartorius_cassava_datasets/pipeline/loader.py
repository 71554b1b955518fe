"""`train_loader` and `eval_loader`: NumPy batches from a few threads, without TensorFlow."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Mapping

from sartorius_cassava_datasets.checks import one_of, whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.parallel import default_workers, keep_image_buffers_mapped
from sartorius_cassava_datasets.pipeline import frameworks
from sartorius_cassava_datasets.pipeline.collate import Collator, NumpyBatch, SupervisedBatch
from sartorius_cassava_datasets.pipeline.feed import as_preprocess
from sartorius_cassava_datasets.pipeline.hosts import Host, as_host
from sartorius_cassava_datasets.pipeline.memory import DecodedCache
from sartorius_cassava_datasets.pipeline.planning import (
    Extras,
    Labels,
    PipelinePlan,
    Split,
    plan_evaluation,
    plan_training,
)
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.pipeline.record_reader import OpenShards
from sartorius_cassava_datasets.pipeline.user_transform import Transform

LoaderBatch = NumpyBatch | SupervisedBatch

_BYTES_IN_FLIGHT = 2 << 30
"""Unless `workers` is given, fewer threads run where their batches would take more than this."""


def train_loader(
    name: str,
    *,
    batch_size: int,
    split: Split = "train",
    data_dir: PathLike | None = None,
    preprocess: Preprocess | None = None,
    host: Host | None = None,
    seed: int = 0,
    start_step: int = 0,
    as_supervised: bool = False,
    extra: Extras | None = None,
    labels: Labels | None = None,
    cache_bytes: int | None = None,
    workers: int | None = None,
    channels_first: bool = False,
    transform: Transform | None = None,
) -> Loader:
    """Shuffled and augmented NumPy batches. Each pass over the loader is the next epoch.

    It takes the arguments of `train_dataset`, and gives the same keys, shapes and dtypes.

    Args:
        name: A dataset and its config, such as "cassava_leaf_disease/384px_fold0".
        batch_size: Rows of a step, over all hosts.
        split: Any TFDS split expression.
        data_dir: Where datasets are prepared; TFDS's default if None.
        preprocess: Size, scaling, augmentation and targets; the dataset's defaults if None.
        host: This process, among those of the job. None is its rank in PyTorch or JAX, if any.
        seed: Decides the order and all augmentation. Give every host the same one.
        start_step: The number of batches already taken; the rest follow bit for bit.
        as_supervised: Yield (image, target) in place of a dict, and weights if there are any.
        extra: Other prepared datasets, each with its share of the rows or an `Extra`.
        labels: A table or DataFrame of labels to train on in place of the stored ones.
        cache_bytes: Memory for decoded images. None is a quarter of what the process may use.
        workers: The number of threads; one for each core if None. 0 works in the caller's.
        channels_first: Give images and masks as (batch, channels, height, width).
        transform: Called as albumentations is, on the resized pixels before they are scaled.
    """
    _refuse_hooks(as_preprocess(preprocess), "train_dataset")
    make_plan = functools.partial(
        plan_training,
        name,
        batch_size=batch_size,
        split=split,
        data_dir=data_dir,
        preprocess=preprocess,
        as_supervised=as_supervised,
        extra=extra,
        labels=labels,
    )
    settings = _Settings(seed, cache_bytes, workers, channels_first, transform)
    return _loader_class()(make_plan, host, settings, whole_number("start_step", start_step, 0))


def eval_loader(
    name: str,
    *,
    batch_size: int,
    split: Split = "validation",
    data_dir: PathLike | None = None,
    preprocess: Preprocess | None = None,
    host: Host | None = None,
    as_supervised: bool = False,
    static_shapes: bool = False,
    cache_bytes: int | None = None,
    workers: int | None = None,
    channels_first: bool = False,
    transform: Transform | None = None,
) -> Loader:
    """The batches of `eval_dataset` in NumPy: every example of the split once in each pass.

    Without `host`, every process of a job gets the whole split, so that one alone may evaluate.
    `train_loader` explains the other arguments.
    """
    _refuse_hooks(as_preprocess(preprocess), "eval_dataset")
    make_plan = functools.partial(
        plan_evaluation,
        name,
        batch_size=batch_size,
        split=split,
        data_dir=data_dir,
        preprocess=preprocess,
        as_supervised=as_supervised,
        static_shapes=static_shapes,
    )
    settings = _Settings(0, cache_bytes, workers, channels_first, transform)
    return _loader_class()(make_plan, Host() if host is None else host, settings, 0)


def _refuse_hooks(options: Preprocess, dataset: str) -> None:
    if options.hook is not None or options.eval_hook is not None:
        raise UsageError(
            "hook and eval_hook are TensorFlow functions, which a loader cannot run. Give a "
            f"NumPy function or an albumentations pipeline as transform=, or use {dataset}."
        )


@dataclasses.dataclass(frozen=True)
class _Settings:
    """What a loader is told beside its plan."""

    seed: int
    cache_bytes: int | None
    workers: int | None
    channels_first: bool
    transform: Transform | None

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", whole_number("seed", self.seed, 0))
        one_of("channels_first", self.channels_first, (True, False))
        if self.workers is not None:
            whole_number("workers", self.workers, 0)


class Loader:
    """What `train_loader` and `eval_loader` return. A batch is a pure function of its step.

    Threads run only during a pass, and the arrays that it hands out are never overwritten.
    """

    def __init__(
        self,
        make_plan: Callable[..., PipelinePlan],
        host: Host | None,
        settings: _Settings,
        start_step: int,
    ) -> None:
        keep_image_buffers_mapped()
        self._make_plan, self._settings, self._finds_host = make_plan, settings, host is None
        host = frameworks.launched_host() if host is None else host
        self._use(make_plan(host=as_host(host or Host())))
        self._step = start_step
        self._has_begun = False
        """Whether a pass has handed out batches since the step was set."""
        self._worker_passes = frameworks.WorkerPasses()

    def _use(self, plan: PipelinePlan) -> None:
        settings = self._settings
        self._cache = DecodedCache(settings.cache_bytes)
        self._current = Collator(
            plan, settings.seed, self._cache, settings.channels_first, settings.transform
        )

    @property
    def _collator(self) -> Collator:
        """Lightning starts a job's other processes only after the loader was made."""
        host = frameworks.launched_host() if self._finds_host else None
        if host is not None and host != self._current.plan.host:
            self._use(self._make_plan(host=host))
        return self._current

    def __len__(self) -> int:
        """The batches of an epoch. It is the same on every host."""
        return self._current.plan.steps

    def batch(self, step: int) -> LoaderBatch:
        """Any step's batch, counted from 0 over all epochs. It leaves the loader's place alone."""
        collator, step = self._collator, whole_number("step", step, 0)
        if not collator.plan.feed.training and step >= len(self):
            raise UsageError(f"There is no step {step}: the evaluation has {len(self)} batches.")
        with contextlib.closing(OpenShards()) as shards:
            return collator.batch(step, shards)

    def __iter__(self) -> Generator[LoaderBatch, None, None]:
        """The next epoch; or the rest of one, after `start_step` or `load_state_dict`."""
        plan, worker = self._collator.plan, frameworks.data_loader_worker()
        first = 0
        if plan.feed.training:
            first = self._first_of_pass(self._worker_passes.begin(plan.host, worker))
        steps = range(first, (first // len(self) + 1) * len(self))
        if worker is not None:
            # The workers of a DataLoader take turns, and each has a copy of the cache.
            self._cache.split_among(worker.count)
            return self._batches(steps[worker.index :: worker.count], worker.count)
        return self._counted(steps) if plan.feed.training else self._batches(steps)

    def repeat(self) -> Generator[LoaderBatch, None, None]:
        """Epoch after epoch without end, from the loader's place, which it leaves alone."""
        if self._collator.plan.feed.training:
            return self._batches(itertools.count(self.state_dict()["step"]))
        return self._batches(itertools.cycle(range(len(self))))

    def state_dict(self) -> dict[str, int]:
        """The loader's place: the step that comes next. Any host's state suits every host."""
        if frameworks.data_loader_worker() is not None:
            raise UsageError(
                "A DataLoader's worker does not know the loader's place. Count the batches "
                "yourself and resume with start_step=, or iterate over the loader itself."
            )
        step = self._step
        if passes := self._worker_passes.count(self._current.plan.host):
            step = self._first_of_pass(passes)
        return {"step": step, "seed": self._settings.seed, "order": self._order_digest()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next pass goes on where the loader that gave `state` was."""
        if not isinstance(state, Mapping) or not state.keys() >= {"step", "seed", "order"}:
            raise UsageError(f"state must come from a loader's state_dict(), not be {state!r:.80}.")
        if state["seed"] != self._settings.seed or state["order"] != self._order_digest():
            raise UsageError(
                f"The state is from a loader with another seed ({state['seed']}), dataset, split "
                "or batch size, so its batches would not follow on. Make the loader as it was, or "
                f"give start_step={state['step']} to go on regardless."
            )
        self._move_to(whole_number("The state's step", state["step"], 0), has_begun=False)

    def _order_digest(self) -> int:
        plan = self._current.plan
        data = [(each.prepared.full_name, str(each.split)) for each in plan.datasets]
        text = repr((data, plan.steps, plan.batch_rows * plan.host.count))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4], "little") >> 1

    def _first_of_pass(self, passes_in_workers: int) -> int:
        """The step at which a pass starts. One that was broken off counts as a whole epoch."""
        step, length = self._step, len(self)
        if self._has_begun:
            step += -step % length
        return (step // length + passes_in_workers) * length if passes_in_workers else step

    def _move_to(self, step: int, *, has_begun: bool) -> None:
        self._step, self._has_begun = step, has_begun
        self._worker_passes.reset(self._current.plan.host)

    def _counted(self, steps: range) -> Generator[LoaderBatch, None, None]:
        batches = self._batches(steps)
        try:
            for step, batch in zip(steps, batches, strict=True):
                self._move_to(step + 1, has_begun=True)
                yield batch
        finally:
            batches.close()

    def _batches(
        self, steps: Iterable[int], processes: int = 1
    ) -> Generator[LoaderBatch, None, None]:
        return _made_ahead(self._current.batch, steps, self._threads(processes))

    def _threads(self, processes: int = 1) -> int:
        if self._settings.workers is not None:
            return self._settings.workers
        most = max(_BYTES_IN_FLIGHT // self._current.batch_bytes, 2)
        threads = min(default_workers(), most) // processes
        # A DataLoader works ahead already, so a single thread in its worker would gain nothing.
        return 0 if processes > 1 and threads < 2 else threads

    def __getitem__(self, number: int) -> LoaderBatch:
        raise UsageError(
            "A loader is iterated over, and loader.batch(step) gives any one batch. For PyTorch's "
            "DataLoader, import torch before you make the loader, and give batch_size=None."
        )

    def __reduce__(self) -> tuple[Callable[..., Loader], tuple[object, ...]]:
        """A copy has the same place, and an empty cache."""
        state = {
            key: value
            for key, value in vars(self).items()
            if key not in ("_current", "_cache", "_epoch")
        }
        return _unpickle, (state, self._collator.plan)


class _KerasLoader(Loader):
    """Serves `keras.utils.PyDataset`, which is asked for an epoch's batches by number.

    Training gives them in its own order whatever Keras asks for, so that threads can work ahead.
    """

    _epoch: Generator[LoaderBatch, None, None] | None = None
    _served = 0
    _is_first_epoch = True

    def _use(self, plan: PipelinePlan) -> None:
        super()._use(plan)
        if keras_class := frameworks.keras_dataset_class():
            keras_class.__init__(self)

    def __getitem__(self, number: int) -> LoaderBatch:
        epoch, training = self._epoch, self._current.plan.feed.training
        if epoch is None or not (training or number == self._served):
            return self.batch(self._step + number if training else number)
        self._served += 1
        return next(epoch)

    def on_epoch_begin(self) -> None:
        is_training = self._collator.plan.feed.training
        self._epoch = self.repeat() if is_training else self._batches(range(len(self)))
        self._served = 0

    def on_epoch_end(self) -> None:
        # Keras also calls this before it begins, and twice at the end.
        if self._epoch is not None and self._current.plan.feed.training:
            # To build a model, Keras begins an epoch, looks at a batch or two, and ends it.
            was_a_look = self._is_first_epoch and self._served <= min(2, len(self) - 1)
            if not was_a_look:
                self._move_to(self.state_dict()["step"] + self._served, has_begun=False)
            self._is_first_epoch = False
        self._epoch = None


def _loader_class() -> type[Loader]:
    """PyTorch and Keras take only their own subclasses, so it derives from those imported."""
    keras_class = frameworks.keras_dataset_class()
    bases = [base for base in (keras_class, frameworks.torch_dataset_class()) if base is not None]
    return _derived(tuple(bases), keras_class is not None)


@functools.cache
def _derived(bases: tuple[type, ...], serves_keras: bool) -> type[Loader]:
    if not bases:
        return Loader
    own = _KerasLoader if serves_keras else Loader
    return type("Loader", (own, *bases), {"__module__": __name__, "__doc__": Loader.__doc__})


def _unpickle(state: dict[str, object], plan: PipelinePlan) -> Loader:
    loader = object.__new__(_loader_class())
    vars(loader).update(state)
    loader._use(plan)
    return loader


def _made_ahead(
    make: Callable[[int, OpenShards], LoaderBatch], steps: Iterable[int], threads: int
) -> Generator[LoaderBatch, None, None]:
    """Yields each step's batch, while threads make the next ones. They end when it does."""
    steps, process, shards = iter(steps), os.getpid(), OpenShards()
    pending: collections.deque[tuple[int, concurrent.futures.Future[LoaderBatch]]]
    pending = collections.deque()
    if threads:
        pool = concurrent.futures.ThreadPoolExecutor(threads, "scd-loader")
        try:
            while os.getpid() == process:
                for step in itertools.islice(steps, threads + 1 - len(pending)):
                    try:
                        pending.append((step, pool.submit(make, step, shards)))
                    except RuntimeError:  # Pools close with the main thread; another may train on.
                        steps = itertools.chain([step], steps)
                        break
                if not pending:
                    break
                yield pending.popleft()[1].result()
        finally:
            # A forked child has none of the threads. And the garbage collector may end this
            # generator on one of them, which cannot wait for itself.
            if os.getpid() == process and not sys.is_finalizing():
                is_worker = threading.current_thread().name.startswith("scd-loader")
                pool.shutdown(wait=not is_worker, cancel_futures=True)
                if not is_worker:
                    shards.close()
    with contextlib.closing(shards):
        for step in itertools.chain([step for step, _ in pending], steps):
            yield make(step, shards)
