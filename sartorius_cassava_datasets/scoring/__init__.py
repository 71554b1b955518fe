"""Scoring of predictions against the original-size truth, and writing of submissions."""

from sartorius_cassava_datasets.scoring.comparing import Comparison, compare
from sartorius_cassava_datasets.scoring.scores import Mean, Score, score
from sartorius_cassava_datasets.scoring.submission import write_submission

__all__ = ["Comparison", "Mean", "Score", "compare", "score", "write_submission"]
