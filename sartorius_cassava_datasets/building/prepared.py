"""Deprecated: use `scd.open_prepared`."""

from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared

__all__ = ["Prepared", "open_prepared"]
