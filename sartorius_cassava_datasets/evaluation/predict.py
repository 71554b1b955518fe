"""Runs any model over a split, or over the test images of a download."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builder import hidden_test_images
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.evaluation import torch_modules
from sartorius_cassava_datasets.evaluation.model_views import (
    TTA,
    InputMaker,
    ModelViews,
)
from sartorius_cassava_datasets.evaluation.numpy_inputs import NumpyInputs
from sartorius_cassava_datasets.evaluation.scaled_images import ScaledImage, TiledSlide, WholeImage
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.pipeline.channel_statistics import prediction_statistics
from sartorius_cassava_datasets.pipeline.contents import Contents, contents_of
from sartorius_cassava_datasets.pipeline.feed import Feed, as_preprocess, make_feed, whole_size
from sartorius_cassava_datasets.pipeline.planning import Split
from sartorius_cassava_datasets.pipeline.preprocess import Preprocess
from sartorius_cassava_datasets.pipeline.statistics import open_split
from sartorius_cassava_datasets.pipeline.tabular_inputs import prediction_inputs
from sartorius_cassava_datasets.pipeline.user_transform import Transform
from sartorius_cassava_datasets.store.configs import TEST
from sartorius_cassava_datasets.store.dataset_folders import find_prepared
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from sartorius_cassava_datasets.tasks.array_outputs import joiner_of
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays
from sartorius_cassava_datasets.tasks.protocols.predicting import (
    Joiner,
    JoinOptions,
    ModelView,
    Thresholded,
    Turn,
)
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example

Model = Callable[..., object]


Prediction = Any
"""An array, a `RunMask`, or a dict of arrays for boxes and for several targets."""

_MOST_OVERLAP = 0.9


def predict(
    model: Model | Sequence[Model],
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
    threshold: Threshold | None = None,
    overlap: float = 0.25,
    merge: str | None = None,
    merge_iou: float | None = None,
    first_label: int | None = None,
) -> Iterator[tuple[str, Prediction]]:
    """Lazily yields (image_id, output), once for each image, at the original's size.

    Boxes come as a dict of "xyxy", "scores" and "labels", and several targets as a dict by name.
    The scores of an image's tiles are pooled, and a slide's left-out tiles are background.

    Args:
        model: From a NumPy batch of images, always of one shape, to a score for each class, masks
            with their channels last or first, a head for each target, or boxes. With
            `Preprocess(inputs=)` it gets a dict of "image" and those columns. A `torch.nn.Module`
            gets tensors on its device, and runs in evaluation mode without gradients. The outputs
            of a list of models are joined as those of orientations are.
        name: A dataset and its config, such as "hubmap_organs/1.6um_tile512_fold0".
        split: Any TFDS split expression. By default "validation", or "test" with `source`.
        source: A download whose test images are read in place. Nothing need be prepared.
        preprocess: The one that the model was evaluated with.
        batch_size: Inputs of each call. Every tile and every orientation is one.
        tta: "none", "flips" or "dihedral": the orientations to average over, or to merge.
        data_dir: Where datasets are prepared; TFDS's default if None.
        channels_first: Give the model (batch, channels, height, width). torchvision's detectors
            get that unasked.
        transform: That of `eval_loader`. For masks and boxes it may resize, but not crop, pad or
            flip.
        threshold: For masks, as in `score`. Each is then yielded as a `RunMask`, and is never an
            array in memory, which a slide's could not be.
        overlap: The least share of their side by which neighbouring tiles overlap.
        merge: How the boxes of several orientations or models become one set: "nms", the
            default, or "wbf". If it is given, a single output is merged too.
        merge_iou: Above it, two boxes are one object: 0.5 for "nms" and 0.55 for "wbf".
        first_label: A detector's label for the first class: 0 as in batches, or 1 where 0 is the
            background. By default, what the model's number of classes or its labels show.
    """
    given = model if isinstance(model, list | tuple) else [model]
    if not (models := list(filter(callable, given))) or len(models) < len(given):
        raise UsageError(f"The model comes first, and must be callable, not {model!r:.80}.")
    checks.one_of("tta", tta, TTA)
    batch_size = checks.whole_number("batch_size", batch_size, 1)
    overlap = checks.number("overlap", overlap, _MOST_OVERLAP)
    options = as_preprocess(preprocess)
    checks.one_of("channels_first", channels_first, (True, False))
    channels_first = channels_first or all(map(torch_modules.is_detector, models))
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
    feed = prediction_statistics(feed, name, images, data_dir, len(models))
    views = ModelViews(feed, tta, _input_maker(feed, channels_first, transform), overlap)
    joining = JoinOptions(
        input_size=views.size,
        placed_size=feed.output_size,
        outputs_per_view=len(views.turns) * len(models),
        tile=feed.tile,
        fit=options.fit,
        central_crop=options.central_crop,
        channels_first=channels_first,
        box_format=options.box_format,
        merge=merge,
        merge_iou=merge_iou,
        first_label=first_label,
    )
    runners = [_Runner.of(each, feed, joining) for each in models]
    rows = list(dict.fromkeys(rows))
    joiner = runners[0].joiner
    if threshold is not None:
        joiner = _runs_joiner(feed.schema, rows, threshold, joining)
    tables = prediction_inputs(name, images, rows, feed, data_dir, len(models))
    stream = itertools.chain.from_iterable(
        views.of(
            row,
            *_read(images, row, feed),
            {key: np.asarray(table[row.index]) for key, table in tables.items()},
        )
        for row in rows
    )
    by_image = itertools.groupby(_run(runners, stream, batch_size), lambda out: out[0].image_id)
    return ((image_id, joiner.join(outputs)) for image_id, outputs in by_image)


def _read(
    images: Prepared | hidden_test_images.UnbuiltImages, row: ExampleRow, feed: Feed
) -> tuple[ScaledImage, Example]:
    """The image, and the features that tell what its values mean."""
    if feed.tile and images.is_slide(row.index):
        return TiledSlide(images, row.index, images.stored_size(row), feed.tile), {}
    features = images.read(row.index, ["image", *feed.levels.features])
    return WholeImage(features.pop("image")), features


def _runs_joiner(
    schema: Schema, rows: Sequence[ExampleRow], threshold: Threshold, options: JoinOptions
) -> Joiner:
    if not isinstance(schema.target, Thresholded):
        raise UsageError(
            "predict takes a threshold only where the target is a mask. Leave it out, and give it "
            "to score or write_submission."
        )
    scored = ScoredSplit(schema, "predicted", rows, threshold)
    thresholds = {row.image_id: scored.thresholds(row) for row in rows}
    return schema.target.runs_joiner(options, thresholds.__getitem__)


class _Runner(NamedTuple):
    """A model that takes NumPy batches, and what reads its outputs."""

    call: Model
    joiner: Joiner

    @classmethod
    def of(cls, model: Model, feed: Feed, options: JoinOptions) -> _Runner:
        target = feed.schema.target
        is_fed = target is not None and any(part in feed.tasks for part in target.parts)
        tasks = [target, *feed.tasks] if target and is_fed else feed.tasks
        classes = torch_modules.detector_classes(model)
        joiner = joiner_of(tasks, dataclasses.replace(options, detector_classes=classes))
        if torch_modules.is_module(model):
            return cls(functools.partial(torch_modules.call_module, model), joiner)
        return cls(model, joiner)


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


def _run(
    runners: Sequence[_Runner],
    stream: Iterator[tuple[ModelView, Turn, Arrays]],
    batch_size: int,
) -> Iterator[tuple[ModelView, Turn, object]]:
    """Batches span images, and zeros fill the last, so that a model sees one shape."""
    waiting: collections.deque[tuple[ModelView, Turn]] = collections.deque()
    by_model: list[collections.deque[object]] = [collections.deque() for _ in runners]
    while True:
        places: list[tuple[ModelView, Turn]] = []
        for view, turn, example in itertools.islice(stream, batch_size):
            if not places:
                batch = {k: np.zeros((batch_size, *v.shape), v.dtype) for k, v in example.items()}
            for key, value in example.items():
                batch[key][len(places)] = value
            places.append((view, turn))
        if not places:
            break
        for (call, joiner), outputs in zip(runners, by_model, strict=True):
            # A model may work in place.
            own = batch if outputs is by_model[-1] else copy.deepcopy(batch)
            result = call(own if len(own) > 1 else own["image"])
            outputs.extend(joiner.split(result, batch_size, len(places)))
        del batch, own, result
        waiting.extend(places)
        while all(by_model):
            view, turn = waiting.popleft()
            yield from ((view, turn, outputs.popleft()) for outputs in by_model)
    for runner in runners:
        runner.joiner.finish()
