"""Cassava's batches: labels, with the augmentation that is usual for photographs."""

from sartorius_cassava_datasets.feeding.plans import Defaults

DEFAULTS = Defaults(targets=("label",), inception_crop=True, flips="horizontal")
