"""The tasks, a module each, and all that a task of your own needs. See docs/tasks.md."""

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.tasks.auditing import (
    Audit,
    FoldTally,
    Measure,
    PredictionCheck,
    Suspect,
    Verdict,
)
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.outlines import Outline
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Batched,
    Boxed,
    Detected,
    Loaded,
    MosaicPiece,
    RecordView,
    Weighted,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import (
    Mixed,
    Relabelled,
    Scored,
    Submitted,
)
from sartorius_cassava_datasets.tasks.protocols.exporting import (
    Exported,
    ExportedAsBoxes,
    ExportedAsMasks,
    ExportedAsObjects,
    ExportedBox,
    ExportedObject,
)
from sartorius_cassava_datasets.tasks.protocols.predicting import Predicted, Thresholded
from sartorius_cassava_datasets.tasks.protocols.reporting import Audited, Drawn, Reviewed, Tallied
from sartorius_cassava_datasets.tasks.protocols.storing import (
    Batch,
    Classifying,
    Masked,
    Moved,
    Stored,
)
from sartorius_cassava_datasets.tasks.scoring import (
    CellForm,
    Metric,
    Output,
    ResultsFile,
    Scorer,
    ScoreSettings,
)
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.sweeps import GridSweep, Sweep
from sartorius_cassava_datasets.tasks.target_scoring import RowScorer, TargetsScorer
from sartorius_cassava_datasets.tasks.task import Example, Features, Task, Traits
from sartorius_cassava_datasets.tasks.totals import Mean, Totals

__all__ = [
    "ArrayView",
    "Arrays",
    "Audit",
    "Audited",
    "Batch",
    "Batched",
    "Boxed",
    "CellForm",
    "Classes",
    "Classifying",
    "Detected",
    "Drawn",
    "Example",
    "Exported",
    "ExportedAsBoxes",
    "ExportedAsMasks",
    "ExportedAsObjects",
    "ExportedBox",
    "ExportedObject",
    "Features",
    "FoldTally",
    "GridSweep",
    "ImageBoxes",
    "Loaded",
    "Masked",
    "Mean",
    "Measure",
    "Metric",
    "Mixed",
    "MosaicPiece",
    "Moved",
    "Outline",
    "Output",
    "Predicted",
    "PredictionCheck",
    "RecordView",
    "Relabelled",
    "ResultsFile",
    "Reviewed",
    "RowScorer",
    "SampleSubmission",
    "ScoreSettings",
    "Scored",
    "Scorer",
    "Size",
    "Stored",
    "SubmissionLayout",
    "Submitted",
    "Suspect",
    "Sweep",
    "Tallied",
    "TargetsScorer",
    "Task",
    "Thresholded",
    "Totals",
    "Traits",
    "Verdict",
    "Weighted",
    "Window",
    "Wishes",
]
