"""Sartorius's batches. A culture has no up or left, so every flip and turn is as good."""

from sartorius_cassava_datasets.feeding.plans import Defaults

DEFAULTS = Defaults(
    targets=("mask", "instance_map"),
    other_targets=("instances", "label"),
    flips="both",
    quarter_turns=True,
)
