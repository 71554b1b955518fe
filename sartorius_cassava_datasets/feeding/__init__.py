"""Batches for training and evaluation: hosts, order, preprocessing and padding."""
