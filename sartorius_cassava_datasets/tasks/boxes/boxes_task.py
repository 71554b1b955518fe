"""The task whose truth is a box around each object. Each of its bases has a file of its own."""

from __future__ import annotations

from sartorius_cassava_datasets.tasks.boxes.box_batches import BatchedBoxes
from sartorius_cassava_datasets.tasks.boxes.box_mistakes import BoxCheck
from sartorius_cassava_datasets.tasks.boxes.box_scoring import ScoredBoxes
from sartorius_cassava_datasets.tasks.boxes.box_showing import ShownBoxes
from sartorius_cassava_datasets.tasks.protocols.reporting import Reviewed


class BoxesTask(BatchedBoxes, ScoredBoxes, ShownBoxes, Reviewed):
    """Object detection."""

    def prediction_check(self) -> BoxCheck:
        return BoxCheck(self.scorer())
