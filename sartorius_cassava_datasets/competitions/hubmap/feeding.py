"""HuBMAP's batches. A tissue section has no up or left, so every flip and turn is as good."""

from sartorius_cassava_datasets.feeding.plans import Defaults

DEFAULTS = Defaults(targets=("mask",), other_targets=("label",), flips="both", quarter_turns=True)
