"""Whether one set of predictions is better than another, or only luckier."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from tqdm import tqdm

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions
from sartorius_cassava_datasets.evaluation.score import Measured, coverage, measure
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, Threshold
from sartorius_cassava_datasets.evaluation.studies import Per, by_study, class_in_metric
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.tasks.scoring import Function, IouThresholds, ScoreSettings, Weights
from sartorius_cassava_datasets.wording import counted


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two scores, and the interval from `low` to `high` around their difference."""

    dataset: str
    split: str
    metric: str
    a: float
    b: float
    difference: float
    """`b` minus `a`."""
    low: float
    high: float
    confidence: float
    images: int
    studies: int | None
    groups: int
    resamples: int
    """Those in which the metric was defined."""
    seed: int
    columns_a: tuple[str, ...]
    columns_b: tuple[str, ...]
    reading: str = ""
    """How those columns' cells were taken, where there is a choice."""

    def to_dict(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        images, groups = coverage(self.images, self.studies), counted(self.groups, "group")
        lines = [f"{self.dataset}, {self.split}, {images} in {groups}"]
        for side, value, columns in (("A", self.a, self.columns_a), ("B", self.b, self.columns_b)):
            cells = f"{describe(columns)} {self.reading}".rstrip()
            source = f" (from {cells})" if columns else ""
            lines.append(f"{self.metric} of {side}: {value:.4f}{source}")
        if self.low > 0:
            verdict = f"excludes 0: B's {self.metric} is higher"
        elif self.high < 0:
            verdict = f"excludes 0: B's {self.metric} is lower"
        else:
            verdict = "includes 0: the difference may be chance"
        lines.append(f"B - A: {self.difference:+.4f}, from {self.low:+.4f} to {self.high:+.4f}")
        lines.append(f"This {100 * self.confidence:g}% interval {verdict}.")
        return "\n".join(lines)


def compare(
    name: str,
    a: Predictions,
    b: Predictions,
    *,
    metric: str | Function | None = None,
    split: str | None = None,
    data_dir: PathLike | None = None,
    threshold: Threshold | None = None,
    columns: Columns = None,
    columns_b: Columns = None,
    per: Per = None,
    reduce: str = "mean",
    weights: Weights | None = None,
    iou_thresholds: IouThresholds | None = None,
    box_format: str | None = None,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
) -> Comparison:
    """The score of `b` minus that of `a`, with a paired bootstrap interval.

    Whole groups are resampled, and so whole studies, since such images succeed and fail together.
    The arguments that `score` has mean the same here.

    Args:
        columns_b: The columns of `b`, where they are not `columns`.
        confidence: The share of such intervals that should hold the true difference.
        resamples: How many times the groups are drawn.
        seed: Decides the draws.
    """
    if checks.number("confidence", confidence, 1, positive=True) == 1:
        raise UsageError("confidence must be below 1, such as 0.95.")
    resamples = checks.whole_number("resamples", resamples, 100)
    seed = checks.whole_number("seed", seed, 0)
    prepared = open_prepared(name, data_dir)
    scored = ScoredSplit.of(
        prepared, split, threshold, ScoreSettings(weights, iou_thresholds, box_format)
    )
    scored = by_study(scored, per, reduce, class_in_metric(metric))
    used_metric = scored.scorer.metric(metric)
    first = measure(scored, used_metric, a, columns)
    second = measure(scored, used_metric, b, columns if columns_b is None else columns_b)
    score_a, score_b = first.whole(), second.whole()
    groups = np.array([image.index if image.group < 0 else image.group for image in scored.images])
    low, high, defined = interval(first, second, groups, confidence, resamples, seed)
    return Comparison(
        dataset=prepared.full_name,
        split=scored.split,
        metric=used_metric.title,
        a=score_a,
        b=score_b,
        difference=score_b - score_a,
        low=low,
        high=high,
        confidence=confidence,
        images=int(scored.image_counts.sum()),
        studies=len(groups) if scored.per else None,
        groups=len(np.unique(groups)),
        resamples=defined,
        seed=seed,
        columns_a=first.columns,
        columns_b=second.columns,
        reading=scored.scorer.reading if first.columns or second.columns else "",
    )


def interval(
    a: Measured, b: Measured, groups: np.ndarray, confidence: float, resamples: int, seed: int
) -> tuple[float, float, int]:
    """The ends of the bootstrap interval of `b` minus `a`, and the resamples behind it."""
    import scipy.special

    names, members = np.unique(groups, return_inverse=True)
    if (count := len(names)) < 2:
        raise DataError("These images are all one group, which gives no interval. Score more.")
    random = np.random.default_rng(seed)
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(resamples)
    )
    each_a, each_b = a.totals.by_image(), b.totals.by_image()
    is_whole = a.is_judged.all() and b.is_judged.all()
    if (
        each_a is not None
        and each_b is not None
        and is_whole
        and np.isfinite(each_b - each_a).all()
    ):
        gains, sizes = np.bincount(members, each_b - each_a), np.bincount(members)
        differences = [(times * gains).sum() / (times * sizes).sum() for times in draws]
    else:
        shown = tqdm(draws, "Resampling", resamples, leave=False, disable=None)
        differences = [b.sample(times[members]) - a.sample(times[members]) for times in shown]
    defined = [difference for difference in differences if math.isfinite(difference)]
    if 2 * len(defined) < resamples:
        raise DataError(f"{a.title} is not defined for most resamples. Score more images.")
    # Plain percentiles are too narrow for few groups, so they are widened to Student's t.
    reach = math.sqrt(count / (count - 1)) * scipy.special.stdtrit(count - 1, (1 - confidence) / 2)
    tail = scipy.special.ndtr(reach)
    low, high = np.quantile(defined, [tail, 1 - tail])
    return float(low), float(high), len(defined)
