"""Which records make up each of the loader's batches: a pure function of the seed and step."""

from __future__ import annotations

import numpy as np

from sartorius_cassava_datasets.pipeline.mixture import PERIOD
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan, PipelinePlan


class Sampler:
    """Each epoch starts a new shuffle, so that none shows a record twice before it has shown all.

    The few records that do not fill a last batch are others in each epoch.
    """

    def __init__(self, plan: PipelinePlan, seed: int) -> None:
        self._plan, self._seed = plan, seed
        self._orders: dict[tuple[int, int, int], list[int]] = {}

    def records(self, step: int) -> list[tuple[int, int]]:
        """For each row but padding: its dataset, and its record among those that this one takes."""
        plan, rows = self._plan, self._plan.batch_rows
        if not plan.feed.training:
            numbers = range(len(plan.datasets[0].taken))[step * rows : (step + 1) * rows]
            return [(0, number) for number in numbers]
        epoch = step // plan.steps
        epoch_start, start = epoch * plan.steps * rows, step * rows
        if (mixture := plan.mixture) is None:
            datasets, positions = [0] * rows, [start - epoch_start]
        else:
            datasets = mixture.pattern[(start % PERIOD + np.arange(rows)) % PERIOD].tolist()
            positions = [
                mixture.taken(dataset, start) - mixture.taken(dataset, epoch_start)
                for dataset in range(len(plan.datasets))
            ]
        counts = [len(dataset.taken) for dataset in plan.datasets]
        records = []
        for dataset in datasets:
            # A small dataset goes round several times in an epoch.
            lap, place = divmod(positions[dataset], counts[dataset])
            records.append((dataset, self._order(dataset, epoch, lap)[place]))
            positions[dataset] += 1
        return records

    def _order(self, dataset: int, epoch: int, lap: int) -> list[int]:
        key = dataset, epoch, lap
        if (order := self._orders.get(key)) is None:
            generator = np.random.default_rng([self._plan.host.index, *key, self._seed])
            order = generator.permutation(_sample(self._plan.datasets[dataset], generator)).tolist()
            if len(self._orders) >= 4 * len(self._plan.datasets):
                self._orders = {}
            self._orders[key] = order
        return order


def _sample(dataset: DatasetPlan, generator: np.random.Generator) -> np.ndarray:
    """An epoch's records. Those of one class are repeated equally often, to within one."""
    if dataset.sampling is None:
        return np.arange(len(dataset.taken))
    sampling = dataset.sampling
    members = np.split(np.argsort(sampling.classes, kind="stable"), np.cumsum(sampling.counts)[:-1])
    chosen = [
        np.resize(generator.permutation(own), quota)
        for own, quota in zip(members, sampling.quotas, strict=True)
    ]
    return np.concatenate(chosen)
