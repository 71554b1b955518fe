"""Runs any model over a split, or over the test images of a download."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builder import hidden_test_images
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.evaluation import model_views
from sartorius_cassava_datasets.evaluation.model_views import (
    TTA,
    InputMaker,
    ModelView,
    ModelViews,
    NumpyInputs,
)
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.pipeline.contents import Contents, contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, as_preprocess, make_feed, whole_size
from sartorius_cassava_datasets.pipeline.planning import Split
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.pipeline.statistics import open_split
from sartorius_cassava_datasets.pipeline.user_transform import Transform
from sartorius_cassava_datasets.store.configs import TEST
from sartorius_cassava_datasets.store.dataset_folders import find_prepared
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved

if TYPE_CHECKING:
    import torch

Model = Callable[..., object]


def predict(
    model: Model,
    name: str,
    split: Split | None = None,
    source: PathLike | None = None,
    preprocess: Preprocess | None = None,
    batch_size: int = 8,
    tta: str = "none",
    *,
    data_dir: PathLike | None = None,
    channels_first: bool = False,
    transform: Transform | None = None,
) -> Iterator[tuple[str, np.ndarray]]:
    """Lazily yields (image_id, output), once for each image. A mask has the original's size.

    Args:
        model: From a NumPy batch of images, always of one shape, to an array: a score for each
            class, or masks with their channels last or first. A `torch.nn.Module` gets a tensor on
            its device, and runs in evaluation mode without gradients.
        name: A dataset and its config, such as "hubmap_organs/1.6um_tile512_fold0".
        split: Any TFDS split expression. By default "validation", or "test" with `source`.
        source: A download whose test images are read in place. Nothing need be prepared.
        preprocess: The one that the model was evaluated with.
        batch_size: Inputs of each call. Every tile and every orientation is one.
        tta: "none", "flips" or "dihedral": the orientations to average over.
        data_dir: Where datasets are prepared; TFDS's default if None.
        channels_first: Give the model (batch, channels, height, width).
        transform: That of `eval_loader`. For masks it may resize, but not crop, pad or flip.
    """
    if not callable(model):
        raise UsageError(f"The model comes first, and must be callable, not {model!r:.80}.")
    checks.one_of("tta", tta, TTA)
    batch_size, options = (
        checks.whole_number("batch_size", batch_size, 1),
        as_preprocess(preprocess),
    )
    checks.one_of("channels_first", channels_first, (True, False))
    images: Prepared | hidden_test_images.UnbuiltImages
    if source is None:
        images, rows = open_split(name, "validation" if split is None else split, data_dir)
        if images.schema is None:
            raise UsageError(f"{name} was imported, so its images have no ids. Use eval_dataset.")
        if any(row.split == TEST for row in rows):
            hidden_test_images.check_test_is_current(images)
        contents = contents_of(images)
    elif split in (None, TEST):
        images = hidden_test_images.open_test_images(name, source, data_dir)
        rows, contents = images.rows, _contents_without_build(name, images, options, data_dir)
    else:
        raise UsageError(f"source= gives the test images, not {split!r}. Leave out one of the two.")
    feed = dataclasses.replace(make_feed(contents, options, training=False), stored_size=None)
    for task in Moved.among(feed.tasks):
        # Only a mask can be joined from tiles and orientations, and taken to the original's size.
        Masked.require(task, "predict")
    views = ModelViews(feed, tta, _input_maker(feed, channels_first, transform))
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        model = functools.partial(_call_module, model)

    def run(batch: np.ndarray) -> np.ndarray:
        return model_views.checked(model(batch), batch_size, views.size, channels_first)

    return _predictions(run, images, list(dict.fromkeys(rows)), views, batch_size)


def _input_maker(feed: Feed, channels_first: bool, transform: Transform | None) -> InputMaker:
    if feed.options.hook is None and feed.options.eval_hook is None:
        return NumpyInputs(feed, channels_first, transform)
    if transform is not None:
        raise UsageError(
            "A hook runs in TensorFlow and transform in NumPy, so give only one of the two."
        )
    # Only now, since it imports TensorFlow.
    from sartorius_cassava_datasets.evaluation.hooked_inputs import HookedInputs

    return HookedInputs(feed, channels_first)


def _call_module(module: torch.nn.Module, batch: np.ndarray) -> object:
    """Its mode is put back after each batch, since the caller may train between two outputs."""
    import torch

    if batch.dtype.name == "bfloat16":  # PyTorch cannot take over NumPy's.
        images = torch.from_numpy(batch.view(np.int16)).view(torch.bfloat16)
    else:
        images = torch.from_numpy(batch)
    tensors = itertools.chain(module.parameters(), module.buffers())
    if (weight := next((t for t in tensors if t.is_floating_point()), None)) is not None:
        images = images.to(weight.device, weight.dtype if images.is_floating_point() else None)
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        with torch.no_grad():
            return module(images)
    except RuntimeError as error:
        error.add_note(
            f"predict gave the module images of {tuple(images.shape)}. "
            "channels_first=True makes them (batch, channels, height, width)."
        )
        raise
    finally:
        module.train(modes[0][1])
        for part, training in modes:  # Some parts may have been frozen.
            part.training = training


def _contents_without_build(
    name: str,
    images: hidden_test_images.UnbuiltImages,
    options: Preprocess,
    data_dir: PathLike | None,
) -> Contents:
    """The test images must not decide the input's size: the model was evaluated without them."""
    contents = Contents(name, images.schema, images.config, {})
    if whole_size(contents, options):
        return contents
    try:
        find_prepared(name, data_dir)
    except (DataError, UsageError):
        pass
    else:
        return dataclasses.replace(contents, sizes=contents_of(open_prepared(name, data_dir)).sizes)
    sizes = collections.Counter(map(images.stored_size, images.rows))
    unknown = f"{name} is not prepared, so the size at which the model was evaluated is unknown"
    remedy = "Give that size as Preprocess(image_size=...)."
    if len(sizes) > 1:
        raise UsageError(f"{unknown}, and the test images have {len(sizes)} sizes. {remedy}")
    if None in images.schema.features["image"].shape[:2]:
        warn(f"{unknown}. It gets the test images' own, {next(iter(sizes))}. {remedy}")
    return dataclasses.replace(contents, sizes=sizes)


def _predictions(
    model: Callable[[np.ndarray], np.ndarray],
    images: Prepared | hidden_test_images.UnbuiltImages,
    rows: Sequence[ExampleRow],
    inputs: ModelViews,
    batch_size: int,
) -> Iterator[tuple[str, np.ndarray]]:
    stream = itertools.chain.from_iterable(
        inputs.of(row, images.read(row.index, ["image"])["image"]) for row in rows
    )
    results = _run(model, stream, batch_size)
    for row, own in itertools.groupby(results, lambda result: result[0].row):
        yield row.image_id, model_views.join(own, inputs.turns, inputs.feed)


def _run(
    model: Callable[[np.ndarray], np.ndarray],
    stream: Iterator[tuple[ModelView, np.ndarray]],
    batch_size: int,
) -> Iterator[tuple[ModelView, np.ndarray]]:
    """Batches span images, and zeros fill the last, so that the model sees one shape."""
    while True:
        pieces: list[ModelView] = []
        for piece, pixels in itertools.islice(stream, batch_size):
            if not pieces:
                batch = np.zeros((batch_size, *pixels.shape), pixels.dtype)
            batch[len(pieces)] = pixels
            pieces.append(piece)
        if not pieces:
            return
        results = model(batch)
        del batch
        # Copies, since one row that is still in use would keep the whole batch in memory.
        yield from ((piece, np.array(row)) for piece, row in zip(pieces, results, strict=False))
        del results
