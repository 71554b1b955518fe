"""A mask: 0 or 1 in a channel for each class, or a class's number at each pixel."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window, pad_tile
from sartorius_cassava_datasets.geometry.run_masks import MOST_PIXELS_SHOWN, RunMask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.auditing import Audit, Measure, Suspect
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.instances.instance_runs import (
    exported_objects,
    join_runs,
    make_instances,
)
from sartorius_cassava_datasets.tasks.instances.shapes import split_pieces
from sartorius_cassava_datasets.tasks.mask_scoring import MaskCheck, MaskScorer
from sartorius_cassava_datasets.tasks.mask_stitching import StitchedMask
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Loaded,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Mixed, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedAsMasks, ExportedObject
from sartorius_cassava_datasets.tasks.protocols.predicting import JoinOptions, Thresholded
from sartorius_cassava_datasets.tasks.protocols.reporting import Audited, Drawn, Reviewed
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Stored
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.segmentation import (
    columns_with_class,
    runs_layout,
)
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import ORIGINAL, Example, Features, Summary

if TYPE_CHECKING:
    import tensorflow as tf

TINY_PERCENT = 0.05
FULL_PERCENT = 99
_VOID_IN_RUNS = "its mask has void pixels, which runs cannot hold; use a class_map"
_CHECKS = {
    "empty": "A mask with no pixels, unless such masks are common in the dataset.",
    "tiny": f"A mask over less than {TINY_PERCENT}% of the image.",
    "full": f"A mask over more than {FULL_PERCENT}% of the image.",
    "lost to resizing": "A mask that has pixels at the original size and none at this one.",
}


class MaskTask(
    Stored[frozenset[int]],
    Mixed,
    Loaded,
    Thresholded,
    Submitted,
    Reviewed,
    Drawn,
    Audited,
    ExportedAsMasks,
):
    """An example gives the mask as an array or a file, or else as `runs`."""

    NAME = "mask"
    BALANCE = "area"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        return [name for name in masks if np.dtype(features[name].np_dtype).kind in "biu"]

    @property
    def channels(self) -> int:
        return self.features[self.feature].shape[-1]

    @property
    def has_runs(self) -> bool:
        """A feature `runs` holds `mask` at its original size, and is all an example must give."""
        return self.feature == "mask" and self.channels == 1 and "runs" in self.features

    @property
    def values(self) -> list[int]:
        """The numbers beside 0 and void that the dataset's masks hold."""
        return [n for n in self.summary.get(f"{self.feature}_values", [1]) if n != self.void]

    @property
    def void(self) -> int | None:
        """The value of void pixels. Beside a class map, another mask may say "on" with it."""
        applies = self.feature == "class_map" or "class_map" not in self.features
        return self.traits.void if applies else None

    @property
    def has_void(self) -> bool:
        return self.void is not None and not self.has_runs

    def void_pixels(self, example: Example) -> np.ndarray:
        return (example[self.feature] == self.void).any(axis=2, keepdims=True)

    def void_tensor(self, record: Batch) -> tf.Tensor:
        import tensorflow as tf

        return tf.reduce_any(record[self.feature] == self.void, axis=-1, keepdims=True)

    @property
    def is_binary(self) -> bool:
        """Whether it is on or off. Mask files usually say "on" with 255."""
        return self.feature != "class_map" and self.values in ([], [1], [255], [65535])

    @property
    def owned(self) -> tuple[str, ...]:
        return (self.feature, "runs") if self.has_runs else (self.feature,)

    def normalise(self, example: Example) -> Example:
        return {"runs": rle.NO_RUNS} if self.has_runs and not self.has_truth(example) else {}

    def complete(self, example: Example, size: Size) -> Example:
        mask = example.get(self.feature)
        if isinstance(mask, RunMask):
            return self._complete_runs(mask, example.get("runs"))
        if self.has_runs and mask is None:
            runs = rle.checked(example["runs"], size[0] * size[1])
            return {"runs": runs, "mask": rle.decode(runs, size, self.traits.order)[..., None]}
        if self.has_runs and self.void is not None and self.void_pixels(example).any():
            raise ValueError(_VOID_IN_RUNS)
        if self.has_runs:
            return {"runs": rle.encode(example["mask"][..., 0], self.traits.order)}
        dtype = self.features[self.feature].np_dtype
        return {self.feature: np.zeros((*size, self.channels), dtype)} if mask is None else {}

    def _complete_runs(self, mask: RunMask, given: np.ndarray | None) -> Example:
        """For a slide, whose mask is empty if its generator gave `runs`."""
        if not self.has_runs:
            return {}
        if self.void in mask.values:
            raise ValueError(_VOID_IN_RUNS)
        runs = mask.in_order(self.traits.order).where()
        if given is not None and not len(runs):
            runs = rle.checked(given, mask.size[0] * mask.size[1])
        if not np.can_cast(runs.dtype, self.features["runs"].np_dtype):
            raise ValueError("its runs count past 2**31; declare the feature 'runs' as int64")
        return {"runs": runs, "mask": RunMask.of_runs(mask.size, self.traits.order, runs)}

    @property
    def keeps_original(self) -> bool:
        return not self.has_runs

    @property
    def cut_features(self) -> tuple[str, ...]:
        return ("runs",) if self.has_runs else ()

    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        mask = RunMask.of(example["mask"])
        for window in windows:
            tile = pad_tile(mask.cut(scaled, window), side)
            yield {"runs": rle.encode(tile[..., 0], self.traits.order)}

    def stratum(self, example: Example, size: Size) -> float:
        mask = example[self.feature]
        if not isinstance(mask, RunMask):
            return np.count_nonzero(self.without_void(example)) / mask.size
        void = mask.where(value=self.void) if self.has_void else rle.NO_RUNS
        areas = (rle.area(rle.without(runs, void)) for runs in mask.runs.values())
        return sum(areas) / math.prod(mask.shape)

    def facts(self, example: Example) -> frozenset[int]:
        if isinstance(example[self.feature], RunMask):
            return example[self.feature].values
        if example[self.feature].max() <= 1:
            return frozenset([1] if example[self.feature].any() else [])
        flat = example[self.feature].ravel()
        return frozenset(np.unique(flat[np.append(True, flat[1:] != flat[:-1])]).tolist())

    def summarise(self, facts: Sequence[frozenset[int]]) -> Summary:
        return {f"{self.feature}_values": sorted(frozenset().union(*facts) - {0, self.void})}

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        import tensorflow as tf

        mask = view.mask(self.feature)
        if self.is_binary and (self.values != [1] or mask.dtype != tf.uint8):
            mask = tf.cast(tf.cast(mask, tf.bool), tf.uint8)
        # Accelerators do not all take uint16.
        return {self.feature: mask if mask.dtype == tf.uint8 else tf.cast(mask, tf.int32)}

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        mask = view.mask(self.feature)
        if self.is_binary and (self.values != [1] or mask.dtype != np.uint8):
            mask = (mask != 0).view(np.uint8)
        return {self.feature: mask if mask.dtype == np.uint8 else mask.astype(np.int32)}

    def identity(self, truth: Example) -> object:
        mask = self._truth_runs(truth).in_order("C")
        layers = mask.runs
        if self.is_binary and not self.has_void:
            layers = {(channel, 1): mask.where(channel) for channel in range(mask.channels)}
        pixels = {key: rle.union([runs]).tobytes() for key, runs in layers.items() if len(runs)}
        return tuple(map(int, mask.shape)), tuple(sorted(pixels.items()))

    def overlay(self, example: Example) -> np.ndarray:
        value = self.without_void(example)
        if self.is_binary:
            return arrays.to_ids((value != 0).view(np.uint8))
        return arrays.painted_ids(value, lossy=False)[..., 0]

    def audit(self) -> Audit:
        return Audit(
            keys=self.truth_features,
            resized_keys=(self.feature,),
            measures=(Measure("mask_percent", "Share of the image under the mask, in percent"),),
            checks=_CHECKS,
            measure=lambda example: {"mask_percent": [self._percent_covered(example)]},
            find_suspects=self._find_suspects,
            draw_suspect=lambda example, instance: self._covered(example),
            normal_if_common=("empty",),
        )

    def _covered(self, example: Example) -> np.ndarray:
        size, runs, order = self._covered_runs(example)
        if size[0] * size[1] <= MOST_PIXELS_SHOWN:
            return rle.decode(runs, size, order) > 0
        return RunMask.of_runs(size, order, runs).overview()[..., 0] > 0

    def _covered_runs(self, example: Example) -> tuple[Size, np.ndarray, rle.Order]:
        mask = self._truth_runs(example)
        void = mask.where(value=self.void) if self.has_void else rle.NO_RUNS
        return mask.size, rle.without(mask.where(), void), mask.order

    def _percent_covered(self, example: Example) -> float:
        (height, width), runs, _ = self._covered_runs(example)
        return 100 * rle.area(runs) / (height * width)

    def _find_suspects(self, example: Example) -> list[Suspect]:
        percent = self._percent_covered(example)
        if not percent:
            return [Suspect("empty", "no pixels")]
        lost = self.feature in example and not self.without_void(example).any()
        checks = (
            ("tiny", percent < TINY_PERCENT, TINY_PERCENT - percent),
            ("full", percent > FULL_PERCENT, percent),
            ("lost to resizing", lost, percent),
        )
        detail = f"{percent:.3g}% of the image"
        return [Suspect(kind, detail, None, severity) for kind, met, severity in checks if met]

    @property
    def truth_features(self) -> tuple[str, ...]:
        return ("runs",) if self.has_runs else (ORIGINAL + self.feature,)

    def truth(self, example: Example) -> np.ndarray:
        """The (height, width, channels) mask at its original size, from `truth_features`."""
        if not self.has_runs:
            return np.asarray(example[ORIGINAL + self.feature])
        height, width = example["original_size"]
        return rle.decode(example["runs"], (height, width), self.traits.order)[..., None]

    def _truth_runs(self, example: Example) -> RunMask:
        """`truth` without an array, which a slide's is too large for."""
        if not self.has_runs:
            return RunMask.of(example[ORIGINAL + self.feature])
        height, width = map(int, example["original_size"])
        return RunMask.of_runs((height, width), self.traits.order, example["runs"])

    def runs_joiner(
        self, options: JoinOptions, thresholds: Callable[[str], np.ndarray]
    ) -> StitchedMask:
        return StitchedMask(options, self.traits.order, self.scorer().rule, thresholds)

    def scorer(self) -> MaskScorer:
        names, numbers = self._classes()
        return MaskScorer(
            self.truth_features[0],
            self.traits.order,
            Classes(names),
            numbers,
            void=self.void,
            cells=RunCells.of(self.traits),
        )

    def _classes(self) -> tuple[Sequence[str], Sequence[int]]:
        """Their names and, unless each has a channel, their numbers in the map."""
        if self.is_binary or self.has_runs:
            return self.traits.class_names(self.channels), ()
        if self.channels > 1:
            raise UsageError(
                f"The {self.feature} is painted in colours, which do not say what its classes are. "
                "To score it, store it as a class_map, or with 0 and 1 in a channel for each class."
            )
        names, numbers = list(self.traits.classes[: self.void or None]), self.values or [1]
        # Names that only count up say nothing: a map of 0, 128 and 255 has two classes.
        if len(names) < max(numbers) or names == list(map(str, range(len(names)))):
            return list(map(str, numbers)), numbers
        if len(names) > max(numbers):  # With a name to spare, the first is 0's.
            names = names[1:]
        return names, range(1, len(names) + 1)

    def prediction_check(self) -> MaskCheck:
        return MaskCheck(self.scorer())

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        return columns_with_class(self.scorer().classes, wishes)

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        classes = self.scorer().classes
        if len(classes) > 1 and not wishes.for_score:
            return sample.with_class_column(classes)
        return sample

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        return runs_layout(self.scorer(), sample, wishes)

    @property
    def mask_class_count(self) -> int:
        return len(self.scorer().classes)

    def channels_from(
        self, other: Mixed, renumber: Callable[[], Sequence[int]]
    ) -> np.ndarray | None:
        if not isinstance(other, MaskTask) or self.mask_class_count == other.mask_class_count == 1:
            return super().channels_from(other, renumber)
        same_names = list(self.scorer().classes.names) == list(other.scorer().classes.names)
        if not same_names and not (self.is_binary and other.is_binary):
            raise ValueError("its masks have other classes")
        if not other.is_binary:
            return None
        return np.array(renumber())[:, None] == np.arange(self.channels)

    def _exported_classes(self) -> dict[int, str]:
        """The classes' names, by their channel or else by their number in a class map."""
        if self.is_binary:
            unnamed = self.channels == 1 and len(self.traits.classes) != 1
            return dict(
                enumerate(["foreground"] if unnamed else self.traits.class_names(self.channels))
            )
        if self.channels > 1:
            raise UsageError(
                f"The {self.feature} is painted in colours, which do not say what its classes are. "
                "Use --layout folders, or store it as a class_map."
            )
        scorer = self.scorer()
        declared = dict(enumerate(getattr(self.features[self.feature], "names", None) or ()))
        pairs = zip(scorer.numbers or [1], scorer.classes.names, strict=True)
        return {number: declared.get(number, name) for number, name in pairs}

    def object_classes(self, image_classes: Sequence[str]) -> Sequence[str]:
        return list(self._exported_classes().values())

    def folder_classes(self) -> dict[int, str]:
        return self._exported_classes() if self.is_binary or self.channels == 1 else {}

    def objects(self, example: Example, image_class: int) -> list[ExportedObject]:
        """Each connected region of each class."""
        mask = self.without_void(example)
        height, width = mask.shape[:2]
        pieces, labels = [], []
        for label, number in enumerate(self._exported_classes()):
            plane = mask[..., number] if self.is_binary else mask[..., 0] == number
            regions = split_pieces(rle.encode(plane, "C"), height, width)
            pieces += regions
            labels += [label] * len(regions)
        instances = make_instances(*join_runs(pieces), width) | {"label": np.array(labels)}
        return exported_objects(instances, 0, np.zeros(len(pieces), bool))

    def void_object(self, example: Example) -> ExportedObject | None:
        if not self.has_void:
            return None
        void = self.void_pixels(example)[..., 0]
        instances = make_instances(*join_runs([rle.encode(void, "C")]), void.shape[1])
        crowds = exported_objects(instances, -1, np.array([True]))
        return crowds[0] if crowds else None

    def dense_mask(self, read: Callable[..., Example]) -> np.ndarray:
        if self.has_void:
            raise UsageError("The tensor layout cannot mark void. Use --layout folders.")
        mask = read(self.feature)[self.feature]
        return mask != 0 if self.is_binary else mask

    def mask_files(self, example: Example) -> list[np.ndarray]:
        """A class map or colours in one file, and any other number of channels in a file each."""
        mask = example[self.feature]
        if self.is_binary:
            pixels = (mask != 0).view(np.uint8)
            if self.has_void:
                pixels[self.void_pixels(example)[..., 0]] = self.void
            return np.dsplit(pixels, self.channels)
        pixels = mask if mask.dtype == np.uint8 else mask.astype(np.uint16)
        if (pixels != mask).any():
            raise ValueError("has values outside 0 to 65,535, which a PNG cannot hold")
        return [pixels] if self.channels == 3 else np.dsplit(pixels, self.channels)
