"""Predicting, scoring, comparing and submitting."""
