"""Scoring of predictions against the original-size truth, and writing of submissions."""

from sartorius_cassava_datasets.scoring.scores import Mean, Score, score
from sartorius_cassava_datasets.scoring.submission import write_submission

__all__ = ["Mean", "Score", "score", "write_submission"]
